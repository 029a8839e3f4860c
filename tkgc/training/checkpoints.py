"""The interface to stored training state, and a wrapper that writes it by elapsed time."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from tkgc.training.callbacks import EpochRecord
from tkgc.training.trainer import Trainer

type TrainingLog = list[EpochRecord]


@dataclass(frozen=True)
class BestEpoch:
    """The epoch whose weights a run keeps."""

    epoch: int
    valid_mrr: float | None


class CheckpointStore(Protocol):
    """Where the state of training is kept. Each write is atomic."""

    part: str

    def restore_checkpoint(self, trainer: Trainer) -> TrainingLog: ...
    def save_checkpoint(self, trainer: Trainer, log: TrainingLog) -> None: ...
    def read_best_epoch(self) -> BestEpoch | None: ...
    def save_best_weights(self, weights: Mapping[str, Tensor], best: BestEpoch) -> None: ...
    def save_log(self, log: TrainingLog) -> None: ...


class CheckpointWriter:
    """Writes the checkpoint and the best weights at most once in `interval_seconds`, and when flushed.

    Args:
        store: The files to write.
        trainer: The trainer whose state they hold.
        interval_seconds: The minimum time between writes. The first epoch is always written.
    """

    def __init__(self, store: CheckpointStore, trainer: Trainer, interval_seconds: float) -> None:
        self.store = store
        self.trainer = trainer
        self.interval_seconds = interval_seconds
        self.next_write_time = time.monotonic()
        self.is_deferring = False
        self.pending_log: TrainingLog | None = None
        self.pending_best: tuple[Mapping[str, Tensor], BestEpoch] | None = None

    def start_epoch(self) -> None:
        """Drop the deferred checkpoint, since the trainer's state is about to move past it."""
        self.pending_log = None

    def save_checkpoint(self, log: TrainingLog) -> None:
        """Write or defer the trainer's state after the last epoch of `log`."""
        self.pending_log = log
        self.is_deferring = time.monotonic() < self.next_write_time
        if not self.is_deferring:
            self.flush()
            self.next_write_time = time.monotonic() + self.interval_seconds

    def save_best_weights(self, best: BestEpoch) -> None:
        """Write the model's weights as those of `best`, or keep a copy if that epoch's checkpoint is deferred."""
        weights = self.trainer.scorer.state_dict()
        if self.is_deferring:
            self.pending_best = None  # frees the previous copy first
            self.pending_best = {name: tensor.clone() for name, tensor in weights.items()}, best
        else:
            self.store.save_best_weights(weights, best)

    def flush(self) -> None:
        """Write what is deferred. The weights go first: a resumed run revalidates only its checkpoint's epoch."""
        pending_best, self.pending_best = self.pending_best, None
        pending_log, self.pending_log = self.pending_log, None
        if pending_best is not None:
            self.store.save_best_weights(*pending_best)
        if pending_log is not None:
            self.store.save_checkpoint(self.trainer, pending_log)
