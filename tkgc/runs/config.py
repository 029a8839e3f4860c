"""Everything that decides a run's result, apart from the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tkgc import cards
from tkgc.data.facts import Facts
from tkgc.data.options import pop_read_options
from tkgc.errors import TkgcError, require_choice
from tkgc.models import registry
from tkgc.ranking.task import TimeSettings
from tkgc.runs import combination
from tkgc.runs.defaults import scale_defaults
from tkgc.runs.migrations import get_legacy_settings
from tkgc.runs.setting_names import SettingNames, add_prefix, remove_prefix
from tkgc.settings import resolve_settings
from tkgc.training.settings import TrainingSettings

DEFAULT_PRESET = "quick"


@dataclass(frozen=True)
class RunConfig:
    """A model, its preset and every setting, under the names that `setting_names` describes.

    Attributes:
        overridden: The names of the settings that the user gave.
    """

    model: str
    preset: str
    settings: dict[str, Any]
    overridden: frozenset[str] = field(default=frozenset(), compare=False)

    def __reduce__(self) -> tuple[Any, ...]:
        """Omit the cached properties: they hold the model's class, which a worker may be unable to unpickle."""
        return RunConfig, (self.model, self.preset, self.settings, self.overridden)

    @classmethod
    def create(cls, model: str, preset: str | None, facts: Facts | None, overrides: Mapping[str, Any]) -> "RunConfig":
        """Return the defaults, then the preset, then its entry for this benchmark, then `overrides`."""
        benchmark = None if facts is None else cards.find_benchmark(facts.fingerprint)
        config = cls.from_preset(model, preset or DEFAULT_PRESET, benchmark, None if benchmark else facts)
        config = config.apply_overrides(overrides)
        if facts is not None:
            config = config.update({"training.history": config.time.resolve(facts).history})
        return config

    @classmethod
    def from_preset(cls, model: str, preset: str, benchmark: str | None, facts: Facts | None = None) -> "RunConfig":
        """Return the preset as it applies to `benchmark`, or scaled to other `facts`."""
        if parts := registry.get_parts(model):
            part_presets = zip(parts, (preset, DEFAULT_PRESET), strict=True)
            part_configs = [cls.from_preset(name, part_preset, benchmark, facts) for name, part_preset in part_presets]
            values = cards.apply_dataset_overrides(registry.get_card(parts[0])["gate"], benchmark)
            values |= add_prefix("training", vars(part_configs[0].time))  # all share the first part's timeline
            for part in part_configs:
                values |= add_prefix(part.model, part.names.drop_time_settings(part.settings))
        else:
            presets = registry.get_card(model)["presets"]
            require_choice("preset", preset, presets)
            values = cards.apply_dataset_overrides(presets[preset], benchmark)
        config = cls(model, preset, {}).update(values)
        if facts is not None:
            config = config.update(add_prefix("training", scale_defaults(config.training, facts)))
        return config.update(combination.GATE_TRAINING_SETTINGS) if parts else config

    def apply_overrides(self, overrides: Mapping[str, Any]) -> "RunConfig":
        """Return the config with a user's `overrides`. In a combination, a bare name reaches every part."""
        if self.names.parts:
            overrides = combination.distribute_overrides(self.names, overrides)
        names = frozenset(map(self.names.qualify, overrides))
        return replace(self.update(overrides), overridden=self.overridden | names)

    def update(self, values: Mapping[str, Any]) -> "RunConfig":
        """Return the config with exactly these settings changed, validated, and completed with defaults."""
        merged = {self.names.qualify(name): value for name, value in (*self.settings.items(), *values.items())}
        return replace(self, settings=self.names.resolve(merged))

    def resolve_task(self, facts: Facts) -> "RunConfig":
        """Return the config with `task=auto` replaced by its meaning for `facts`."""
        return self.update(add_prefix("training", vars(self.time.resolve(facts))))

    def with_legacy_defaults(self) -> "RunConfig":
        """Return the config that the same overrides gave at format 1, by which stored benchmarks know their runs."""
        legacy = get_legacy_settings(self.model, [2])
        legacy = {
            self.names.qualify(name if name != "history" else "training.history"): legacy[name] for name in legacy
        }
        return self.update({name: value for name, value in legacy.items() if name not in self.overridden})

    def resume_with(self, model: str, preset: str | None, overrides: Mapping[str, Any]) -> "RunConfig":
        """Return this stored config with `overrides`, of which only a larger `epochs` may differ from it."""

        def require_equal(name: str, stored: object, requested: object, reason: str = "") -> None:
            if requested not in (stored, "auto") or (requested != stored and name not in automatic_names):
                raise TkgcError(f"cannot resume with {name}={requested}: the run has {name}={stored}{reason}")

        automatic_names = [self.names.qualify(f"training.{name}") for name in ("task", "history")]
        epochs_name = self.names.qualify("training.epochs")
        require_equal("model", self.model, model)
        require_equal("preset", self.preset, preset or self.preset)
        requested = self.apply_overrides(overrides)
        for name, stored in self.settings.items():
            if name != epochs_name or requested.training.epochs < stored:
                require_equal(name, stored, requested.settings[name])
            elif requested.training.schedule == "one-cycle":
                require_equal(name, stored, requested.settings[name], ", and its one-cycle schedule depends on that")
        return self.update({epochs_name: requested.training.epochs})

    @property
    def identity(self) -> dict[str, Any]:
        """What benchmarks and searches know a config by. A later setting counts only if it changes behaviour."""
        legacy = get_legacy_settings(self.model).items()
        settings = {name: value for name, value in self.settings.items() if (name, value) not in legacy}
        return {"model": self.model, "preset": self.preset, "settings": settings}

    @cached_property
    def names(self) -> SettingNames:
        """Which setting each name refers to."""
        parts = {name: SettingNames(registry.find_model(name)) for name in registry.get_parts(self.model)}
        return SettingNames(combination.GateSettings if parts else registry.find_model(self.model), parts)

    @property
    def parts(self) -> list["RunConfig"]:
        """The configs of a combination's parts, or none for a single model."""
        time_settings = add_prefix("training", vars(self.time))
        return [
            RunConfig(name, self.preset, remove_prefix(name, self.settings)).update(time_settings)
            for name in self.names.parts
        ]

    @property
    def model_settings(self) -> dict[str, Any]:
        """The keyword arguments of the model's constructor."""
        return resolve_settings(self.names.select_model_settings(self.settings), self.names.owner)[0]

    @cached_property
    def training(self) -> TrainingSettings:
        """The settings of the training loop."""
        return TrainingSettings(**self.names.select_shared_settings(self.settings, TrainingSettings))

    @cached_property
    def time(self) -> TimeSettings:
        """The settings of the task."""
        return TimeSettings(**self.names.select_shared_settings(self.settings, TimeSettings))


def split_read_options(model: str, keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the settings and the reading options in `keywords`. `read.NAME` is always an option."""
    model_names = RunConfig(model, "", {}).names.model_names
    others = {name: value for name, value in keywords.items() if name not in model_names}
    options = pop_read_options(others) | remove_prefix("read", keywords)
    settings = {name: value for name, value in keywords.items() if name in model_names or name in others}
    return {name: value for name, value in settings.items() if not name.startswith("read.")}, options
