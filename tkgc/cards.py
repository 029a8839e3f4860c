"""The cards that ship with the library: one TOML file for each model and each benchmark."""

import csv
import tomllib
from functools import cache
from importlib.resources import files
from typing import Any

from tkgc.errors import require_choice

Card = dict[str, Any]


@cache
def _load_cards(package: str) -> dict[str, Card]:
    cards = {}
    for file in files(package).iterdir():
        if file.name.endswith(".toml"):
            cards[file.name.removesuffix(".toml")] = tomllib.loads(file.read_text(encoding="utf-8"))
    return dict(sorted(cards.items()))


def list_models() -> dict[str, Card]:
    """Return the card of each built-in model, by name: its citation, fidelity, published figures and presets."""
    return _load_cards("tkgc.model_cards")


def list_datasets() -> dict[str, Card]:
    """Return the card of each benchmark, by name: its source, credit, licence, sizes and fingerprint."""
    return _load_cards("tkgc.dataset_cards")


def find_benchmark(fingerprint: str) -> str | None:
    """Return the name of the benchmark that has this fingerprint, if any."""
    return next((name for name, card in list_datasets().items() if card.get("fingerprint") == fingerprint), None)


def get_preset(model: str, name: str, dataset: str | None) -> dict[str, Any]:
    """Return a preset's settings with the overrides for `dataset`. A model without a card has an empty `quick`."""
    presets = list_models().get(model, {}).get("presets", {"quick": {}})
    require_choice("preset", name, presets)
    return apply_dataset_overrides(presets[name], dataset)


def apply_dataset_overrides(table: Card, dataset: str | None) -> dict[str, Any]:
    """Return the settings of a preset's `table`, with its entry for `dataset` on top."""
    defaults = {key: value for key, value in table.items() if not isinstance(value, dict)}
    return defaults | (table.get(dataset, {}) if dataset else {})


def get_caveat(model: str) -> str:
    """Return the text that must follow a model's name wherever its figures are shown."""
    text = list_models().get(model.removeprefix("echo+"), {}).get("caveat")
    return f" ({text})" if text else ""


def read_measured_runs() -> list[dict[str, str]]:
    """Return the rows of measured.csv, one for each recorded run."""
    text = files("tkgc.model_cards").joinpath("measured.csv").read_text(encoding="utf-8")
    return list(csv.DictReader(text.splitlines()))
