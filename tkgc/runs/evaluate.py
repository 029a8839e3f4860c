"""Ranking the scores of a run, a model or a function."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
import torch

from tkgc.data.facts import TEST, TRAIN, Facts
from tkgc.data.sources import read
from tkgc.errors import TkgcError
from tkgc.files import StrPath
from tkgc.keywords import EvaluateKeywords
from tkgc.log import log
from tkgc.models.base import BaseScorer
from tkgc.models.graph_scorer import GraphScorer
from tkgc.models.inputs import Queries
from tkgc.ranking.engine import DEFAULT_MEMORY_MB
from tkgc.ranking.evaluation import evaluate_scorer
from tkgc.ranking.function_scorer import FunctionScorer
from tkgc.ranking.metrics import Evaluation
from tkgc.ranking.protocols import ProtocolName
from tkgc.ranking.task import Task, TimeSettings
from tkgc.runs.additions import align_facts, concatenate_facts, read_additional_facts
from tkgc.runs.run import Run, load_run


@torch.inference_mode(False)
def evaluate(
    run: Run | StrPath | BaseScorer | Callable[[Queries], Any],
    split: Literal["train", "valid", "test"] = "test",
    *,
    data: Any = None,
    queries: Any = None,
    target: Literal["entity", "relation", "time"] = "entity",
    filter: Literal["time", "static", "raw"] = "time",
    ties: Literal["mean", "optimistic", "pessimistic"] = "mean",
    protocol: ProtocolName | None = None,
    history: Literal["all", "valid", "train"] | None = None,
    candidates: Sequence[str] | None = None,
    memory_mb: float = DEFAULT_MEMORY_MB,
    sample: int = 0,
    **options: Unpack[EvaluateKeywords],
) -> Evaluation:
    """Rank the true answers of a split among all candidates.

    Args:
        run: A run or its directory. Or, with `data`, a model, or a function from `Queries` to a tensor or an array
            of scores [queries, entities].
        split: The facts to rank.
        data: For a model or a function: a `Task`, or anything that `read` takes.
        queries: Facts to rank in place of a split, as anything that `read` takes.
        target: The slot to rank. For "entity", each fact gives a query for its object and one for its subject.
        filter: Which other true answers do not count: those at the same time, those at any time, or none.
        ties: The rank of an answer that ties with other candidates.
        protocol: How intervals are ranked. By default, as in training.
        history: Which earlier facts a forecast may read. By default, as in training.
        candidates: Entity names. Only the queries whose answer is among them are ranked, and only against them.
        memory_mb: The budget for blocks of scores, entity rows and activations.
        sample: If positive, rank only this many queries, always the same ones.
        options: Options for reading `data` and `queries`.
    """
    if isinstance(run, str | os.PathLike):
        run = load_run(run)
    if isinstance(run, Run):
        if data is not None:
            raise TkgcError("a run has its own data; to rank other facts, pass them as queries")
        if options and queries is None:
            raise TkgcError(f"unknown option {next(iter(options))!r}; reading options apply only to data or queries")
        scorer, task = run.scorer, run.task
    else:
        scorer, task = _adapt_scorer(run, data, protocol, options)
        options = {}
    first_row = 0
    if queries is not None:
        split = "test"
        scorer, task, first_row = _append_queries(scorer, task, read_additional_facts(queries, task.facts, **options))
    return evaluate_scorer(
        scorer,
        task,
        split,
        target=target,
        filter=filter,
        ties=ties,
        protocol=protocol,
        history=history,
        candidates=candidates,
        memory_mb=memory_mb,
        sample=sample,
        first_row=first_row,
    )


def _adapt_scorer(
    model: Any, data: Any, protocol: ProtocolName | None, options: EvaluateKeywords
) -> tuple[BaseScorer, Task]:
    if not callable(model) or isinstance(model, type):
        raise TkgcError(f"cannot evaluate {model!r}; give a run, its directory, a model instance or a function")
    if data is None:
        raise TkgcError("evaluating a model or a function needs data, such as data=tkgc.read('icews14')")
    task = data if isinstance(data, Task) else Task(read(data, **options), TimeSettings(protocol or "endpoints"))
    scorer = model if isinstance(model, BaseScorer) else FunctionScorer(model, task.graph.entities)
    if scorer.entity_count != task.graph.entities:
        raise TkgcError(f"the model has {scorer.entity_count} entities, but the data has {task.graph.entities}")
    if isinstance(scorer, GraphScorer) and scorer.forecasts != task.graph.forecasts:
        built_for, given = ("a forecast", "completion") if scorer.forecasts else ("completion", "a forecast")
        raise TkgcError(f"the model was built for {built_for}, but data is {given}; pass the model's own Task as data")
    # The model may have been built on another split, whose training facts include these test facts.
    return task.attach_history(scorer, task.facts.get_split("train")), task


def _append_queries(scorer: BaseScorer, task: Task, queries: Facts) -> tuple[BaseScorer, Task, int]:
    """Return the model, the task with `queries` as its last test facts, and the row at which they begin."""
    queries = align_facts(task.facts, queries)
    new_entities = queries.entities[task.graph.entities :]
    if "?" in new_entities:
        raise TkgcError("queries to rank must be complete facts, but a cell is '?'; use predict for open slots")
    if new_entities and not getattr(scorer, "supports_new_entities", False):
        raise TkgcError(
            f"the queries name {len(new_entities):,} entities that the model does not have, such as "
            f"{new_entities[0]!r}; remove their rows, or use a model that takes new entities, such as echo"
        )
    hashes, query_hashes = pd.Index(task.facts.compute_hashes()), pd.Index(queries.compute_hashes())
    is_train = task.facts.split == TRAIN
    if trained_count := query_hashes.isin(hashes[is_train]).sum():
        log.warning(
            f"{trained_count:,} of the {len(queries):,} facts to rank are training facts, so they are not held out"
        )
    kept = task.facts.take(is_train | ~hashes.isin(query_hashes))  # a held-out copy would count twice as history
    queries = replace(queries, split=np.full(len(queries), TEST, np.int8))
    facts = concatenate_facts(kept, queries)
    task = task.with_facts(facts)
    return task.attach_history(scorer, facts.get_split("train")), task, len(kept)
