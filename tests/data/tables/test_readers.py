"""Files as people really save them."""

import bz2
import csv
import datetime
import gzip
import io
import json
import lzma
import zipfile
from contextlib import suppress

import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import tkgc
from tests.helpers import list_rows, write_file

CLEAN_ROWS = [
    ("007", "Arrest, detain", "NA", "2014-03-25"),
    ('Nuri "the" Elder', "visits", "Łódź", "2014-04-01"),
    ("nan", "visits", "007", "2014-01-02"),
]
HEADER = ("subject", "relation", "object", "time")


def format_table(records, delimiter=",", newline="\n"):
    return pd.DataFrame(records).to_csv(sep=delimiter, header=False, index=False, lineterminator=newline)


def reformat_dates(time_format):
    return [(*row[:3], datetime.date.fromisoformat(row[3]).strftime(time_format)) for row in CLEAN_ROWS]


def create_zip(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.csv", content)
    return buffer.getvalue()


def add_notes(note, delimiter=","):
    return format_table([("notes", *HEADER), *((note, *row) for row in CLEAN_ROWS)], delimiter)


CLEAN_BYTES = format_table([HEADER, *CLEAN_ROWS]).encode()
VARIANTS = {
    "UPPER.CSV.GZ": gzip.compress(CLEAN_BYTES),
    "packed.csv.bz2": bz2.compress(CLEAN_BYTES),
    "packed.csv.xz": lzma.compress(CLEAN_BYTES),
    "packed.zip": create_zip(events=CLEAN_BYTES),
    "multiline-notes.csv": add_notes("one\ntwo, three, four, five, six\n\nseven"),
    "multiline-notes.tsv": add_notes("one\ntwo", "\t"),
    "long-cell.csv": add_notes("x" * 200_000),
    "wide.csv": format_table([(*HEADER, *range(1000)), *((*row, *[0] * 1000) for row in CLEAN_ROWS)]),
    "feature-list.csv": ",".join(HEADER) + ",features\n" + format_table([(*row, 1, 2, 3) for row in CLEAN_ROWS]),
    "comments.tsv": "# Events of 2014\n% second, comment, line\n" + format_table(CLEAN_ROWS, "\t") + "# end\n",
    "default-header.csv": pd.DataFrame(CLEAN_ROWS).to_csv(index=False),
    "default-header-and-index.csv": pd.DataFrame(CLEAN_ROWS).to_csv(),
    "default-header-of-r.csv": format_table([("V1", "V2", "V3", "V4"), *CLEAN_ROWS]),
    "blank-lines.csv": b"\n" * 3_000_000 + CLEAN_BYTES,
    "blank-rows-below-header.csv": format_table([HEADER, *[[""] * 4] * 300, *CLEAN_ROWS]),
    "carriage-returns.csv": format_table([HEADER, *CLEAN_ROWS], newline="\r"),
    "plain.csv": format_table([HEADER, *CLEAN_ROWS]),
    "no-header.csv": format_table(CLEAN_ROWS),
    "no-final-newline.csv": format_table([HEADER, *CLEAN_ROWS]).rstrip(),
    "semicolons.csv": format_table([HEADER, *CLEAN_ROWS], ";"),
    "pipes.txt": format_table([HEADER, *CLEAN_ROWS], "|"),
    "quoted.tsv": format_table([HEADER, *CLEAN_ROWS], "\t"),
    "bare.txt": "".join("\t".join(row) + "\n" for row in CLEAN_ROWS),
    "windows.CSV": "\ufeff" + format_table([HEADER, *CLEAN_ROWS], newline="\r\n"),
    "title.csv": "Events, exported 2014\n\n" + format_table([HEADER, *CLEAN_ROWS]),
    "padded-title.csv": "Events;;;\n;;;\n" + format_table([HEADER, *CLEAN_ROWS], ";"),
    "title-no-header.tsv": "Events\n" + format_table(CLEAN_ROWS, "\t"),
    "empty-rows.csv": format_table([HEADER, CLEAN_ROWS[0]]) + "\n,,,\n  \n" + format_table(CLEAN_ROWS[1:]) + "\n\n",
    "padded.tsv": "".join("\t".join(f" {cell}  " for cell in row) + "\n" for row in [HEADER, *CLEAN_ROWS]),
    "spaced.csv": "".join(
        ", ".join('"' + cell.replace('"', '""') + '"' for cell in row) + "\n" for row in [HEADER, *CLEAN_ROWS]
    ),
    "trailing-separator.csv": format_table([(*row, "") for row in [HEADER, *CLEAN_ROWS]]),
    "events.csv": format_table([("Source", "Event type", "Target", "Event date"), *CLEAN_ROWS]),
    "aliases.csv": format_table([row[::-1] for row in [("Head", "PREDICATE", "Tail", "Date"), *CLEAN_ROWS]]),
    "more-columns.csv": format_table(
        [("", *HEADER, "source"), *((n, *row, "wire") for n, row in enumerate(CLEAN_ROWS))]
    ),
    "day-first.csv": format_table([HEADER, *reformat_dates("%d/%m/%Y")]),
    "month-first.csv": format_table([HEADER, *reformat_dates("%m/%d/%Y")]),
    "parts.csv": format_table(
        [(*HEADER[:3], "Year", "Month", "Day"), *((*row[:3], *map(int, row[3].split("-"))) for row in CLEAN_ROWS)]
    ),
    "zipped.csv.gz": gzip.compress(format_table([HEADER, *CLEAN_ROWS]).encode()),
    "array.json": json.dumps([dict(zip(HEADER, row, strict=True)) for row in CLEAN_ROWS], indent=1),
    "lines.jsonl": "\n\n".join(json.dumps(dict(zip(HEADER, row, strict=True))) for row in CLEAN_ROWS),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_gives_the_facts_and_splits_of_the_clean_file(name):
    facts = tkgc.read(write_file(name, VARIANTS[name]))
    assert list_rows(facts, split=False) == CLEAN_ROWS
    assert facts.fingerprint == tkgc.read(pd.DataFrame(CLEAN_ROWS[::-1], columns=HEADER)).fingerprint


def test_typed_dates_in_frames_parquet_and_workbooks():
    frame = pd.DataFrame(CLEAN_ROWS, columns=HEADER).assign(time=lambda frame: pd.to_datetime(frame["time"]))
    frame.to_parquet("typed.parquet")
    book = openpyxl.Workbook()
    for row in [["Events"], [], HEADER, *frame.itertuples(index=False)]:
        book.active.append(row)
    book.save("typed.xlsx")
    frame.set_index("time").to_parquet("indexed.parquet")
    frame.assign(time=frame["time"].dt.to_period("D")).to_parquet("periods.parquet")
    files = ["typed.parquet", "indexed.parquet", "periods.parquet", "typed.xlsx"]
    for data in (frame, frame.set_index("time"), pa.table(frame), *files):
        assert list_rows(tkgc.read(data), split=False) == CLEAN_ROWS


def test_too_many_lines_of_spaces_are_refused(monkeypatch):
    monkeypatch.setattr("tkgc.data.tables.delimited._MAX_WHITESPACE_ROW_COUNT", 10)
    with pytest.raises(tkgc.TkgcError, match="over 10 lines of only spaces"):
        tkgc.read(write_file("x.csv", CLEAN_BYTES + b" \n" * 11))


def test_polars_frame():
    polars = pytest.importorskip("polars")
    frame = polars.DataFrame(CLEAN_ROWS, HEADER, orient="row").with_columns(
        polars.col("time").str.to_date(), polars.col("relation").cast(polars.Categorical), tags=[1, 2]
    )
    assert list_rows(tkgc.read(frame), split=False) == CLEAN_ROWS


def test_large_integer_ids_beside_a_null_are_not_rounded():
    table = pa.table({"source": [2**60 + 1, None, 2**60 + 2], "target": [1, 2, 3], "year": [2001, 2002, 2003]})
    assert tkgc.read(table, na_values=[""]).entities == ["1", str(2**60 + 1), str(2**60 + 2), "3"]


def test_nested_values_in_an_ignored_column_are_not_read():
    record = {"subject": "a", "relation": "r", "object": "b", "time": "2014-03-25", "tags": ["x", {"y": 1}]}
    assert len(tkgc.read(write_file("x.jsonl", json.dumps(record)))) == 1


def test_reading_leaves_the_csv_field_limit_unchanged():
    expected = csv.field_size_limit()
    tkgc.read(write_file("x.csv", VARIANTS["long-cell.csv"]))
    assert csv.field_size_limit() == expected


@pytest.mark.parametrize("variant", ["meets.", "\uff4deets", "Meets"])
def test_similar_relation_names_are_reported(variant, caplog):
    assert len(tkgc.read(write_file("x.csv", f"a,meets,b,1\na,{variant},b,2\n")).relations) == 2
    assert f"{variant!r}" in caplog.text


def test_names_that_look_the_same_are_one_name():
    facts = tkgc.read(write_file("x.csv", "Jos\u00e9 M,r,b,1\nJose\u0301\u00a0M,r,b,2\n"))
    assert len(facts.entities) == 2
    assert facts.get_ids("entity", ["Jos\u00e9 M", "Jose\u0301 M", "b"]).tolist() == [0, 0, 1]


def test_names_that_differ_only_in_case_are_reported(caplog):
    assert tkgc.read(write_file("x.csv", "a,Visits,b,1\na,visits,b,2\n")).relations == ["Visits", "visits"]
    assert "'Visits' and 'visits' differ only in letter case" in caplog.text


def test_columns_and_encoding_by_option():
    path = write_file("own.csv", format_table([("who", "did", "whom", "when"), *CLEAN_ROWS]).encode("cp1250"))
    columns = dict(zip(HEADER, ["who", "did", "whom", "when"], strict=True))
    assert list_rows(tkgc.read(path, columns=columns, encoding="cp1250"), split=False) == CLEAN_ROWS


@pytest.mark.parametrize(
    "content",
    [
        "s,r,o,start,end\na,r,b,2001,2001\na,r,c,2001,2003\na,r,d,2002,\na,r,e,,\n",
        "s,r,o,time,start,end\na,r,b,2001,,\na,r,c,,2001,2003\na,r,d,,2002,present\na,r,e,,,\n",
    ],
)
def test_a_point_a_closed_interval_an_open_end_and_no_time(content):
    times = [row[3:] for row in list_rows(tkgc.read(write_file("mixed.csv", content)), split=False)]
    assert times == [("2001", "2001"), ("2001", "2003"), ("2002", ""), ("", "")]


def test_steps_with_a_spare_fifth_column():
    path = write_file("steps.txt", "".join(f"0\t0\t1\t{step}\t-1\n" for step in (5760, 0, 120, 24)))
    assert sorted(tkgc.load(path)["entity", "0", "entity"].time.tolist()) == [0, 24, 120, 5760]
    dated = tkgc.load(path, origin="2014-01-01", unit="hour")["entity", "0", "entity"]
    assert (dated.time.tolist(), dated.month.tolist()) == ([240, 0, 5, 1], [8, 1, 1, 1])


def test_since_and_until():
    path = write_file(
        "marked.txt", 'a\tr\tb\na\tr\tc\t<occursSince>\t"1990-##-##"\na\tr\td\toccurUntil\t2004\na\tr\te\n'
    )
    assert [row[3:] for row in list_rows(tkgc.read(path), split=False)] == [
        ("", ""),
        ("1990", ""),
        ("", "2004"),
        ("", ""),
    ]


VALID_PREFIX = "subject,relation,object,time\n\na,r,b,2014-01-01\n"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x.csv", VALID_PREFIX + "a,r,b,2014-13-01\n", "x.csv, line 4: '2014-13-01'"),
        ("x.csv", VALID_PREFIX + "a,r,b\n", "x.csv, line 4: too few cells"),
        ("x.csv", VALID_PREFIX + "a,r, or not,b,2014-01-01\n", "x.csv, line 4: too many cells"),
        ("x.csv", VALID_PREFIX + "a,,b,2014-01-01\n", "x.csv, line 4: the relation is empty"),
        ("x.csv", VALID_PREFIX + '"two\nlines",r,b,2014-01-01\na,r,b,never\n', "x.csv, line 6"),
        (
            "x.csv",
            VALID_PREFIX + '"a,r,b,2014-01-01\nc,r,d,2014-01-01\n"e",r,b,2014-01-01\n',
            "line 4: a quotation mark",
        ),
        ("x.txt", "a\tr\tb\t2014-01-01\n" * 3 + "a\tr\t2014-01-01\n", "x.txt, line 4: too few cells"),
        ("x.txt", "a\tr\n" + "a\tr\tb\t2014-01-01\n" * 3, "x.txt, line 1: too few cells"),
        ("x.csv", "subject,relation,object,time,split\na,r,b,1,later\n", "line 2: the split 'later'"),
        ("x.csv", "subject,relation,object\na,r,b\n", "no time column"),
        ("x.csv", "subject,relation,object,time,time\na,r,b,1,2\n", "two columns called 'time'"),
        ("x.csv", "who,did,whom,when\na,r,b,2014-01-01\n", "--columns subject=who,relation=did,object=whom,time=when"),
        ("x.csv", "subject,relation,object,time\na,r,b,01/02/2014\n", "line 2.*--date-order"),
        ("x.csv", "subject,relation,object,time\n", "holds no facts"),
        ("x.csv", "", "holds no facts"),
        ("x.csv", "\n \n\n", "holds no facts"),
        ("x.jsonl", "", "holds no facts"),
        ("x.json", "[]", "holds no facts"),
        ("x.jsonl", '\n\n{"s": "a", "r": "r", "o": ["b"], "time": 1}', "line 3: 'o' holds a list"),
        ("x.csv", 's,r,o,time,notes\na,r,b,1,"5 inch\nc,r,d,2,x\n', "line 2: a quotation mark"),
        ("x.csv", 's,r,o,time,notes\na,r,b,1,"two\nlines"\n\nc,,d,2,x\n', "line 5: the relation is empty"),
        ("x.csv", "s,r,o,time\n1.23457E+15,r,7,1\n", "line 2: a spreadsheet has rounded"),
        ("x.nq.gz", "", "N-Quads"),
        ("x.zip", create_zip(first="", second=""), "archive of 2 files"),
        ("x.csv.gz", gzip.compress(CLEAN_BYTES)[:-20], "cannot read x.csv.gz"),
        ("x.csv", CLEAN_BYTES.decode().encode("utf-16-le"), "--encoding"),
        ("x.csv", (VALID_PREFIX + "é,r,b,2014-01-01\n").encode("latin-1"), "--encoding"),
        ("x.jsonl", '{"subject": "a"}\n{oops\n', "x.jsonl, line 2"),
        ("x.xlsx", "not a workbook", "cannot read x.xlsx"),
        ("x.parquet", "not parquet", "cannot read x.parquet"),
        ("x.pt", "not a graph", "x.pt is not a saved"),
    ],
)
def test_bad_input_names_its_file_and_line(name, content, message):
    with pytest.raises(tkgc.TkgcError, match=message):
        tkgc.read(write_file(name, content))


@given(
    st.lists(
        st.sampled_from([*'ab1,;\t\n\n" ', "2014-01-02", "a,r,b,3\n", "subject,relation,object,time\n"]), max_size=16
    )
)
def test_any_text_is_read_or_refused(pieces):
    with suppress(tkgc.TkgcError):
        assert len(tkgc.read(write_file("fuzz.csv", "".join(pieces)))) > 0
