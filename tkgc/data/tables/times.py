"""Parsing and checking the time columns of a dataset's tables."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from tkgc.data.facts import Facts
from tkgc.data.options import ReadOptions
from tkgc.data.tables import cells
from tkgc.data.tables.table import TableGroup
from tkgc.data.time import timestamps
from tkgc.data.time.errors import InvalidTimeError, reject_times
from tkgc.data.time.numbers import MODERN_YEARS, is_in_range
from tkgc.data.time.outliers import find_outliers
from tkgc.data.time.parsing import ParsedTimes, parse_times
from tkgc.data.time.reference import parse_times_like
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.errors import TkgcError
from tkgc.log import log

# Dates that systems store for an open start or end.
_PLACEHOLDER_DATE_PATTERN = (
    r"(?:0001-01-01|2099-12-31|(?:2999|3000|4000|4712|9998|9999)-(?:01-01|12-31|99-99))(?:[T ].*)?"
)
_DATE_OUTLIER_RATIO = 5
_MIN_DATE_OUTLIER_MONTHS = 120
_STEP_OUTLIER_RATIO = 50


class FactTimes(NamedTuple):
    start: IntArray
    end: IntArray
    calendar: bool
    impossible_count: int
    options: ReadOptions
    """The options with which the times were parsed, inferred ones included."""


def read_times(
    group: TableGroup,
    options: ReadOptions,
    *,
    are_years: bool,
    lenient: bool,
    time_map: pd.Series | None,
    reference: Facts | None,
) -> FactTimes:
    """Parse the starts and the ends as one column, so that both have the same notation.

    `are_years` and `lenient` are as for `parse_times`, and `time_map` and `reference` as for `assemble_facts`.
    """
    column = group.get_column("start")
    has_end = group.has_column("end")
    if has_end:
        ends = [table["end" if "end" in table else "start"] for table in group.tables]
        column = cells.concatenate_columns([column, *ends])
    if time_map is not None:
        time_map = pd.concat([time_map, pd.Series({"": ""})])
        group.look_up_ids(column, time_map.index, "time map")
        column = cells.map_categories(column, lambda ids: ids.map(time_map))

    texts = cells.get_categories(column)
    counts = np.bincount(column.codes, minlength=len(texts))
    try:
        if reference is not None:
            times = parse_times_like(texts, reference, options, are_years)
        else:
            times = parse_times(texts, options, counts=counts, are_years=are_years, lenient=lenient)
        if has_end and not lenient and options.unit is None:
            _reject_placeholder_dates(texts, times, counts)
    except InvalidTimeError as error:
        raise TkgcError(f"{group.get_location(column.codes == error.index)}: {error}") from None
    if (times.values == UNKNOWN).all():
        raise TkgcError(f"no fact in {group.tables[0].source} has a time")
    if not lenient:
        _warn_about_outliers(group, column, times)

    values = times.values[column.codes].reshape(1 + has_end, -1)
    impossible_count = int(counts[times.is_impossible].sum())
    return FactTimes(values[0], values[-1], times.calendar, impossible_count, times.options)


def _reject_placeholder_dates(texts: pd.Series, times: ParsedTimes, counts: IntArray) -> None:
    is_placeholder = texts.str.fullmatch(_PLACEHOLDER_DATE_PATTERN).to_numpy(bool) & (times.values != UNKNOWN)
    if not is_placeholder.any():
        return
    is_modern = is_in_range(timestamps.unpack(times.values).year, MODERN_YEARS)
    if counts[is_modern].sum() >= counts[times.values != UNKNOWN].sum() / 2:
        na_values = ",".join("time=" + texts[is_placeholder])
        reason = f"is far from the other times; pass --na-values={na_values!r} if it means unknown"
        reject_times(texts, is_placeholder, f"{reason}, or --unit year to keep it")


def _warn_about_outliers(group: TableGroup, column: pd.Categorical, times: ParsedTimes) -> None:
    known_codes = np.flatnonzero(times.values != UNKNOWN)
    values = times.values[known_codes]
    if times.calendar:
        is_outlier = find_outliers(timestamps.to_months(values), _DATE_OUTLIER_RATIO, _MIN_DATE_OUTLIER_MONTHS)
    else:
        is_outlier = find_outliers(values, _STEP_OUTLIER_RATIO)
    if is_outlier.any():
        is_outlier_row = np.isin(column.codes, known_codes[is_outlier])
        log.warning(
            f"{group.get_location(is_outlier_row)}: {column[is_outlier_row.argmax()]!r} is far from the other times; "
            f"kept as written ({is_outlier_row.sum()} such)"
        )
