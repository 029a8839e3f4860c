"""One run of a benchmark, and the execution of a task in a worker process."""

import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from tkgc.bench.naming import compute_digest, create_slug
from tkgc.bench.tuning import Search, train_config
from tkgc.data.facts import Facts
from tkgc.models.registry import register
from tkgc.runs.config import RunConfig
from tkgc.training.callbacks import Callback, ProgressDisplay

_MAX_ERROR_LENGTH = 500


@dataclass(frozen=True)
class Job:
    """One model, dataset, variant and seed.

    Args:
        config: The model and all of its settings.
        facts: The dataset.
        variant: The variant's name, or an empty string.
        variant_settings: The settings that the variant changes.
        source_hash: The hash of a user's model, or None for a built-in one.
        pickled_classes: The model classes by name, for a worker that has not imported them.
        search: The search that must finish before the job can run, if any.
        tuning: The outcome of the search, after `apply_tuning`.
    """

    config: RunConfig
    facts: Facts
    variant: str
    variant_settings: dict[str, Any]
    source_hash: str | None
    pickled_classes: bytes
    search: Search | None = None
    tuning: dict[str, Any] | None = None

    def __str__(self) -> str:
        label = ", ".join(filter(None, (self.config.model, self.variant)))
        return f"{label} on {self.facts.name}, seed {self.config.training.seed}"

    @property
    def digest(self) -> str:
        """A hash of all that determines the result: the settings, the data and the source of a user's model."""
        source_hashes = [self.source_hash] if self.source_hash else []
        return compute_digest(self.config.identity, self.facts.fingerprint, *source_hashes)

    @property
    def directory_name(self) -> str:
        """The name of a new run directory. Only the digest identifies the run."""
        slug = create_slug(self.config.model, self.facts.name, self.variant)
        return f"{slug}-seed{self.config.training.seed}-{self.digest}"

    def apply_tuning(self, outcome: dict[str, Any]) -> "Job":
        """Return this job with the best settings of its search. Those of the variant take precedence."""
        config = self.config.apply_overrides(outcome["settings"]).apply_overrides(self.variant_settings)
        return replace(self, config=config, search=None, tuning=outcome)

    def run(self, directory: Path, deadline: float, show_progress: bool, device: str) -> None:
        """Train in `directory` until the run finishes, or until the first epoch that ends after `deadline`."""
        if time.time() > deadline:
            return
        callbacks: list[Callback] = [_DeadlineCallback(deadline, self.config.training.epochs)]
        if show_progress:
            callbacks.append(ProgressDisplay(print_epochs=False))
        with suppress(_DeadlineExceededError):
            train_config(self.config, self.facts, out=directory, device=device, resume=True, callbacks=callbacks)


class _DeadlineExceededError(Exception):
    pass


@dataclass
class _DeadlineCallback(Callback):
    deadline: float
    last_epoch: int

    def on_epoch_end(self, record: dict[str, Any]) -> None:
        if time.time() > self.deadline and record["epoch"] != self.last_epoch:
            raise _DeadlineExceededError


def execute_task(
    function: Callable[[str], Any], pickled_classes: bytes, device: str = "auto", thread_count: int = 0
) -> str | None:
    """Register the model classes, call `function(device)`, and return the message of any exception."""
    if thread_count:
        torch.set_num_threads(thread_count)
    try:
        for name, model_class in pickle.loads(pickled_classes).items():
            register(name)(model_class)
        function(device)
    except Exception as error:  # a model may raise anything, and the other runs must continue
        return " ".join(f"{type(error).__name__}: {error}".split())[:_MAX_ERROR_LENGTH]
    return None
