"""From a split of a dataset to the ranks of its facts."""

import time
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from tkgc.data.facts import SPLITS, TEST, TRAIN, VALID
from tkgc.data.time.timestamps import BoolArray
from tkgc.distributed import SINGLE_PROCESS, DistributedContext
from tkgc.errors import TkgcError, require_choice
from tkgc.models.base import BaseScorer
from tkgc.models.scorer import Scorer
from tkgc.ranking.engine import DEFAULT_MEMORY_MB
from tkgc.ranking.metrics import Evaluation
from tkgc.ranking.targets import TARGETS, TimeTarget
from tkgc.ranking.task import Task
from tkgc.ranking.time_metrics import measure_intervals, measure_points, rank_times

FILTERS = ("time", "static", "raw")
LAST_VISIBLE_SPLITS = {"all": TEST, "valid": VALID, "train": TRAIN}
TIE_WEIGHTS = {"mean": 0.5, "optimistic": 0.0, "pessimistic": 1.0}


def evaluate_scorer(
    scorer: BaseScorer,
    task: Task,
    split: str = "test",
    *,
    target: str = "entity",
    filter: str = "time",
    ties: str = "mean",
    protocol: str | None = None,
    history: str | None = None,
    candidates: Sequence[str] | None = None,
    memory_mb: float = DEFAULT_MEMORY_MB,
    sample: int = 0,
    first_row: int = 0,
    distributed: DistributedContext = SINGLE_PROCESS,
) -> Evaluation:
    """Rank the facts of `split` from `first_row` on. `tkgc.evaluate` documents the other arguments."""
    start_time = time.perf_counter()
    history = history or task.settings.history
    protocol = protocol or task.settings.protocol
    _validate_options(task, split, target, filter, ties, history, candidates, memory_mb)
    is_selected = task.facts.split == SPLITS.index(split)
    is_selected[:first_row] = False
    if not is_selected.any():
        raise TkgcError(f"the {split} split of {task.facts.name} is empty")
    if target == "time" and history == "all":
        history = "valid"  # a later candidate time would otherwise see the fact itself
    # Whether intervals are expanded or averaged makes no difference to which time is asked for.
    rules = task.get_protocol("endpoints" if target == "time" else protocol)
    queries = TARGETS[target](task, rules, is_selected, filter, sample, candidates)
    if not len(queries.rows):
        raise TkgcError(f"the {split} split of {task.facts.name} has no fact that target={target} can rank")
    reader = select_history(scorer, task, split, history, None if target == "entity" else is_selected)

    time_metrics = {}
    if isinstance(queries, TimeTarget):
        ranking = rank_times(reader, queries)
        optimistic, pessimistic = ranking.ranks.numpy()
        if task.facts.has_intervals:
            is_valid = task.facts.split == VALID
            valid_queries = TimeTarget(task, rules, is_valid, filter)
            valid_ranking = rank_times(select_history(scorer, task, "valid", "train", is_valid), valid_queries)
            time_metrics = measure_intervals(queries, ranking, valid_queries, valid_ranking)
        else:
            time_metrics = measure_points(queries, ranking)
    else:
        local_slice = distributed.get_local_slice(len(queries.rows))
        shards = distributed.gather_results(lambda: queries.rank(reader, local_slice, memory_mb).numpy())
        optimistic, pessimistic = np.concatenate(shards, axis=1)

    uses_time_ids = isinstance(scorer, Scorer) and target != "time"
    return Evaluation(
        rank=optimistic + TIE_WEIGHTS[ties] * (pessimistic - optimistic),
        facts=rules.rows.take(queries.rows),
        encoded_queries=queries.queries,
        sides=queries.sides,
        source_rows=rules.source_rows[queries.rows] - first_row,
        split=split,
        filter=filter,
        ties=ties,
        protocol=protocol,
        history=history,
        target=target,
        fingerprint=task.facts.fingerprint,
        unseen_times=task.count_unseen_times(queries.queries) if uses_time_ids else 0,
        seconds=time.perf_counter() - start_time,
        predict_top=partial(queries.predict_top, reader),
        time_metrics=time_metrics,
    )


def select_history(
    scorer: BaseScorer, task: Task, split: str, history: str, is_hidden: BoolArray | None = None
) -> BaseScorer:
    """Return `scorer` reading the facts that `history` allows for `split`, less training copies of `is_hidden`."""
    if not scorer.reads_history:
        return scorer
    facts = task.facts
    last_split = LAST_VISIBLE_SPLITS[history]
    if history == "valid" and split != "test":
        last_split = TRAIN  # multi-step validation must not read itself
    is_visible = facts.split <= last_split
    if is_hidden is not None:
        hashes = pd.Series(facts.compute_hashes())
        is_visible &= ~(hashes.isin(hashes[is_hidden]).to_numpy() & (facts.split == TRAIN))
        if not is_visible.any():
            raise TkgcError(f"ranking the relations or times of the {split} split would hide every fact from the model")
    if np.array_equal(is_visible, facts.split == TRAIN):
        return scorer
    return task.attach_history(scorer, facts.take(is_visible))


def _validate_options(
    task: Task, split: str, target: str, filter: str, ties: str, history: str, candidates: object, memory_mb: float
) -> None:
    require_choice("split", split, SPLITS)
    require_choice("target", target, TARGETS)
    require_choice("filter", filter, FILTERS)
    require_choice("tie rule", ties, TIE_WEIGHTS)
    require_choice("history", history, LAST_VISIBLE_SPLITS)
    replace(task.settings, history=history).resolve(task.facts)  # type: ignore[arg-type]
    if not memory_mb > 0:
        raise TkgcError(f"memory_mb must be above 0, not {memory_mb}")
    if candidates is not None and target != "entity":
        raise TkgcError(f"candidates are entities, so they cannot be combined with target={target}")
