import copy

import pytest
import torch
from torch.nn import functional as F

import tkgc
from tests.helpers import create_facts
from tests.models.ltgq import oracle as ltgq_oracle
from tkgc.models.ltgq.fusion import Gates
from tkgc.models.ltgq.ltgq import LTGQ
from tkgc.models.ltgq.time import DateParts
from tkgc.ranking.task import Task, TimeSettings
from tkgc.training.settings import TrainingSettings
from tkgc.training.trainer import Trainer

NO_DROPOUT = {"input_dropout": 0, "channel_dropout": 0, "hidden_dropout": 0}
VARIANTS = [
    {},
    {"dynamic_kernels": False},
    {"fusion_layers": 0},
    {"dissemination": False},
    {"fusion_layers": 5, "kernel": 5, "channels": "all"},
    {"dim": 7, "kernel": 7},
    {"day_blur": 2.0, "trilinear_rank": 10, "output_relu": False},
]


@pytest.mark.parametrize("settings", VARIANTS, ids=str)
def test_outputs_gradients_and_running_statistics_equal_the_equations(small, settings):
    graph = Task(small, TimeSettings()).graph
    torch.manual_seed(0)
    fast = LTGQ(graph, **{"dim": 12, "filters": 4, **NO_DROPOUT, **settings}).double()
    for parameter in fast.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    direct, facts = copy.deepcopy(fast), graph.facts[::23]
    queries = tkgc.Queries(*facts.T[[0, 1, 3]])
    for training in (True, False):
        scores = fast.train(training)(queries), ltgq_oracle.compute_scores(direct.train(training), graph, queries)
        torch.testing.assert_close(*scores)
        gradients = [
            [
                gradient.to_dense()
                for gradient in torch.autograd.grad(
                    F.cross_entropy(model_scores, facts[:, 2]), list(model.parameters())
                )
            ]
            for model_scores, model in zip(scores, (fast, direct), strict=True)
        ]
        torch.testing.assert_close(*gradients)


def test_the_network_and_the_independent_term_train_in_alternation(small):
    task = Task(small, TimeSettings())
    model = LTGQ(task.graph, dim=8, filters=2, trilinear_rank=4, trilinear_every=2)
    trainer = Trainer(model, task, TrainingSettings(optimizer="adam", learning_rate=0.01, weight_decay=0.1))
    for epoch, expected_part in enumerate(["network", "apart", "network"], 1):
        before = copy.deepcopy(model.state_dict())
        trainer.run_epoch(epoch)
        changed = [name for name, value in model.state_dict().items() if not value.equal(before[name])]
        assert {"apart" if name.startswith("apart.") else "network" for name in changed} == {expected_part}


def test_the_factorised_triaffine_equals_its_dense_tensor():
    torch.manual_seed(0)
    gates, (u, v, w) = Gates(dim=5, rank=3, count=1), torch.randn(3, 4, 5)
    left, right = (torch.cat([layer.weight, layer.bias[:, None]], 1) for layer in (gates.entity, gates.relation))
    dense = torch.einsum("ki,kj,kl,ko->ijlo", left, gates.time.weight, right, gates.output[0])
    expected = torch.einsum("ijlo,bi,bj,bl->bo", dense, F.pad(u, (0, 1), value=1), w, F.pad(v, (0, 1), value=1))
    torch.testing.assert_close(gates(u, v, w)[0], expected.sigmoid())


def test_blur_follows_real_gaps():
    graph = Task(
        create_facts(*[("a", "r", "b", step, "train") for step in (0, 1, 4)], ("a", "r", "b", 0, "valid")),
        TimeSettings(),
    ).graph
    parts = DateParts(graph, dim=3, blur=2.0)
    parts.steps.weight.data = torch.eye(3)
    expected = F.normalize(torch.tensor([[0.0, 1, 4], [1, 0, 3], [4, 3, 0]]).div(-2).exp())
    torch.testing.assert_close(parts(torch.arange(3))[:, 2], expected)


def test_time_vectors_and_granularity_weights_are_exposed(small):
    run = tkgc.train("ltgq", small, dim=8, epochs=2, progress=False)
    weights = run.describe("valid")[["year_weight", "month_weight", "day_weight"]]
    assert weights.sum(axis=1).tolist() == pytest.approx([1] * 2 * small.sizes["valid"])
    assert weights["day_weight"].std() > 0
    assert run.embeddings("times").shape == (run.task.graph.times, 8)
