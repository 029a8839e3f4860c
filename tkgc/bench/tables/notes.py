"""The notes under a table, which say how the compared runs differ in anything but the model."""

import json
from collections.abc import Iterable
from typing import Any

import pandas as pd

from tkgc.bench.tables.groups import Entry
from tkgc.ranking.task import TimeSettings
from tkgc.settings import get_declared_settings
from tkgc.training.settings import TrainingSettings

HISTORY_MARK = "†"
_MAX_LISTED_NAMES = 4
# Seeds are meant to differ. Protocol and history are equal in a table, and rows hold the resolved precision.
_UNLISTED_SETTINGS = ("seed", "protocol", "history", "precision")


def get_history_mark(entry: Entry) -> str:
    """Return the footnote symbol of a model that reads history, or an empty string."""
    reads_history = entry.first_row["reads_history"]
    return HISTORY_MARK if pd.notna(reads_history) and reads_history else ""


def create_notes(entries: list[Entry]) -> list[str]:
    """Return the notes for a table that compares `entries` on one dataset."""
    return [
        *describe_history(entries),
        *describe_tuning(entries),
        *describe_differences(entries),
        *describe_external(entries),
        *describe_incomplete_runs(entries),
    ]


def describe_history(entries: list[Entry]) -> list[str]:
    """Return the explanation of the history mark, and the entries for which it is unknown."""
    unknown_names = [entry.name for entry in entries if pd.isna(entry.first_row["reads_history"])]
    notes = []
    if any(map(get_history_mark, entries)):
        notes.append(f"{HISTORY_MARK} Reads history (other facts) when it scores a query.")
    elif len(unknown_names) < len(entries):
        notes.append(f"No {'other ' if unknown_names else ''}model reads history when it scores a query.")
    if unknown_names:
        notes.insert(0, f"Not known whether it reads history: {_join_names(unknown_names)}.")
    return notes


def describe_tuning(entries: list[Entry]) -> list[str]:
    """Return the budget of the searches, what each searched, and which entries were not tuned."""
    outcomes = {entry: json.loads(entry.first_row["tuning"]) for entry in entries if entry.first_row["tuning"]}
    if not outcomes:
        return []
    budgets = [(entry.name, f"{outcome['trials']} trials") for entry, outcome in outcomes.items()]
    has_one_budget = len({budget for _, budget in budgets}) == 1
    budget = f"{budgets[0][1]} for each model" if has_one_budget else _format_values(budgets)
    names_by_model: dict[str, str] = {}
    searched = []
    failures = []
    for entry, outcome in outcomes.items():
        name = names_by_model.setdefault(entry.first_row["model"], entry.name)  # variants share their model's search
        searched.append((name, " + ".join(outcome["settings"])))
        if outcome["failed"]:
            failures.append((name, str(outcome["failed"])))
    sentences = [f"Tuned on validation MRR with {budget}.", f"Searched: {_format_values(searched)}."]
    if failures:
        sentences.append(f"Failed trials: {_format_values(failures)}.")
    if untuned_names := [entry.name for entry in entries if entry not in outcomes and len(entry.runs)]:
        sentences.append(f"Not tuned by this suite: {_join_names(untuned_names)}.")
    return [" ".join(sentences)]


def describe_differences(entries: list[Entry]) -> list[str]:
    """Return the settings in which the finished entries differ, with their values, or a note that none does."""
    differences = find_differences(entries)
    if differences:
        descriptions = [f"{name}: {_format_values(values)}" for name, values in differences.items()]
        return ["Settings that differ:\n  " + ";\n  ".join(descriptions) + "."]
    trained_count = sum(entry.runs["settings"].notna().any() for entry in entries)
    return ["The trained models have the same training settings."] if trained_count > 1 else []


def find_differences(entries: list[Entry]) -> dict[str, list[tuple[str, str]]]:
    """Return the (entry name, value) pairs of each setting that at least two entries have with different values."""
    values: dict[str, list[tuple[str, Any]]] = {}
    for entry in entries:
        for row in entry.runs.dropna(subset="settings").to_dict("records"):
            for name, value in _collect_settings(row).items():
                values.setdefault(name, []).append((entry.name, value))
    return {
        name: [(entry_name, _format_value(value)) for entry_name, value in pairs]
        for name, pairs in values.items()
        if any(value != pairs[0][1] for _, value in pairs)
    }


def _collect_settings(row: dict[str, Any]) -> dict[str, Any]:
    """Return the settings of a run by their plain names. Where the stages of a combination differ, a list."""
    settings = json.loads(row["settings"])
    shared_names = {*get_declared_settings(TrainingSettings), *get_declared_settings(TimeSettings)}
    stage_values: dict[str, list[Any]] = {}
    # A combination stores the settings of its gate first, but trains it last.
    for key in sorted(settings, key=lambda key: "." not in key):
        prefix, _, name = key.rpartition(".")
        if f"{prefix}.training.{name}".lstrip(".") in settings:
            name = f"model.{name}"  # the model's own setting has the name of a training setting
        if name not in _UNLISTED_SETTINGS:
            stage_values.setdefault(name, []).append(settings[key])
    ordered_names = sorted(stage_values, key=lambda name: name not in shared_names)
    collected = {}
    for name in ordered_names:
        values = stage_values[name]
        collected[name] = values[0] if all(value == values[0] for value in values) else tuple(values)
    return collected | {"precision": row["precision"]}


def describe_external(entries: list[Entry]) -> list[str]:
    """Return which entries were measured outside the benchmark."""
    external_entries = [entry for entry in entries if entry.first_row["external"]]
    stored_names = [entry.name for entry in external_entries if pd.notna(entry.first_row["settings"])]
    evaluated_names = [entry.name for entry in external_entries if entry.name not in stored_names]
    notes = []
    if stored_names:
        notes.append(f"Trained outside this benchmark: {_join_names(stored_names)}.")
    if evaluated_names:
        notes.append(f"Scored outside this benchmark, with unknown training settings: {_join_names(evaluated_names)}.")
    return notes


def describe_incomplete_runs(entries: list[Entry]) -> list[str]:
    """Return each failure with its error, and the entries whose means lack pending seeds."""
    notes = []
    for entry in entries:
        for row in entry.rows.query("status == 'failed'").itertuples():
            notes.append(f"{entry.name}, seed {row.seed}, failed: {row.error}")
        if len(entry.runs) and (entry.rows["status"] == "pending").any():
            notes.append(f"{entry.name}: {len(entry.runs)} of {len(entry.rows)} seeds have finished.")
    return notes


def describe_hardware(entries: list[Entry]) -> list[str]:
    """Return the hardware that the times were measured on."""
    pairs = [(entry.name, hardware) for entry in entries for hardware in entry.runs["hardware"].dropna()]
    if len({hardware for _, hardware in pairs}) == 1:
        return [f"Times are for {pairs[0][1]}."]
    return [f"Times are for different hardware: {_format_values(pairs)}."] if pairs else []


def _format_value(value: Any) -> str:
    if isinstance(value, tuple):
        return "/".join(map(_format_value, value))
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value).lower() if isinstance(value, bool) else str(value)


def _format_values(pairs: list[tuple[str, str]]) -> str:
    """Return (entry name, value) pairs grouped by value, such as `1200 (TComplEx, TeAST), 0 (Mine)`."""
    names_by_value: dict[str, list[str]] = {}
    for name, value in pairs:
        names_by_value.setdefault(value, []).append(name)
    descriptions = {value: _join_names(names) for value, names in names_by_value.items()}
    commonest_value = max(names_by_value, key=lambda value: len(set(names_by_value[value])))
    name_count = len(set(names_by_value[commonest_value]))
    if name_count > _MAX_LISTED_NAMES and len(descriptions) > 1:
        del descriptions[commonest_value]
        descriptions[commonest_value] = f"{name_count} others"
    return ", ".join(f"{value} ({description})" for value, description in descriptions.items())


def _join_names(names: Iterable[str]) -> str:
    unique_names = list(dict.fromkeys(names))
    separator = "; " if any("," in name for name in unique_names) else ", "
    return separator.join(unique_names)
