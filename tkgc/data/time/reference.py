"""Parsing times that refer to an existing dataset: those of queries, later facts, windows and split cut-offs."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd

from tkgc.data.facts import Facts
from tkgc.data.options import ReadOptions
from tkgc.data.time import timestamps
from tkgc.data.time.errors import reject_times
from tkgc.data.time.numbers import NUMBER_PATTERN
from tkgc.data.time.parsing import ParsedTimes, looks_like_numeric_date, parse_times, select_known_times
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.errors import TkgcError

_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)


def parse_times_like(texts: pd.Series, facts: Facts, options: ReadOptions, are_years: bool) -> ParsedTimes:
    """Parse `texts` with `options`, and with those of `facts.read_options` that fit them.

    With `are_years`, a short number is a year unless `facts` gives numbers another meaning.
    """
    stored = facts.read_options
    known = select_known_times(texts)
    options = replace(options, date_order=options.date_order or stored.get("date_order"))
    if options.time_format is None and options.unit is None and "time_format" in stored:
        try:
            return parse_times(texts, replace(options, time_format=stored["time_format"]))
        except TkgcError:
            pass  # the default notations remain valid
    if options.time_format is not None or (options.unit and known.str.fullmatch(NUMBER_PATTERN).any()):
        return parse_times(texts, options)

    options = replace(options, origin=None, unit=None)
    if not known.str.fullmatch(NUMBER_PATTERN).all():
        return parse_times(texts, options)
    if not facts.calendar:
        return parse_times(texts, replace(options, unit="step"))
    if "time_map" in stored:
        is_time = known.isin(stored["time_map"]) | known.map(looks_like_numeric_date).astype(bool)
        reject_times(known, ~is_time, "is not an id of the time map; give a date")
        return parse_times(texts.map(lambda text: stored["time_map"].get(text, text)), options)
    if "origin" not in stored:
        is_year = known.str.fullmatch(r"-?\d{1,4}(\.0)?")
        if (are_years or stored.get("unit") == "year") and is_year.all():
            options = replace(options, unit="year")
        return parse_times(texts, options)
    return _parse_offsets_or_dates(texts, known, facts, options)


def parse_query_times(texts: pd.Series, facts: Facts, options: ReadOptions | None = None) -> IntArray:
    """As `parse_times_like`, for times that must be of the same kind as those of `facts`."""
    times = parse_times_like(texts, facts, options or ReadOptions(), are_years=True)
    if times.calendar != facts.calendar:
        reason = "is not a date" if facts.calendar else f"is a date, but {facts.name} has integer steps"
        reject_times(texts.reset_index(drop=True), times.values != UNKNOWN, reason)
    return times.values


def parse_query_time(text: str, facts: Facts, options: ReadOptions | None = None) -> int:
    """Parse one time. An ISO day bypasses the column parser, which takes longer than a whole prediction."""
    has_format = "time_format" in facts.read_options or (options and options.time_format)
    if facts.calendar and not has_format and _ISO_DAY.fullmatch(text) and not text.startswith("9999"):
        year, month, day = np.array([text.split("-")], np.int64).T
        if day and timestamps.is_valid_date(year, month, day):
            return timestamps.pack(year, month, day).item()
    return parse_query_times(pd.Series([text]), facts, options).item()


def parse_option_time(name: str, text: str, facts: Facts) -> int:
    """Parse the value of the option `name`, which an error then names. For dated facts, 2015 is a year."""
    if facts.calendar and looks_like_numeric_date(text):
        facts = replace(facts, read_options={})
    try:
        return parse_query_time(text, facts)
    except TkgcError as error:
        raise TkgcError(f"{name}: {str(error).partition(';')[0]}") from None


def _parse_offsets_or_dates(texts: pd.Series, known: pd.Series, facts: Facts, options: ReadOptions) -> ParsedTimes:
    """Numbers are offsets from the stored origin, unless they are plausible only as dates.

    For facts in years since 1786, 229 is an offset and 2015 is a year.
    """
    offset_options = replace(options, origin=facts.read_options["origin"], unit=facts.read_options["unit"])
    if not (len(known) and known.iloc[:100].map(looks_like_numeric_date).all()):
        return parse_times(texts, offset_options)
    dates = parse_times(texts, options)
    try:
        offsets = parse_times(texts, offset_options)
    except TkgcError:
        return dates
    known_times = facts.known_times
    first_day, last_day = timestamps.to_days(np.array([known_times.min(), known_times.max()]))

    def compute_distance(times: ParsedTimes) -> int:
        days = timestamps.to_days(times.values[known.index])
        return int(max(first_day - days.min(), days.max() - last_day, 0))

    tolerance = max(last_day - first_day, compute_distance(dates))
    return offsets if compute_distance(offsets) <= tolerance else dates
