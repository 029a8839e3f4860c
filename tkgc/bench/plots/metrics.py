"""Figures of MRR. Error bars and bands are one standard deviation over seeds."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from tkgc.bench.naming import create_slug
from tkgc.bench.plots.style import (
    COLOR_COUNT,
    TEXT_LINE_INCHES,
    Plot,
    add_legend,
    create_axes,
    get_entry_style,
    wrap_label,
)
from tkgc.bench.results import Results
from tkgc.bench.tables.groups import Entry, Group, select_best_entries

_MAX_RELATIONS = 10
_MAX_RELATION_ENTRIES = 6
_MAX_PERIODS = 24
_MIN_PERIOD_QUERIES = 100
_TICK_CHARACTERS = 48  # the total length of the tick labels that fit side by side
_MIN_SWEEP_VALUES = 3
_LOG_SCALE_RATIO = 50


def plot_test_mrr(results: Results, group: Group) -> Iterator[Plot]:
    """Yield the MRR of every model and variant, with a dot for each seed."""
    entries = select_best_entries(group.entries, len(group.entries))
    if len(entries) < 2:
        return
    labels = [wrap_label(entry.name) for entry in entries]
    line_count = max(label.count("\n") + 1 for label in labels)
    figure, axes = create_axes("test MRR", "", 0.8 + (0.1 + TEXT_LINE_INCHES * line_count) * len(entries))
    for position, entry in enumerate(entries):
        mrr = entry.runs["mrr"]
        style = get_entry_style(group, entry)
        if len(mrr) > 1:
            axes.plot(mrr, [position + 0.22] * len(mrr), ".", color=style["color"], alpha=0.5)
        axes.errorbar(mrr.mean(), position, xerr=mrr.std() if len(mrr) > 1 else None, capsize=3, **style)
    axes.set_yticks(range(len(entries)), labels)
    axes.set_ylim(len(entries) - 0.5, -0.5)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    data = pd.concat(entry.runs[["seed", "mrr"]].assign(model=entry.name) for entry in entries)
    yield Plot("test-mrr", "Test MRR", figure, data[["model", "seed", "mrr"]])


def plot_training_time(results: Results, group: Group) -> Iterator[Plot]:
    """Yield MRR against training time."""
    entries = [entry for entry in group.main_entries if entry.runs["train_seconds"].notna().any()]
    if len(entries) < 2:
        return
    figure, axes = create_axes("training time (s)", "test MRR")
    handles = {}
    points = []
    for entry in entries:
        point = _summarize_seeds(entry.runs[["mrr"]].T).assign(model=entry.name)
        point["train_seconds"] = entry.runs["train_seconds"].mean()
        style = get_entry_style(group, entry)
        handles[entry.name] = axes.plot(point["train_seconds"], point["mrr"], linestyle="", markersize=6, **style)[0]
        axes.errorbar(point["train_seconds"], point["mrr"], _get_errors(point), fmt="none", color=style["color"])
        points.append(point)
    axes.margins(0.1)
    axes.set_xlim(left=0)
    add_legend(figure, handles)
    yield Plot("training-time", "Accuracy against training time", figure, _join_series(points, "train_seconds"))


def plot_learning_curves(results: Results, group: Group) -> Iterator[Plot]:
    """Yield validation MRR by epoch. The stages of a combination follow each other."""
    curves = {}
    for entry in select_best_entries(group.main_entries, COLOR_COUNT):
        if entry.first_row["external"]:
            continue
        histories = [results.get_run_directory(path).read_history() for path in entry.runs["run"]]
        valid_mrr = pd.DataFrame([[epoch["valid_mrr"] for epoch in history] for history in histories], dtype=float).T
        valid_mrr.index += 1  # [epochs, seeds]
        if len(curve := _summarize_seeds(valid_mrr)):
            curves[entry] = curve
    if any(len(curve) > 1 for curve in curves.values()):
        figure, axes = create_axes("epoch", "validation MRR")
        data = _draw_curves(figure, axes, group, curves, "epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        yield Plot("learning-curves", "Learning curves", figure, data)


def plot_mrr_by_relation(results: Results, group: Group) -> Iterator[Plot]:
    """Yield the MRR of the best models on the most frequent relations."""
    entries = select_best_entries(group.main_entries, _MAX_RELATION_ENTRIES)
    if not entries:
        return
    relations = results.read_ranks(entries[0].runs).queries["relation"]
    frequent_relations = relations.value_counts().index[:_MAX_RELATIONS]
    positions = np.arange(len(frequent_relations))
    figure, axes = create_axes("test MRR", "", 0.8 + 2 * TEXT_LINE_INCHES * len(positions))
    handles = {}
    series = []
    for entry_index, entry in enumerate(entries):
        points = _summarize_seeds(results.read_ranks(entry.runs).compute_group_mrr(relations).loc[frequent_relations])
        offset = 0.7 * ((entry_index + 0.5) / len(entries) - 0.5)  # equal values must not cover each other
        style = get_entry_style(group, entry)
        bars = axes.errorbar(points["mrr"], positions + offset, xerr=_get_errors(points), linestyle="", **style)
        handles[entry.name] = bars.lines[0]
        series.append(points.assign(model=entry.name, relation=points.index))
    axes.set_yticks(positions, [wrap_label(name) for name in frequent_relations])
    axes.set_ylim(len(positions) - 0.5, -0.5)
    axes.grid(False, axis="y")
    for position in positions[::2]:  # shows which relation each offset point belongs to
        axes.axhspan(position - 0.5, position + 0.5, color="#f4f4f4", zorder=0)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    add_legend(figure, handles)
    yield Plot("mrr-by-relation", "MRR by relation", figure, _join_series(series, "relation"))


def plot_mrr_over_time(results: Results, group: Group) -> Iterator[Plot]:
    """Yield MRR in consecutive periods that have about equal numbers of queries."""
    entries = select_best_entries(group.main_entries, COLOR_COUNT)
    if not entries:
        return
    # Stored times are categories in chronological order, which may differ from the order of their strings.
    times = results.get_run_directory(entries[0].runs["run"].iloc[0]).read_ranks()["time"]
    times = times.dropna().sort_values().astype(str)
    times = times[times != ""]
    first_indices = pd.Series(range(len(times)), times).groupby(level=0, sort=False).first()
    period_count = min(_MAX_PERIODS, max(len(times) // _MIN_PERIOD_QUERIES, 2))
    period_of_time = first_indices * period_count // max(len(times), 1)
    period_starts = period_of_time.drop_duplicates()  # indexed by the first time of each period
    if len(period_starts) < 2:
        return
    curves = {}
    for entry in entries:
        ranks = results.read_ranks(entry.runs)
        curves[entry] = _summarize_seeds(ranks.compute_group_mrr(ranks.queries["time"].map(period_of_time)))
    figure, axes = create_axes("start of period (equal numbers of queries)", "test MRR")
    data = _draw_curves(figure, axes, group, curves, "period")
    tick_count = max(_TICK_CHARACTERS // (period_starts.index.str.len().max() + 2), 1)
    ticks = period_starts.iloc[:: math.ceil(len(period_starts) / tick_count)]
    axes.set_xticks(ticks.to_numpy(), ticks.index)
    data["period"] = data["period"].map(pd.Series(period_starts.index, period_starts.to_numpy()))
    yield Plot("mrr-over-time", "MRR over time", figure, data.rename(columns={"period": "period_start"}))


def plot_sweeps(results: Results, group: Group) -> Iterator[Plot]:
    """Yield MRR against each numeric setting that takes three or more values while all others are equal."""
    entries = [entry for entry in group.entries if len(entry.runs) and pd.notna(entry.first_row["settings"])]
    settings = {entry: json.loads(entry.first_row["settings"]) for entry in entries}
    setting_names = dict.fromkeys(_strip_prefix(key) for entry in entries for key in settings[entry])
    for name in setting_names:
        sweeps = _find_sweeps(settings, name)
        if not sweeps:
            continue
        curves = {}
        legend_names = {}
        for sweep in sweeps:
            first_entry = next(iter(sweep.values()))
            samples = {value: entry.runs["mrr"].reset_index(drop=True) for value, entry in sweep.items()}
            curves[first_entry] = _summarize_seeds(pd.DataFrame(samples).T.sort_index())
            legend_names[first_entry] = first_entry.model_name
        if len(set(legend_names.values())) < len(sweeps):  # a grid of two settings
            legend_names = {entry: f"as {entry.name}" for entry in curves}
        figure, axes = create_axes(name.replace("_", " "), "test MRR")
        data = _draw_curves(figure, axes, group, curves, "value", legend_names)
        values = sorted(set(data["value"]))
        if values[0] > 0 and values[-1] / values[0] >= _LOG_SCALE_RATIO:
            axes.set_xscale("log")
            axes.xaxis.set_major_formatter("{x:g}")
            axes.minorticks_off()
        else:
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=data["value"].dtype.kind == "i"))
        yield Plot(create_slug("sweep", name), f"Sweep over {name}", figure, data.assign(setting=name))


def _strip_prefix(setting_name: str) -> str:
    return setting_name.rpartition(".")[2]


def _find_sweeps(settings: dict[Entry, dict[str, Any]], name: str) -> list[dict[float, Entry]]:
    """Return each set of entries that differ only in the numeric setting `name`, as entries by value."""
    candidates: dict[str, list[Entry]] = {}
    for entry, values in settings.items():
        other_values = {key: value for key, value in values.items() if _strip_prefix(key) not in (name, "seed")}
        candidates.setdefault(json.dumps([entry.first_row["model"], other_values], sort_keys=True), []).append(entry)
    sweeps = []
    for entries in candidates.values():
        # A combination has the setting once for each part.
        for key in (key for key in settings[entries[0]] if _strip_prefix(key) == name):
            sweep = {settings[entry][key]: entry for entry in entries if type(settings[entry][key]) in (int, float)}
            if len(sweep) >= _MIN_SWEEP_VALUES:
                sweeps.append(sweep)
                break
    return sweeps


def _summarize_seeds(mrr: pd.DataFrame) -> pd.DataFrame:
    """Return the mean, deviation and count of each row of [points, seeds] that has a value."""
    summary = pd.DataFrame({"mrr": mrr.mean(axis=1), "deviation": mrr.std(axis=1), "seeds": mrr.count(axis=1)})
    return summary[summary["seeds"] > 0]


def _get_errors(points: pd.DataFrame) -> Any:
    return points["deviation"].fillna(0).to_numpy()


def _join_series(series: list[pd.DataFrame], x_column: str) -> pd.DataFrame:
    return pd.concat(series, ignore_index=True)[["model", x_column, "mrr", "deviation", "seeds"]]


def _draw_curves(
    figure: Any,
    axes: Any,
    group: Group,
    curves: dict[Entry, pd.DataFrame],
    x_column: str,
    legend_names: dict[Entry, str] | None = None,
) -> pd.DataFrame:
    """Draw a line with a band for each entry, add the legend, and return the plotted data."""
    handles = {}
    series = []
    for entry, curve in curves.items():
        name = legend_names[entry] if legend_names else entry.name
        style = get_entry_style(group, entry)
        errors = _get_errors(curve)
        handles[name] = axes.plot(curve.index, curve["mrr"], markevery=math.ceil(len(curve) / 25), **style)[0]
        band = curve["mrr"] - errors, curve["mrr"] + errors
        axes.fill_between(curve.index, *band, color=style["color"], alpha=0.2, linewidth=0)
        series.append(curve.assign(model=name, **{x_column: curve.index}))
    add_legend(figure, handles)
    return _join_series(series, x_column)
