"""Files of tensors, and what one stage of training keeps in them so that it can be resumed."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tkgc.errors import TkgcError
from tkgc.files import write_atomically, write_text
from tkgc.models.base import BaseScorer
from tkgc.training.checkpoints import BestEpoch, TrainingLog
from tkgc.training.trainer import Trainer

_MAX_REASON_LENGTH = 160


@contextmanager
def report_damaged_file(file: Path | str) -> Iterator[None]:
    """Turn any error from interpreting `file` into a TkgcError that names it."""
    try:
        yield
    except TkgcError:
        raise
    except (SafetensorError, RuntimeError, LookupError, TypeError, ValueError, AttributeError) as error:
        reason = " ".join(str(error).split())[:_MAX_REASON_LENGTH]
        raise TkgcError(f"{file} is damaged, or belongs to another run ({reason})") from None


def require_supported_format(directory: Path, stored_format: int, newest_format: int) -> None:
    """Raise a TkgcError if `directory` was written by a later release."""
    if stored_format > newest_format:
        raise TkgcError(f"{directory} has format {stored_format}; this tkgc reads up to {newest_format}. Upgrade it")


def save_tensors(file: Path, tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    """Write `tensors` atomically, with a checksum in the metadata."""
    addresses = set()
    copies = {}
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        address = tensor.untyped_storage().data_ptr()
        copies[name] = tensor.clone() if address in addresses else tensor  # safetensors refuses tied weights
        addresses.add(address)
    with write_atomically(file) as staged_path:
        staged_path.touch()
        default_mode = staged_path.stat().st_mode  # safetensors would make the file private to its owner
        try:
            safetensors.torch.save_file(copies, staged_path, {"crc32": _compute_checksum(copies), **(metadata or {})})
        except SafetensorError as error:
            raise OSError(f"cannot write {file}: {error}") from None
        staged_path.chmod(default_mode)


def load_tensors(file: Path) -> dict[str, Tensor]:
    """Return the tensors in `file`, verified if it has a checksum."""
    with report_damaged_file(file), safe_open(file, "pt") as reader:
        # A copy, since Windows cannot replace or delete a file while it is mapped.
        tensors = {name: reader.get_tensor(name).clone() for name in reader.keys()}  # noqa: SIM118
        checksum = (reader.metadata() or {}).get("crc32")
        if checksum not in (None, _compute_checksum(tensors)):
            raise ValueError("its checksum does not match")
    return tensors


def _compute_checksum(tensors: dict[str, Tensor]) -> str:
    checksum = 0
    for name in sorted(tensors):
        if tensors[name].numel():
            checksum = zlib.crc32(tensors[name].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return f"{checksum:08x}"


class StageFiles:
    """The checkpoint, best weights and log of one stage.

    `identity` is written into each file, so that one of the same shapes from another run is refused.
    """

    def __init__(self, directory: Path, part: str, identity: str | None) -> None:
        self.part = part
        self.identity = identity
        prefix = f"{part}." if part else ""
        self.checkpoint = directory / f"{prefix}checkpoint.safetensors"
        self.weights = directory / f"{prefix}weights.safetensors"
        self.log = directory / f"{prefix}log.jsonl"

    def load_best_weights(self, scorer: BaseScorer) -> None:
        """Load the best epoch's weights into `scorer`."""
        if self.read_best_epoch() is None:
            raise TkgcError(f"{self.weights.parent} has no {self.weights.name} yet; finish the run with --resume")
        with report_damaged_file(self.weights):
            scorer.load_state_dict(load_tensors(self.weights))

    def read_best_epoch(self) -> BestEpoch | None:
        """Return the epoch of the stored weights, or None if there are none."""
        with report_damaged_file(self.weights):
            return BestEpoch(**self._read_note(self.weights)) if self.weights.exists() else None

    def save_best_weights(self, weights: Mapping[str, Tensor], best: BestEpoch) -> None:
        """Store `weights` as those of the epoch `best`."""
        self._save(self.weights, dict(weights), asdict(best))

    def save_checkpoint(self, trainer: Trainer, log: TrainingLog) -> None:
        """Store the weights, the optimizer's state and the log so far."""
        self._save(self.checkpoint, trainer.scorer.state_dict() | trainer.updates.get_state(), log)

    def read_checkpoint_log(self) -> TrainingLog:
        """Return the log in the checkpoint, or raise a TkgcError if training began and cannot be resumed."""
        if self.checkpoint.exists():
            return self._read_note(self.checkpoint)
        if self.weights.exists():
            raise TkgcError(f"cannot resume {self.checkpoint.parent}: its {self.checkpoint.name} is gone")
        return []

    def restore_checkpoint(self, trainer: Trainer) -> TrainingLog:
        """Load the checkpoint, if there is one, into `trainer`, and return its log."""
        if log := self.read_checkpoint_log():
            state = load_tensors(self.checkpoint)
            with report_damaged_file(self.checkpoint):
                trainer.scorer.load_state_dict({name: state.pop(name) for name in trainer.scorer.state_dict()})
                trainer.updates.load_state(state)
        return log

    def save_log(self, log: TrainingLog) -> None:
        """Write a line for each epoch."""
        write_text(self.log, "".join(json.dumps(record) + "\n" for record in log))

    def read_log(self) -> TrainingLog:
        """Return a record for each epoch."""
        with report_damaged_file(self.log):  # not splitlines, under which an emptied log would pass
            return [json.loads(line) for line in self.log.read_text().removesuffix("\n").split("\n")]

    def _save(self, file: Path, tensors: dict[str, Tensor], note: Any) -> None:
        save_tensors(file, tensors, {"note": json.dumps(note)} | ({"run": self.identity} if self.identity else {}))

    def _read_note(self, file: Path) -> Any:
        with report_damaged_file(file), safe_open(file, "pt") as reader:
            metadata = reader.metadata()
            if metadata.get("run") != self.identity:
                raise ValueError("it was trained on other data or with other settings")
            return json.loads(metadata["note"])
