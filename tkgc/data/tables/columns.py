"""Reading one table into standard columns: subject, relation, object, start, and optionally end and split."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.options import ReadOptions
from tkgc.data.tables import cells
from tkgc.data.tables.frames import open_frame
from tkgc.data.tables.headers import DATE_PART_ROLES, ROLES, TRIPLE_ROLES
from tkgc.data.tables.positions import SINCE_PATTERN, UNTIL_PATTERN
from tkgc.data.tables.readers import EncodingError, open_table, report_read_errors
from tkgc.data.tables.schema import TableSchema, resolve_schema
from tkgc.data.tables.table import Table
from tkgc.data.time.parsing import UNKNOWN_TIME_PATTERN

_NAME_ROLES = (*TRIPLE_ROLES, "subject_id", "object_id")
_TIME_ROLES = ("time", "start", "end", "year")
_GAP_PATTERN = "NA|NaN|nan|"
_EXPONENT_PATTERN = r"\d(?:\.\d+)?[eE]\+\d\d?"
_ROUNDED_ID_PATTERN = r"\d\.\d{1,5}E\+[1-9]\d"  # as Excel shows 12 digits or more


@dataclass(frozen=True)
class FactTable:
    """A table's rows, with their columns labelled by role, and the schema that assigned the roles."""

    rows: Table
    schema: TableSchema

    @property
    def has_years(self) -> bool:
        """Whether the schema says that a number in a time column is a year."""
        headers = [self.schema.get_header(role).casefold() for role in _TIME_ROLES]
        return bool({"year", "marker"} & self.schema.roles.keys()) or any("year" in header for header in headers)


def read_fact_table(data: Any, options: ReadOptions, stored: Mapping[str, Any]) -> FactTable:
    """Read a path or a frame. `stored` is as for `resolve_schema`."""
    if not isinstance(data, Path):
        schema, rows = resolve_schema(open_frame(data), options, stored)
        return FactTable(rows, schema)
    try:
        with report_read_errors(data, options):
            schema, rows = resolve_schema(open_table(data, options, stored.get("sheet")), options, stored)
    except EncodingError:
        # The stored encoding comes second, since most encodings would decode a UTF-8 file wrongly without an error.
        if options.encoding is not None or "encoding" not in stored:
            raise
        return read_fact_table(data, replace(options, encoding=stored["encoding"]), stored)
    return FactTable(rows, schema)


def standardize_columns(rows: Table, na_values: Sequence[str] | None, id_roles: Collection[str] = ()) -> Table:
    """Blank the NA values, and merge the time columns into `start` and `end`.

    `id_roles` have a name map. Their non-negative integers are ids, whatever `na_values` holds for the times.
    """
    columns = rows.get_columns()
    for role, column in columns.items():
        if role in _NAME_ROLES:
            column = _restore_integer_ids(rows, column)
        role_na_values = _select_na_values(na_values or [], role)
        if role in id_roles:
            role_na_values = [value for value in role_na_values if not value.isdigit()]
        columns[role] = _blank_values(column, role_na_values) if role_na_values else column

    if "marker" in columns:
        columns["start"], columns["end"] = _split_by_marker(rows, columns.pop("marker"), columns.pop("time"))
    for role, part_roles in DATE_PART_ROLES.items():
        if role in columns and part_roles[0] in columns:
            parts = [columns.pop(part_role) for part_role in part_roles if part_role in columns]
            columns[role] = cells.combine_columns([columns[role], *parts], _join_date_parts)
    if "year" in columns:
        columns.setdefault("time", columns.pop("year"))
    if "time" in columns and "start" in columns:
        columns["start"], columns["end"] = _merge_points(columns.pop("time"), columns["start"], columns.get("end"))
    elif "time" in columns:
        columns["start"] = columns.pop("time")
    return rows.with_columns(columns)


def _restore_integer_ids(rows: Table, column: pd.Categorical) -> pd.Categorical:
    """Undo the float notations of integer ids: `101.0` in a column with a gap (pandas), and `1e+05` (R)."""
    texts = cells.get_categories(column)
    if texts.str.fullmatch(rf"-?(?:0|[1-9]\d*)\.0|{_GAP_PATTERN}").all():
        return cells.map_categories(column, lambda texts: texts.str.removesuffix(".0"))
    has_exponent = texts.str.fullmatch(_EXPONENT_PATTERN).to_numpy(bool)
    if not (has_exponent.any() and texts[~has_exponent].str.fullmatch(rf"-?\d+|{_GAP_PATTERN}").all()):
        return column
    is_rounded = texts.str.fullmatch(_ROUNDED_ID_PATTERN).to_numpy(bool)
    rows.reject_rows(is_rounded[column.codes], "a spreadsheet has rounded this id; export the column as text")
    texts[has_exponent] = [format(Decimal(text).normalize(), "f") for text in texts[has_exponent]]
    return cells.map_categories(column, lambda _: texts)


def _select_na_values(na_values: Sequence[str], role: str) -> list[str]:
    """Return the values that apply to `role`: the plain ones, and those written `ROLE=VALUE`."""
    selected = []
    for item in na_values:
        scope, separator, value = item.partition("=")
        if not (separator and scope in ROLES):
            selected.append(item)
        elif scope == role or (scope == "time" and role in _TIME_ROLES):
            selected.append(value)
    return selected


def _blank_values(column: pd.Categorical, values: list[str]) -> pd.Categorical:
    spellings = [spelling for value in values for spelling in (value, f"{value}.0", value.removesuffix(".0"))]
    return cells.map_categories(column, lambda texts: texts.mask(texts.isin(spellings), ""))


def _split_by_marker(
    rows: Table, marker: pd.Categorical, time: pd.Categorical
) -> tuple[pd.Categorical, pd.Categorical]:
    """Return the start and the end, of which an `occursSince` or `occursUntil` marker fills one."""
    markers = cells.get_categories(marker).str.lower()
    is_since = markers.str.fullmatch(SINCE_PATTERN).to_numpy(bool)[marker.codes]
    is_until = markers.str.fullmatch(UNTIL_PATTERN).to_numpy(bool)[marker.codes]
    is_undated = cells.is_blank(marker) & cells.is_blank(time)
    rows.reject_rows(~(is_since | is_until | is_undated), "neither occursSince nor occursUntil")
    blank = cells.create_constant("", len(time))
    return _select_cells(is_since, time, blank), _select_cells(is_until, time, blank)


def _join_date_parts(year: pd.Series, *parts: pd.Series) -> pd.Series:
    """Return `year-month-day`, with `##` for an unknown part."""
    year = year.str.removesuffix(".0")
    date = year.str.zfill(4)
    for part in parts:
        date += "-" + part.str.removesuffix(".0").mask(part.str.fullmatch(UNKNOWN_TIME_PATTERN), "##")
    return date.mask(year.str.fullmatch(UNKNOWN_TIME_PATTERN), "")


def _merge_points(
    time: pd.Categorical, start: pd.Categorical, end: pd.Categorical | None
) -> tuple[pd.Categorical, pd.Categorical]:
    """Return the start and the end of a table that has points in `time`, and intervals in two other columns."""
    end = start if end is None else end
    is_point = cells.is_blank(start) & cells.is_blank(end)
    return _select_cells(is_point, time, start), _select_cells(is_point, time, end)


def _select_cells(condition: np.ndarray, if_true: pd.Categorical, if_false: pd.Categorical) -> pd.Categorical:
    positions = np.arange(len(condition)) + len(condition) * condition
    return cells.remove_unused_categories(cells.concatenate_columns([if_false, if_true])[positions])
