"""A table's content, independent of the output format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd


@dataclass(frozen=True)
class Cell:
    """One cell.

    Args:
        text: Plain text, which each format escapes.
        deviation: The standard deviation that follows a mean, if any.
        mark: Footnote symbols.
        rank: 1 for the best of the compared cells, 2 for the second best, and otherwise 0 or more than 2.
    """

    text: str = ""
    deviation: str = ""
    mark: str = ""
    rank: int = 0

    def __str__(self) -> str:
        deviation = f" ± {self.deviation}" if self.deviation else ""
        return f"{self.text}{deviation}{self.mark}"


@dataclass(frozen=True)
class Table:
    """One table.

    Args:
        name: For its file and its LaTeX label.
        caption: The data and the protocol.
        header: The column titles.
        sections: The rows, under an optional heading each.
        notes: Sentences to show below the table.
        column_groups: For each column, a title that it shares with its neighbours. Empty if there are no groups.
    """

    name: str
    caption: str
    header: list[str]
    sections: dict[str, list[list[Cell]]]
    notes: list[str]
    column_groups: Sequence[str] = ()

    @classmethod
    def from_columns(cls, name: str, caption: str, columns: dict[str, list[Cell]], notes: list[str]) -> "Table":
        """Return a table of one section, without the columns that are empty."""
        columns = {title: cells for title, cells in columns.items() if any(cell.text for cell in cells)}
        rows = [list(row) for row in zip(*columns.values(), strict=True)]
        return cls(name, caption, list(columns), {"": rows}, notes)

    def flatten(self) -> list[list[Cell]]:
        """Return the header and the body as plain rows, for formats in which no cell spans columns."""
        groups = self.column_groups or [""] * len(self.header)
        rows = [[Cell(f"{group} {title}".strip()) for group, title in zip(groups, self.header, strict=True)]]
        for heading, section_rows in self.sections.items():
            if heading:
                rows.append([Cell(f"{heading}:"), *[Cell()] * (len(self.header) - 1)])
            rows += section_rows
        return rows


def create_metric_cells(samples: Sequence[pd.Series]) -> list[Cell]:
    """Return a cell with the mean and deviation of each sample over seeds, ranked against the others."""
    cells = []
    for sample in samples:
        deviation = f"{sample.std():.3f}" if len(sample) > 1 else ""
        cells.append(Cell(f"{sample.mean():.3f}", deviation) if len(sample) else Cell())
    printed_means = pd.Series([float(cell.text or "nan") for cell in cells])
    if printed_means.count() < 2:
        return cells
    ranks = printed_means.rank(method="dense", ascending=False).fillna(0)
    if printed_means.count() == 2:  # the second of two is only the worst
        ranks = ranks.replace(2, 0)
    return [replace(cell, rank=int(rank)) for cell, rank in zip(cells, ranks, strict=True)]


def format_p_value(p_value: float) -> str:
    """Return three decimals, `<0.001`, or an empty string for NaN."""
    if math.isnan(p_value):
        return ""
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_count(count: float) -> str:
    """Return a count such as `812`, `13.1k` or `2.7M`, or an empty string for NaN."""
    if math.isnan(count):
        return ""
    for size, suffix in ((1e9, "B"), (1e6, "M"), (1e3, "k")):
        if count >= size:
            return f"{count / size:.1f}{suffix}"
    return f"{count:.0f}"


def format_seconds(seconds: float) -> str:
    """Return up to two decimals, or an empty string for NaN."""
    if math.isnan(seconds):
        return ""
    if seconds < 0.01:
        return "<0.01"
    decimal_count = 2 if seconds < 1 else 1 if seconds < 100 else 0
    return f"{seconds:.{decimal_count}f}"
