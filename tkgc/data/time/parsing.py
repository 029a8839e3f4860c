"""Parsing a column of times, whichever notation it uses."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from tkgc.data.options import ReadOptions
from tkgc.data.time import dates, numbers
from tkgc.data.time.errors import reject_times
from tkgc.data.time.timestamps import UNKNOWN, BoolArray, IntArray

# Words for an unknown time, and the minimum and maximum dates that databases store for one.
UNKNOWN_TIME_PATTERN = (
    r'(?i)"?(#[#-]*|\?+|-|#?n/?a|na[nt]|null|none|\\n|unknown|present|current|now|ongoing|-?infinity'
    r'|(0000-00-00|9999-12-31)([t ][\d:.]+z?)?|)"?'
)
# Annotations around an ISO 8601 date, and what replaces them.
_ANNOTATIONS = (
    (r'^"(.*)"\^\^\S+$', r"\1"),  # RDF typed literal
    (r"^(\d{4}-\d\d-\d\d)(?:Z|[+-]\d\d:\d\d)$", r"\1"),  # xsd:date with a zone
    (r"(Z|[+-]\d\d:?\d\d)\[[\w/+-]+\]$", r"\1"),  # RFC 9557 zone name after the offset
    # KGTK, with Wikidata's precision: 7 is a century, 8 a decade, 9 a year, 10 a month and 11 a day.
    (r"^\^?([+-]?\d+)\d\d-\d\d-\d\dT.*/7$", r"\1##-##"),
    (r"^\^?([+-]?\d+)\d-\d\d-\d\dT.*/8$", r"\1#-##"),
    (r"^\^?([+-]?\d+)-\d\d-\d\dT.*/9$", r"\1-##"),
    (r"^\^?([+-]?\d+-\d\d)-\d\dT.*/10$", r"\1"),
    (r"^\^?([+-]?\d+-\d\d-\d\dT.*)/1[1-4]$", r"\1"),
    (r"^\^", ""),
)
_GROUPED_DIGITS_PATTERN = r"\d{1,3}(?:[, \xa0]\d{3})+"
_ANNOTATION_HINT = r"\^|\]$|T.*/\d|^.{10}(?:Z|[+-]\d\d:\d\d)$"
_MONTH_DOT_YEAR_PATTERN = r"(?:0?[1-9]|1[012])\.(?:19|20)\d\d"
_LOOKS_LIKE_DATE = re.compile(
    r"\W{0,2}(?:[a-z]+,? )?"
    r"(?:\d{3,4}-[\d#]{2}(?!\d)|\d{4}[/.]\d\d?[/.]\d|\d\d?[/.-]\d\d?[/.-]\d\d|\d\d?/\d{4}$"
    r"|(?:\d\d?\w{0,2}[ -]?)?(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}[ .,-]*\d\d?[\w, ]{0,4}\d)",
    re.IGNORECASE,
)


class ParsedTimes(NamedTuple):
    values: IntArray
    """Stamps if `calendar`, otherwise steps. UNKNOWN where no time is given."""
    calendar: bool
    is_impossible: BoolArray
    options: ReadOptions
    """The options as given, with the inferred `date_order`, `origin` and `unit`."""


def parse_times(
    texts: pd.Series,
    options: ReadOptions,
    *,
    counts: IntArray | None = None,
    are_years: bool = False,
    lenient: bool = False,
) -> ParsedTimes:
    """Parse the distinct values of a column. An InvalidTimeError has the position of the value that caused it.

    Args:
        texts: The distinct values.
        options: `date_order`, `time_format`, `origin` and `unit` apply.
        counts: The number of rows with each value. The typical row determines what numbers mean.
        are_years: Whether numbers are known to be years, as under the header `year`.
        lenient: Whether an impossible date keeps its year instead of raising an error.
    """
    known = select_known_times(texts, normalize=options.time_format is None)
    values = np.full(len(texts), UNKNOWN)
    is_impossible = np.zeros(len(texts), bool)
    if options.time_format is not None:
        values[known.index] = dates.parse_formatted_dates(known, options.time_format)
        return ParsedTimes(values, True, is_impossible, options)

    known_counts = np.ones(len(known), np.int64) if counts is None else counts[known.index]
    is_number = known.str.fullmatch(numbers.NUMBER_PATTERN).to_numpy(bool)
    if is_number.all() and (options.unit or not _are_numeric_dates(known, known_counts)):
        integers, fractions = numbers.split_numbers(known)
        if options.unit is None:
            options = replace(options, **numbers.infer_unit(known, integers, known_counts, are_years))  # type: ignore[arg-type]
        values[known.index], calendar = numbers.convert_numbers(known, integers, fractions, options)
        return ParsedTimes(values, calendar, is_impossible, options)

    known = _check_numbers_among_dates(known, is_number, options, are_years)
    values[known.index], is_impossible[known.index], date_order = dates.parse_dates(known, options.date_order, lenient)
    return ParsedTimes(values, True, is_impossible, replace(options, date_order=date_order, origin=None, unit=None))


def select_known_times(texts: pd.Series, normalize: bool = True) -> pd.Series:
    """Return the stripped texts that give a time, indexed by position. `normalize` removes annotations too."""
    texts = texts.astype("string[pyarrow]").str.strip().reset_index(drop=True)
    if normalize and texts.str.contains(_ANNOTATION_HINT).any():
        for pattern, replacement in _ANNOTATIONS:
            texts = texts.str.replace(pattern, replacement, regex=True)
    is_grouped = texts.str.fullmatch(_GROUPED_DIGITS_PATTERN)  # 1,952 is a number, not January of 952
    if normalize and is_grouped.any():
        texts[is_grouped] = texts[is_grouped].str.replace(r"\D", "", regex=True)
    return texts[~texts.str.fullmatch(UNKNOWN_TIME_PATTERN)]


def looks_like_date(text: str) -> bool:
    """A quick test for classifying columns. It is true of text with at least a year and a month."""
    return len(text) < 100 and _LOOKS_LIKE_DATE.match(text) is not None


def looks_like_numeric_date(text: str) -> bool:
    """Whether `text` is a number that is probably a year, a compact date or a Unix time."""
    if not re.fullmatch(numbers.NUMBER_PATTERN, text):
        return False
    digits = text.partition(".")[0]
    if int(digits) in numbers.MODERN_YEARS or numbers.is_unix_time(int(digits)):
        return True
    return re.fullmatch(numbers.COMPACT_DATE_PATTERN, digits) is not None


def _are_numeric_dates(texts: pd.Series, counts: IntArray) -> bool:
    """Whether a column of numbers holds dates such as 20140325 or 03.2014."""
    is_date = texts.str.fullmatch(rf"(?:{numbers.COMPACT_DATE_PATTERN})(?:\.0+)?|{_MONTH_DOT_YEAR_PATTERN}")
    # A few other values are mistakes to report. A range of steps or Unix times matches by chance far less often.
    return bool(counts[is_date.to_numpy(bool)].sum() >= 0.75 * counts.sum())


def _check_numbers_among_dates(
    texts: pd.Series, is_number: BoolArray, options: ReadOptions, are_years: bool
) -> pd.Series:
    """Reject the numbers that cannot be dates, and return `texts` with the others written as integers."""
    if options.unit not in (None, "year", "month"):
        reject_times(texts, ~is_number, f"is not a number, which --unit {options.unit} requires")
    if not is_number.any():
        return texts
    texts = texts.mask(is_number, texts.str.replace(r"\.0+$", "", regex=True))
    year_pattern = r"-?[1-9]\d{0,3}" if are_years else rf"{numbers.YEAR_PATTERN}|-?[1-9]\d\d"
    is_date = texts.str.fullmatch(f"{year_pattern}|{numbers.COMPACT_DATE_PATTERN}|{_MONTH_DOT_YEAR_PATTERN}")
    is_other_number = is_number & ~is_date.to_numpy(bool)
    if is_other_number.any():
        # Report a value of the less frequent kind.
        is_invalid = is_other_number if is_other_number.mean() < 0.5 or is_number.all() else ~is_number
        reason = "mixes dates or text with numbers; correct it, or list it in --na-values if it means unknown"
        reject_times(texts, is_invalid, reason)
    return texts
