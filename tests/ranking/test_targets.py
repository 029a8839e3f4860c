"""Ranking functions, files of queries, relations and times, against plain loops."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.sparse import csr_array

import tkgc
from tests.helpers import create_facts, create_intervals, write_file
from tkgc.ranking.metrics import interval_aeiou
from tkgc.ranking.time_metrics import grow_intervals


def create_function(task, seed=0):
    graph = task.graph
    step_count = int(graph.steps.max() - graph.steps.min()) + 1
    scores = np.random.default_rng(seed).integers(6, size=(graph.entities, graph.relations, step_count, graph.entities))
    return scores, lambda queries: scores[queries.subject, queries.relation, queries.step - graph.steps.min()]


@pytest.mark.parametrize("target", ["entity", "relation", "time"])
def test_function_ranks_equal_a_loop(target):
    task = tkgc.Task(tkgc.demo(entities=6, facts=300, days=8))
    scores, function = create_function(task)
    facts = task.facts
    days = task.timeline.to_steps(facts.start) - task.steps[0]
    rows = list(zip(facts.subject, facts.relation, days, facts.object, facts.split, strict=True))
    if target == "entity":
        rows += [(o, r + len(facts.relations), day, s, split) for s, r, day, o, split in rows]
    axis, count = {"entity": (3, 6), "relation": (1, len(facts.relations)), "time": (2, 8)}[target]
    true_facts = {row[:4] for row in rows}
    expected, errors = [], []
    for *fact, _ in (row for row in rows if row[4] == 2):
        variants = [(*fact[:axis], value, *fact[axis + 1 :]) for value in range(count)]
        others = [scores[variant] for variant in variants if variant not in true_facts]
        expected.append(1 + sum((other > scores[*fact]) + (other == scores[*fact]) / 2 for other in others))
        weights = np.array(
            [np.exp(scores[variant]) * (variant == tuple(fact) or variant not in true_facts) for variant in variants]
        )
        errors.append(abs(np.argmax(weights.cumsum() >= weights.sum() / 2) - fact[2]))
    evaluation = tkgc.evaluate(function, data=facts, target=target)
    assert evaluation.rank.tolist() == expected
    if target == "time":
        assert evaluation.to_dict()["mae"] == pytest.approx(np.mean(errors), abs=0.1)


def test_top_prediction_is_the_answer_exactly_where_the_rank_is_one(trained):
    for target in ("entity", "relation", "time"):
        ranks = tkgc.evaluate(trained, target=target).ranks
        answers = [row[row["side"]] for row in ranks.to_dict("records")]
        assert ((ranks["prediction"].astype(str) == answers) == (ranks["rank"] == 1)).all()
        source = trained.facts.to_frame().iloc[ranks["row"]]
        assert source["object"].tolist() == ranks["object"].tolist()


@pytest.mark.parametrize("convert", [torch.Tensor.to_sparse, csr_array, pd.DataFrame, torch.Tensor.long])
def test_score_containers_give_the_same_ranks(small, convert):
    scores = torch.arange(len(small.entities) ** 2).view(len(small.entities), -1).remainder(7).float()
    expected = tkgc.evaluate(lambda queries: scores[queries.subject], data=small).rank
    assert (tkgc.evaluate(lambda queries: convert(scores[queries.subject]), data=small).rank == expected).all()


def test_graph_model_reads_only_the_training_facts_of_the_given_data(small):
    model = tkgc.create_model("recurrency", tkgc.Task(small).graph)
    other_split = tkgc.read(small, split=(40, 10, 50))
    expected = tkgc.evaluate(tkgc.create_model("recurrency", tkgc.Task(other_split).graph), data=other_split)
    assert tkgc.evaluate(model, data=other_split).rank.tolist() == expected.rank.tolist()
    with pytest.raises(tkgc.TkgcError, match="built for completion, but data is a forecast"):
        tkgc.evaluate(model, data=small, chronological=True)


def test_float64_scores_are_not_rounded_into_ties():
    facts = create_facts(("a", "r", "b", 1, "train"), ("a", "r", "b", 1, "valid"), ("a", "r", "c", 2, "test"))
    scores = np.array([2**40, 2**40 + 1, 2**40 + 2])
    for values in (scores, scores.astype(float)):
        assert tkgc.evaluate(lambda queries, values=values: [values] * len(queries), data=facts).rank.tolist() == [1, 3]


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (lambda queries: np.zeros((len(queries), 3)), {"data": "demo"}, r"returned the shape \[\d+, 3\]"),
        (lambda queries: None, {}, "needs data"),
        (lambda queries: None, {"data": "demo"}, "returned NoneType"),
        (3, {"data": "demo"}, "cannot evaluate 3"),
    ],
)
def test_invalid_function_is_rejected(function, options, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        tkgc.evaluate(function, **options)


@pytest.mark.parametrize("chronological", [False, True])
def test_file_of_the_test_facts_gives_the_test_ranks(small, cli, chronological):
    run = tkgc.train("echo", small, chronological=chronological, epochs=1, dim=8, progress=False)
    run.facts.get_split("test").to_frame().drop(columns="split").to_csv("later.csv", index=False)
    evaluation = tkgc.evaluate(run, queries="later.csv")
    assert evaluation.rank.tolist() == tkgc.evaluate(run).rank.tolist()
    assert evaluation.ranks["row"].tolist() == 2 * list(range(run.facts.sizes["test"]))
    assert json.loads(cli("evaluate", run.path, "--queries", "later.csv", "--json")[1])["mrr"] == evaluation.mrr
    news = write_file("news.csv", "subject,relation,object,time\nMu,Visits,Alia,2021-01-01\n")
    assert tkgc.evaluate(run, queries=news).queries == 2


def test_embedding_model_rejects_queries_with_a_new_entity(trained):
    with pytest.raises(tkgc.TkgcError, match="such as 'Mu'"):
        tkgc.evaluate(
            trained, queries=write_file("news.csv", "subject,relation,object,time\nMu,Visits,Alia,2021-01-01\n")
        )


def test_queries_with_an_open_slot_are_rejected(small):
    queries = small.to_frame().head(1).assign(object="?")
    model = tkgc.create_model("recurrency", tkgc.Task(small).graph)
    with pytest.raises(tkgc.TkgcError, match="complete facts"):
        tkgc.evaluate(model, data=small, queries=queries)


def test_training_facts_among_the_queries_are_counted_in_a_warning(trained, caplog):
    queries = pd.concat([trained.facts.get_split(split).to_frame().head(3) for split in ("train", "test")])
    tkgc.evaluate(trained, queries=queries)
    assert "3 of the 6 facts to rank are training facts" in caplog.text


def test_training_copy_of_a_fact_is_hidden_when_its_relation_is_ranked():
    rows = [("a", "r", "b", 1, "train"), ("c", "s", "d", 1, "train"), ("c", "s", "a", 1, "valid")]
    facts = create_facts(*rows, ("a", "r", "b", 1, "test"))
    task = tkgc.Task(facts)
    assert tkgc.evaluate(tkgc.create_model("recurrency", task.graph), data=task, target="relation").rank == [1.5]


def test_intervals_grow_toward_the_likelier_neighbour():
    probabilities = torch.tensor([[0.1, 0.25, 0.4, 0.2, 0.05], [0.7, 0.1, 0.1, 0.05, 0.05]])
    actual = grow_intervals(probabilities, torch.tensor([0.0, 0.6, 0.84, 0.99]))
    assert actual.tolist() == [[[2, 2], [1, 2], [1, 3], [0, 4]], [[0, 0], [0, 0], [0, 2], [0, 4]]]
    assert interval_aeiou([[2000, 2004], [2000, 2001]], [[2002, 2006], [2003, 2003]]).tolist() == [3 / 7, 1 / 4]


def test_model_that_knows_each_interval_has_an_aeiou_of_one():
    facts = create_intervals(size=60, entities=40)
    task = tkgc.Task(facts, tkgc.TimeSettings(granularity="year"))
    first, last = map(task.timeline.to_steps, (facts.start, facts.end))

    def score_queries(queries):
        scores = np.zeros((len(queries), len(facts.entities)))
        for s, r, o, start, end in zip(facts.subject, facts.relation, facts.object, first, last, strict=True):
            holds = (queries.subject == s) & (queries.relation == r) & (start <= queries.step) & (queries.step <= end)
            scores[holds.numpy(), o] = 50
        return scores

    metrics = tkgc.evaluate(score_queries, "valid", data=task, target="time").to_dict()
    assert (metrics["aeiou"], metrics["iou"]) == (1, 1)


@pytest.mark.parametrize("grouping", ["subject", "object", "month", "year"])
def test_further_groupings_average_to_the_whole(trained, grouping):
    evaluation = tkgc.evaluate(trained)
    groups = evaluation.by(grouping)
    assert np.average(groups["mrr"], weights=groups["queries"]) == pytest.approx(evaluation.mrr)
    ranks = evaluation.ranks.astype(str)
    keys = ranks[grouping] if grouping in ranks else ranks["time"].str[: {"month": 7, "year": 4}[grouping]]
    assert dict(zip(groups[grouping], groups["queries"], strict=True)) == keys.value_counts().to_dict()


def test_ranks_merge_with_a_frame_of_integer_times():
    frame = pd.DataFrame(
        {"subject": list("abcabcabca"), "relation": "r", "object": list("bcabcacabb"), "time": range(10)}
    )
    ranks = tkgc.evaluate(lambda queries: np.zeros((len(queries), 3)), data=frame).ranks
    assert len(ranks.merge(frame)) == len(ranks) > 0
