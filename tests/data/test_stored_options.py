"""Queries and added facts are read as the dataset that they follow was."""

import json
from dataclasses import replace

import pandas as pd
import pytest

import tkgc
from tests.helpers import list_rows, write_file
from tkgc.data.time import timestamps
from tkgc.prediction.queries import NamedQueries
from tkgc.runs.additions import read_additional_facts


def read_stored(content, **options):
    """Return a dataset whose reading options have been through JSON, as those of a run have."""
    facts = tkgc.read(write_file("data.csv", content) if content else "directory", **options)
    return replace(facts, read_options=json.loads(json.dumps(facts.read_options)))


def read_later(content, facts):
    return [
        ",".join(row) for row in list_rows(read_additional_facts(write_file("later.csv", content), facts), split=False)
    ]


def get_query_time(facts, time, **options):
    query = (facts.entities[0], facts.relations[0], None, time)
    return timestamps.format_times(NamedQueries.read(facts, query, None, options).slots[:, 3], facts.calendar)[0]


DAYS = {"origin": "2020-01-01", "unit": "day"}


@pytest.mark.parametrize(
    ("times", "options", "later_time", "expected"),
    [
        (["0", "200"], DAYS, "113", "2020-04-23"),
        (["0", "200"], DAYS, "2020", "2020"),
        (["0", "2000"], DAYS, "2021", "2025-07-14"),
        (["0", "200"], {"origin": "1800", "unit": "year"}, "190", "1990"),
        (["0", "200"], {"origin": "1800", "unit": "year"}, "1990", "1990"),
        (["1557100800", "1557100900"], {}, "1557187200", "2019-05-07"),
        (["25/03/2019", "26/03/2019"], {}, "01/02/2019", "2019-02-01"),
        (["2019.1", "2019.5"], {"time_format": "%Y.%m"}, "2019.10", "2019-10"),
        (["0", "3000"], {}, "2019", "2019"),
    ],
)
def test_later_times_are_read_as_the_data_was(times, options, later_time, expected):
    facts = read_stored("".join(f"a,r,b,{time}\n" for time in times), **options)
    assert get_query_time(facts, later_time) == expected
    assert read_later(f"a,r,c,{later_time}\n", facts) == [f"a,r,c,{expected}"]
    if facts.calendar:
        assert get_query_time(facts, "2021-02-03") == "2021-02-03"
        assert read_later("a,r,c,2021-02-03\n", facts) == ["a,r,c,2021-02-03"]


def test_a_query_may_give_its_own_origin(small):
    assert get_query_time(small, 31, **DAYS) == "2020-02-01"


def test_later_files_may_have_the_same_or_the_standard_layout():
    header = "played,host,guest,type\n"
    facts = read_stored(
        (header + "2019-05-06,Malmö,b,cup\n").encode("cp1252"),
        columns={"subject": "host", "object": "guest", "time": "played"},
        relation_name="plays",
        na_values="?",
        encoding="cp1252",
    )
    expected = ["Malmö,plays,c,2020-01-02"]
    assert read_later((header + "2020-01-02,Malmö,c,cup\n2020-01-03,?,c,cup\n").encode("cp1252"), facts) == expected
    assert read_later("subject,relation,object,time\nMalmö,plays,c,2020-01-02\n", facts) == expected
    assert read_later("Malmö,plays,c,2020-01-02\n", facts) == expected


def test_column_numbers_apply_to_a_later_file_of_the_same_shape():
    facts = read_stored("2019,a,b,1\n", columns={"subject": 2, "object": 3, "time": 1})
    assert read_later("2020,b,c,1\n", facts) == ["b,related_to,c,2020"]
    assert read_later("object,subject,weight,time\nc,b,1,2020\n", facts) == ["b,related_to,c,2020"]


def test_a_later_file_needs_a_relation_if_the_dataset_has_several(small):
    with pytest.raises(tkgc.TkgcError, match="no relation column"):
        read_later("subject,object,time\na,b,2020-01-02\n", small)


def test_types_and_namesakes_carry_over():
    facts = read_stored("user_id,item_id,time\n1,1,5\n2,1,6\n")
    assert read_later("user_id,item_id,time\n3,1,7\n", facts) == ["user/3,related_to,item/1,7"]
    assert read_later("subject,object,time\nuser/3,item/1,7\n", facts) == ["user/3,related_to,item/1,7"]
    assert facts.entities[NamedQueries.read(facts, (1, None, None, 7), None, {}).slots[0, 0]] == "user/1"

    header = "subject_id,subject_name,relation,object,time\n"
    facts = read_stored(header + "1,Kim,r,x,5\n2,Kim,r,y,6\n")
    assert read_later(header + "2,Kim,r,x,7\n", facts) == ["Kim (2),r,x,7"]


def test_id_maps_carry_over():
    write_file("directory/train.txt", "5\t0\t9\t0\n")
    write_file("directory/entity2id.txt", "a\t5\nb\t9\n")
    write_file("directory/relation2id.txt", "r\t0\n")
    write_file("directory/time2id.txt", "2030-01-06\t0\n2030-01-13\t1\n")
    facts = read_stored(None)
    assert read_later("9,0,5,1\n", facts) == read_later("b,r,a,2030-01-13\n", facts) == ["b,r,a,2030-01-13"]
    assert NamedQueries.read(facts, (9, 0, None, 1), None, {}).slots[0, :2].tolist() == [1, 0]
    with pytest.raises(tkgc.TkgcError, match="not an id of the time map"):
        get_query_time(facts, 2)


def test_queries_may_omit_the_only_relation():
    facts = read_stored("host,guest,time\na,b,5\n", columns={"subject": "host", "object": "guest"})
    expected = [[0, 0, timestamps.UNKNOWN, 6]]
    assert NamedQueries.read(facts, ("a", None, None, 6), None, {}).slots.tolist() == expected
    for table in (write_file("queries.csv", "host,time\na,6\n"), pd.DataFrame({"subject": ["a"], "time": [6]})):
        assert NamedQueries.read(facts, (None,) * 4, table, {}).slots.tolist() == expected
    with pytest.raises(tkgc.TkgcError, match="give three"):
        NamedQueries.read(facts, ("a", None, None, None), None, {})
