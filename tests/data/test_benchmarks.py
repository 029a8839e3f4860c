import pytest

import tkgc

# Entities, relations, facts by split, held-out rows with an unseen entity, impossible dates, reversed intervals.
PUBLISHED = {
    "icews14": (7128, 230, [72826, 8941, 8963], [152, 146], 0, 0),
    "icews05-15": (10488, 251, [368962, 46275, 46092], [219, 234], 0, 0),
    "yago11k": (10623, 10, [16408, 2050, 2051], [10, 5], 2, 70),
    "wikidata12k": (12554, 24, [32497, 4062, 4062], [11, 19], 0, 10),
}
FORECASTING_TIMES = {
    "icews14-forecast": ("2014-01-01", "2014-12-31"),
    "icews18": ("2018-01-01", "2018-10-31"),
    "icews05-15-forecast": ("2005-01-01", "2015-12-31"),
    "wiki": ("1786", "2017"),
    "yago": ("1830", "2018"),
}


@pytest.mark.parametrize("name", FORECASTING_TIMES)
def test_forecasting_benchmark_has_dates_and_matches_its_card(get_benchmark_path, name):
    get_benchmark_path(name)
    summary, card = tkgc.inspect(name), tkgc.list_datasets()[name]
    assert (summary["first_time"], summary["last_time"]) == FORECASTING_TIMES[name]
    assert all(summary[key] == card[key] for key in ("entities", "relations", "facts", "fingerprint"))


@pytest.mark.parametrize("name", PUBLISHED)
def test_counts(get_benchmark_path, name):
    get_benchmark_path(name)
    summary, card = tkgc.inspect(name), tkgc.list_datasets()[name]
    keys = ("entities", "relations", "facts", "with_unseen_entity", "impossible_dates", "reversed_intervals")
    actual = [list(summary[key].values()) if isinstance(summary[key], dict) else summary[key] for key in keys]
    assert tuple(actual) == PUBLISHED[name]
    assert all(summary[key] == card[key] for key in ("entities", "relations", "facts", "fingerprint"))


@pytest.mark.parametrize(
    ("name", "destination"), [("icews14", "x.csv"), ("yago11k", "x.csv"), ("yago11k", "directory")]
)
def test_a_converted_benchmark_is_still_that_benchmark(get_benchmark_path, name, destination):
    tkgc.convert(get_benchmark_path(name), destination)
    assert tkgc.inspect(destination)["benchmark"] == name


def test_icews14_as_a_graph(get_benchmark_path):
    graph = tkgc.load(get_benchmark_path("icews14"))
    edges, names = graph["entity", "Criticize or denounce", "entity"], graph["entity"].names
    first = [names[node] for node in edges.edge_index[:, 0]], edges.year[0], edges.month[0], edges.day[0], edges.time[0]
    assert first == (["South Korea", "North Korea"], 2014, 5, 13, 132)
    assert graph.num_edges == 90730


@pytest.mark.parametrize(
    ("layout", "entities", "facts", "first_time"),
    [
        ("id-coded-chronological", 7128, 90730, "0"),
        ("gdelt-style", 500, 55534, "2015-10-01"),
        ("since-until/yago15k.txt", 2248, 2000, "1757"),
        ("since-until/wikidata.txt", 2766, 2000, "1516"),
    ],
)
def test_other_published_layouts(get_benchmark_path, layout, entities, facts, first_time):
    summary = tkgc.inspect(get_benchmark_path(f"../layouts/{layout}"))
    assert (summary["entities"], sum(summary["facts"].values()), summary["first_time"]) == (entities, facts, first_time)
