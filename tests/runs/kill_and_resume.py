"""python -m tests.runs.kill_and_resume MODEL KILL_COUNT: kill training at random times, resume it, and compare.

It forks, since starting a new interpreter would take far longer than the training does.
"""

import os
import random
import signal
import sys
import time
from pathlib import Path

import tkgc
from tests.helpers import assert_same_run

model, kill_count = sys.argv[1], int(sys.argv[2])
facts = tkgc.demo(entities=12, facts=120, days=20)


def train_model(out):
    return tkgc.train(model, facts, out=out, resume=True, dim=8, epochs=3, progress=False, device="cpu")


def fork_training(out):
    if child_pid := os.fork():
        return child_pid
    train_model(out)
    os._exit(0)


expected, start_time = train_model("uninterrupted"), time.perf_counter()
os.waitpid(fork_training("timed"), 0)
duration, rng = time.perf_counter() - start_time, random.Random(0)
for attempt in range(20 * kill_count):
    run_directory = Path(f"killed{attempt}")
    child_pid = fork_training(run_directory)
    time.sleep(rng.uniform(0, duration))
    os.kill(child_pid, signal.SIGKILL)
    os.waitpid(child_pid, 0)
    if run_directory.exists() and not (run_directory / "metrics.json").exists():
        print(sorted(file.name[:14] for file in run_directory.iterdir()))
        assert_same_run(train_model(run_directory), expected)
        assert sorted(file.name for file in run_directory.iterdir()) == sorted(
            file.name for file in expected.path.iterdir()
        )
        if not (kill_count := kill_count - 1):
            break
