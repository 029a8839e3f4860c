"""Parsing dates from text. A column is parsed as a whole, so one value can determine the field order of the rest."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tkgc.data.time import timestamps
from tkgc.data.time.errors import reject_times
from tkgc.data.time.timestamps import BoolArray, IntArray
from tkgc.errors import TkgcError

_FIELD = r"[\d#]{1,8}|[a-z]{3,9}"
_SEPARATOR = r"(?:st|nd|rd|th)?[-/., ]+"
_DATE_PATTERN = (
    rf'^"?(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* +)?(?P<sign>[+-]?)(?P<first>{_FIELD})'
    rf"(?:{_SEPARATOR}(?P<second>{_FIELD}))?(?:{_SEPARATOR}(?P<third>{_FIELD}))?\.?"
    r"(?:[t, ]+(?P<hours>\d\d?):(?P<minutes>\d\d)(?::(?P<seconds>\d\d)(?:[.,]\d+)?)? *(?P<meridiem>[ap]m)? *"
    r'(?:z|utc|gmt)? *(?:(?P<offset_sign>[+-])(?P<offset_hours>\d\d):?(?P<offset_minutes>\d\d)?)?)?"?$'
)
# Rewrites of the ISO 8601 basic format (20140325T1030) to the extended format. The first is the longest.
_BASIC_FORMATS = (
    (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)(\d\d)(z|[+-]\d{4})?$", r"\1-\2-\3t\4:\5:\6\7"),
    (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)(\d\d)(z|[+-]\d{4})?$", r"\1-\2-\3t\4:\5\6"),
    (r"^(\d{4})(\d\d)(\d\d)t?(\d\d)$", r"\1-\2-\3t\4:00"),
    (r"^(\d{4})(\d\d)(\d\d)\b", r"\1-\2-\3"),
    (r"^(\d{4})(\d\d)$", r"\1-\2"),
)
_MONTH_NAMES = (
    "january february march april may june july august september october november december".split()  # noqa: SIM905
)
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES, 1) for length in (3, 4, 9)}
_CENTURY_PIVOT = 69
_NOT_A_DATE = "is not a date; pass --time-format if it is one, or --na-values if it means unknown"


class ParsedDates(NamedTuple):
    stamps: IntArray
    is_impossible: BoolArray
    date_order: str | None
    """The order that was given, or that the values show."""


class _DateFields(NamedTuple):
    year: pd.Series
    month: pd.Series
    day: pd.Series
    lacks_century: BoolArray
    date_order: str | None


def parse_dates(texts: pd.Series, date_order: str | None, lenient: bool) -> ParsedDates:
    """Parse dates in the usual notations. With `lenient`, an impossible date keeps its year instead of raising."""
    groups = _extract_groups(texts)
    fields = _order_fields(texts, groups, date_order)
    reject_times(texts, ~fields.year.str.fullmatch(r"\d{1,6}#{0,3}"), _NOT_A_DATE)

    year = convert_to_integers(fields.year.str.replace("#", "0"))
    year += fields.lacks_century * np.where(year < _CENTURY_PIVOT, 2000, 1900)
    year[(groups["sign"] == "-").to_numpy(bool)] *= -1
    masked_digits = (fields.year.str.len() - fields.year.str.rstrip("#").str.len()).to_numpy(np.int64)
    month = _parse_field(fields.month, _MONTH_NUMBERS)
    day = _parse_field(fields.day)
    second, is_valid_time_of_day = _parse_time_of_day(groups)

    is_impossible = ~(timestamps.is_valid_date(year, month, day) & is_valid_time_of_day)
    is_impossible |= (masked_digits > 0) & (month > 0)
    is_impossible |= (second != 0) & (day == 0)
    if not lenient:
        reject_times(texts, is_impossible, "is not a date on the calendar")
    month, day, second = (np.where(is_impossible, 0, field) for field in (month, day, second))

    stamps = timestamps.pack(year, month, day, masked=masked_digits)
    has_time = second != 0
    stamps[has_time] = timestamps.from_seconds(timestamps.to_seconds(stamps[has_time]) + second[has_time])
    return ParsedDates(stamps, is_impossible, fields.date_order)


def parse_formatted_dates(texts: pd.Series, time_format: str) -> IntArray:
    """Parse with a `strptime` format. A format without a day gives months, and one without a month gives years."""
    if not re.search("%[YyGcx]", time_format):
        raise TkgcError(f"time_format {time_format!r} has no year; it needs %Y or %y, as in %d.%m.%Y")
    try:
        moments = pd.to_datetime(texts, format=time_format, utc=True, errors="coerce")
    except (ValueError, re.error) as error:
        raise TkgcError(f"time_format {time_format!r} is invalid: {error}") from None
    reject_times(texts, moments.isna(), f"does not match --time-format {time_format!r}")
    stamps = timestamps.from_seconds(moments.dt.tz_localize(None).to_numpy("M8[s]").astype(np.int64))
    if re.search("%[djUWVcx]", time_format):
        return stamps
    parts = timestamps.unpack(stamps)
    return timestamps.pack(parts.year, parts.month if re.search("%[mbB]", time_format) else 0)


def convert_to_integers(digits: pd.Series) -> IntArray:
    return digits.astype("int64[pyarrow]").to_numpy(np.int64, copy=True)


def _extract_groups(texts: pd.Series) -> pd.DataFrame:
    """Return a column for each named group of the date pattern."""
    normalized = texts.str.lower()
    if normalized.str.match(r"\d{6}").any():
        for pattern, replacement in _BASIC_FORMATS:
            normalized = normalized.str.replace(pattern, replacement, regex=True)
    matches = pc.extract_regex(pa.chunked_array(pa.array(normalized), pa.large_string()), _DATE_PATTERN)
    reject_times(texts, matches.is_null().to_numpy(), _NOT_A_DATE)
    groups = pa.table({"": matches}).flatten().rename_columns([field.name for field in matches.type])
    return groups.to_pandas(types_mapper=lambda _: pd.StringDtype("pyarrow"))


def _order_fields(texts: pd.Series, groups: pd.DataFrame, date_order: str | None) -> _DateFields:
    """Decide which of each date's three fields is the year, the month and the day."""
    first, second, third = groups["first"], groups["second"], groups["third"]
    last = third.mask(third == "", second)
    first_is_name = first.str.isalpha()
    has_year_marker = (first.str.len() > 2) | (groups["sign"] != "") | (second + third).str.contains("#")
    starts_with_full_year = ~first_is_name & has_year_marker

    lacks_century = (~starts_with_full_year & (last.str.len() <= 2) & (last != "")).to_numpy(bool)
    if date_order is None:
        reason = "has a two-digit year; say which field it is with --date-order dmy, mdy or ymd"
        reject_times(texts, lacks_century, reason)

    is_year_first = starts_with_full_year | (second == "") | (lacks_century & (date_order == "ymd"))
    needs_order = (~is_year_first & ~first_is_name & ~second.str.isalpha() & (third != "")).to_numpy(bool)
    if date_order not in ("dmy", "mdy") and needs_order.any():
        first_numbers = _parse_field(first[needs_order])
        second_numbers = _parse_field(second[needs_order])
        date_order = _infer_date_order(texts[needs_order], first_numbers, second_numbers)

    is_month_first = ~is_year_first & (first_is_name | (third == "") | (needs_order & (date_order == "mdy")))
    year = first.where(is_year_first, last)
    month = first.where(is_month_first, second)
    day = third.where(is_year_first | (third == ""), second.where(is_month_first, first))
    return _DateFields(year, month, day, lacks_century, date_order)


def _infer_date_order(texts: pd.Series, first: IntArray, second: IntArray) -> str | None:
    """Return the order that a field above 12 shows, or None if both orders give the same dates."""
    is_day_first = first > 12
    is_month_first = (second > 12) & ~is_day_first
    if is_day_first.any():
        example = texts.iloc[is_day_first.argmax()]
        reject_times(texts, is_month_first, f"has the month first, but {example!r} has the day first")
        return "dmy"
    if is_month_first.any():
        return "mdy"
    reject_times(texts, first != second, "could have the day or the month first; pass --date-order dmy or mdy")
    return None


def _parse_time_of_day(groups: pd.DataFrame) -> tuple[IntArray, BoolArray]:
    """Return the seconds after midnight, in UTC where an offset is given, and whether each time of day is valid."""
    hours, minutes, seconds = (_parse_field(groups[name]) for name in ("hours", "minutes", "seconds"))
    has_meridiem = (groups["meridiem"] != "").to_numpy(bool)
    is_afternoon = (groups["meridiem"] == "pm").to_numpy(bool)
    is_valid = (hours <= np.where(has_meridiem, 12, 23)) & (minutes < 60) & (seconds <= 60)
    hours = np.where(has_meridiem, hours % 12 + 12 * is_afternoon, hours)

    offset_minutes = _parse_field(groups["offset_hours"]) * 60 + _parse_field(groups["offset_minutes"])
    offset_minutes[(groups["offset_sign"] == "-").to_numpy(bool)] *= -1
    return (hours * 60 + minutes - offset_minutes) * 60 + seconds, is_valid


def _parse_field(texts: pd.Series, named_values: dict[str, int] | None = None) -> IntArray:
    """Return 0 for an absent or masked field, and -1 for one that is neither a number nor in `named_values`."""

    def parse_value(text: str) -> int:
        if text.isdigit():
            return int(text)
        return (named_values or {}).get(text, -1) if text.strip("#") else 0

    codes, distinct = pd.factorize(texts)
    return np.array([parse_value(text) for text in distinct], np.int64)[codes]
