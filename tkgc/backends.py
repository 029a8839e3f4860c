"""Importing the graph libraries, and naming the cause where one cannot work in this environment."""

import os
import shlex
import sys
import sysconfig
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tkgc.errors import TkgcError

# Later releases fail on import beside current torch. This one has no wheel past Python 3.11, but that wheel loads its
# library through ctypes on later versions.
DGL_VERSION = "1.1.3"
_DGL_REQUIREMENTS = ("networkx", "requests", "scipy", "tqdm")


def import_pyg() -> Any:
    """Return `torch_geometric`, imported without the notice about its own use of `torch.jit.script`."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", message=r".*torch\.jit\.script")
        import torch_geometric
    return torch_geometric


def import_dgl() -> Any:
    """Return `dgl`, or raise a TkgcError with the command that installs a working release."""
    os.environ.setdefault("DGLBACKEND", "pytorch")  # otherwise DGL writes a config file to the home directory
    try:
        import dgl

        if int(dgl.__version__.split(".")[0]) < 1:
            raise ImportError(f"version {dgl.__version__} is too old")
    except Exception as error:  # a release built for another torch raises errors of many types
        raise TkgcError(f"cannot import DGL ({error}). Install it with:\n  {get_dgl_install_command()}") from None
    return dgl


def get_dgl_install_command() -> str:
    """Return the shell command that installs DGL into the running interpreter's environment."""
    pip_install = [sys.executable, "-m", "pip", "install", "-q"]
    wheel_options = ["--no-deps", "--upgrade", "--only-binary", ":all:", "--python-version", "3.11"]
    target = ["--target", sysconfig.get_path("purelib")]
    commands = [[*pip_install, *_DGL_REQUIREMENTS], [*pip_install, *wheel_options, *target, f"dgl=={DGL_VERSION}"]]
    return " && ".join(map(shlex.join, commands))


@contextmanager
def explain_pyg_layer_errors() -> Iterator[None]:
    """Replace the TypeError that PyG's message-passing layers raise on Python 3.15 with a message that says so."""
    try:
        yield
    except TypeError as error:
        files = [Path(frame.filename).parts[-2:] for frame in traceback.extract_tb(error.__traceback__)]
        if sys.version_info < (3, 15) or ("torch_geometric", "inspector.py") not in files:
            raise
        raise TkgcError("this model uses PyG layers, which do not work on Python 3.15; use Python 3.14") from error
