"""One epoch of the default preset on large generated graphs, each in a fresh process, at two sizes.

python -m runners.profiling.scale [MODEL ...]
"""

import sys
import tempfile
import time

import numpy as np
import pandas as pd

import tkgc
from runners.profiling.timing import format_markdown, get_peak_memory_mb, run_in_subprocess
from tkgc.training.callbacks import Callback

# Entities and facts: GDELT's shape, then a wide graph, each after a tenth of itself.
SHAPES = ((500, 340_000), (500, 3_400_000), (100_000, 1_000_000), (1_000_000, 10_000_000))
HELD_OUT, WIDTH = 2000, 32


class StepTimer(Callback):
    def __init__(self) -> None:
        self.step_end_times: list[float] = []

    def on_step_end(self) -> None:
        self.step_end_times.append(time.perf_counter())


def measure_run(model: str, entities: int, facts: int) -> dict[str, str]:
    split, timer = (facts - 2 * HELD_OUT, HELD_OUT, HELD_OUT), StepTimer()
    with tempfile.TemporaryDirectory() as out:
        data = f"demo:entities={entities}:facts={facts}:seed=5"
        run = tkgc.train(model, data, split=split, out=out, dim=WIDTH, epochs=1, progress=False, callbacks=[timer])
        test, epoch = (run.metrics or {})["test"], run.history["train_seconds"].sum()
    return {
        "Model": f"`{model}`",
        "Entities": f"{entities:,}",
        "Facts": f"{facts:,}",
        "Epoch s": f"{epoch:.0f}",
        "A step, ms": f"{1000 * np.diff(timer.step_end_times).mean():.1f}",
        "Ranked a second": f"{test['queries'] / test['seconds']:,.0f}",
        "Test MRR": f"{test['mrr']:.2f}",
        "Peak GiB": f"{get_peak_memory_mb() / 1024:.1f}",
    }


if __name__ == "__main__":
    rows = []
    for model in sys.argv[1:] or ("tntcomplex", "echo"):
        for shape in SHAPES:
            rows.append(run_in_subprocess(measure_run, model, *shape))
            print(*rows[-1].values(), file=sys.stderr)
    print(format_markdown(pd.DataFrame(rows)))
