"""Every command, its Python form and every model, on three generated inputs that nothing was tuned on.

python -m runners.profiling.sweep [commands] [models] [--sizes small usual large]
"""

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

import tkgc
from runners.profiling.timing import format_markdown, measure_seconds, measure_step_seconds
from tkgc.data.facts import TEST, VALID, Facts
from tkgc.memory import configure_allocator
from tkgc.ranking.evaluation import evaluate_scorer
from tkgc.ranking.task import Task
from tkgc.runs.config import RunConfig
from tkgc.runs.stages import build_stages
from tkgc.training.trainer import Trainer

# Entities and facts. The held-out splits are 2% each, at least 200 facts.
SIZES = {"small": (150, 3000), "usual": (6000, 100_000), "large": (60_000, 1_000_000)}
MODEL = "tcomplex"
SETTINGS: dict[str, Any] = {"dim": 64, "epochs": 1, "epoch_size": 100_000}
RANKED_FACTS = 500


def generate_facts(size: str) -> Facts:
    entities, facts = SIZES[size]
    held_out = max(facts // 50, 200)
    return tkgc.read(tkgc.demo(entities, facts, days=500, seed=11), split=(facts - 2 * held_out, held_out, held_out))


def create_operations(facts: Facts) -> dict[str, tuple[str, Callable[[], object]]]:
    """Return each operation's command line and Python call, in dependency order. `{}` is a new file name."""
    tkgc.convert(facts, "facts.csv")
    test = facts.get_split("test").to_frame()
    test[["subject", "relation", "time"]].assign(object="?").to_csv("queries.csv", index=False)
    test.head(100).drop(columns="split").to_csv("news.csv", index=False)
    options: dict[str, Any] = {"progress": False}
    run = tkgc.train(MODEL, "facts.csv", out="run", **options, **SETTINGS)
    echo = tkgc.train(
        "echo", "facts.csv", out="echo", epochs=1, epoch_size=2000, test=False, validation_size=1, **options
    )
    query = test.iloc[0][["subject", "relation", "time"]].to_dict()
    query_options = "|".join(f"--{slot}|{value}" for slot, value in query.items())
    settings = "|".join(f"--set|{key}={value}" for key, value in SETTINGS.items())
    names = (f"python{index}" for index in count())
    suite = {"models": [MODEL], "datasets": ["facts.csv"], "settings": SETTINGS}
    return {
        "list": ("list", tkgc.list_models),
        "inspect": ("inspect|facts.csv", lambda: tkgc.inspect("facts.csv")),
        "convert": ("convert|facts.csv|{}.parquet", lambda: tkgc.convert("facts.csv", f"{next(names)}.parquet")),
        "train": (f"train|{MODEL}|facts.csv|{settings}", lambda: tkgc.train(MODEL, "facts.csv", **options, **SETTINGS)),
        "evaluate": ("evaluate|run", lambda: tkgc.evaluate(run)),
        "predict": (f"predict|run|{query_options}", lambda: run.predict(**query)),
        "predict --queries": ("predict|run|--queries|queries.csv", lambda: run.predict(queries="queries.csv")),
        "predict --explain": (f"predict|echo|{query_options}|--explain", lambda: echo.predict(**query, explain=True)),
        "predict --facts": (
            f"predict|echo|{query_options}|--facts|news.csv",
            lambda: echo.with_facts("news.csv").predict(**query),
        ),
        "export": ("export|run|{}", lambda: run.export(next(names))),
        "benchmark": (
            f"benchmark|--models|{MODEL}|--datasets|facts.csv|{settings}|--out|{{}}",
            lambda: tkgc.benchmark(suite, out=next(names), **options),
        ),
        "tune": (
            f"tune|{MODEL}|facts.csv|--trials|1|{settings}|--out|{{}}",
            lambda: tkgc.tune(MODEL, "facts.csv", trials=1, out=next(names), **SETTINGS),
        ),
        "report": ("report|run", lambda: tkgc.report("run")),
    }


def measure_commands(size: str) -> dict[str, str]:
    cells = {}
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        for index, (name, (command, call)) in enumerate(create_operations(generate_facts(size)).items()):
            arguments = [sys.executable, "-m", "tkgc", *command.format(f"shell{index}").split("|")]
            command_seconds = measure_seconds(
                partial(subprocess.run, arguments, check=True, capture_output=True), 1, 1, warmup=False
            )
            python_seconds = measure_seconds(call, rounds=1, warmup=False)
            if python_seconds < 1:
                python_seconds = measure_seconds(call, rounds=2 if python_seconds > 0.1 else 9, warmup=False)
            cells[f"`{name}`"] = f"{command_seconds:.2f} / {python_seconds:.3f}"
    return cells


def measure_models(size: str) -> dict[str, str]:
    # The test facts of the first days alone, so that they are as close in time as a whole split's are.
    facts = generate_facts(size)
    last = np.sort(facts.get_split("test").start)[:RANKED_FACTS][-1]
    facts = replace(facts, split=np.where((facts.split == TEST) & (facts.start > last), VALID, facts.split))
    return {f"`{model}`": _measure_throughput(model, facts) for model in tkgc.list_models()}


def _measure_throughput(model: str, facts: Facts) -> str:
    config = RunConfig.create(model, None, facts, {})
    task = Task(facts, config.time)
    scorer = build_stages(config, task)[0].scorer
    trainer = Trainer(scorer, task, config.training)
    step_seconds = measure_step_seconds(trainer, calls=2)
    result = evaluate_scorer(scorer, task)
    return f"{config.training.batch_size / step_seconds / 1000:.1f} / {result.queries / result.seconds / 1000:.2f}"


def main() -> None:
    sweeps = {
        "commands": (measure_commands, "Seconds: command / Python"),
        "models": (measure_models, "Thousand queries a second: training / ranking"),
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sweeps", nargs="*", metavar="SWEEP", default=list(sweeps))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    arguments = parser.parse_args()
    configure_allocator()
    for sweep, title in map(sweeps.__getitem__, arguments.sweeps):
        table = pd.DataFrame({size.title(): sweep(size) for size in arguments.sizes})
        print(format_markdown(table.reset_index(names=title)), flush=True)


if __name__ == "__main__":
    main()
