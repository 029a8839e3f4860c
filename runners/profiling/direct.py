"""The library's fast paths against the direct computation of the same result.

python -m runners.profiling.direct [DATA]
"""

import copy
import sys
from itertools import cycle
from typing import cast

import torch
from torch.nn import functional as F

import tkgc
from runners.profiling.timing import get_peak_memory_mb, measure_seconds, measure_step_seconds, run_in_subprocess
from tests.models.ltgq import oracle
from tkgc.models.scorer import Candidates, Scorer
from tkgc.ranking.engine import use_full_precision
from tkgc.ranking.evaluation import evaluate_scorer
from tkgc.ranking.task import Task
from tkgc.runs.config import RunConfig
from tkgc.runs.stages import build_stages, create_model
from tkgc.training.trainer import Trainer

NON_MATMUL_MODELS = ("ttranse", "hyte", "rotateqvs", "de-simple", "tero", "atise", "boxte")
_DIRECT_BATCH_SIZE = 32


def compare_ltgq_step(data: str) -> str:
    """Time a training step at the paper's size against the equations as printed."""
    task = Task(tkgc.read(data))
    config = RunConfig.create("ltgq", "paper", task.facts, {"loss": "softmax", "negatives": 0})
    model = build_stages(config, task)[-1].scorer
    trainer = Trainer(copy.deepcopy(model), task, config.training)
    optimizer = torch.optim.AdamW(model.parameters())
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.sparse = False
    batches = cycle(trainer.batches)

    def run_direct_step() -> None:
        queries, answers = next(batches)
        optimizer.zero_grad()
        F.cross_entropy(oracle.compute_scores(model, task.graph, queries), answers, label_smoothing=0.1).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    direct_seconds = measure_seconds(run_direct_step, rounds=2)
    seconds = measure_step_seconds(trainer, calls=3)
    ratio = direct_seconds / seconds
    return f"ltgq step: direct {direct_seconds:.3f} s, tkgc in {trainer.precision} {seconds:.3f} s, {ratio:.1f}x"


def compare_ranking(data: str, model: str) -> str:
    """The direct method pairs each query with its own copy of every entity. It is timed on one unfiltered batch."""
    task = Task(tkgc.read(data))
    scorer = cast(Scorer, create_model(model, task.graph))
    result = evaluate_scorer(scorer, task)
    peak_memory = get_peak_memory_mb()
    queries = tkgc.Queries(*task.examples[:_DIRECT_BATCH_SIZE].T[[0, 1, 3]])
    with use_full_precision(scorer):
        ids, rows = scorer.get_candidates()
        candidates = Candidates(ids.expand(len(queries), -1), rows.expand(len(queries), -1, -1))
        batch_seconds = measure_seconds(lambda: scorer.compare(queries, scorer.encode(queries), candidates), rounds=2)
    direct_seconds = batch_seconds * result.queries / len(queries)
    ratio = direct_seconds / result.seconds
    return f"{model}: direct {direct_seconds:.1f} s, tkgc {result.seconds:.2f} s in {peak_memory:.0f} MB, {ratio:.1f}x"


if __name__ == "__main__":
    data_name = sys.argv[1] if sys.argv[1:] else "icews14"
    for model_name in NON_MATMUL_MODELS:
        print(run_in_subprocess(compare_ranking, data_name, model_name))
    print(run_in_subprocess(compare_ltgq_step, data_name))
