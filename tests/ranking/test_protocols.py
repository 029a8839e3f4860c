import pytest

import tkgc
from tests.helpers import create_facts, list_rows
from tkgc.ranking.protocols import PROTOCOLS
from tkgc.ranking.task import Task, TimeSettings

FACTS = [
    ("a", "r", "b", "2000", "2002", "train"),
    ("a", "r", "c", "2001", "", "train"),
    ("a", "r", "d", "2003", "2003", "train"),
    ("a", "r", "e", "2000", "2001", "valid"),
]


@pytest.mark.parametrize(
    ("protocol", "expected"),
    [
        ("endpoints", "b2000 b2002 c2001 d2003"),
        ("averaged", "b20002002 c20012003 d20032003"),
        ("expanded", "b2000 b2001 b2002 c2001 c2002 c2003 d2003"),
    ],
)
def test_training_examples(protocol, expected):
    examples = PROTOCOLS[protocol](create_facts(*FACTS), "year").create_examples()
    assert ["".join(row[2:]) for row in list_rows(examples, split=False)] == expected.split()


@pytest.mark.parametrize(("name", "bins", "test_rows"), [("yago11k", 72, 24_841), ("wikidata12k", 82, 21_907)])
def test_expanded_has_the_published_sizes_whatever_the_run_trained_on(get_benchmark_path, name, bins, test_rows):
    expanded = Task(tkgc.read(get_benchmark_path(name)), TimeSettings()).get_protocol("expanded")
    assert (len(expanded.timeline.edges), expanded.rows.sizes["test"]) == (bins, test_rows)


def test_oversized_expansion_is_refused():
    facts = create_facts(*[("a", "r", f"b{n}", "1000-01-01", "9000-01-01", "train") for n in range(30)])
    with pytest.raises(tkgc.TkgcError, match="coarser granularity"):
        Task(facts, TimeSettings("expanded", "day"))
