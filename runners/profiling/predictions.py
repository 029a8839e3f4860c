"""How many rows of `complete`, `check` and `forecast` are right, judged by facts that the run has not seen.

python -m runners.profiling.predictions complete|check|forecast RUN BENCHMARK
"""

import argparse
import time
from dataclasses import replace

import numpy as np
import pandas as pd

import tkgc
from tkgc.data.facts import TEST, Facts
from tkgc.memory import configure_allocator
from tkgc.prediction.reliability import compute_calibration_error

_TRIPLE_COLUMNS = ["subject", "relation", "object"]
_FACT_COLUMNS = [*_TRIPLE_COLUMNS, "time"]
_LIST_LENGTHS = (5000, 20_000)
_TRUE_COUNT = 2000
_ERROR_COUNT = 200
_HORIZON = 7
_FORECAST_LENGTH = 1000


def match_facts(rows: pd.DataFrame, facts: Facts, columns: list[str]) -> np.ndarray:
    """Return whether each of `rows` equals one of `facts` in `columns`."""
    expected = pd.MultiIndex.from_frame(facts.to_frame()[columns].astype(str))
    return np.asarray(pd.MultiIndex.from_frame(rows[columns].astype(str)).isin(expected))


def measure_complete(run: tkgc.Run, benchmark: Facts) -> None:
    """`run` was trained on the training file of `benchmark` alone."""
    rows = run.predict_missing_facts(max(_LIST_LENGTHS))
    is_true = match_facts(rows, benchmark, _FACT_COLUMNS)
    for length in _LIST_LENGTHS:
        expected_count = rows["probability"][:length].sum()
        print(f"top {length:,}: {is_true[:length].sum():,} held-out facts, probabilities sum to {expected_count:,.0f}")


def measure_check(run: tkgc.Run, benchmark: Facts) -> None:
    """`run` was trained on the training file of `benchmark` alone."""
    frame = benchmark.get_split("test").to_frame()[_FACT_COLUMNS].astype(str)
    rows = frame.sample(_TRUE_COUNT + _ERROR_COUNT, random_state=0, ignore_index=True)
    for source, objects in (("another fact's", frame["object"].to_numpy()), ("any", np.array(run.facts.entities))):
        rows.loc[: _ERROR_COUNT - 1, "object"] = np.random.default_rng(0).choice(objects, _ERROR_COUNT)
        worst = run.detect_anomalies(rows, _ERROR_COUNT)
        print(f"{source} object: {(worst['row'] < _ERROR_COUNT).mean():.3f} of the worst {_ERROR_COUNT} are errors")
    print(f"calibration error of the top answer: {compute_calibration_error(run.measure_calibration()):.3f}")


def measure_forecast(run: tkgc.Run, benchmark: Facts) -> None:
    """`run` was trained on `benchmark`. Each forecast reads only the facts before its first step."""
    steps = run.task.timeline.to_steps(benchmark.start)
    for origin in range(steps[benchmark.split == TEST].min(), steps.max() - _HORIZON + 2, _HORIZON):
        earlier_run = replace(run, task=run.task.with_facts(benchmark.take(steps < origin)))
        rows = earlier_run.forecast_facts(_HORIZON, _FORECAST_LENGTH)
        future = benchmark.take((origin <= steps) & (steps < origin + _HORIZON))
        true_count = match_facts(rows, future, _TRIPLE_COLUMNS).sum()
        print(f"from step {origin}: {true_count} occur, probabilities sum to {rows['probability'].sum():.0f}")


def main() -> None:
    jobs = {"complete": measure_complete, "check": measure_check, "forecast": measure_forecast}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    parser.add_argument("run")
    parser.add_argument("benchmark")
    arguments = parser.parse_args()
    configure_allocator()
    run, benchmark = tkgc.load_run(arguments.run), tkgc.read(arguments.benchmark)
    start_seconds = time.process_time()
    jobs[arguments.job](run, benchmark)
    print(f"{time.process_time() - start_seconds:.0f} CPU seconds")


if __name__ == "__main__":
    main()
