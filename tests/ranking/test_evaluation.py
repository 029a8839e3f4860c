from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tkgc
from tests.helpers import Lookup, create_intervals
from tkgc.data.time.timestamps import UNKNOWN, unpack
from tkgc.ranking.evaluation import evaluate_scorer
from tkgc.ranking.task import Task, TimeSettings


def compute_brute_force_ranks(task, scores, protocol, filter_name, ties, candidates):
    """Rank one query, one step and one candidate at a time, on a timeline of years."""
    facts = task.facts
    start, end = (
        [None if timestamp == UNKNOWN else year for timestamp, year in zip(times, unpack(times).year, strict=True)]
        for times in (facts.start, facts.end)
    )
    years = sorted({year for year in start + end if year is not None})
    rows = list(zip(facts.subject, facts.relation, facts.object, start, end, facts.split, strict=True))
    if protocol == "expanded":
        rows = [
            (s, r, o, y, y, split) for s, r, o, a, b, split in rows for y in range(a or years[0], (b or years[-1]) + 1)
        ]
    first_training_year = min(y for *_, a, b, split in rows if split == 0 for y in (a, b) if y)
    rows += [(o, r + len(facts.relations), s, a, b, split) for s, r, o, a, b, split in rows]

    def list_steps(a, b):
        if protocol != "averaged":
            return [(a, b)]
        return [year for year in [0, *years, 3000] if (a or 0) <= year <= (b or 3000)] or [a]

    def find_time_id(year):
        return min(range(len(task.steps)), key=lambda i: abs(int(task.steps[i]) - (year or 2**62)))

    ranks = []
    for s, r, o, a, b, split in rows:
        if split != 2 or o not in candidates:
            continue
        times = [a or first_training_year] if protocol == "averaged" else [a or b, b or a]
        row = sum(scores[s, r, find_time_id(time)] for time in times)
        step_ranks = []
        for step in list_steps(a, b):
            same_key = [(x, list_steps(c, d)) for s2, r2, x, c, d, _ in rows if (s2, r2) == (s, r)]
            filtered = {
                "raw": set(),
                "static": {x for x, _ in same_key},
                "time": {x for x, true_steps in same_key if step in true_steps},
            }
            other_scores = [row[x] for x in candidates if x != o and x not in filtered[filter_name]]
            tie_cost = {"optimistic": 0, "mean": 0.5, "pessimistic": 1}[ties]
            step_ranks.append(1 + sum((score > row[o]) + tie_cost * (score == row[o]) for score in other_scores))
        ranks.append(np.mean(step_ranks))
    return ranks


def assert_matches_brute_force(facts, seed, protocol, filter_name, ties, memory_mb, subset):
    task = Task(facts, TimeSettings(protocol, "year"))
    graph = task.graph
    scores = np.random.default_rng(seed).integers(
        4, size=(graph.entities, graph.relations, graph.times, graph.entities)
    )
    candidates = range(0, graph.entities, 2 if subset else 1)
    names = [facts.entities[index] for index in candidates] if subset else None
    result = evaluate_scorer(
        Lookup(graph, scores), task, filter=filter_name, ties=ties, candidates=names, memory_mb=memory_mb
    )
    reference = protocol if facts.has_intervals else "endpoints"
    assert result.rank.tolist() == pytest.approx(
        compute_brute_force_ranks(task, scores, reference, filter_name, ties, candidates), abs=1e-12
    )
    assert result.protocol == protocol


STRATEGIES = {
    "seed": st.integers(0, 1000),
    "filter_name": st.sampled_from(["time", "time", "static", "raw"]),
    "ties": st.sampled_from(["mean", "optimistic", "pessimistic"]),
    "memory_mb": st.sampled_from([0.002, 0.005, 0.009, 256]),
    "subset": st.booleans(),
}


@pytest.mark.parametrize("protocol", ["endpoints", "averaged", "expanded"])
@given(**STRATEGIES)
def test_intervals(protocol, seed, filter_name, ties, memory_mb, subset):
    assert_matches_brute_force(create_intervals(seed, size=60), seed, protocol, filter_name, ties, memory_mb, subset)


@given(protocol=st.sampled_from(["endpoints", "averaged", "expanded"]), **STRATEGIES)
def test_points(protocol, seed, filter_name, ties, memory_mb, subset):
    points = create_intervals(seed).to_frame().drop(columns="end").query("time != ''")
    assert_matches_brute_force(tkgc.read(points), seed, protocol, filter_name, ties, memory_mb, subset)


@pytest.mark.parametrize("protocol", ["endpoints", "averaged"])
@settings(max_examples=10)
@given(**STRATEGIES)
def test_long_filter_lists_give_the_same_ranks_and_predictions(protocol, seed, filter_name, ties, memory_mb, subset):
    facts = create_intervals(seed, size=60)
    task = Task(facts, TimeSettings(protocol, "year"))
    scorer = Lookup(task.graph, np.random.default_rng(seed).random(task.graph.entities))
    expected = evaluate_scorer(scorer, task, filter=filter_name).ranks
    with patch("tkgc.ranking.filters._MAX_EXPANDED_COUNT", 1):
        assert_matches_brute_force(facts, seed, protocol, filter_name, ties, memory_mb, subset)
        assert evaluate_scorer(scorer, task, filter=filter_name).ranks.equals(expected)
