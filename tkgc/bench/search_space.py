"""Search spaces: for each setting, a list of choices or a range with `low`, `high` and optionally `log`."""

from collections.abc import Collection, Mapping
from typing import Any

from tkgc.errors import TkgcError
from tkgc.models import registry
from tkgc.runs.config import RunConfig
from tkgc.runs.setting_names import add_prefix

SearchSpace = dict[str, Any]
_LEARNING_RATE_FACTOR = 5


def flatten_settings(settings: Mapping[str, Any], model: str) -> dict[str, Any]:
    """Return `settings` with dotted names, since TOML parses `training.margin = 1` as a nested table."""
    prefixes = {"training", "model"}
    if parts := registry.get_parts(model):
        prefixes |= {*parts, "gate"}
    flattened: dict[str, Any] = {}
    for name, value in settings.items():
        if name in prefixes and isinstance(value, Mapping):
            flattened |= {f"{name}.{key}": item for key, item in flatten_settings(value, model).items()}
        else:
            flattened[name] = value
    return flattened


def resolve_search_space(
    config: RunConfig, space: Mapping[str, Any] | None, fixed_names: Collection[str]
) -> SearchSpace:
    """Return `space`, or by default that of the model's card, validated and without the settings in `fixed_names`."""
    space = flatten_settings(_create_default_space(config) if space is None else space, config.model)
    for name, domain in space.items():
        _validate_domain(config, name, domain)
    return {
        name: list(domain) if isinstance(domain, tuple) else domain
        for name, domain in space.items()
        if name not in fixed_names and config.names.qualify(name) not in config.overridden
    }


def _create_default_space(config: RunConfig) -> SearchSpace:
    space: SearchSpace = {}
    for part in config.parts or [config]:
        rate = part.training.learning_rate
        rate_name = part.names.qualify("training.learning_rate")
        rate_range = {"low": rate / _LEARNING_RATE_FACTOR, "high": rate * _LEARNING_RATE_FACTOR, "log": True}
        part_space = {rate_name: rate_range} | registry.get_card(part.model).get("search", {})
        space |= add_prefix(part.model, part_space) if config.parts else part_space
    return space


def _validate_domain(config: RunConfig, name: str, domain: Any) -> None:
    is_range = isinstance(domain, dict) and {"low", "high"} <= set(domain) <= {"low", "high", "log"}
    is_choice = isinstance(domain, list | tuple) and len(domain) > 0
    if not (is_range or is_choice):
        raise TkgcError(f"the space of {name} must be a list of choices, or have low and high")
    for value in (domain["low"], domain["high"]) if is_range else domain:
        config.apply_overrides({name: value})
    if is_range and not _is_valid_range(**domain):
        raise TkgcError(f"the space of {name} needs numbers with low <= high, and low > 0 if log is true")


def _is_valid_range(low: Any, high: Any, log: bool = False) -> bool:
    is_numeric = isinstance(low, int | float) and isinstance(high, int | float)
    return is_numeric and low <= high and (low > 0 or not log)


def suggest_value(trial: Any, name: str, domain: Any) -> Any:
    """Return the value that the Optuna `trial` samples from `domain`."""
    if isinstance(domain, list):
        return trial.suggest_categorical(name, domain)
    if isinstance(domain["low"], int) and isinstance(domain["high"], int):
        return trial.suggest_int(name, **domain)
    return trial.suggest_float(name, **domain)


def contains_value(domain: Any, value: Any) -> bool:
    """Return whether `value` is one of the choices of `domain`, or lies in its range."""
    if isinstance(domain, list):
        return value in domain
    return isinstance(value, int | float) and domain["low"] <= value <= domain["high"]


def format_search_space(space: Mapping[str, Any]) -> str:
    """Return `space` on one line, such as `dim in {100, 200}; l2 in [0.001, 0.1] (log)`."""
    descriptions = []
    for name, domain in space.items():
        if isinstance(domain, list | tuple):
            descriptions.append(f"{name} in {{{', '.join(map(str, domain))}}}")
        else:
            scale = " (log)" if domain.get("log") else ""
            descriptions.append(f"{name} in [{domain['low']:g}, {domain['high']:g}]{scale}")
    return "; ".join(descriptions)
