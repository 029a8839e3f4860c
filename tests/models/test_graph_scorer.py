"""What a graph model is handed, against a scan of the facts."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import tkgc
from tests.helpers import create_intervals
from tkgc.data.facts import TRAIN
from tkgc.data.time.timeline import UNDATED
from tkgc.models.inputs import UNDATED_STEP
from tkgc.ranking.evaluation import select_history
from tkgc.testing import check_scorer


class Counter(tkgc.GraphScorer):
    """Depends on every attribute of every edge that any of the accessors shows."""

    def __init__(self, graph, snapshot_count: int = 2):
        super().__init__(graph)
        self.snapshot_count = snapshot_count

    def encode_history(self, history):
        return history, [history.get_edges(), *history.get_snapshots(self.snapshot_count)]

    def score_queries(self, state, queries):
        history, graphs = state
        counts = torch.zeros(self.entity_count, self.entity_count, dtype=torch.float64)
        for edges in graphs:
            ends = edges.end_step if "end_step" in edges else edges.step
            weights = 1 + edges.edge_type + edges.step % 5 + ends % 7 + edges.day
            counts.index_put_(tuple(edges.edge_index), weights.double(), accumulate=True)
        scores = counts[queries.subject] + counts.sum(0) / 1000
        own = history.find_edges(queries.subject, queries.relation)
        return scores.index_put_((own.query, own.edge_index[1]), torch.ones(()).double(), accumulate=True)


def create_task(seed, has_intervals, forecasts, **settings):
    facts = create_intervals(seed, size=80) if has_intervals else tkgc.demo(entities=8, facts=120, days=15, seed=seed)
    time_settings = tkgc.TimeSettings(granularity="year" if has_intervals else "day", **settings)
    return tkgc.Task(tkgc.read(facts, chronological=forecasts), time_settings)


def list_edges(data):
    ends = data.end_step if "end_step" in data else data.step
    return sorted(torch.stack([data.edge_index[0], data.edge_type, data.edge_index[1], data.step, ends], 1).tolist())


def list_training_edges(task):
    steps = task.graph.steps.where(task.graph.steps != UNDATED, UNDATED_STEP)
    return torch.cat([task.graph.facts[:, :3], steps[task.graph.facts[:, 3:]]], 1).tolist()


@settings(max_examples=16)
@given(seed=st.integers(0, 99), has_intervals=st.booleans(), forecasts=st.booleans())
def test_training_history_equals_a_scan_without_the_answers(seed, has_intervals, forecasts):
    task = create_task(seed, has_intervals, forecasts)
    model = Counter(task.graph).train()
    torch.manual_seed(seed)
    queries, _ = next(iter(tkgc.BatchSampler(model, task, batch_size=6)))
    end_steps = queries.step if queries.end_step is None else queries.end_step
    keys = set(map(tuple, torch.stack([queries.subject, queries.relation, queries.step, end_steps], 1).tolist()))
    half = task.graph.relations // 2
    expected = []
    for s, r, o, first, last in list_training_edges(task):
        if (s, r, first, last) in keys or (o, (r + half) % (2 * half), first, last) in keys:
            continue
        if not forecasts:
            expected.append([s, r, o, first, last])
        elif first < (step := int(queries.step[0])):
            expected.append([s, r, o, first, min(last, step - 1)])
    history = model.get_history(queries)
    assert list_edges(history.get_edges()) == sorted(expected)
    assert len(queries.step.unique()) == 1 or not forecasts

    steps = sorted({row[3] for row in list_training_edges(task) if not forecasts or row[3] < queries.step[0]})
    steps = [step for step in steps[-3:] if step != UNDATED_STEP]
    snapshots = [sorted(row for row in expected if row[3] <= step <= row[4]) for step in steps]
    assert [list_edges(snapshot) for snapshot in history.get_snapshots(3)] == snapshots
    if steps:
        in_window = sorted(row for row in expected if steps[0] <= row[3] < steps[-1])
        assert list_edges(history.get_edges(steps[0], steps[-1])) == in_window
    own = sorted(
        row
        for s, r, _, _ in torch.stack([queries.subject, queries.relation] * 2, 1).tolist()
        for row in expected
        if row[:2] == [s, r]
    )
    assert list_edges(history.find_edges(queries.subject, queries.relation)) == own


@pytest.mark.parametrize("model", [Counter, "echo", "recurrency", "re-gcn"])
@settings(max_examples=8)
@given(seed=st.integers(0, 99), has_intervals=st.booleans(), history=st.sampled_from([None, "all", "valid", "train"]))
def test_changing_a_hidden_fact_never_changes_a_score(model, seed, has_intervals, history):
    task = create_task(seed, has_intervals, forecasts=history is not None, history=history or "train")
    facts = task.facts
    scorer = tkgc.create_model(model, task.graph, **({"dim": 4} if model in ("echo", "re-gcn") else {})).eval()
    queries = tkgc.evaluate(lambda batch: torch.zeros(len(batch), len(facts.entities)), data=task).encoded_queries
    queries = queries[queries.step == queries.step.median()]
    first_steps = task.timeline.to_steps(task.protocol.get_extents(facts)[0])
    is_hidden = facts.split > {"all": 2, "valid": 1}.get(history, 0)
    if history is not None:
        query_step = int(queries.step.minimum(queries.end_step if has_intervals else queries.step).max())
        is_hidden |= (first_steps >= query_step) & (first_steps != UNDATED)

    def compute_scores(rows):
        changed = replace(facts, object=np.where(rows, (facts.object + 1) % len(facts.entities), facts.object))
        changed_task = task.with_facts(changed)
        reader = changed_task.attach_history(scorer, changed.get_split("train"))
        with torch.no_grad():
            return select_history(reader, changed_task, "test", history or "train")(queries)

    scores = compute_scores(np.zeros(len(facts), bool))
    assert is_hidden.any()
    assert compute_scores(is_hidden).equal(scores)
    assert not compute_scores(~is_hidden).equal(scores)


@pytest.mark.parametrize("backend", ["pyg", "dgl"])
def test_hetero_graph_holds_the_visible_facts_on_the_clock_of_the_queries(backend):
    task = create_task(0, has_intervals=False, forecasts=True)
    model = Counter(task.graph).eval()
    for time in (0, 6):
        queries = tkgc.Queries(*torch.tensor([[0], [0], [time]]))
        history = model.get_history(queries)
        graph = history.get_hetero_graph(backend)
        edges = history.get_edges()
        for relation, name in enumerate(task.facts.relations):
            key = ("entity", name, "entity")
            attributes = graph[key] if backend == "pyg" else graph.edges[key].data
            assert attributes["time"].tolist() == edges.step[edges.edge_type == relation].tolist()
            assert attributes["day"].tolist() == edges.day[edges.edge_type == relation].tolist()
        assert edges.num_edges == int((task.graph.facts[:, 3] < time).sum())


def test_model_without_parameters_is_ranked_saved_and_given_new_entities(small):
    run = tkgc.train(Counter, small, chronological=True, progress=False)
    assert run.metrics["test"]["mrr"] > 0.3
    assert tkgc.evaluate(tkgc.load_run(run.path)).mrr == run.metrics["test"]["mrr"]
    news = small.to_frame().head(1).assign(subject="Mu", object="Ys", relation="Visits", time="2021-01-01")
    assert run.with_facts(news).predict("Mu", "Visits", None, "2021-01-02")["object"][0] == "Ys"


@pytest.mark.pyg_layers
def test_lazy_pyg_layers_train_and_a_table_of_entities_refuses_new_ones(small):
    from torch_geometric.nn import SAGEConv

    class Lazy(tkgc.GraphScorer):
        def __init__(self, graph):
            super().__init__(graph)
            self.entities = nn.Embedding(graph.entities, 8)
            self.layer = SAGEConv(-1, 8)

        def encode_history(self, history):
            return self.layer(self.entities.weight, history.get_edges().edge_index)

        def score_queries(self, state, queries):
            return state[queries.subject] @ state.T

    run = tkgc.train(Lazy, small, epochs=2, progress=False)
    assert tkgc.evaluate(run.path).mrr == run.metrics["test"]["mrr"]
    with pytest.raises(tkgc.TkgcError, match=r"no weights for 1 new entities.*--warm-start"):
        run.with_facts(small.to_frame().head(1).assign(subject="Mu"))


def test_wrong_score_shape_names_the_method(small):
    class Transposed(Counter):
        def score_queries(self, state, queries):
            return super().score_queries(state, queries).T

    with pytest.raises(tkgc.TkgcError, match=r"Transposed\.score_queries returned the shape"):
        tkgc.train(Transposed, small, progress=False)


def test_contract_accepts_a_graph_model_and_fails_one_that_reads_the_other_queries():
    class Leaky(Counter):
        def score_queries(self, state, queries):
            scores = super().score_queries(state, queries)
            scores[:, queries.subject] += 1  # a reverse query begins at this one's answer
            return scores

    check_scorer(Counter)
    with pytest.raises(AssertionError, match="depend on the other queries"):
        check_scorer(Leaky)


def test_equal_queries_of_a_hub_share_one_list_of_hidden_facts():
    facts = tkgc.demo(entities=30, facts=2000, days=1)
    hub = replace(facts, subject=facts.subject * 0, relation=facts.relation * 0, split=facts.split * 0 + TRAIN)
    task = tkgc.Task(hub)
    queries = tkgc.Queries(*task.graph.facts[:256].T[[0, 1, 3]])
    assert len(tkgc.create_model("echo", task.graph).create_view(queries).hidden_facts) == 2 * len(hub)
