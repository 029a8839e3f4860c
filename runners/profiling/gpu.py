"""A Markdown table of training and ranking times on a GPU.

python -m runners.profiling.gpu [DATA] [--models tero boxte]
"""

import argparse
import sys
from typing import Any

import pandas as pd
import torch

import tkgc
from runners.profiling.timing import format_markdown, measure_seconds, measure_step_seconds
from tkgc.data.facts import Facts
from tkgc.ranking.evaluation import evaluate_scorer
from tkgc.ranking.task import Task
from tkgc.runs.config import RunConfig
from tkgc.runs.stages import build_stages
from tkgc.training import hardware
from tkgc.training.trainer import Trainer

CASES = [
    ("tntcomplex", "small"),
    ("tntcomplex", "paper"),
    ("teast", "paper"),
    ("ltgq", "quick"),
    ("ltgq", "paper"),
    ("ttranse", "paper"),
    ("rotateqvs", "paper"),
    ("tero", "paper"),
    ("atise", "paper"),
    ("boxte", "paper"),
]
_MAX_TIMED_STEPS = 150


def measure_preset(model: str, preset: str, facts: Facts, device: torch.device) -> dict[str, Any]:
    """Return the table row of one preset. The captured step is timed over whole epochs, overhead included."""
    config = RunConfig.create(model, preset, facts, {})
    config = config.apply_overrides({"epoch_size": _MAX_TIMED_STEPS * config.training.batch_size})
    task = Task(facts, config.time)
    scorer = build_stages(config, task)[0].scorer.to(device)
    trainer = Trainer(scorer, task, config.training)
    ranking_seconds = measure_seconds(lambda: evaluate_scorer(scorer, task), rounds=2)
    eager_seconds = measure_step_seconds(trainer, calls=5)
    step_seconds = measure_seconds(lambda: trainer.run_epoch(1), rounds=2) / len(trainer.batches)
    is_captured = trainer.captured_step is not None and trainer.captured_step.replay is not None
    return {
        "Model": f"`{model}`",
        "Preset": f"`{preset}`",
        "Batch": f"{config.training.batch_size:,}",
        "Eager step, ms": f"{1000 * eager_seconds:.1f}",
        "Captured step, ms": f"{1000 * step_seconds:.2f}" if is_captured else "not captured",
        "Ranking the test split, ms": f"{1000 * ranking_seconds:,.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", default="icews14")
    parser.add_argument("--models", nargs="+", choices=dict(CASES), default=list(dict(CASES)))
    arguments = parser.parse_args()
    device = hardware.choose_device("cuda")
    facts = tkgc.read(arguments.data)
    rows = []
    for model, preset in CASES:
        if model in arguments.models:
            rows.append(measure_preset(model, preset, facts, device))
            print(*rows[-1].values(), file=sys.stderr, flush=True)
    print(f"{facts.name}, {hardware.describe_device(device)}, torch {torch.__version__}\n")
    print(format_markdown(pd.DataFrame(rows)))


if __name__ == "__main__":
    main()
