import json
import subprocess
import sys
from pathlib import Path

import pytest

import tkgc

DATA = "demo:entities=20:facts=500:days=60"
EXIT_SCRIPT = """
import atexit, psutil, torch
from tkgc.distributed import init_distributed

atexit.register(lambda: world.is_main_process and print(thread_count - psutil.Process().num_threads()))
world, _ = init_distributed(torch.device("cpu"))
import torch.distributed.nn  # keeps the default group alive
world.all_reduce_sum([torch.ones(1)])
thread_count = psutil.Process().num_threads()
"""


def run_in_two_processes(*program):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
    launch += ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]
    process = subprocess.run([*launch, *program], capture_output=True, text=True, timeout=200)
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_a_group_that_the_caller_made_is_left_to_the_caller():
    own = "import atexit, torch.distributed as dist\ndist.init_process_group('gloo')\n"
    Path("script.py").write_text(own + "atexit.register(lambda: print(dist.is_initialized()))" + EXIT_SCRIPT)
    assert run_in_two_processes("script.py").count("True") == 2


def test_the_threads_that_carry_tensors_end_before_the_interpreter():
    Path("script.py").write_text(EXIT_SCRIPT)
    assert int(run_in_two_processes("script.py")) > 0


@pytest.mark.parametrize("sampling", [{}, {"negatives": 4, "sparse_updates": True}], ids=["dense", "sparse"])
def test_two_processes_match_one_at_the_same_global_batch(sampling):
    settings = {"dim": 8, "epochs": 2, "precision": "float32", **sampling}
    options = ["--device", "cpu", "--json", *(f"--set={key}={value}" for key, value in settings.items())]
    reported = json.loads(run_in_two_processes("-m", "tkgc", "train", "tntcomplex", DATA, *options))
    two, one = tkgc.load_run(reported["run"], "cpu"), tkgc.train("tntcomplex", DATA, device="cpu", **settings)
    assert two.directory.read_record()["processes"] == 2
    assert (two.embeddings() - one.embeddings()).abs().max().max() < 1e-3
    assert two.history["loss"].tolist() == pytest.approx(one.history["loss"].tolist(), rel=1e-5)
    assert reported["test"]["mrr"] == tkgc.evaluate(two).mrr
