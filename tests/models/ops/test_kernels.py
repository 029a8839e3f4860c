"""Each fast or private path against the plain operation."""

import pytest
import torch

import tkgc
from tkgc.errors import TkgcError
from tkgc.models import distances
from tkgc.models.ops import kernels
from tkgc.models.registry import find_model
from tkgc.ranking.task import Task, TimeSettings
from tkgc.training.hardware import choose_device, list_devices


def test_has_operator():
    assert kernels.has_operator("aten::add.Tensor", "CPU")
    assert not kernels.has_operator("aten::add.no_such_overload")
    assert not kernels.has_operator("mkldnn::no_such_operator")


@pytest.mark.parametrize("optimizer", ["adagrad", "adam"])
def test_training_without_private_operators_gives_the_same_run(small, monkeypatch, optimizer):
    settings = {"dim": 8, "epochs": 1, "negatives": 8, "sparse_updates": True, "clip": 0.1, "weight_decay": 0.01}
    settings |= {"optimizer": optimizer, "precision": "float32", "device": "cpu", "progress": False}
    expected = tkgc.train("tcomplex", small, **settings)
    monkeypatch.setattr(kernels, "has_operator", lambda *arguments: False)
    for name in ("_fused_adagrad_", "_fused_adamw_"):
        monkeypatch.delattr(torch, name)
    actual = tkgc.train("tcomplex", small, **settings)
    torch.testing.assert_close(actual.scorer.state_dict(), expected.scorer.state_dict(), rtol=1e-3, atol=1e-4)
    assert actual.metrics["test"]["mrr"] == pytest.approx(expected.metrics["test"]["mrr"], abs=0.01)


def test_a_gpu_with_an_outdated_driver_is_not_used(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert (list_devices(), choose_device().type) == (["cpu"], "cpu")
    with pytest.raises(TkgcError, match=r"choose from auto, cpu$"):
        choose_device("cuda:0")


@pytest.mark.parametrize("model", ["tero", "atise", "boxte"])
@pytest.mark.parametrize("has_compiler", [True, False])
def test_the_fused_formulas_equal_the_blocked_ones(small, monkeypatch, model, has_compiler):
    def run_uncompiled(function):
        return function if has_compiler else lambda *tensors: 1 / 0

    graph = Task(small, TimeSettings()).graph
    scorer = find_model(model)(graph, dim=6)
    queries = tkgc.Queries(*graph.facts[::40].T[[0, 1, 3]])
    expected = scorer(queries)
    monkeypatch.setattr(kernels, "_compile_function", run_uncompiled)
    monkeypatch.setattr(kernels, "_uncompilable_functions", set())
    monkeypatch.setattr(distances, "should_fuse", lambda *tensors: True)
    monkeypatch.setattr(f"{type(scorer).__module__}.should_fuse", distances.should_fuse, raising=False)
    torch.testing.assert_close(scorer(queries), expected)
    assert bool(kernels._uncompilable_functions) != has_compiler
