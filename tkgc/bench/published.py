"""Published figures: those of a model's card, and those that a suite cites."""

from collections.abc import Iterable, Mapping
from typing import Any

from tkgc import cards
from tkgc.errors import TkgcError, require_choice

STATUSES = ("checked", "self-reported")
_REQUIRED_KEYS = ("model", "status", "source", "mrr")
_OPTIONAL_KEYS = ("history", "protocol")


def validate_published_entries(entries: Iterable[Any]) -> list[dict[str, Any]]:
    """Return a suite's `[[published]]` tables, or raise a TkgcError for the first invalid one."""
    for entry in entries:
        if not (isinstance(entry, Mapping) and all(key in entry for key in _REQUIRED_KEYS)):
            raise TkgcError(f"each [[published]] table needs {', '.join(_REQUIRED_KEYS)}")
        for key, value in entry.items():
            require_choice("key of [[published]]", key, (*_REQUIRED_KEYS, *_OPTIONAL_KEYS))
            if key != "mrr" and not isinstance(value, str):
                raise TkgcError(f"{key} of [[published]] must be a string, not {value!r}")
        require_choice("status of [[published]]", entry["status"], STATUSES)
        figures = entry["mrr"].values() if isinstance(entry["mrr"], Mapping) else [None]
        if not all(isinstance(figure, int | float) and 0 <= figure <= 1 for figure in figures):
            raise TkgcError(f"mrr of [[published]] {entry['model']} must map datasets to numbers between 0 and 1")
    return [dict(entry) for entry in entries]


def select_published_entries(
    entries: list[dict[str, Any]], datasets: Iterable[str], protocol: str, history: str, is_forecast: bool
) -> list[dict[str, Any]]:
    """Return the entries that have a figure for one of `datasets` under this protocol and history."""
    default_history = "all" if is_forecast else history
    return [
        entry
        for entry in entries
        if entry["mrr"].keys() & set(datasets)
        and entry.get("protocol", "endpoints") == protocol
        and entry.get("history", default_history) == history
    ]


def find_card_figure(row: Mapping[str, Any]) -> tuple[float, bool] | None:
    """Return the published MRR on the card of the row's model, and whether its protocol is known to be the row's.

    Return None if there is no figure, or if it is known to come from another protocol.
    """
    benchmark = row["benchmark"]
    card = cards.list_models().get(row["model"], {})
    figure = card.get("published", {}).get(benchmark)
    if figure is None or row["variant"] or row["external"]:
        return None
    dataset_card = cards.list_datasets()[benchmark]
    if dataset_card.get("task") == "forecast":
        return (figure, True) if row["history"] == "all" else None
    if dataset_card["layout"] != "interval":
        return figure, True
    published_protocol = card.get("published_protocol", {}).get(benchmark)
    if published_protocol is None:
        return figure, False
    return (figure, True) if published_protocol == row["protocol"] else None
