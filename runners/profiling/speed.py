"""Training and ranking against the plain float32 baseline, each in a new process.

python -m runners.profiling.speed [DATA] [--device cuda] [--models tntcomplex] [--batch 1000]
"""

import argparse
from functools import partial
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

import tkgc
from runners.profiling.plain import PlainModel, index_known_answers
from runners.profiling.timing import get_peak_memory_mb, measure_seconds, run_in_subprocess
from tkgc.data.facts import TEST
from tkgc.models.ops.kernels import prepare_matmul
from tkgc.ranking.evaluation import evaluate_scorer
from tkgc.ranking.task import Task, add_inverse_facts
from tkgc.training import hardware
from tkgc.training.settings import TrainingSettings
from tkgc.training.trainer import Trainer


class Case(NamedTuple):
    dim: int
    n3_weight: float
    timed_queries: int


CASES = {"tntcomplex": Case(156, 0.01, 60_000), "teast": Case(2000, 0.0025, 6000)}


def measure_baseline(model: str, task: Task, device: torch.device, batch_size: int) -> dict[str, float]:
    case, graph, facts = CASES[model], task.graph, task.facts
    baseline = PlainModel(model, graph.entities, graph.relations, graph.times, case.dim, case.n3_weight).to(device)
    batches = cycle(task.examples[torch.randperm(len(task.examples))].to(device).split(batch_size))
    step_count = max(case.timed_queries // batch_size // 2, 1)
    step_seconds = measure_seconds(lambda: baseline.run_step(next(batches)), step_count)

    subject, relation, answer = add_inverse_facts(facts)
    queries = task.create_queries(subject, relation, np.tile(facts.start, 2))
    all_rows = torch.stack([queries.subject, queries.relation, torch.from_numpy(answer), queries.time], 1)
    known_answers = index_known_answers(all_rows)
    test_rows = all_rows[torch.from_numpy(np.tile(facts.split == TEST, 2))].to(device)
    return {
        "epoch s": step_seconds * len(task.examples) / batch_size,
        "rank s": measure_seconds(lambda: baseline.compute_ranks(test_rows, known_answers), rounds=2),
        "peak MB": get_peak_memory_mb(device),
    }


def measure_library(model: str, task: Task, device: torch.device, batch_size: int, precision: Any) -> dict[str, float]:
    case = CASES[model]
    scorer = tkgc.create_model(model, task.graph, dim=case.dim, n3_weight=case.n3_weight).to(device)
    epoch_size = case.timed_queries if device.type == "cpu" else 0
    trainer = Trainer(scorer, task, TrainingSettings(batch_size=batch_size, epoch_size=epoch_size, precision=precision))
    epoch_seconds = measure_seconds(lambda: trainer.run_epoch(1)) * len(task.examples) / trainer.batches.epoch_size
    ranking_seconds = measure_seconds(lambda: evaluate_scorer(scorer, task))
    peak_memory = get_peak_memory_mb(device)

    flops_per_query = 2 * task.graph.entities * 2 * case.dim
    training_rate = 3 * flops_per_query * len(task.examples) / epoch_seconds
    ranking_rate = flops_per_query * 2 * task.facts.sizes["test"] / ranking_seconds
    return {
        "epoch s": epoch_seconds,
        "rank s": ranking_seconds,
        "peak MB": peak_memory,
        "train share": training_rate / measure_matmul_rate(precision, device),
        "rank share": ranking_rate / measure_matmul_rate("float32", device),
    }


def measure_matmul_rate(precision: str, device: torch.device) -> float:
    """Return the FLOP/s of a large square matrix product, by the faster of the library's kernel and torch's."""
    size = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(size, size, device=device).to(getattr(torch, precision))
    kernels = prepare_matmul(matrix, size), matrix.mm
    return 2 * size**3 / min(measure_seconds(partial(kernel, matrix), 3, rounds=5) for kernel in kernels)


def measure_variant(model: str, variant: str, data: str, device: torch.device, batch_size: int) -> dict[str, float]:
    """`variant` is `plain` for the baseline, or the library's precision."""
    task = Task(tkgc.read(data))
    if variant == "plain":
        return measure_baseline(model, task, device, batch_size)
    return measure_library(model, task, device, batch_size, variant)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="icews14")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--models", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--batch", type=int, default=1000)
    arguments = parser.parse_args()
    device = hardware.choose_device(arguments.device)
    variants = dict.fromkeys(["plain", hardware.choose_precision("auto", device), "float32"])
    print(f"{arguments.data}, batch {arguments.batch}, {hardware.describe_device(device)}, torch {torch.__version__}")
    for model in arguments.models:
        results = {
            variant: run_in_subprocess(measure_variant, model, variant, arguments.data, device, arguments.batch)
            for variant in variants
        }
        table = pd.DataFrame(results).T
        for name, column in (("train x", "epoch s"), ("rank x", "rank s")):
            table[name] = table[column]["plain"] / table[column]
        print(f"\n{model}, d={CASES[model].dim}\n{table.round(2).to_string(na_rep='')}")


if __name__ == "__main__":
    main()
