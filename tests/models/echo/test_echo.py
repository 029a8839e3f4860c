from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import tkgc
from tests.helpers import create_facts, create_intervals
from tests.models.echo import oracle
from tkgc.data.facts import TEST, TRAIN
from tkgc.models.echo.echo import Echo
from tkgc.ranking.task import Task, TimeSettings

# So small that nearly every window is full, which is when a hidden fact could affect a score.
SMALL_WINDOWS = {
    "dim": 6,
    "heads": 4,
    "window": 6,
    "popular": 3,
    "beam": 2,
    "fan": 3,
    "peers": 2,
    "shortlist": 3,
    "detail": 3,
}
GRAPHS = {
    "points": lambda: tkgc.demo(entities=12, facts=300, days=30),
    "intervals": lambda: create_intervals(size=200, entities=9),
    "chronological": lambda: tkgc.read(tkgc.demo(entities=12, facts=300, days=30), chronological=True),
    "chronological intervals": lambda: tkgc.read(create_intervals(size=200, entities=9), chronological=True),
}


def create_random_echo(task):
    torch.manual_seed(0)
    echo = Echo(task.graph, **SMALL_WINDOWS).double()
    for parameter in echo.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return echo.requires_grad_(False)


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("as_interval", [False, True])
def test_scores_equal_a_scan_of_the_graph_without_the_answers(graph, as_interval):
    task = Task(GRAPHS[graph](), TimeSettings(granularity="year" if "intervals" in graph else "auto"))
    assert task.graph.forecasts == ("chronological" in graph)
    echo, facts = create_random_echo(task), task.graph.facts[::11]
    actual = echo(tkgc.Queries(*facts.T[[0, 1, 3, 4] if as_interval else [0, 1, 3]]))
    expected = [
        oracle.compute_scores(echo, task.graph, s, r, a, b if as_interval else None) for s, r, _, a, b in facts.tolist()
    ]
    torch.testing.assert_close(actual, torch.stack(expected))


@pytest.mark.parametrize("protocol", ["endpoints", "averaged", "expanded"])
@pytest.mark.parametrize("graph", GRAPHS)
def test_in_training_a_fact_sees_no_copy_reciprocal_or_other_step_of_itself(graph, protocol):
    facts = GRAPHS[graph]()
    facts = facts.take(np.r_[np.arange(len(facts)), np.arange(0, len(facts), 2)])  # half of them twice
    task = Task(facts, TimeSettings(protocol))
    echo, train = create_random_echo(task), facts.get_split("train")
    queries, answers = next(iter(tkgc.BatchSampler(echo, task, batch_size=40)))
    rows = torch.cat([task.graph.facts[:, :3], task.graph.steps[task.graph.facts[:, 3:]]], 1)
    scores = echo.prepare_training(queries, answers)[0](None)
    for index, answer in enumerate(answers):
        query = queries[index : index + 1]
        first, last = task.graph.steps[query.time], task.graph.steps[query.split_endpoints()[-1].time]
        holds = (rows[:, 3] == first) & (rows[:, 4] == last)
        if query.end is None:
            holds = (rows[:, 3] <= first) & (first <= rows[:, 4])
        is_own_fact = (holds & (rows[:, :3] == torch.cat([query.subject, query.relation, answer[None]])).all(1)).view(
            2, -1
        )
        assert is_own_fact.any()
        reduced_echo = task.attach_history(echo, train.take(~is_own_fact.any(0).numpy()))
        torch.testing.assert_close(scores[index], reduced_echo(query)[0])


def test_loss_stays_at_the_entropy_on_random_facts():
    random = np.random.default_rng(0)
    noise = pd.DataFrame({role: random.integers(40, size=1500) for role in ("subject", "object", "time")})
    run = tkgc.train("echo", pd.concat([noise, noise]).assign(relation="r"), epochs=2, progress=False, **SMALL_WINDOWS)
    assert run.history["loss"].min() > 0.97 * np.log(40)


def shift_objects(facts, rows):
    return replace(facts, object=np.where(rows, (facts.object + 1) % len(facts.entities), facts.object))


@pytest.mark.parametrize("model", ["echo", "echo+tcomplex"])
def test_changing_test_facts_changes_no_score(small, model):
    runs = [
        tkgc.train(model, facts, epochs=1, dim=8, progress=False)
        for facts in (small, shift_objects(small, small.split == TEST))
    ]
    queries = tkgc.evaluate(runs[0]).encoded_queries
    assert runs[0].scorer(queries).equal(runs[1].scorer(queries))


def test_forecast_reads_only_earlier_facts():
    facts = GRAPHS["chronological"]()
    query_time = np.sort(facts.get_split("test").start)[5]
    changed = shift_objects(facts, facts.start >= query_time)
    first, second = (tkgc.train("echo", data, epochs=1, progress=False) for data in (facts, changed))
    queries = facts.take(facts.start == query_time).to_frame().drop(columns=["object", "split"])

    def predict_scores(run):
        return run.predict(queries=queries, top=None)["score"].tolist()

    assert predict_scores(first) == predict_scores(second) == predict_scores(first.with_held_out())
    results = [tkgc.evaluate(first, history=history) for history in ("train", "all")]
    assert [(result.history, result.unseen_times) for result in results] == [("train", 0), ("all", 0)]
    assert results[0].mrr != results[1].mrr


def test_held_out_history_is_refused_in_completion(small):
    with pytest.raises(tkgc.TkgcError, match="for forecasts"):
        tkgc.evaluate(tkgc.train("echo", small, epochs=1, progress=False), history="all")
    with pytest.raises(tkgc.TkgcError, match="for forecasts"):
        tkgc.train("echo", small, history="valid")


def test_order_of_the_facts_changes_no_score(small):
    task = Task(small, TimeSettings())
    echo, train = create_random_echo(task), small.get_split("train")
    shuffled = task.attach_history(echo, train.take(np.random.default_rng(0).permutation(len(train))))
    queries = tkgc.Queries(*task.graph.facts.T[[0, 1, 3]])
    assert echo(queries).equal(shuffled(queries))


def test_query_that_has_no_visible_fact_ties_all_candidates():
    task = Task(create_facts(("a", "r", "b", 1, "train"), ("a", "r", "c", 1, "valid")), TimeSettings())
    assert task.facts.split[0] == TRAIN
    scores = create_random_echo(task)(tkgc.Queries(*task.graph.facts.T[[0, 1, 3]]))
    torch.testing.assert_close(scores, torch.zeros(2, 3, dtype=torch.float64))


def test_no_weights_are_large_enough_to_overflow_a_fact():
    task = Task(GRAPHS["intervals"](), TimeSettings())
    echo = create_random_echo(task).float()
    for name, parameter in echo.named_parameters():
        if ".weights." in name or name.startswith("relations"):
            parameter.data *= 1000
    assert echo(tkgc.Queries(*task.graph.facts.T[[0, 1, 3, 4]])).isfinite().all()
