"""Times that are written as numbers: steps, years, Unix times, or offsets from an origin."""

import numpy as np
import pandas as pd

from tkgc.data.options import ReadOptions
from tkgc.data.time import timestamps
from tkgc.data.time.dates import convert_to_integers, parse_dates
from tkgc.data.time.errors import InvalidTimeError, reject_times
from tkgc.data.time.outliers import find_outliers
from tkgc.data.time.timestamps import SECONDS_PER_DAY, BoolArray, IntArray
from tkgc.errors import TkgcError

NUMBER_PATTERN = r"[+-]?(?:\d{1,18}|[1-8]\d{18})(?:\.\d+)?"
_MONTH_PATTERN = "(?:0[1-9]|1[012])"
# YYYYMMDD, YYYYMM, or YYYYMMDDhh with optional minutes and seconds. The last begins with 19 or 20, unlike Unix times.
COMPACT_DATE_PATTERN = (
    rf"[12]\d{{3}}{_MONTH_PATTERN}[0-3]\d|(?:19|20)\d\d{_MONTH_PATTERN}(?:[0-3]\d[0-2]\d(?:[0-5]\d){{0,2}})?"
)
YEAR_PATTERN = r"-?[012]\d{3}"
UNIX_EPOCH = "1970-01-01"
MODERN_YEARS = range(1500, 2101)

_TICKS_PER_SECOND = {"second": 1, "millisecond": 10**3, "microsecond": 10**6, "nanosecond": 10**9}
_SECONDS_PER_UNIT = {"minute": 60, "hour": 3600, "day": SECONDS_PER_DAY, "week": 7 * SECONDS_PER_DAY}
_MAX_YEAR = 999_999
_TYPICAL_UNIX_SECONDS = range(3 * 10**8, 41 * 10**8)  # 1979 to 2099
_PLAUSIBLE_UNIX_SECONDS = range(10**8, 42 * 10**8)  # 1973 to 2103
_SPREADSHEET_DAYS = range(20_000, 60_000)  # 1954 to 2064
_STEP_OUTLIER_RATIO = 1000


def split_numbers(texts: pd.Series) -> tuple[IntArray, np.ndarray]:
    """Return the integer part and the signed fractional part of each number."""
    if not texts.str.contains(".", regex=False).any():
        return convert_to_integers(texts.str.lstrip("+")), np.zeros(len(texts))
    integers = convert_to_integers(texts.str.replace(r"^\+|\..*", "", regex=True))
    fractions = texts.str.replace(r"^\+?(-?)\d+", r"\g<1>0", regex=True).astype("float64[pyarrow]")
    return integers, fractions.to_numpy(np.float64)


def infer_unit(texts: pd.Series, integers: IntArray, counts: IntArray, are_years: bool) -> dict[str, str]:
    """Return the `unit`, and any `origin`, that a column of numbers implies. `counts` are the rows of each value."""
    median = _compute_weighted_median(integers, counts)
    if unit := find_unix_unit(median):
        reason = (
            f"is far from the other times, which are Unix {unit}s; correct it, or list it in --na-values. "
            f"To keep it, pass --origin {UNIX_EPOCH} --unit {unit}, or --unit step"
        )
        reject_times(texts, ~is_in_range(integers // _TICKS_PER_SECOND[unit], _PLAUSIBLE_UNIX_SECONDS), reason)
        return {"origin": UNIX_EPOCH, "unit": unit}

    # Steps that count up from 0 or 1 pass through the modern years too.
    is_counter = integers.min() in (0, 1) and len(integers) > median / 2
    is_mostly_modern = counts[is_in_range(integers, MODERN_YEARS)].sum() > counts.sum() / 2
    if is_mostly_modern and (are_years or not is_counter):
        _reject_placeholder_years(texts, integers)
        return {"unit": "year"}
    is_medieval = median >= 1000 and is_in_range(integers, range(100, MODERN_YEARS.stop)).all()
    if are_years or is_medieval or (integers.max() < 3000 and texts.str.fullmatch(rf"{YEAR_PATTERN}(\.\d+)?").all()):
        return {"unit": "year"}

    if is_in_range(integers, _SPREADSHEET_DAYS).all():
        reason = "may be a spreadsheet's date; pass --origin 1899-12-30 --unit day if so, or --unit step if not"
        reject_times(texts, np.ones(len(texts), bool), reason)
    reason = "is far from the other times; correct it, list it in --na-values, or pass --unit step to keep it"
    if len(integers) > 3:  # two other values are too few to have a typical range
        reject_times(texts, find_outliers(integers, _STEP_OUTLIER_RATIO), reason)
    return {"unit": "step"}


def convert_numbers(
    texts: pd.Series, integers: IntArray, fractions: np.ndarray, options: ReadOptions
) -> tuple[IntArray, bool]:
    """As `convert_offsets`, for numbers that may have a fractional part. Fractions of a second are dropped."""
    if options.unit in _SECONDS_PER_UNIT and fractions.any():
        stamps, _ = convert_offsets(integers, options)
        extra_seconds = np.round(fractions * _SECONDS_PER_UNIT[options.unit]).astype(np.int64)
        return timestamps.from_seconds(timestamps.to_seconds(stamps) + extra_seconds), True
    if options.unit == "year":
        reason = "is ambiguous: a fraction of a year, or a year and a month; for the latter pass --time-format %Y.%m"
        reject_times(texts, fractions != 0, reason)
    elif options.unit not in _TICKS_PER_SECOND:
        reason = "is not a whole step; say what it counts, as with --origin 2014-01-01 --unit second"
        reject_times(texts, fractions != 0, reason)
    return convert_offsets(integers, options)


def convert_offsets(integers: IntArray, options: ReadOptions) -> tuple[IntArray, bool]:
    """Convert offsets from `options.origin` to stamps. Return them and True, or without a unit the input and False."""
    unit = options.unit or "step"
    if unit == "step":
        return integers, False
    origin = _parse_origin(options)
    if unit == "year":
        _require_within_max_year(integers, 1, unit)
        return timestamps.pack(timestamps.unpack(origin).year + integers), True
    if unit == "month":
        _require_within_max_year(integers, 12, unit)
        return timestamps.from_months(timestamps.to_months(origin) + integers), True
    offsets = integers // _TICKS_PER_SECOND.get(unit, 1)
    seconds_per_offset = _SECONDS_PER_UNIT.get(unit, 1)
    _require_within_max_year(offsets, 366 * SECONDS_PER_DAY / seconds_per_offset, unit)
    return timestamps.from_seconds(timestamps.to_seconds(origin) + offsets * seconds_per_offset), True


def is_unix_time(number: int) -> bool:
    return find_unix_unit(number) is not None


def find_unix_unit(number: int) -> str | None:
    """Return the unit in which `number` is a typical Unix time, if there is one."""
    return next((unit for unit, ticks in _TICKS_PER_SECOND.items() if number // ticks in _TYPICAL_UNIX_SECONDS), None)


def is_in_range(integers: IntArray, bounds: range) -> BoolArray:
    return (integers >= bounds.start) & (integers < bounds.stop)


def _compute_weighted_median(integers: IntArray, counts: IntArray) -> int:
    order = integers.argsort()
    cumulative_counts = counts[order].cumsum()
    return int(integers[order[cumulative_counts.searchsorted(cumulative_counts[-1] / 2)]])


def _reject_placeholder_years(texts: pd.Series, years: IntArray) -> None:
    is_placeholder = np.isin(years, (0, -1, -9, -99, -999)) | (np.abs(years) >= 2999)
    # 0000 is how a real year 0 is written.
    is_placeholder &= (texts != "0000").to_numpy(bool)
    na_values = ",".join("time=" + texts[is_placeholder].iloc[:5])
    reason = (
        f"is far from the other times, which are years; correct it, or pass --na-values={na_values} if that means "
        "unknown. To keep it, pass --unit year or --unit step"
    )
    reject_times(texts, is_placeholder, reason)


def _parse_origin(options: ReadOptions) -> IntArray:
    text = pd.Series([(options.origin or "0").strip()], dtype="string[pyarrow]")
    try:
        return parse_dates(text, options.date_order, lenient=False).stamps
    except InvalidTimeError as error:  # the caller would attribute it to a line of the file
        raise TkgcError(f"origin {str(error).partition('; pass --time-format')[0]}") from None


def _require_within_max_year(offsets: IntArray, offsets_per_year: float, unit: str) -> None:
    magnitudes = np.abs(offsets)
    if magnitudes.max(initial=0) > _MAX_YEAR * offsets_per_year:
        raise TkgcError(f"with unit {unit}, the time {offsets[magnitudes.argmax()]} is past year {_MAX_YEAR:,}")
