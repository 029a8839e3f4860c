"""Small rankings with known expected values."""

import numpy as np
import pytest
import torch

import tkgc
from tests.helpers import Lookup, create_facts
from tkgc.models.registry import find_model
from tkgc.models.scorer import Queries, dot
from tkgc.ranking.engine import BlockShape, compute_ranks
from tkgc.ranking.evaluation import evaluate_scorer
from tkgc.ranking.filters import Filter
from tkgc.ranking.task import Task, TimeSettings

FILTERED_FACTS = [
    ("a", "r", "b", 1, "train"),
    ("a", "r", "b", 1, "valid"),
    ("a", "r", "c", 2, "test"),
    ("a", "r", "d", 2, "test"),
]
FIVE_ENTITY_FACTS = [("a", "r", "b", 1, "train"), ("c", "r", "d", 1, "valid"), ("a", "s", "e", 1, "test")]


def rank_scores(facts, scores, **options):
    task = Task(create_facts(*facts), TimeSettings())
    return evaluate_scorer(Lookup(task.graph, scores), task, **options)


@pytest.mark.parametrize(("name", "expected"), [("raw", 3), ("time", 2), ("static", 1)])
def test_each_filter_and_its_name(name, expected):
    result = rank_scores(FILTERED_FACTS, [1, 4, 2, 3], filter=name)
    assert result.ranks.query("object == 'c' and side == 'object'")["rank"].item() == expected
    assert result.to_dict()["filter"] == name


@pytest.mark.parametrize(("options", "expected"), [({}, 3), ({"ties": "optimistic"}, 1), ({"ties": "pessimistic"}, 5)])
def test_constant_scores(options, expected):
    assert rank_scores(FIVE_ENTITY_FACTS, 0.0, **options).rank.tolist() == [expected, expected]


@pytest.mark.parametrize("chunk_size", [1, 3, 17, 50, 101])
@pytest.mark.parametrize("dim", [5, 156, 1100])
def test_identical_entities_tie_in_every_chunking(chunk_size, dim):
    task = Task(tkgc.demo(entities=101, facts=300), TimeSettings())
    torch.manual_seed(0)
    scorer = find_model("tntcomplex")(task.graph, dim=dim)
    scorer.entities.weight.data[[1, 48, 100]] = scorer.entities.weight.data[0].clone()
    facts = task.graph.facts[:37]
    answers = torch.tensor([0, 1, 48, 100]).repeat(10)[:37]
    queries = Queries(facts[:, 0], facts[:, 1], facts[:, 3])
    ranks = compute_ranks(
        scorer, queries, answers, Filter.create_empty(37), torch.arange(101), BlockShape(16, chunk_size)
    )
    assert (ranks.pessimistic - ranks.optimistic == 3).all()


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("entity", range(4))
def test_score_that_is_not_finite_is_an_error(value, entity):
    scores = np.arange(4.0)
    scores[entity] = value
    with pytest.raises(tkgc.TkgcError, match="NaN or infinite"):
        rank_scores(FILTERED_FACTS, scores)


@pytest.mark.parametrize("offset", [-2e9, -3e38])
def test_very_negative_scores_rank_correctly(offset):
    scores = np.array([1.0, 4, 2, 3])
    assert (
        rank_scores(FILTERED_FACTS, offset - scores * offset / 64).rank.tolist()
        == rank_scores(FILTERED_FACTS, scores).rank.tolist()
    )


def test_hits_at_k_above_the_entity_count():
    result = rank_scores(FIVE_ENTITY_FACTS, [0, 1, 2, 3, -1])
    assert (result.hits(100), result.hits(1), result.hits(4)) == (1.0, 0.0, 0.5)


@pytest.mark.parametrize("grouping", ["relation", "time", "side"])
def test_groups_average_to_the_overall_mrr(trained, grouping):
    result = tkgc.evaluate(trained)
    groups = result.by(grouping)
    assert len(groups) > 1
    assert np.average(groups["mrr"], weights=groups["queries"]) == pytest.approx(result.mrr)


def test_two_candidates_cap_the_rank_at_two(trained):
    all_ranks = tkgc.evaluate(trained).ranks
    pair = all_ranks.query("side == 'object'").nlargest(2, "rank")["object"].tolist()
    result = tkgc.evaluate(trained, candidates=pair)
    answers = all_ranks["object"].where(all_ranks["side"] == "object", all_ranks["subject"])
    assert result.queries == answers.isin(pair).sum()
    assert result.rank.max() <= 2 < all_ranks["rank"][answers.isin(pair)].max()


@pytest.mark.parametrize("protocol", ["endpoints", "averaged", "expanded"])
@pytest.mark.parametrize("names", ["abcd", "dcba", "cadb"])
def test_fact_of_another_interval_is_not_filtered(protocol, names):
    a, b, c, d = names
    facts = [(a, "r", b, 1, 3, "train"), (a, "r", c, 5, 9, "valid"), (a, "r", d, 2, 2, "test")]
    scores = [{a: 0, b: 0.5, c: 3, d: 1}[name] for name in "abcd"]
    assert rank_scores(facts, scores, protocol=protocol).rank[0] == 2


def test_distance_model_over_200000_entities_within_a_small_budget():
    task = Task(tkgc.demo(entities=200_000, facts=100), TimeSettings())
    torch.manual_seed(0)
    scorer = find_model("ttranse")(task.graph, dim=8, norm="l1")
    assert BlockShape.fit_budget(4, scorer, Queries(*task.examples.T[[0, 1, 3]]), 200_000).candidates < 5000
    assert (
        evaluate_scorer(scorer, task, memory_mb=4).rank.tolist()
        == evaluate_scorer(scorer, task, memory_mb=8000).rank.tolist()
    )


def test_time_that_training_never_saw_takes_the_nearest_and_is_counted():
    facts = [("a", "r", "b", step, "train") for step in range(8)] + [
        ("a", "r", "b", 3, "valid"),
        ("a", "r", "b", 9, "test"),
    ]
    scores = np.zeros((8, 2))
    scores[7, 1] = 1
    result = rank_scores(facts, scores)
    assert (result.rank[0], result.unseen_times) == (1, 2)


def test_ranks_ignore_the_callers_reduced_precision(trained):
    expected = tkgc.evaluate(trained).rank
    with torch.autocast("cpu", torch.bfloat16):
        assert (tkgc.evaluate(trained).rank == expected).all()


def test_intersection_over_union_counts_whole_years():
    assert tkgc.interval_iou([[2000, 2004], [2000, 2001]], [[2002, 2006], [2003, 2003]]).tolist() == [3 / 7, 0]


@pytest.mark.parametrize("entities", [7, 1001])
@pytest.mark.parametrize("batch", [1, 3, 16])
def test_identical_entities_tie_in_a_single_product(batch, entities):
    rows = torch.randn(batch + 1, 312, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        scores = dot(rows[1:], rows[:1].repeat(entities, 1))
    assert (scores == scores[:, :1]).all()
