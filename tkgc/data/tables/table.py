"""The interface that every table format implements, and the text columns that it returns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import pandas as pd

from tkgc.data.tables import cells
from tkgc.data.time.timestamps import BoolArray, IntArray
from tkgc.errors import TkgcError

SAMPLE_ROW_COUNT = 200


@dataclass(frozen=True)
class Table:
    """Categorical text columns. A cell is missing, as opposed to empty, if its row ended before it.

    Args:
        frame: The columns, labelled by index or by role.
        source: The file's path, or a description of the source, for messages.
        describe_row: Converts a label of the frame's index to text such as "line 4".
    """

    frame: pd.DataFrame
    source: str
    describe_row: Callable[[Any], str]

    def __len__(self) -> int:
        return len(self.frame)

    def __contains__(self, label: object) -> bool:
        return label in self.frame

    def __getitem__(self, label: object) -> pd.Categorical:
        return self.frame[label].array

    def get_location(self, position: int) -> str:
        return f"{self.source}, {self.describe_row(self.frame.index[position])}"

    def reject_rows(self, is_invalid: BoolArray, reason: str) -> None:
        """Raise an error that names the first invalid row, if there is one."""
        if is_invalid.any():
            raise TkgcError(f"{self.get_location(int(is_invalid.argmax()))}: {reason}")

    def with_columns(self, columns: dict[Any, pd.Categorical]) -> "Table":
        """Return the same rows with only these columns."""
        return replace(self, frame=pd.DataFrame(columns, index=self.frame.index, copy=False))

    def get_columns(self) -> dict[Any, pd.Categorical]:
        return {label: self[label] for label in self.frame}

    def select_rows(self, rows: BoolArray | slice) -> "Table":
        """Return these rows, with only the categories that occur in them."""
        table = replace(self, frame=self.frame.iloc[rows])
        return table.with_columns({label: cells.remove_unused_categories(table[label]) for label in table.frame})


@dataclass(frozen=True)
class TableGroup:
    """The tables of one dataset, concatenated."""

    tables: Sequence[Table]

    def __len__(self) -> int:
        return sum(map(len, self.tables))

    def has_column(self, label: str) -> bool:
        return any(label in table for table in self.tables)

    def get_column(self, *labels: str) -> pd.Categorical:
        """Concatenate one column of all tables, then the next. The cells of a table without the column are empty."""
        parts = [
            table[label] if label in table else cells.create_constant("", len(table))
            for label in labels
            for table in self.tables
            if len(table)
        ]
        return cells.concatenate_columns(parts)

    def get_location(self, mask: BoolArray) -> str:
        """Return the file and line of the first true element of a mask over the result of `get_column`."""
        position = int(mask.argmax()) % len(self)
        for table in self.tables:
            if position < len(table):
                break
            position -= len(table)
        return table.get_location(position)

    def look_up_ids(self, column: pd.Categorical, ids: pd.Index, map_name: str) -> IntArray:
        """Return the position of each cell in `ids`, and reject a cell that is not there."""
        positions = ids.get_indexer(column.categories)[column.codes]
        if (positions < 0).any():
            unknown_id = column[positions.argmin()]
            raise TkgcError(f"{self.get_location(positions < 0)}: id {unknown_id!r} is not in the {map_name}")
        return positions


class TableSource(Protocol):
    """An opened table, of which only the first rows have been read."""

    name: str
    headers: list[str] | None
    """The column names, if the format stores them apart from the rows."""
    sample: list[list[str]]
    """The first rows, with stripped cells. Row `i` here is row `i` of `read_columns`."""

    def read_columns(self, indices: Sequence[int], rest_from: int | None = None) -> Table:
        """Read the columns at `indices`, and every column from `rest_from` on, labelled by index."""
