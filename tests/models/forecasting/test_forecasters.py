from dataclasses import replace

import numpy as np
import pytest
import torch

import tkgc
from tkgc.testing import check_scorer


def compute_recurrency(model, graph, subject, relation, object_, time):
    facts = [(s, o, int(graph.steps[t])) for s, r, o, t, _ in graph.facts.tolist() if r == relation and t < time]
    rate, weight, step = float(model.decay_rates[relation]), float(model.strict_weights[relation]), graph.steps[time]
    strict = sum(2 ** (-rate * int(step - k)) for s, o, k in facts if (s, o) == (subject, object_))
    normalizer = sum(2 ** (-rate * age) for age in range(1, graph.times + 1))
    return weight * strict / normalizer + (1 - weight) * sum(o == object_ for _, o, _ in facts) / max(len(facts), 1)


def test_recurrency_follows_its_formula():
    check_scorer("recurrency", compute_recurrency)


@pytest.mark.pyg_layers
@pytest.mark.parametrize("static_graph", [False, True])
def test_re_gcn_meets_the_contract(static_graph):
    facts = tkgc.read(tkgc.demo(entities=16, facts=900, days=24), chronological=True)
    facts = replace(facts, entities=[f"{name} (Bloc {index % 3})" for index, name in enumerate(facts.entities)])
    settings = {"dim": 16, "channels": 4, "learning_rate": 0.01, "static_graph": static_graph, "static_weight": 0.01}
    run = check_scorer("re-gcn", data=facts, **settings)
    queries, answers = next(iter(tkgc.BatchSampler(run.scorer, run.task)))
    assert ("static_loss" in run.scorer.compute_loss(queries, answers)) == static_graph


@pytest.mark.pyg_layers
def test_snapshot_layer_follows_its_formula():
    from torch_geometric.data import Data

    from tkgc.models.forecasting.re_gcn import SnapshotLayer

    torch.manual_seed(0)
    layer, entities, relations = SnapshotLayer(3, dropout=0.0), torch.randn(4, 3), torch.randn(2, 3)
    snapshot = Data(edge_index=torch.tensor([[0, 3, 1], [1, 1, 2]]), edge_type=torch.tensor([0, 1, 1]))
    on_edges, on_self = layer.convolution.lin_l, layer.convolution.lin_r
    expected = [
        layer.idle(entities[0]),
        on_edges(entities[0] + relations[0] + entities[3] + relations[1]) / 2 + on_self(entities[1]),
        on_edges(entities[1] + relations[1]) + on_self(entities[2]),
        layer.idle(entities[3]),
    ]
    expected = torch.nn.functional.leaky_relu(torch.stack(expected), 11 / 48)
    torch.testing.assert_close(layer(entities, relations, snapshot), expected)


@pytest.mark.parametrize("model", ["echo", "recurrency", "re-gcn", "echo+tcomplex"])
def test_shuffled_objects_of_the_last_day_are_ranked_no_better_than_by_popularity(model):
    facts = tkgc.read(tkgc.demo(entities=100, facts=2400, days=12), split=(10, 1, 1), chronological=True)
    last_day = np.flatnonzero(facts.start == facts.start.max())
    objects = facts.object.copy()
    objects[last_day] = np.random.default_rng(0).permutation(objects[last_day])
    shuffled = replace(facts, object=objects)
    settings = {} if model == "recurrency" else {"dim": 8, "epochs": 2}
    run = tkgc.train(model, shuffled, progress=False, **settings)
    popularity = np.bincount(objects[last_day], minlength=100)

    def compute_mrr(evaluation):
        return (1 / evaluation.rank[(evaluation.sides == 0) & (evaluation.facts.start == facts.start.max())]).mean()

    baseline = tkgc.evaluate(lambda queries: np.tile(popularity, (len(queries), 1)), data=shuffled)
    assert compute_mrr(tkgc.evaluate(run)) < compute_mrr(baseline) + 0.03


def test_history_setting_reaches_validation_metrics_and_evaluate(small):
    runs = {
        name: tkgc.train("recurrency", small, chronological=True, history=name) for name in ("all", "valid", "train")
    }
    for name, run in runs.items():
        assert [run.metrics[split]["history"] for split in ("valid", "test")] == [name, name]
        assert tkgc.evaluate(run.path).mrr == run.metrics["test"]["mrr"]
    assert runs["valid"].metrics["valid"]["mrr"] == runs["train"].metrics["valid"]["mrr"]
    assert (
        runs["all"].metrics["test"]["mrr"] > runs["valid"].metrics["test"]["mrr"] > runs["train"].metrics["test"]["mrr"]
    )
    assert tkgc.train("recurrency", small, chronological=True).settings["history"] == "all"


def test_multi_step_echo_hides_recent_steps_in_training_and_ranks_from_the_end_of_its_history(small):
    task = tkgc.Task(tkgc.read(small, chronological=True), tkgc.TimeSettings(history="valid"))
    echo = tkgc.create_model("echo", task.graph)
    queries = tkgc.Queries(*task.graph.facts.T[[0, 1, 3]]).with_steps(task.graph.steps)
    leads = queries.step - echo.create_view(queries).first_step
    assert leads.unique().tolist() == list(range(task.graph.horizon))
    future = replace(queries, step=queries.step + 1000)
    assert (echo.eval().create_view(future).first_step == task.graph.steps[-1] + 1).all()


def test_recurrency_reaches_its_published_mrr(get_benchmark_path):
    get_benchmark_path("icews14-forecast")
    assert tkgc.train("recurrency", "icews14-forecast").metrics["test"]["mrr"] == pytest.approx(0.372, abs=0.01)
