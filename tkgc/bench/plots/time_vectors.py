"""A t-SNE figure of the time embeddings that a model has learned."""

import math
from collections.abc import Iterator

import pandas as pd
from matplotlib import colormaps
from matplotlib.figure import Figure

from tkgc import cards
from tkgc.bench.plots.style import WIDTH_INCHES, Plot, wrap_label
from tkgc.bench.results import Results
from tkgc.bench.tables.groups import Entry, Group, select_best_entries
from tkgc.runs.run import load_run

_MIN_DATED_STEPS = 10
_MAX_PANELS = 4
_PANEL_HEIGHT_INCHES = 2.8


def plot_time_vectors(results: Results, group: Group) -> Iterator[Plot]:
    """Yield the time vectors by month of the best built-in model that has any, beside those of its ablations."""
    # Only built-in models can be loaded without importing a user's code.
    candidates = [entry for entry in group.main_entries if entry.first_row["model"] in cards.list_models()]
    candidates = [entry for entry in candidates if len(entry.runs) and not entry.first_row["external"]]
    for best_entry in sorted(candidates, key=lambda entry: -entry.mrr):
        if (points := _project_time_vectors(results, best_entry)) is not None:
            break
    else:
        return
    if points.empty:
        return
    panels = [points]
    for family in group.ablations:
        if family[0] is best_entry:
            variants = select_best_entries(family[1:], _MAX_PANELS - 1)
            panels += [_project_time_vectors(results, entry) for entry in variants]
    panels = [panel for panel in panels if panel is not None and len(panel)]

    column_count = min(len(panels), 2)
    row_count = math.ceil(len(panels) / column_count)
    figure = Figure((WIDTH_INCHES, _PANEL_HEIGHT_INCHES * row_count))
    month_colors = colormaps["turbo"].resampled(12)
    for panel_number, panel in enumerate(panels, 1):
        axes = figure.add_subplot(row_count, column_count, panel_number, xticks=[], yticks=[])
        axes.set_title(wrap_label(panel["model"].iloc[0]), fontsize="medium")
        dots = axes.scatter(panel["x"], panel["y"], c=panel["month"], cmap=month_colors, vmin=0.5, vmax=12.5, s=10)
    figure.colorbar(dots, ax=figure.axes, label="month", ticks=range(1, 13))
    yield Plot("time-vectors", "Time vectors, by t-SNE", figure, pd.concat(panels, ignore_index=True))


def _project_time_vectors(results: Results, entry: Entry) -> pd.DataFrame | None:
    """Return the points of the entry's first seed: None without time vectors, empty without enough dated steps."""
    from sklearn.manifold import TSNE

    run = load_run(results.get_run_directory(entry.runs["run"].iloc[0]).path, "cpu")
    months = run.task.graph.dates[:, 1].numpy()  # [time steps]; 0 for a step without a month
    has_month = months > 0
    if not run.facts.calendar or has_month.sum() < _MIN_DATED_STEPS:
        return pd.DataFrame()
    if "times" not in run.scorer.embeddings():
        return None
    vectors = run.embeddings("times")[has_month]
    projection = TSNE(perplexity=min(30, len(vectors) // 3), random_state=0, max_iter=500)
    x, y = projection.fit_transform(vectors.to_numpy()).T
    times = vectors.index.astype(str)
    return pd.DataFrame({"model": entry.name, "time": times, "month": months[has_month], "x": x, "y": y})
