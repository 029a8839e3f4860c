"""Searching for a model's settings with Optuna, on the validation split alone."""

import gc
import json
import logging
import math
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack, overload

import torch

from tkgc.bench import search_space
from tkgc.bench.naming import compute_digest, create_slug
from tkgc.bench.outputs import OutputFiles
from tkgc.bench.study import (
    STUDY_FILE,
    find_best_trial,
    import_optuna,
    list_counted_trials,
    open_study,
    recover_study,
    require_own_database,
)
from tkgc.data.facts import Facts
from tkgc.data.sources import read
from tkgc.errors import TkgcError, is_out_of_memory
from tkgc.files import StrPath, create_staging_directory, lock_directory, read_toml
from tkgc.keywords import TrainKeywords
from tkgc.log import log
from tkgc.models import registry
from tkgc.models.base import BaseScorer
from tkgc.models.source_hash import has_source_changed
from tkgc.runs.config import RunConfig, split_read_options
from tkgc.runs.run import Run
from tkgc.runs.train import train
from tkgc.training.callbacks import Callback

SETTINGS_FILE = "settings.toml"
_RANDOM_TRIAL_COUNT = 5
_UNPRUNED_TRIAL_COUNT = 3
_HEADING_PATTERN = rb"# \S+: validation MRR [\d.]+, the best of \d+ trials\r?\n[^#]*"


# The first overload shows editors the shared keywords. The second admits a model's own settings, such as `dim`.
@overload
def tune(
    model: str | type[BaseScorer],
    data: Any,
    *,
    out: StrPath,
    preset: str | None = None,
    trials: int = 20,
    minutes: float | None = None,
    space: Mapping[str, Any] | None = None,
    device: str = "auto",
    **fixed: Unpack[TrainKeywords],
) -> dict[str, Any]: ...
@overload
def tune(
    model: str | type[BaseScorer],
    data: Any,
    *,
    out: StrPath,
    preset: str | None = None,
    trials: int = 20,
    minutes: float | None = None,
    space: Mapping[str, Any] | None = None,
    device: str = "auto",
    **fixed: Any,
) -> dict[str, Any]: ...
def tune(
    model: str | type[BaseScorer],
    data: Any,
    *,
    out: StrPath,
    preset: str | None = None,
    trials: int = 20,
    minutes: float | None = None,
    space: Mapping[str, Any] | None = None,
    device: str = "auto",
    **fixed: Any,
) -> dict[str, Any]:
    """Search for the settings with the best validation MRR, and write them to `settings.toml` in `out`.

    Args:
        model: A model's name, class or import path.
        data: Anything that `tkgc.read` accepts.
        out: The directory of the study. The same call resumes it.
        preset: The preset that supplies the other settings. It is also the first trial.
        trials: The total number of trials, including those of earlier calls.
        minutes: No trial starts after this time.
        space: Replaces the model's search space. For each setting, a list of choices or a dictionary with `low`,
            `high` and optionally `log`.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        **fixed: Settings that are not searched, and options for reading `data`.

    Returns:
        All settings of the best trial.
    """
    deadline = math.inf if minutes is None else time.time() + 60 * minutes
    name = registry.resolve_model_name(model)
    fixed, read_options = split_read_options(name, fixed)
    facts = read(data, **read_options)
    for line in facts.source_description:
        log.info(line)
    search = Search.create(name, preset, facts, fixed, space, trials)
    if not search.space:
        raise TkgcError(f"every setting in the search space of {name} is fixed; pass --space, or fix fewer")
    return search.run(Path(out), deadline, log.info, device).settings


@dataclass(frozen=True)
class Search:
    """A search for one model's settings on one dataset.

    Args:
        config: The configuration that each trial modifies.
        facts: The dataset.
        space: The settings to search, with their domains.
        fixed: The settings and the preset that the user chose.
        trial_count: The budget, including pruned and failed trials.
        source_hash: The hash of a user's model, or None for a built-in one.
    """

    config: RunConfig
    facts: Facts
    space: search_space.SearchSpace
    fixed: dict[str, Any]
    trial_count: int
    source_hash: str | None

    @classmethod
    def create(
        cls,
        model: str,
        preset: str | None,
        facts: Facts,
        fixed: Mapping[str, Any],
        space: Mapping[str, Any] | None,
        trial_count: int,
    ) -> "Search":
        """Validate the arguments, and resolve the model's configuration and search space."""
        import_optuna()
        if type(trial_count) is not int or trial_count < 1:
            raise TkgcError(f"trials must be an integer of at least 1, not {trial_count!r}")
        if not facts.sizes["valid"]:
            raise TkgcError(f"{facts.name} has no validation facts to tune on")
        fixed = search_space.flatten_settings(fixed, model)
        config = RunConfig.create(model, preset, facts, fixed)
        space = search_space.resolve_search_space(config, space, fixed)
        fixed = {name: _get_converted_value(config, name, value) for name, value in fixed.items()}
        if preset:
            fixed = {"preset": preset} | fixed
        return cls(config, facts, space, fixed, trial_count, registry.compute_source_hash(model))

    @property
    def relative_path(self) -> str:
        """The search's directory within a benchmark. A larger budget continues in the same directory."""
        digest = compute_digest(self._serialize_identity(), self.source_hash)
        return f"searches/{create_slug(self.config.model, self.facts.name)}-{digest}"

    def run(self, directory: Path, deadline: float, report: Callable[[str], None], device: str = "auto") -> RunConfig:
        """Run the remaining trials, write `settings.toml`, and return the best configuration.

        Args:
            directory: Holds the study and `settings.toml`.
            deadline: The Unix time after which no trial starts.
            report: Receives each line of progress.
            device: The device to train on.
        """
        outputs = OutputFiles(directory, "tune")
        require_own_database(directory / STUDY_FILE)
        if not (directory / STUDY_FILE).exists():
            outputs.require_replaceable([SETTINGS_FILE])
        with lock_directory(directory), open_study(directory) as study:
            search = self._match_stored_search(study, directory)
            outputs = replace(outputs, is_legacy_output=partial(search._is_legacy_settings_file, study))
            outputs.require_replaceable([SETTINGS_FILE])
            study.set_user_attr("search", search._serialize_identity())
            study.set_user_attr("source_hash", self.source_hash)
            recover_study(study)
            report(
                f"{self.config.model} on {self.facts.name}: searching {search_space.format_search_space(self.space)}"
            )
            while len(trials := list_counted_trials(study)) < self.trial_count and time.time() < deadline:
                outcome = search._run_trial(study, len(trials), directory, device)
                report(f"trial {len(trials) + 1}/{self.trial_count}: {outcome}")
            best_trial = find_best_trial(trials)
            if best_trial is None:
                cause = f"; the last failed with: {trials[-1].user_attrs.get('error')}" if trials else ""
                raise TkgcError(f"no trial in {directory} finished{cause}")
            heading = f"{self.config.model}: validation MRR {best_trial.value:.4f}, the best of {len(trials)} trials"
            outputs.write_text(SETTINGS_FILE, _format_toml(heading, self.fixed | best_trial.params))
        report(heading)
        return search.config.apply_overrides(best_trial.params)

    def read_outcome(self, directory: Path) -> dict[str, Any] | None:
        """Return the best settings within the budget and the counts of trials, or None if the search is unfinished."""
        if not (directory / SETTINGS_FILE).exists():
            return None
        require_own_database(directory / STUDY_FILE)
        with open_study(directory) as study:
            # Trials beyond the budget, from an earlier call, would favour this model.
            trials = list_counted_trials(study)[: self.trial_count]
        best_trial = find_best_trial(trials)
        if len(trials) < self.trial_count or best_trial is None:
            return None
        failed_count = sum(trial.state.name == "FAIL" for trial in trials)
        return {"trials": len(trials), "failed": failed_count, "settings": best_trial.params}

    def _serialize_identity(self) -> str:
        return json.dumps([self.config.identity, self.facts.fingerprint, self.space], sort_keys=True)

    def _match_stored_search(self, study: Any, directory: Path) -> "Search":
        """Return the search that `study` was started with, or raise a TkgcError if it is a different one."""
        attributes = study.user_attrs
        if "search" not in attributes:
            return self
        if has_source_changed(attributes.get("source_hash"), self.source_hash):
            raise TkgcError(
                f"the source of {self.config.model} has changed since the search in {directory}, "
                "so its trials are not comparable; choose another --out"
            )
        candidates = [self]
        if attributes.get("legacy") or "source_hash" not in attributes:
            candidates.append(replace(self, config=self.config.with_legacy_defaults()))
        for candidate in candidates:
            if candidate._serialize_identity() == attributes["search"]:
                if candidate is not self:
                    study.set_user_attr("legacy", True)
                return candidate
        raise TkgcError(f"{directory} holds a search with another model, data, settings or space; choose another --out")

    def _is_legacy_settings_file(self, study: Any, path: Path) -> bool:
        """Return whether `path` has the generated heading and exactly the values of one of the study's trials."""
        if not re.fullmatch(_HEADING_PATTERN, path.read_bytes()):
            return False
        stored = search_space.flatten_settings(read_toml(path), self.config.model)
        stored_identity = self.config.apply_overrides(stored).identity
        return any(self.config.apply_overrides(trial.params).identity == stored_identity for trial in study.trials)

    def _run_trial(self, study: Any, trial_index: int, directory: Path, device: str) -> str:
        """Train with one sample of the space, record the result in `study`, and return a description of it."""
        optuna = import_optuna()
        # Seeded for each trial, so that a resumed search samples what an uninterrupted one would.
        study.sampler = optuna.samplers.TPESampler(seed=trial_index, n_startup_trials=_RANDOM_TRIAL_COUNT)
        study.pruner = optuna.pruners.MedianPruner(
            n_startup_trials=_UNPRUNED_TRIAL_COUNT, n_warmup_steps=self.config.training.epochs // 4
        )
        if trial_index == 0:  # the preset is the first trial, so the result is never worse than it
            study.enqueue_trial(self._get_preset_values())
        trial = study.ask()
        values = {name: search_space.suggest_value(trial, name, domain) for name, domain in self.space.items()}
        try:
            valid_mrr = self._train_trial(trial, values, directory, device)
            study.tell(trial, valid_mrr)
            outcome = f"validation MRR {valid_mrr:.4f}"
        except optuna.TrialPruned:
            study.tell(trial, state=optuna.trial.TrialState.PRUNED)
            outcome = "pruned"
        except Exception as error:
            if not (isinstance(error, TkgcError) or is_out_of_memory(error)):
                raise
            message = "out of memory" if is_out_of_memory(error) else str(error)
            trial.set_user_attr("error", message)
            study.tell(trial, state=optuna.trial.TrialState.FAIL)
            outcome = f"failed ({message})"
        if "error" in trial.user_attrs or torch.cuda.is_initialized():
            gc.collect()  # the traceback's reference cycles hold the trial's tensors
            torch.cuda.empty_cache()
        assignments = [
            f"{name}={value:.4g}" if type(value) is float else f"{name}={value}" for name, value in values.items()
        ]
        return f"{outcome} with {' '.join(assignments)}"

    def _get_preset_values(self) -> dict[str, Any]:
        settings = self.config.settings
        return {
            name: settings[name]
            for name, domain in self.space.items()
            if name in settings and search_space.contains_value(domain, settings[name])
        }

    def _train_trial(self, trial: Any, values: dict[str, Any], directory: Path, device: str) -> float:
        config = self.config.apply_overrides(values)
        options = {"device": device, "test": False, "callbacks": [_PruningCallback(trial)]}
        with create_staging_directory(directory) as run_directory, _suppress_info_messages():
            run = train_config(config, self.facts, out=run_directory / "run", **options)
            return (run.metrics or {})["valid"]["mrr"]


def train_config(config: RunConfig, facts: Facts, **options: Any) -> Run:
    """Call `train` silently, with the model and settings of `config`."""
    # The prefix keeps a model's setting from being taken for an argument of `train`, such as `device`.
    own_names = config.names.own_names
    settings = {f"model.{name}" if name in own_names else name: value for name, value in config.settings.items()}
    return train(config.model, facts, preset=config.preset, progress=False, **options, **settings)


class _PruningCallback(Callback):
    """Stops a trial whose validation MRR is below the median of earlier trials at the same epoch."""

    def __init__(self, trial: Any) -> None:
        self.trial = trial
        self.epoch_count = 0  # over all stages; a combination's records restart at epoch 1 in each

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        self.epoch_count += 1
        if record["valid_mrr"] is None:
            return
        self.trial.report(record["valid_mrr"], self.epoch_count)
        if self.trial.should_prune():
            raise import_optuna().TrialPruned


@contextmanager
def _suppress_info_messages() -> Iterator[None]:
    def is_warning(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.WARNING

    log.addFilter(is_warning)
    try:
        yield
    finally:
        log.removeFilter(is_warning)


def _get_converted_value(config: RunConfig, name: str, value: Any) -> Any:
    """Return the typed value of a setting that the command line gave as a string."""
    if not isinstance(value, str):
        return value
    settings = config.apply_overrides({name: value}).settings
    qualified_values = (item for key, item in settings.items() if key.endswith(f".{name}"))
    return settings.get(name, next(qualified_values, value))


def _format_toml(heading: str, settings: Mapping[str, Any]) -> str:
    lines = [f"# {heading}"]
    for name, value in settings.items():
        # TOML has no null; an optional setting reads "none" as None.
        literal = json.dumps("none" if value is None else value, ensure_ascii=False)
        key = name if re.fullmatch(r"\w+", name, re.ASCII) else f'"{name}"'
        lines.append(f"{key} = {literal}")
    return "\n".join(lines) + "\n"
