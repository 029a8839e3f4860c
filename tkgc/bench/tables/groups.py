"""Grouping a benchmark's rows into those that may be compared: one dataset, protocol and history."""

from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from tkgc import cards
from tkgc.bench.naming import create_slug, deduplicate_names
from tkgc.bench.results import Results

_HISTORY_DESCRIPTIONS = {
    "all": "single step (history: all earlier facts)",
    "valid": "multi-step (history: training and validation facts)",
    "train": "multi-step (history: training facts)",
}


@dataclass(frozen=True, eq=False)
class Entry:
    """One row of a table: a model, variant and preset, over its seeds.

    Args:
        name: The name that tables and figures show.
        model_name: The same without the variant and the preset.
        rows: Its rows of `Results.labelled_rows`, of any status.
    """

    name: str
    model_name: str
    rows: pd.DataFrame

    @cached_property
    def first_row(self) -> pd.Series:
        """The source of the columns that all seeds share."""
        return self.rows.iloc[0]

    @cached_property
    def runs(self) -> pd.DataFrame:
        """The rows of the finished runs."""
        return self.rows[self.rows["status"] == "done"]

    @property
    def mrr(self) -> float:
        """The mean test MRR, or -1 without a finished run so that the entry sorts last."""
        return float(self.runs["mrr"].mean()) if len(self.runs) else -1.0

    @property
    def is_base(self) -> bool:
        """Whether the entry is the model itself, with no setting changed by a variant."""
        return self.first_row["variant"] == "" or self.first_row["variant_settings"] == "{}"

    @property
    def missing_reason(self) -> str:
        """What a table shows in place of figures if no run has finished."""
        return "failed" if (self.rows["status"] == "failed").any() else "not run"


@dataclass(frozen=True, eq=False)
class Group:
    """The entries that were ranked on the same queries by the same method, in the suite's order.

    Args:
        name: A file name that is unique in the benchmark.
        dataset: The dataset's name in the suite.
        dataset_title: Its name in print.
        protocol: The interval protocol.
        history: The value of the setting `history`.
        is_forecast: Whether the test facts follow the training facts in time.
        entries: All entries, including ablations.
    """

    name: str
    dataset: str
    dataset_title: str
    protocol: str
    history: str
    is_forecast: bool
    entries: list[Entry]

    @property
    def method(self) -> str:
        """The ranking method, for a caption."""
        method = f"test split, time-aware filter, mean rank on ties, {self.protocol} protocol"
        return f"{method}, {_HISTORY_DESCRIPTIONS[self.history]}" if self.is_forecast else method

    @property
    def ablations(self) -> list[list[Entry]]:
        """For each model that has both a base entry and other variants: the base, then those variants."""
        families: dict[tuple[str, str], list[Entry]] = {}
        for entry in self.entries:
            families.setdefault((entry.first_row["model"], entry.first_row["preset"]), []).append(entry)
        return [
            sorted(family, key=lambda entry: not entry.is_base)
            for family in families.values()
            if len(family) > 1 and any(entry.is_base for entry in family)
        ]

    @property
    def main_entries(self) -> list[Entry]:
        """All entries except the variants that an ablation table shows."""
        ablated_entries = [entry for family in self.ablations for entry in family[1:]]
        return [entry for entry in self.entries if entry not in ablated_entries]


def create_groups(results: Results, use_display_names: bool) -> list[Group]:
    """Return the groups of `results`. Entries have display names, or else the labels that `compare` accepts."""
    groups = []
    key_columns = ["dataset", "fingerprint", "protocol", "history"]
    for (dataset, _, protocol, history), rows in results.labelled_rows.groupby(key_columns, sort=False):
        entries = []
        for _, entry_rows in rows.groupby("label", sort=False):
            row = entry_rows.iloc[0]
            name = row["title" if use_display_names else "label"] + cards.get_caveat(row["model"])
            model_name = row["display_name" if use_display_names else "model"]
            entries.append(Entry(name, model_name, entry_rows))
        is_forecast = history != "train" or bool((rows["task"] == "forecast").any())
        title = _get_dataset_title(results, dataset) if use_display_names else dataset
        name = create_slug(dataset, format_method_suffix(protocol, history, is_forecast))
        groups.append(Group(name, dataset, title, protocol, history, is_forecast, entries))
    unique_names = deduplicate_names(group.name for group in groups)
    return [replace(group, name=name) for group, name in zip(groups, unique_names, strict=True)]


def format_method_suffix(protocol: str, history: str, is_forecast: bool) -> str:
    """Return the protocol and the history for a file name, or an empty string for the defaults."""
    protocol_part = "" if protocol == "endpoints" else protocol
    history_part = f"history {history}" if is_forecast and history != "all" else ""
    return f"{protocol_part} {history_part}".strip()


def _get_dataset_title(results: Results, dataset: str) -> str:
    card_title = cards.list_datasets().get(dataset, {}).get("display_name", dataset)
    return results.display_names.get(dataset) or card_title


def select_best_entries(entries: list[Entry], count: int) -> list[Entry]:
    """Return the `count` finished entries with the highest MRR, in their original order."""
    finished_entries = [entry for entry in entries if len(entry.runs)]
    best_entries = sorted(finished_entries, key=lambda entry: -entry.mrr)[:count]
    return [entry for entry in finished_entries if entry in best_entries]
