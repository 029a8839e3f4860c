"""Resolving a table's schema: which column has which role, and which columns are ignored."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tkgc.data.options import ReadOptions
from tkgc.data.tables import cells
from tkgc.data.tables.headers import ENTITY_ROLES, ROLES, normalize_header
from tkgc.data.tables.layout import Layout, detect_layout
from tkgc.data.tables.matching import RoleMatcher, holds_dates
from tkgc.data.tables.positions import match_positions
from tkgc.data.tables.suggestions import create_columns_error
from tkgc.data.tables.table import SAMPLE_ROW_COUNT, Table, TableSource
from tkgc.errors import TkgcError, require_choice


@dataclass(frozen=True)
class TableSchema:
    """The result of schema resolution.

    Args:
        source: The table's name, for messages.
        layout: Its headers and its first rows.
        roles: The column index of each role.
        explicit_roles: The roles that an option assigned.
    """

    source: str
    layout: Layout
    roles: dict[str, int]
    explicit_roles: frozenset[str] = frozenset()

    @property
    def is_positional(self) -> bool:
        """Whether the roles rest on the order of the columns alone."""
        return self.layout.headers is None and not self.explicit_roles

    @property
    def ignored_indices(self) -> list[int]:
        return [index for index in range(self.layout.width) if index not in self.roles.values()]

    def get_header(self, role: str) -> str:
        """Return the header of a role's column, or an empty string if it has none."""
        return self.layout.headers[self.roles[role]] if self.layout.headers and role in self.roles else ""

    def get_column_names(self) -> dict[str, str]:
        """Return the roles as `--columns` would give them."""
        return {
            role: self.layout.describe_column(self.roles[role]) for role in (*ROLES, "marker") if role in self.roles
        }

    def get_ignored_names(self) -> list[str]:
        return [self.layout.describe_column(index) for index in self.ignored_indices]

    def find_ignored_dates(self) -> list[str]:
        """Return the names of the ignored columns that hold dates."""
        return [self.layout.describe_column(index) for index in self.ignored_indices if holds_dates(self.layout, index)]

    def create_error(self, problem: str) -> TkgcError:
        """Return an error that lists the columns and suggests a `--columns` line."""
        return create_columns_error(self.source, problem, self.layout, {} if self.is_positional else self.roles)


def resolve_schema(source: TableSource, options: ReadOptions, stored: Mapping[str, Any]) -> tuple[TableSchema, Table]:
    """Resolve the schema, and read the rows of data in the columns that have a role.

    Args:
        source: The opened table.
        options: `columns` and `relation_name` apply.
        stored: The `read_options` of the dataset that this table follows, if any. They apply where they fit.
    """
    requested = {role: str(column).strip() for role, column in (options.columns or {}).items()}
    for role in requested:
        require_choice("column role", role, ROLES)
    columns = stored.get("columns", {}) | requested
    layout = detect_layout(source, [column for column in columns.values() if not column.isdigit()])
    if not any(map(any, layout.rows)):
        if len(source.sample) < SAMPLE_ROW_COUNT:
            return TableSchema(source.name, layout, {}), Table(pd.DataFrame(), source.name, str)
        if layout.headers is None:
            raise TkgcError(f"{source.name} holds no facts in its first {SAMPLE_ROW_COUNT} rows")

    explicit_roles = _find_requested_columns(source.name, layout, requested)
    for role, index in _find_stored_columns(layout, stored).items():
        if index not in explicit_roles.values() and not (role == "relation" and options.relation_name):
            explicit_roles.setdefault(role, index)

    if layout.headers is None and not explicit_roles:
        # These layouts are narrow, and a marker or a split may first appear far below the sample.
        table = _select_data_rows(source.read_columns([], rest_from=0), layout)
        roles, problem = match_positions(table, layout)
        schema = TableSchema(source.name, layout, roles)
    else:
        roles, problem = _match_headers(layout, explicit_roles, options, stored)
        schema = TableSchema(source.name, layout, roles, frozenset(explicit_roles))
        table = None
    if problem is not None:
        raise schema.create_error(problem)
    return schema, _read_rows(source, schema, table)


def _find_requested_columns(source: str, layout: Layout, requested: dict[str, str]) -> dict[str, int]:
    roles: dict[str, int] = {}
    for role, column in requested.items():
        indices = _find_column(layout, column)
        if len(indices) > 1:
            problem = f"has two columns called {column!r}; give the {role} by its number"
        elif not indices and layout.headers is None and not column.isdigit():
            problem = f"has no header with the column {column!r}"
        elif not indices:
            problem = f"has no column {column!r}"
        elif indices[0] in roles.values():
            problem = f"cannot have the column {column!r} in two roles"
        else:
            roles[role] = indices[0]
            continue
        raise create_columns_error(source, problem, layout, roles)
    return roles


def _find_column(layout: Layout, column: str) -> list[int]:
    """Return the indices that `column` names: by its exact header, its number, or its normalized header."""
    headers = layout.headers or []
    if column in headers:
        return [index for index, header in enumerate(headers) if header == column]
    if column.isdecimal():
        width = len(headers) or max(map(len, layout.rows))
        return [int(column) - 1] if 1 <= int(column) <= width else []
    key = normalize_header(column)
    return [index for index, header in enumerate(headers) if key and normalize_header(header) == key]


def _find_stored_columns(layout: Layout, stored: Mapping[str, Any]) -> dict[str, int]:
    """Return the stored roles that fit this table."""
    stored_columns = stored.get("columns", {})
    known_keys = set(map(normalize_header, [*stored_columns.values(), *stored.get("ignored_columns", [])]))
    new_keys = set(map(normalize_header, layout.headers or [])) - known_keys
    # A number identifies a column only in a table of the same shape.
    has_same_shape = stored.get("shape") == {"has_header": layout.headers is not None, "width": layout.width}
    roles = {}
    for role, column in stored_columns.items():
        indices = _find_column(layout, column) if has_same_shape or not column.isdigit() else []
        if len(indices) == 1 and (role not in new_keys or column.isdigit()):
            roles[role] = indices[0]
    return roles


def _match_headers(
    layout: Layout, explicit_roles: dict[str, int], options: ReadOptions, stored: Mapping[str, Any]
) -> tuple[dict[str, int], str | None]:
    if layout.headers is None:
        return explicit_roles, None
    matcher = RoleMatcher(layout, explicit_roles)
    matcher.match(has_relation_name=options.relation_name is not None)
    roles = {
        role: index
        for role, index in matcher.roles.items()
        if role in explicit_roles or not _was_ignored(role, layout.headers[index], stored)
    }
    if roles.keys().isdisjoint(ENTITY_ROLES):
        return roles, "has no subject or object column"
    return roles, next(iter(matcher.conflicts), None)


def _was_ignored(role: str, header: str, stored: Mapping[str, Any]) -> bool:
    """Whether the stored dataset had this column, and did without both it and its role."""
    is_optional = role not in ("subject", "object", "time", "start", "year")
    return is_optional and role not in stored.get("columns", {}) and header in stored.get("ignored_columns", [])


def _read_rows(source: TableSource, schema: TableSchema, table: Table | None) -> Table:
    """Return the rows of data with their columns labelled by role. `table` holds them if they were read already."""
    layout = schema.layout
    width = max([layout.width, *(index + 1 for index in schema.roles.values())])
    # A last header such as "features" may stand for many cells. Otherwise extra cells mean an unquoted delimiter.
    wide_row_count = sum(len(row) > width for row in layout.rows)
    allows_extra_cells = width - 1 not in schema.roles.values() and wide_row_count > len(layout.rows) / 2
    if table is None:
        table = source.read_columns(list(schema.roles.values()), None if allows_extra_cells else width)
        table = _select_data_rows(table, layout)

    for index in (index for index in table.frame if index >= width):
        table.reject_rows(~cells.is_blank(table[index]), "too many cells; quote a name that contains the delimiter")
    required_roles = ["subject", "relation", "object"] + ([] if "marker" in schema.roles else ["time", "start", "year"])
    required_indices = [schema.roles[role] for role in required_roles if role in schema.roles]
    if required_indices:
        table.reject_rows(table[max(required_indices)].codes < 0, "too few cells")
    return table.with_columns({role: cells.fill_missing(table[index]) for role, index in schema.roles.items()})


def _select_data_rows(table: Table, layout: Layout) -> Table:
    """Drop the header, what precedes it, and the blank rows."""
    table = table.select_rows(slice(layout.first_row, None))
    is_blank = np.ones(len(table), bool)
    for column in table.get_columns().values():
        is_blank &= cells.is_blank(column)
        if not is_blank.any():
            return table
    return table.select_rows(~is_blank)
