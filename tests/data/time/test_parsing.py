import datetime
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tkgc import TkgcError
from tkgc.data.options import ReadOptions
from tkgc.data.time import timestamps
from tkgc.data.time.parsing import parse_times
from tkgc.data.time.reference import parse_query_time, parse_query_times


def parse_to_text(*texts, lenient=False, **options):
    times = parse_times(pd.Series(texts), ReadOptions(**options), lenient=lenient)
    return list(timestamps.format_times(times.values, times.calendar))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("1952-##-##", "1952"),
        ("1952", "1952"),
        ("1952.0", "1952"),
        ("2014-03", "2014-03"),
        ("03/2014", "2014-03"),
        ("Mar 2014", "2014-03"),
        ("19##-##-##", "19##"),
        ("99-##-##", "0099"),
        ("-431-##-##", "-0431"),
        ("-44-03-15", "-0044-03-15"),
        ("0000-01-01", "0000-01-01"),
        ("2844-02-29", "2844-02-29"),
        ("12000-01-01", "12000-01-01"),
        ("20140305", "2014-03-05"),
        ("Wednesday, March 5th, 2014", "2014-03-05"),
        ("5 Sept. 2014", "2014-09-05"),
        ("2014-03-05 00:00:00", "2014-03-05"),
        ("3/25/2014 12:30 AM", "2014-03-25T00:30:00"),
        ("2014-03-05T23:30:00.250-05:00", "2014-03-06T04:30:00"),
        ("####-##-##", ""),
        ("present", ""),
        ("0000-00-00 00:00:00", ""),
        ("9999-12-31", ""),
        ("1,952", "1952"),
        ("201403", "2014-03"),
        ("20140305103000", "2014-03-05T10:30:00"),
        ("20140305T103000+0100", "2014-03-05T09:30:00"),
        ("1394015400", "2014-03-05T10:30:00"),
        ("1394015400.75", "2014-03-05T10:30:00"),
        ("1394015400750", "2014-03-05T10:30:00"),
        ("1394015400750000123", "2014-03-05T10:30:00"),
        ('"2014-03-05Z"^^xsd:date', "2014-03-05"),
        ('"1952"^^<http://www.w3.org/2001/XMLSchema#gYear>', "1952"),
        ("2014-03-05T11:30+01:00[Europe/Oslo]", "2014-03-05T10:30:00"),
        ("^1952-01-01T00:00:00Z/9", "1952"),
        ("^1952-06-01T00:00:00Z/10", "1952-06"),
        ("^1950-00-00T00:00:00Z/8", "195#"),
    ],
)
def test_notations(text, expected):
    assert parse_to_text(text) == [expected]


TIME_FORMATS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%d.%m.%Y",
    "%d %B %Y",
    "%b %d, %Y",
    "%d-%b-%Y",
    "%Y%m%d",
]


@given(
    st.lists(st.dates(datetime.date(1000, 1, 1), datetime.date(2999, 1, 1)), max_size=6), st.sampled_from(TIME_FORMATS)
)
def test_any_date_in_any_format(dates, time_format):
    dates = [*dates, datetime.date(2014, 3, 25)]
    assert parse_to_text(*(date.strftime(time_format) for date in dates)) == [date.isoformat() for date in dates]


@given(st.lists(st.integers(-(10**12), 10**12), min_size=1, max_size=6))
def test_stamps_agree_with_numpy_and_round_trip_through_text(seconds):
    values = timestamps.from_seconds(np.array(seconds))
    texts = list(timestamps.format_times(values, True))
    assert [np.datetime64(text, "s").astype(int) for text in texts] == seconds
    assert (parse_times(pd.Series(texts), ReadOptions()).values == values).all()
    assert (values.argsort(kind="stable") == np.argsort(seconds, kind="stable")).all()


@given(st.lists(st.text("0123456789#-/.: Tmarz+", max_size=14), min_size=1, max_size=3), st.booleans())
def test_any_text_is_read_or_refused(texts, lenient):
    with suppress(TkgcError):
        once = parse_to_text(*texts, lenient=lenient)
        assert parse_to_text(*once) == once


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["01/02/2014", "03/04/2014"], "--date-order dmy or mdy"),
        (["25/02/2014", "02/25/2014"], "has the month first"),
        (["2014.3", "2015.7"], "'2014.3' is ambiguous"),
        (["1994", "1995", "19960", "1997"], "'19960' is far"),
        (["1994", "1995", "9999"], "--na-values=time=9999"),
        (["1394015400.75", "139401550075", "1394015600.5"], "'139401550075' is far"),
        (["3", "5", "9", "12", "12000000"], "'12000000' is far"),
        (["20140305", "20140306", "20140307", "2014038"], "'2014038' mixes"),
        (["41640", "41700"], "spreadsheet's date"),
        (["3/25/14"], "two-digit year"),
        (["2014-02-30"], "not a date on the calendar"),
        (["1900-02-29"], "not a date on the calendar"),
        (["2014-01-01 25:00"], "not a date on the calendar"),
        (["2014-01-01", "soon"], "'soon' is not a date"),
        (["2014-01-01", "2014-01-02", "17"], "'17' mixes"),
        (["1", "2", "3.5"], "'3.5' is not a whole step"),
    ],
)
def test_refusals(texts, message):
    with pytest.raises(TkgcError, match=message):
        parse_to_text(*texts)


def test_years_may_have_three_digits():
    assert parse_to_text("843", "1914", "1989") == ["0843", "1914", "1989"]
    assert parse_to_text("800", "1066", "1215") == ["0800", "1066", "1215"]


@pytest.mark.parametrize("steps", [range(4000), range(1, 2100), range(0, 4000, 24), range(300, 460)])
def test_steps_that_pass_through_the_years_stay_steps(steps):
    assert not parse_times(pd.Series(map(str, steps)), ReadOptions()).calendar


@pytest.mark.parametrize(
    ("text", "time_format", "expected"),
    [
        ("2014.5", "%Y.%m", "2014-05"),
        ("2014/064", "%Y/%j", "2014-03-05"),
        ("FY2014", "FY%Y", "2014"),
        ("05MAR2014:10:30", "%d%b%Y:%H:%M", "2014-03-05T10:30:00"),
    ],
)
def test_time_format(text, time_format, expected):
    assert parse_to_text(text, "", time_format=time_format) == [expected, ""]


def test_fractional_days_have_a_time_of_day():
    assert parse_to_text("41703.4375", origin="1899-12-30", unit="day") == ["2014-03-05T10:30:00"]


def test_date_order_resolves_ambiguous_dates():
    assert [parse_to_text("01/02/03", date_order=order)[0] for order in ("dmy", "mdy", "ymd")] == [
        "2003-02-01",
        "2003-01-02",
        "2001-02-03",
    ]


def test_impossible_benchmark_dates_keep_their_year():
    assert parse_to_text("307-13047-09", "1963-64-65", lenient=True) == ["0307", "1963"]


def test_integers_are_steps_until_given_an_origin_and_unit():
    assert parse_to_text("0", "24", "5760") == ["0", "24", "5760"]
    assert parse_to_text("0", "24", "5760", origin="2014-01-01", unit="hour") == [
        "2014-01-01",
        "2014-01-02",
        "2014-08-29",
    ]
    assert parse_to_text("0", "14", origin="2014-01", unit="month") == ["2014-01", "2015-03"]
    assert parse_to_text("476", "-44", unit="year") == ["0476", "-0044"]


@given(st.integers(0, 9999), st.integers(0, 13), st.integers(0, 32))
def test_one_date_reads_as_it_does_in_a_column(small, year, month, day):
    def get_outcome(parse):
        try:
            return parse(f"{year:04}-{month:02}-{day:02}")
        except TkgcError as error:
            return str(error)

    assert get_outcome(lambda text: parse_query_time(text, small)) == get_outcome(
        lambda text: parse_query_times(pd.Series([text]), small)[0]
    )
