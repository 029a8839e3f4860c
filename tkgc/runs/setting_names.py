"""Which setting a name refers to.

A bare name is the model's if it declares one, and otherwise the library's. `model.NAME` and `training.NAME` always
reach one or the other. In a combination, a part's settings carry its name, as in `teast.dim`.
"""

from collections.abc import Callable, Mapping
from dataclasses import fields
from typing import Any

from tkgc.errors import require_choice
from tkgc.ranking.task import TimeSettings
from tkgc.settings import get_declared_settings, resolve_settings
from tkgc.training.settings import TrainingSettings

TRAINING_NAMES = [field.name for field in fields(TrainingSettings)]
TIME_NAMES = [field.name for field in fields(TimeSettings)]


class SettingNames:
    """The settings of a model whose constructor is `owner`, with those of its `parts` by name."""

    def __init__(self, owner: Callable[..., Any], parts: Mapping[str, "SettingNames"] | None = None) -> None:
        self.owner = owner
        self.parts = parts or {}
        self.own_names = list(get_declared_settings(owner))
        self.model_names = {*self.own_names, *(name for part in self.parts.values() for name in part.own_names)}

    def qualify(self, name: str) -> str:
        """Return the name under which a setting is stored: bare, unless that would be ambiguous."""
        prefix, _, rest = name.partition(".")
        if prefix in self.parts and rest:
            return f"{prefix}.{self.parts[prefix].qualify(rest)}"
        if prefix == "model" and rest in self.own_names:
            return rest
        shared_name = name.removeprefix("training.")
        if shared_name in (*TRAINING_NAMES, *TIME_NAMES) and name not in self.own_names:
            return f"training.{shared_name}" if shared_name in self.model_names else shared_name
        return name

    def resolve(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return every setting by its qualified name: those in `values` validated, and the defaults of the rest."""
        shared_names = {self.qualify(f"training.{name}"): name for name in (*TRAINING_NAMES, *TIME_NAMES)}
        for name in values:
            if name.partition(".")[0] not in self.parts:
                require_choice("setting", name, [*self.own_names, *shared_names])
        (settings,) = resolve_settings(self.select_model_settings(values), self.owner)
        shared_values = {name: values[qualified] for qualified, name in shared_names.items() if qualified in values}
        training, time = resolve_settings(shared_values, TrainingSettings, TimeSettings)
        settings |= {qualified: (training | time)[name] for qualified, name in shared_names.items()}
        for name, part in self.parts.items():
            part_values = remove_prefix(name, values)
            part_settings = part.drop_time_settings(part.resolve(part_values))
            for part_name in part_values:
                require_choice("setting", part_name, part_settings)
            settings |= add_prefix(name, part_settings)
        return settings

    def select_model_settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return those of `values` that belong to the model's constructor."""
        return {name: values[name] for name in self.own_names if name in values}

    def select_shared_settings(self, values: Mapping[str, Any], owner: Any) -> dict[str, Any]:
        """Return those of `values` that belong to the dataclass `owner`, by their bare names."""
        names = {field.name: self.qualify(f"training.{field.name}") for field in fields(owner)}
        return {name: values[qualified] for name, qualified in names.items() if qualified in values}

    def drop_time_settings(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Return `values` without the task's settings, which the parts of a combination share."""
        time_names = {self.qualify(f"training.{name}") for name in TIME_NAMES}
        return {name: value for name, value in values.items() if name not in time_names}


def add_prefix(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with each name as `prefix.name`."""
    return {f"{prefix}.{name}": value for name, value in values.items()}


def remove_prefix(prefix: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Return those of `values` that are named `prefix.name`, by `name`."""
    return {name.removeprefix(f"{prefix}."): value for name, value in values.items() if name.startswith(f"{prefix}.")}
