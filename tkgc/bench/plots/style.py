"""The appearance that all figures share."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from tkgc.bench.tables.builders import truncate_text
from tkgc.bench.tables.groups import Entry, Group

RC_PARAMS: dict[Any, Any] = {
    "text.parse_math": False,  # names may contain dollar signs
    "svg.fonttype": "none",
    "pdf.fonttype": 42,  # TrueType; publishers reject the default, Type 3
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
    "lines.markersize": 4,
    "figure.constrained_layout.use": True,
}
WIDTH_INCHES = 5.5
TEXT_LINE_INCHES = 0.19
COLOR_COUNT = 10
_HEIGHT_INCHES = 2.8
_MARKERS = "os^DvP<"  # 7 is coprime with COLOR_COUNT, so 70 entries have distinct styles
_LEGEND_WIDTH_CHARACTERS = 66
_LEGEND_HANDLE_CHARACTERS = 8
_LABEL_LINE_LENGTH = 30


@dataclass(frozen=True)
class Plot:
    """A figure, with a `name` for its files, a `title` for the report, and the plotted `data`."""

    name: str
    title: str
    figure: Figure
    data: pd.DataFrame


def create_axes(x_label: str, y_label: str, height_inches: float = _HEIGHT_INCHES) -> tuple[Figure, Any]:
    """Return a figure of the standard width, and its axes."""
    figure = Figure((WIDTH_INCHES, height_inches))
    return figure, figure.add_subplot(xlabel=x_label, ylabel=y_label)


def get_entry_style(group: Group, entry: Entry) -> dict[str, str]:
    """Return the color and the marker that `entry` has in every figure."""
    index = group.entries.index(entry)
    return {"color": f"C{index % COLOR_COUNT}", "marker": _MARKERS[index % len(_MARKERS)]}


def wrap_label(text: str) -> str:
    """Return `text` on about two lines."""
    return textwrap.fill(truncate_text(text, 2 * _LABEL_LINE_LENGTH), _LABEL_LINE_LENGTH)


def add_legend(figure: Figure, handles: dict[str, Any]) -> None:
    """Put a legend below the axes, and make the figure taller by its height."""
    labels = [wrap_label(name) for name in handles]
    label_length = max(len(line) for label in labels for line in label.splitlines())
    column_count = max(_LEGEND_WIDTH_CHARACTERS // (label_length + _LEGEND_HANDLE_CHARACTERS), 1)
    line_count = math.ceil(sum(label.count("\n") + 1 for label in labels) / column_count)
    figure.set_figheight(figure.get_figheight() + TEXT_LINE_INCHES * line_count)
    figure.legend(list(handles.values()), labels, loc="outside lower center", ncols=column_count, columnspacing=1.2)
