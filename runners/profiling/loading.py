"""Time and peak memory of reading generated files of names and dates, each in a fresh process.

python -m runners.profiling.loading [FACTS ...]
"""

import sys
import tempfile
import time

import tkgc
from runners.profiling.timing import get_peak_memory_mb, run_in_subprocess

GDELT_SIZE = 3_400_000


def write_facts(facts: int, directory: str) -> None:
    tkgc.convert(tkgc.demo(entities=500, facts=facts), directory, overwrite=True)


def measure_loading(data: str) -> str:
    tkgc.load("demo")  # imports are not counted in the time
    start_time = time.perf_counter()
    facts = tkgc.read(data)
    read_seconds = time.perf_counter() - start_time
    tkgc.load(facts)
    graph_seconds = time.perf_counter() - start_time
    memory = get_peak_memory_mb()
    return f"{len(facts):>10,} facts: read {read_seconds:.2f} s, as a graph {graph_seconds:.2f} s, {memory:.0f} MB"


if __name__ == "__main__":
    print(run_in_subprocess(measure_loading, "icews05-15"), "(ICEWS05-15)")
    for size in map(int, sys.argv[1:]) if sys.argv[1:] else (GDELT_SIZE, 10 * GDELT_SIZE):
        with tempfile.TemporaryDirectory() as directory:
            run_in_subprocess(write_facts, size, directory)
            print(run_in_subprocess(measure_loading, directory))
