"""Stamps: a whole or partial date, in any year, as one sortable integer.

The decimal digits read year, month, day, second of the day, and how many digits of the year are masked
(`19##`). Month and day are 0 where they are not known.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]

UNKNOWN = np.iinfo(np.int64).min
SECONDS_PER_DAY = 86_400
# The place value of each field.
_YEAR, _MONTH, _DAY, _SECOND = 10**10, 10**8, 10**6, 10


class Parts(NamedTuple):
    year: IntArray
    month: IntArray
    day: IntArray
    second: IntArray
    masked: IntArray


def pack(
    year: ArrayLike, month: ArrayLike = 0, day: ArrayLike = 0, second: ArrayLike = 0, masked: ArrayLike = 0
) -> IntArray:
    fields = ((year, _YEAR), (month, _MONTH), (day, _DAY), (second, _SECOND), (masked, 1))
    return np.asarray(sum(np.asarray(field, np.int64) * place_value for field, place_value in fields))


def unpack(stamps: IntArray) -> Parts:
    """Return the fields of each stamp; all are 0 for an unknown time."""
    year, rest = np.divmod(np.where(stamps == UNKNOWN, 0, stamps), _YEAR)
    month, rest = np.divmod(rest, _MONTH)
    day, rest = np.divmod(rest, _DAY)
    return Parts(year, month, day, *np.divmod(rest, _SECOND))


def compute_upper_bounds(stamps: IntArray) -> IntArray:
    """Return a value at or above every stamp within the period that each partial date denotes."""
    parts = unpack(stamps)
    widths = np.select([parts.month == 0, parts.day == 0, parts.second == 0], [_YEAR, _MONTH, _DAY], 1)
    return stamps - parts.masked + widths * 10**parts.masked - 1


def is_valid_date(year: IntArray, month: IntArray, day: IntArray) -> BoolArray:
    """Whether each date is on the calendar, partial ones included."""
    months = (year - 1970) * 12 + month - 1
    month_length = _get_first_day(months + 1) - _get_first_day(months)
    return (month >= 0) & (month <= 12) & (day >= 0) & (day <= np.where(month > 0, month_length, 0))


def to_months(stamps: IntArray) -> IntArray:
    """Months since January 1970. A bare year counts from its January."""
    return (stamps // _YEAR - 1970) * 12 + np.maximum(stamps % _YEAR // _MONTH, 1) - 1


def to_days(stamps: IntArray) -> IntArray:
    """Days since 1 January 1970. A partial date counts from its first day."""
    return _get_first_day(to_months(stamps)) + np.maximum(stamps % _MONTH // _DAY, 1) - 1


def to_seconds(stamps: IntArray) -> IntArray:
    return to_days(stamps) * SECONDS_PER_DAY + stamps % _DAY // _SECOND


def from_months(months: IntArray) -> IntArray:
    return pack(1970 + months // 12, months % 12 + 1)


def from_seconds(seconds: IntArray) -> IntArray:
    days, second = np.divmod(seconds, SECONDS_PER_DAY)
    months = days.astype("M8[D]").astype("M8[M]").astype(np.int64)
    return from_months(months) + pack(0, 0, days - _get_first_day(months) + 1, second)


def _get_first_day(months: IntArray) -> IntArray:
    return months.astype("M8[M]").astype("M8[D]").astype(np.int64)


def format_times(stamps: IntArray, calendar: bool, padded: bool = False) -> pd.Categorical:
    """Return ISO 8601 text, empty where unknown. `padded` writes `#` for unknown parts, as in YAGO11k."""
    codes, distinct = pd.factorize(stamps, sort=True)
    text = _format_iso(unpack(distinct), padded) if calendar else pa.array(distinct).cast(pa.string())
    text = pc.if_else(distinct == UNKNOWN, "####-##-##" if padded else "", text)
    return pd.Categorical.from_codes(codes, text.to_pandas())


def _format_iso(parts: Parts, padded: bool) -> pa.Array:
    def format_digits(values: IntArray, width: int = 2) -> pa.Array:
        return pc.ascii_lpad(pa.array(values).cast(pa.string()), width, "0")

    def join_texts(*pieces: pa.Array | str) -> pa.Array:
        return pc.binary_join_element_wise(*pieces, "")

    year = format_digits(abs(parts.year), 4)
    for count in range(1, parts.masked.max(initial=0) + 1):
        masked_year = join_texts(pc.utf8_slice_codeunits(year, 0, -count), "#" * count)
        year = pc.if_else(parts.masked == count, masked_year, year)
    # A bare number that is not a plausible year would be read back as a step.
    placeholder = pc.if_else(padded | ((abs(parts.year) > 2999) & (parts.month == 0)), "-##", "")
    pieces = [
        pc.if_else(field > 0, join_texts("-", format_digits(field)), placeholder) for field in (parts.month, parts.day)
    ]
    if parts.second.any():
        minutes, seconds = np.divmod(parts.second, 60)
        time_of_day = join_texts(
            "T", format_digits(minutes // 60), ":", format_digits(minutes % 60), ":", format_digits(seconds)
        )
        pieces.append(pc.if_else(parts.second > 0, time_of_day, ""))
    return join_texts(pc.if_else(parts.year < 0, "-", ""), year, *pieces)
