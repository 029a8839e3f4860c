"""Reading runs of earlier formats. A migration writes the old behaviour into what is read; no file is changed.

A setting that is added, or a default that changes, needs a new format and an entry here. A built-in model lists the
settings that it gained, with the values that keep its old behaviour, under `[before_format.N]` in its card.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from tkgc import cards
from tkgc.data.facts import TEST, TRAIN, VALID, Facts
from tkgc.data.time.timestamps import UNKNOWN
from tkgc.models import registry

FORMAT = 2

# By format: the shared settings that it added, with the values that keep the earlier behaviour.
_ADDED_SETTINGS: dict[int, dict[str, Any]] = {
    1: {
        "epoch_size": 0,
        "neighbours": 0,
        "subject_as_rival": False,
        "sparse_updates": False,
        "validation_size": 0,
        "task": "auto",
    },
    2: {"history": "train"},
}


def get_legacy_settings(model: str, formats: Collection[int] = tuple(_ADDED_SETTINGS)) -> dict[str, Any]:
    """Return the settings of `model` that `formats` added, with the values that keep the earlier behaviour."""
    settings: dict[str, Any] = {}
    for number in formats:
        settings |= _ADDED_SETTINGS[number]
        for part in registry.get_parts(model) or [model]:
            added = cards.list_models().get(part, {}).get("before_format", {}).get(str(number), {})
            if part == model:
                settings |= added
            elif number > 1:  # combinations have always stored every setting that format 1 has
                settings |= {f"{part}.{name}": value for name, value in added.items()}
    return settings


def migrate_record(record: dict[str, Any]) -> dict[str, Any]:
    """Return the content of a run.json with every setting of the current format."""
    settings = dict(record["settings"].items())
    for name, value in get_legacy_settings(record["model"], range(record["format"] + 1, FORMAT + 1)).items():
        # A user's model may have had a setting of this name already.
        settings[f"training.{name}" if name in settings else name] = value
    return record | {"settings": settings}


def migrate_shadowed_settings(stored: dict[str, Any], resolved_names: Collection[str]) -> dict[str, Any]:
    """Format 1 gave one value to a model's setting and to the training setting of the same name."""
    shadowed = {name: name.replace("training.", "") for name in resolved_names if "training." in name}
    return {name: stored[bare_name] for name, bare_name in shadowed.items() if bare_name in stored} | stored


def infer_format_1_task(facts: Facts) -> str:
    """Format 1 stored `task=auto`, and any undated held-out fact made it completion."""
    times = np.where(facts.start == UNKNOWN, facts.end, facts.start)
    train = times[facts.split == TRAIN]
    held_out = times[facts.split == (VALID if facts.sizes["valid"] else TEST)]
    is_forecast = len(train) and len(held_out) and train.min() < train.max() <= held_out.min()
    return "forecast" if is_forecast else "complete"
