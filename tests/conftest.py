import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

import tkgc
from tests.helpers import HAS_PYG_LAYERS
from tkgc.cli.main import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
# The tensors here are tiny, so a second thread only adds overhead.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
os.environ["DGLBACKEND"] = "pytorch"  # otherwise DGL writes to the home directory
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # keeps Ray on loopback; it is read on import

REAL_DATA = Path(os.environ["TKGC_DATA"]).resolve() if os.environ.get("TKGC_DATA") else None


def pytest_runtest_setup(item):
    """Skip a test that is marked for, or has a parameter that names, a library which cannot work here."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    has_dgl_parameter = any(isinstance(value, str) and value.endswith("dgl") for value in parameters)
    if has_dgl_parameter or item.get_closest_marker("dgl"):
        pytest.importorskip("dgl")
    if (item.get_closest_marker("pyg_layers") or "re-gcn" in map(str, parameters)) and not HAS_PYG_LAYERS:
        pytest.skip("PyG layers do not work on Python 3.15")


@pytest.fixture(autouse=True)
def use_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TKGC_DATA", str(tmp_path / "data-home"))


@pytest.fixture
def get_benchmark_path(monkeypatch):
    """A function that returns a benchmark's directory, or skips the test if it is not on disk."""

    def get_path(name):
        if REAL_DATA is None or not (REAL_DATA / name).exists():
            pytest.skip(f"{name} is not under TKGC_DATA")
        monkeypatch.setenv("TKGC_DATA", str(REAL_DATA))
        return REAL_DATA / name

    return get_path


@pytest.fixture(scope="session")
def small():
    return tkgc.demo(entities=20, facts=500, days=60)


@pytest.fixture(scope="session")
def trained(small, tmp_path_factory):
    return tkgc.train("tntcomplex", small, out=tmp_path_factory.mktemp("run"), dim=16, epochs=4, progress=False)


@pytest.fixture
def cli(capsys):
    """A function that runs a command, and returns its exit code, standard output and standard error."""

    def run_command(*arguments):
        capsys.readouterr()
        code = main([str(argument) for argument in arguments])
        return code, *capsys.readouterr()

    return run_command
