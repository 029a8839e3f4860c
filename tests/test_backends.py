import subprocess
import sys

import pytest

import tkgc
from tests.helpers import HAS_PYG_LAYERS, write_file


@pytest.mark.parametrize("source", ["raise ModuleNotFoundError", "raise FileNotFoundError", "__version__ = '0.1.3'"])
def test_missing_or_old_dgl_reports_the_install_command(monkeypatch, small, source):
    monkeypatch.syspath_prepend(write_file("broken/dgl.py", source).parent)
    monkeypatch.setitem(sys.modules, "dgl", None)  # so that the stub is removed afterwards
    del sys.modules["dgl"]
    assert tkgc.load(small).num_edges == len(small)
    with pytest.raises(tkgc.TkgcError, match=r"--python-version 3\.11 --target .* dgl==1\.1\.3"):
        tkgc.load(small, "dgl")


def test_loading_a_pyg_graph_prints_no_warning():
    result = subprocess.run([sys.executable, "-c", "import tkgc; tkgc.load('demo')"], capture_output=True, check=True)
    assert result.stderr == b""


@pytest.mark.skipif(HAS_PYG_LAYERS, reason="PyG layers work on this Python")
def test_unsupported_pyg_layer_reports_the_python_version(small):
    from torch_geometric.nn import SAGEConv

    class Convolutional(tkgc.Scorer):
        def __init__(self, graph):
            super().__init__()
            self.layer = SAGEConv(1, 1)

    with pytest.raises(tkgc.TkgcError, match=r"use Python 3\.14"):
        tkgc.train(Convolutional, small)
