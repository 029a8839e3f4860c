"""Which column gets which role, and what a refusal suggests."""

import json
import shlex

import pytest

import tkgc
from tests.helpers import list_rows, write_file


def read_rows(content, **options):
    """Return the facts of a file, in which `;` stands for a line break, as comma-separated text."""
    facts = tkgc.read(write_file("x.csv", content.replace(";", "\n")), **options)
    return [",".join(row) for row in list_rows(facts, split=False)]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("head_id,rel,tail_id,date,source;a,r,b,2019-05-06,Post", "a,r,b,2019-05-06"),
        ("s,r,o,t,source;a,r,b,2019-05-06,Post", "a,r,b,2019-05-06"),
        ("h,r,t,year;a,r,b,2019", "a,r,b,2019"),
        ("head,relation,t,date;a,r,b,2019", "a,r,b,2019"),
        ("h,r,o,t;a,r,b,2019", "a,r,b,2019"),
        ("from,type,to,date;a,r,b,2019-05-06", "a,r,b,2019-05-06"),
        ("source,relation,target,from,to;a,r,b,2019,2021", "a,r,b,2019,2021"),
        ("s,r,o,effective_from,effective_until;a,r,b,2019-05-06,2020-01-02", "a,r,b,2019-05-06,2020-01-02"),
        ("s,r,o,StartYear,StartMonth,EndYear,EndMonth;a,r,b,2019,5,2020,", "a,r,b,2019-05,2020"),
        ("s,r,o,date,start_time,end_time;a,r,b,2019-05-06,0815,1945", "a,r,b,2019-05-06"),
        ("s,r,o,start_date,start_time,end_date;a,r,b,2019-05-06,08:15,2019-06-07", "a,r,b,2019-05-06,2019-06-07"),
        ("s,r,o,year;a,r,b,476", "a,r,b,0476"),
        ("s,r,o,start,end;a,r,b,2019-05-06,9999-12-31", "a,r,b,2019-05-06,"),
        ("src,dst,weight,time;a,b,0.5,2019", "a,related_to,b,2019"),
        ("# FromNodeId ToNodeId time;7 8 1557100800", "7,related_to,8,2019-05-06"),
        ("# Directed graph, with times;7 8 1557100800", "7,related_to,8,2019-05-06"),
        ("#tag,r,b,2019", "#tag,r,b,2019"),
        ("0,1,2,3;4,5,6,2019", "4,5,6,2019"),
        ("userId,movieId,timestamp;1,1,1557100800", "user/1,related_to,movie/1,2019-05-06"),
        ("src,src_type,rel,dst,dst_type,time;1,bank,r,1,firm,2019", "bank/1,r,firm/1,2019"),
        ("src,src_type,rel,dst,dst_type,time;Eva,person,r,Oslo,city,2019", "Eva,r,Oslo,2019"),
    ],
)
def test_roles(content, expected):
    assert read_rows(content) == [expected]


@pytest.mark.parametrize(
    ("content", "cause", "expected"),
    [
        ("day,host,guest,goals;2019-05-06,a,b,3;2019-05-07,b,a,1", "day, host, guest, goals", "a,related_to,b"),
        ("Who?,Did what,To whom,On;a,r,b,2019-05-06", "Did what", "a,r,b"),
        ("s,r,o,signed_on;a,r,b,2019-05-06", "no time column", "a,r,b,2019-05-06"),
        ("from,to,subject,date;a,b,Hello,2019-05-06", "'from' and 'subject'", "a,related_to,b"),
        ("src,source,rel,target,date;a,b,r,c,2019", "'src' and 'source'", "a,r,c"),
        ("s,r,o,date,start;a,r,b,2019-05-06,2018-01-02", "'date' and 'start'", "a,r,b,2018-01-02"),
        ("s,r,o,since,left_on;a,r,b,2019-05-06,2020-01-02", "'since'.*'left_on'", "a,r,b,2019-05-06,2020-01-02"),
        ("s,r,o,year,played;a,r,b,2019,2019-05-06", "'year' and 'played'", "a,r,b,2019-05-06"),
        ("% sym;5 6 1 1557100800;6 7 1 1557100801;7 5 1 1557100802", "second column", "5,related_to,6,2019-05-06"),
        ("5,9,-2,1557100800.5;6,8,4,1557100801.5", "second column", "5,related_to,9,2019-05-06"),
        ("s,r,o,created,updated;a,r,b,2019-05-06,2020-01-02", "no time column", "a,r,b,2019-05-06"),
        ("a,b,likes,2019;b,c,likes,2019;c,a,hates,2019", "second column", "a,likes,b,2019"),
        ("2019-05-06,a,r,b", "fourth column", "a,r,b,2019-05-06"),
        ("5 6 0;6 7 1", "no time column", "5,related_to,6,0"),
    ],
)
def test_a_refusal_names_its_cause_and_a_line_that_works(content, cause, expected):
    with pytest.raises(tkgc.TkgcError, match=cause) as error:
        read_rows(content)
    option, value = shlex.split(str(error.value).splitlines()[-1])
    assert option == "--columns"
    columns = dict(assignment.split("=") for assignment in value.split(","))
    assert read_rows(content, columns=columns)[0].startswith(expected)


@pytest.mark.parametrize("header", ["", "w,x,y,z;"])
def test_columns_by_number_with_one_relation(header):
    columns = {"subject": 4, "object": 1, "time": 2}
    assert read_rows(header + "b,2019,9,a", columns=columns, relation_name="pays") == ["a,pays,b,2019"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [({"time": "dat"}, "no column 'dat'.*s, r, o, date"), ({"time": 9}, "no column '9'"), ({"when": 1}, "column role")],
)
def test_bad_columns(columns, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        read_rows("s,r,o,date;a,r,b,2019", columns=columns)


def test_ignored_dates_and_an_implied_relation_are_logged(caplog):
    read_rows("source,target,date,updated;a,b,2019-05-06,2021-01-02")
    assert "one relation" in caplog.text
    assert "'updated' are ignored" in caplog.text


def test_integer_ids_in_float_notation():
    assert read_rows("s,r,o,time;7,r,8.0,1;8,r,7.0,2") == ["7,r,8,1", "8,r,7,2"]
    assert read_rows("s,r,o,time;1e+05,r,100000,1") == ["100000,r,100000,1"]
    assert read_rows("s,r,o,time;007,r,1.50,1;7,r,2.0,2") == ["007,r,1.50,1", "7,r,2.0,2"]


def test_ids_distinguish_namesakes_and_unify_renamed_entities():
    content = "head_id,head_name,rel,tail_id,tail_name,time;1,Kim,r,2,Kim,1;3,Old,r,1,Kim,2;3,New,r,4,,3"
    assert read_rows(content) == ["Kim (1),r,Kim (2),1", "New,r,4,3", "New,r,Kim (1),2"]


def test_a_lone_id_column_does_not_merge_entities():
    assert read_rows("source,rel,target,time,source_id;a,r,c,1,7;b,r,c,2,7") == ["a,r,c,1", "b,r,c,2"]


def test_id_columns_of_unknown_types_need_entity_types():
    content = "ship_id,port_id,time;1,1,5;2,1,6"
    columns = {"subject": "ship_id", "object": "port_id"}
    with pytest.raises(tkgc.TkgcError, match="--entity-types ship,port"):
        read_rows(content, columns=columns)
    assert read_rows(content, columns=columns, entity_types="ship,port")[0] == "ship/1,related_to,port/1,5"
    assert read_rows(content, columns=columns, entity_types="entity,entity")[0] == "1,related_to,1,5"
    assert read_rows("buyer_id,seller_id,time;1,1,5", columns={"subject": 1, "object": 2}) == ["1,related_to,1,5"]


def test_na_values_blank_times_and_drop_rows_without_an_entity(cli, caplog):
    path = write_file("x.csv", "s,r,o,year,month\n1,r,2,1990,.\n3,r,-7,1991,2\n2,r,4,1992,3\n")
    summary = json.loads(cli("inspect", path, "--na-values=-7,.", "--json")[1])
    assert (summary["entities"], summary["incomplete_rows"], summary["first_time"]) == (3, 1, "1990")
    tkgc.read(path, na_values=["month=."])
    assert "'-7' is read as an entity" in caplog.text


@pytest.mark.parametrize("placeholder", ["3000", "0", "2999-12-31", "0001-01-01"])
def test_a_placeholder_time_is_refused_until_it_is_an_na_value(placeholder):
    start = "1990-01-02" if "-" in placeholder else "1990"
    content = f"s,r,o,start,end;0,r,1,{start},{start};0,r,2,{start},{placeholder}"
    with pytest.raises(tkgc.TkgcError, match=f"line 3: '{placeholder}' is far.*time={placeholder}"):
        read_rows(content)
    assert read_rows(content, na_values=f"time={placeholder}")[1] == f"0,r,2,{start},"


def test_a_distant_date_is_named_with_its_line(caplog):
    read_rows("a,r,b,2019-01-05;a,r,b,2019-03-05;a,r,b,2091-04-05;a,r,b,2019-07-05")
    assert "line 3: '2091-04-05' is far from the other times" in caplog.text


def test_inspect_shows_the_schema_and_the_first_fact(cli):
    path = write_file("x.csv", "note,head,verb,tail,date\nx,Eva,visits,Oslo,25/03/2019\n")
    assert tkgc.inspect(path)["source"] == [
        "columns: subject=head, relation=verb, object=tail, time=date",
        "ignored columns: note",
        "times: dates in the order dmy",
        "first fact: Eva | visits | Oslo | 2019-03-25",
    ]
    assert "Eva | visits | Oslo | 2019-03-25" in cli("inspect", path)[1]
