"""Callbacks that observe training: the base class, a progress display, and a TensorBoard logger."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

from tkgc.errors import TkgcError
from tkgc.files import StrPath
from tkgc.models.base import BaseScorer

type EpochRecord = dict[str, Any]


@dataclass(frozen=True)
class TrainingState:
    """What a callback is told when training starts or resumes.

    Attributes:
        model: The model that is being trained.
        part: For a part of a combination, "echo" or "partner"; otherwise empty.
    """

    model: BaseScorer
    part: str
    completed_epochs: int
    epochs: int
    steps_per_epoch: int


class Callback:
    """The base class of callbacks. An exception from a hook stops the run, which can then be resumed.

    A combination calls the hooks once for each of its three stages. Under `torchrun`, only the first process does.
    """

    def on_train_begin(self, state: TrainingState) -> None:
        """Called before the first epoch of this call."""

    def on_step_end(self) -> None:
        """Called after each optimizer step."""

    def on_epoch_end(self, record: EpochRecord) -> bool | None:
        """Called once the epoch is validated and saved. Return True to stop early and finish the run.

        Args:
            record: The epoch's line of the log: `epoch`, `loss`, `train_seconds`, `valid_mrr`, and named loss terms.
        """
        return None

    def on_train_end(self) -> None:
        """Called after the last epoch, also if training fails."""


class CallbackList(Callback):
    """Calls several callbacks in order. A plain function stands for `on_epoch_end`."""

    def __init__(self, callbacks: Iterable[Callback | Callable[[EpochRecord], bool | None]]) -> None:
        self.callbacks = [
            callback if isinstance(callback, Callback) else _EpochFunction(callback) for callback in callbacks
        ]

    def on_train_begin(self, state: TrainingState) -> None:
        for callback in self.callbacks:
            callback.on_train_begin(state)

    def on_step_end(self) -> None:
        for callback in self.callbacks:
            callback.on_step_end()

    def on_epoch_end(self, record: EpochRecord) -> bool:
        results = [callback.on_epoch_end(dict(record)) for callback in self.callbacks]
        return any(isinstance(result, bool | np.bool) and result for result in results)

    def on_train_end(self) -> None:
        for callback in self.callbacks:
            callback.on_train_end()


class _EpochFunction(Callback):
    def __init__(self, function: Callable[[EpochRecord], bool | None]) -> None:
        if not callable(function) or isinstance(function, type):
            raise TkgcError(f"callbacks must be tkgc.Callback instances or functions, not {function!r}")
        self.function = function

    def on_epoch_end(self, record: EpochRecord) -> bool | None:
        return self.function(record)


class ProgressDisplay(Callback):
    """Prints a line for each epoch to standard error and, on a terminal, a progress bar."""

    def __init__(self, print_epochs: bool = True) -> None:
        self.print_epochs = print_epochs

    def on_train_begin(self, state: TrainingState) -> None:
        from rich import progress
        from rich.console import Console

        self.state = state
        self.start_time = time.perf_counter()
        self.console = Console(stderr=True, highlight=False, soft_wrap=True)
        columns = (progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn(), "left")
        self.bar = progress.Progress(*columns, console=self.console, transient=True, refresh_per_second=2)
        completed_steps = state.completed_epochs * state.steps_per_epoch
        self.bar_task = self.bar.add_task("", total=state.epochs * state.steps_per_epoch, completed=completed_steps)
        if self.console.is_terminal:
            self.bar.start()

    def on_step_end(self) -> None:
        self.bar.advance(self.bar_task)

    def on_epoch_end(self, record: EpochRecord) -> None:
        epoch, state = record["epoch"], self.state
        line = f"epoch {epoch}/{state.epochs}  loss {record['loss']:.4f}"
        if record["valid_mrr"] is not None:
            line += f"  valid MRR {record['valid_mrr']:.4f}"
        if state.completed_epochs < epoch < state.epochs:
            epoch_seconds = (time.perf_counter() - self.start_time) / (epoch - state.completed_epochs)
            line += f"  {timedelta(seconds=round(epoch_seconds * (state.epochs - epoch)))} left"
        if self.print_epochs:
            self.console.print(line)

    def on_train_end(self) -> None:
        if self.console.is_terminal:
            self.bar.stop()


class TensorBoardLogger(Callback):
    """Writes each number of each epoch's record as a TensorBoard scalar. It needs the extra `tensorboard`.

    Args:
        log_directory: Where to write the event files.
    """

    def __init__(self, log_directory: StrPath) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise TkgcError("logging to TensorBoard needs it: pip install tensorboard") from None
        self.create_writer = lambda: SummaryWriter(str(log_directory))

    def on_train_begin(self, state: TrainingState) -> None:
        self.writer = self.create_writer()
        self.prefix = f"{state.part}/" if state.part else ""

    def on_epoch_end(self, record: EpochRecord) -> None:
        for name, value in record.items():
            if name != "epoch" and value is not None:
                self.writer.add_scalar(self.prefix + name, value, record["epoch"])
        self.writer.flush()

    def on_train_end(self) -> None:
        self.writer.close()
