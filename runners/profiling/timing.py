"""Shared by the speed benchmarks: timers, peak memory, subprocesses and Markdown tables."""

import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import chain, repeat
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import pandas as pd
import psutil
import torch

from tkgc.memory import configure_allocator
from tkgc.training.trainer import Trainer


def measure_seconds(function: Callable[[], object], calls: int = 1, rounds: int = 3, warmup: bool = True) -> float:
    """Return the time of one call of `function`: the minimum over `rounds` of the mean of `calls`."""
    if warmup:
        function()
    durations = []
    for _ in range(rounds):
        _synchronize_gpu()
        start_time = time.perf_counter()
        for _ in range(calls):
            function()
        _synchronize_gpu()
        durations.append((time.perf_counter() - start_time) / calls)
    return min(durations)


def measure_step_seconds(trainer: Trainer, calls: int) -> float:
    """Return the time of one eager training step."""
    batches: Iterator[Any] = chain.from_iterable(repeat(trainer.batches))
    return measure_seconds(lambda: trainer.run_step(*next(batches)), calls)


def _synchronize_gpu() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()


def get_peak_memory_mb(device: torch.device | None = None) -> float:
    """Return the peak allocation on a GPU `device`, or else this process's peak resident memory."""
    if device is not None and device.type == "cuda":
        return torch.cuda.max_memory_allocated() / 2**20
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 2**20
    if sys.platform == "linux":  # there, getrusage would include the parent's peak
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # bytes on macOS


def run_in_subprocess[Result](function: Callable[..., Result], *arguments: Any) -> Result:
    """Return `function(*arguments)` from a new process, which has the allocator settings of the command line."""
    with ProcessPoolExecutor(1, get_context("spawn"), initializer=configure_allocator) as pool:
        return pool.submit(function, *arguments).result()


def format_markdown(table: pd.DataFrame) -> str:
    """Return a table of strings as Markdown."""
    rows = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)
