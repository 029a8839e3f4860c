"""The files of a run. docs/formats.md describes them."""

import hashlib
import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from tkgc.data.facts import COLUMNS, Facts
from tkgc.data.tables.writers import write_table
from tkgc.data.time.timeline import Timeline
from tkgc.errors import TkgcError
from tkgc.files import LOCK_FILE, STAGING_PREFIX, lock_directory, read_json, write_atomically, write_json
from tkgc.prediction.calibration import Calibration
from tkgc.ranking.metrics import Evaluation
from tkgc.runs import migrations
from tkgc.runs.combination import PART_NAMES
from tkgc.runs.config import RunConfig
from tkgc.runs.setting_names import add_prefix, remove_prefix
from tkgc.runs.storage import StageFiles, load_tensors, report_damaged_file, require_supported_format, save_tensors
from tkgc.training.checkpoints import TrainingLog

RECORD = "run.json"
NAMES = "names.json"
FACTS = "facts.safetensors"
METRICS = "metrics.json"
RANKS = "ranks.parquet"
CALIBRATION = "calibration.json"
_REPLACEMENT = ".replacement"
_RECORD_TYPES: dict[str, Any] = {
    "model": str,
    "preset": str,
    "settings": dict,
    "data": dict,
    "timeline": dict,
    "source_hash": str | None,
    "warm_start": dict | None,
}
_STAGE_FILES = [
    file.name
    for files in (StageFiles(Path(), part, None) for part in ("", *PART_NAMES))
    for file in (files.checkpoint, files.weights, files.log)
]
_RUN_FILES = [*_STAGE_FILES, NAMES, FACTS, RECORD, CALIBRATION, RANKS, METRICS]


class RunDirectory:
    """Reads and writes the run at `path`.

    A run that overwrites or extends a stored one is trained in a subdirectory, the replacement. It counts as the run
    from the moment that it is finished, and its files are then moved up.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    @property
    def replacement(self) -> "RunDirectory":
        """The directory of the run that will replace this one."""
        return RunDirectory(self.path / _REPLACEMENT)

    @property
    def content_path(self) -> Path:
        """The directory that holds the run's files now."""
        return self.path / _REPLACEMENT if (self.path / _REPLACEMENT / METRICS).exists() else self.path

    def is_run(self) -> bool:
        """Return whether the directory holds a run, finished or not."""
        return (self.content_path / RECORD).is_file()

    def is_available(self) -> bool:
        """Return whether it is absent, empty, or left by a run that was killed before it had written its record."""
        names = {file.name for file in self.path.iterdir()} if self.path.exists() else set()
        own_names = {LOCK_FILE, NAMES, FACTS, _REPLACEMENT} if LOCK_FILE in names else set()
        return all(name in own_names or name.startswith(STAGING_PREFIX) for name in names)

    def require_available(self, overwrite: bool) -> None:
        """Raise a TkgcError unless a new run may be written here."""
        if self.is_run() and not overwrite:
            raise TkgcError(f"{self.path} already holds a run; pass --resume or --overwrite, or choose another --out")
        if not self.is_run() and not self.is_available():
            raise TkgcError(f"{self.path} holds files that are not a run; choose another --out")

    def start(self, facts: Facts, record: dict[str, Any]) -> None:
        """Write a new run's data and record. The record goes last: until it is there, the directory is not a run."""
        self._save_facts(facts)
        content = json.dumps([record["model"], record["settings"], facts.fingerprint], sort_keys=True)
        self.save_record(record | {"identity": hashlib.sha256(content.encode()).hexdigest()[:16]})

    def save_copy(self, source: "RunDirectory", facts: Facts) -> None:
        """Write a copy of the finished run `source` whose data is `facts`: its own, then any that were added."""
        if source.read_metrics() is None:
            raise TkgcError(f"{source.path} is not finished; finish it with --resume")
        record = source.read_record()
        trained_facts = source.read_training_facts()
        record["settings"] = source.read_config(trained_facts).settings
        record["trained_on"] = {"facts": len(trained_facts), "entities": len(trained_facts.entities)}
        record["data"] |= {"fingerprint": facts.fingerprint}
        names = [name for name in _RUN_FILES if name not in (NAMES, FACTS, RECORD) and "checkpoint" not in name]
        with lock_directory(self.path):
            self.commit_replacement()
            self.discard_replacement()
            self.replacement._save_facts(facts)
            self.replacement.save_record(record)
            _copy_files(source.content_path, self.replacement.path, names)
            self.commit_replacement()

    def _save_facts(self, facts: Facts) -> None:
        write_json(self.path / NAMES, {"entities": facts.entities, "relations": facts.relations})
        arrays = {column: getattr(facts, column) for column in COLUMNS} | add_prefix("source_ids", facts.source_ids)
        save_tensors(self.path / FACTS, {name: torch.tensor(array) for name, array in arrays.items()})

    def save_record(self, record: dict[str, Any]) -> None:
        """Write `record` in the current format."""
        write_json(self.path / RECORD, {"format": None, **record} | {"format": migrations.FORMAT})

    def finish(self, valid: Evaluation | None, test: Evaluation | None, calibration: Calibration | None) -> None:
        """Write the results. The metrics go last: once they are there, the run is finished."""
        if calibration is not None:
            write_json(self.path / CALIBRATION, asdict(calibration))
        if test is not None:
            write_table(test.to_frame(), self.path / RANKS)
        write_json(self.path / METRICS, {"valid": valid and valid.to_dict(), "test": test and test.to_dict()})

    def copy_to_replacement(self, config: RunConfig) -> None:
        """Start a replacement that continues this run's training under `config`."""
        self.discard_replacement()
        _copy_files(self.path, self.replacement.path, [*_STAGE_FILES, NAMES, FACTS])
        self.replacement.save_record(self.read_record() | {"settings": config.settings})

    def commit_replacement(self) -> None:
        """Move a finished replacement's files up. It is safe to interrupt, and to repeat."""
        if self.content_path == self.path:
            return
        (self.path / METRICS).unlink(missing_ok=True)
        _copy_files(self.content_path, self.path, _RUN_FILES)
        self.discard_replacement()

    def discard_replacement(self) -> None:
        """Delete the replacement, if there is one."""
        for name in (METRICS, RECORD):  # first, so that what an interruption leaves is not taken for a run
            (self.replacement.path / name).unlink(missing_ok=True)
        shutil.rmtree(self.replacement.path, ignore_errors=True)

    def read_record(self) -> dict[str, Any]:
        """Return the content of run.json, with the settings that later formats added."""
        if not self.is_run():
            raise TkgcError(f"{self.path} is not a run directory: it has no {RECORD}")
        record = read_json(self.content_path / RECORD)
        with report_damaged_file(self.path / RECORD):
            require_supported_format(self.path, record["format"], migrations.FORMAT)
            for key, expected_type in _RECORD_TYPES.items():
                if not isinstance(record.get(key), expected_type):
                    raise TypeError(f"{key} cannot be {record.get(key)!r}")
            if not all(
                "fingerprint" in source for source in (record["data"], record.get("warm_start")) if source is not None
            ):
                raise KeyError("fingerprint")
            return migrations.migrate_record(record)

    def read_config(self, facts: Facts | None = None) -> RunConfig:
        """Return the run's config. Pass its `facts` if they are loaded already."""
        record = self.read_record()
        with report_damaged_file(self.path / RECORD):
            config = RunConfig(record["model"], record["preset"], {}).update(record["settings"])
            if record["format"] == 1:
                config = config.update(migrations.migrate_shadowed_settings(record["settings"], config.settings))
        if config.time.task == "auto":
            task = migrations.infer_format_1_task(self.read_facts() if facts is None else facts)
            config = config.update({"training.task": task})
        return config

    def read_timeline(self) -> Timeline:
        """Return the timeline that the run was trained on."""
        with report_damaged_file(self.path / RECORD):
            stored = self.read_record()["timeline"]
            return Timeline(**{**stored, "edges": tuple(stored["edges"])})

    def read_facts(self) -> Facts:
        """Return the run's copy of its data."""
        data = self.read_record().get("data", {})
        names = read_json(self.content_path / NAMES)
        arrays: dict[str, Any] = {
            name: tensor.numpy() for name, tensor in load_tensors(self.content_path / FACTS).items()
        }
        with report_damaged_file(f"{self.path / NAMES} or {FACTS}"):
            facts = Facts(
                **names,
                **{column: arrays[column] for column in COLUMNS},
                calendar=data["calendar"],
                name=data["name"],
                read_options=data.get("read_options", {}),
                source_ids=remove_prefix("source_ids", arrays),
            )
            if facts.fingerprint != data["fingerprint"]:
                raise ValueError("these are not the facts that the run was trained on")
        return facts

    def read_training_facts(self) -> Facts:
        """Return the data as it was when the run was trained, without the facts that were added later."""
        facts, trained_on = self.read_facts(), self.read_record().get("trained_on")
        if trained_on is None:
            return facts
        with report_damaged_file(self.path / RECORD):
            return replace(facts.take(slice(trained_on["facts"])), entities=facts.entities[: trained_on["entities"]])

    def read_calibration(self) -> Calibration | None:
        """Return the calibration of subjects and objects, if the run has stored one."""
        file = self.content_path / CALIBRATION
        with report_damaged_file(file):
            return Calibration(**read_json(file)) if file.exists() else None

    def get_stage_files(self, part: str = "") -> StageFiles:
        """Return the files of a combination's `part`, or of the run's own model."""
        return StageFiles(self.content_path, part, self.read_record().get("identity"))

    def read_history(self) -> TrainingLog:
        """Return every epoch so far. Those of a combination's parts come first, and name their `part`."""
        part_files = [files for files in map(self.get_stage_files, PART_NAMES) if files.log.exists()]
        part_epochs = [record | {"part": files.part} for files in part_files for record in files.read_log()]
        return part_epochs + self.get_stage_files().read_log()

    def read_ranks(self) -> pd.DataFrame:
        """Return the rank of each test query."""
        with report_damaged_file(self.path / RANKS):
            return pd.read_parquet(self.content_path / RANKS)

    def read_metrics(self) -> dict[str, Any] | None:
        """Return `valid` and `test`, or None until the run has finished."""
        file = self.content_path / METRICS
        return read_json(file) if file.exists() else None


def _copy_files(source: Path, destination: Path, names: list[str]) -> None:
    """Make the files `names` of `destination` equal to those of `source`, in order."""
    for name in names:
        if not (source / name).exists():
            (destination / name).unlink(missing_ok=True)
            continue
        with write_atomically(destination / name) as staged_path:
            shutil.copy(source / name, staged_path)
