"""Training a model into a run directory, or resuming one."""

import platform
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, Unpack, overload

import torch

from tkgc import cards
from tkgc.data.facts import Facts
from tkgc.data.sources import read
from tkgc.distributed import DistributedContext, init_distributed
from tkgc.errors import TkgcError
from tkgc.files import StrPath, lock_directory
from tkgc.keywords import TrainKeywords
from tkgc.log import log
from tkgc.models import registry
from tkgc.models.base import BaseScorer
from tkgc.models.source_hash import has_source_changed
from tkgc.ranking.task import Task
from tkgc.runs.config import RunConfig, split_read_options
from tkgc.runs.directory import RunDirectory
from tkgc.runs.fitting import fit_stages
from tkgc.runs.run import Run, load_stages
from tkgc.runs.setting_names import add_prefix
from tkgc.runs.stages import Stage, build_stages
from tkgc.runs.warm_start import copy_weights, move_seen_facts_to_train
from tkgc.training import hardware
from tkgc.training.callbacks import Callback, CallbackList, EpochRecord, ProgressDisplay
from tkgc.training.trainer import get_training_precision, require_batch_size


# The first overload shows editors the shared keywords. The second admits a model's own settings, such as `dim`.
@overload
def train(
    model: str | type[BaseScorer],
    data: Any,
    *,
    preset: str | None = None,
    out: StrPath | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    warm_start: Run | StrPath | None = None,
    test: bool = True,
    progress: bool = True,
    callbacks: Iterable[Callback | Callable[[EpochRecord], bool | None]] = (),
    **settings: Unpack[TrainKeywords],
) -> Run: ...
@overload
def train(
    model: str | type[BaseScorer],
    data: Any,
    *,
    preset: str | None = None,
    out: StrPath | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    warm_start: Run | StrPath | None = None,
    test: bool = True,
    progress: bool = True,
    callbacks: Iterable[Callback | Callable[[EpochRecord], bool | None]] = (),
    **settings: Any,
) -> Run: ...
@torch.inference_mode(False)
def train(
    model: str | type[BaseScorer],
    data: Any,
    *,
    preset: str | None = None,
    out: StrPath | None = None,
    device: str = "auto",
    resume: bool = False,
    overwrite: bool = False,
    warm_start: Run | StrPath | None = None,
    test: bool = True,
    progress: bool = True,
    callbacks: Iterable[Callback | Callable[[EpochRecord], bool | None]] = (),
    **settings: Any,
) -> Run:
    """Train a model, keep the best epoch by validation MRR, and rank the held-out splits.

    Args:
        model: A name from `list_models`, a combination such as "echo+teast", an import path, or a class.
        data: Anything that `read` takes.
        preset: "quick" by default, or "best" or "paper".
        out: The run directory. By default, a new one under `runs/`.
        device: "auto", "cpu", "cuda" or "cuda:N".
        resume: Continue the run in `out` from its last whole epoch.
        overwrite: Replace the run in `out`, once the new one has finished.
        warm_start: A run of the same model whose weights to start from. `data` may have new facts and entities.
        test: Whether to rank the test split.
        progress: Whether to print a line for each epoch.
        callbacks: `Callback` instances, or functions that take each epoch's record.
        settings: Settings of the model, of training or of the task, and options for reading `data`.
    """
    if resume and overwrite:
        raise TkgcError("choose either --resume or --overwrite")
    name = registry.resolve_model_name(model)
    distributed, torch_device = init_distributed(hardware.choose_device(device))
    on_main_process = distributed.run_on_main_process
    settings, read_options = split_read_options(name, settings)
    RunConfig.create(name, preset, None, settings)  # a mistyped setting should not wait for the data
    callback = CallbackList([*[ProgressDisplay()] * bool(progress), *callbacks] if distributed.is_main_process else [])
    source = None
    if warm_start is not None:
        source = warm_start.directory if isinstance(warm_start, Run) else RunDirectory(Path(warm_start))
    source_stages = [] if source is None else load_stages(source)[1]
    settings = _inherit_model_settings(name, source_stages) | settings
    facts = read(data, **read_options)

    stem = f"{name}-{facts.name}"
    path = out or (on_main_process(_find_latest_default_path, stem) if resume or overwrite else None)
    directory = None if path is None else RunDirectory(Path(path))
    stored = on_main_process(_find_resumable, directory, name, preset, settings, facts) if resume else None
    if stored is not None:
        stored_facts = stored.read_facts()  # the same facts in another order would train differently
        config = stored.read_config(stored_facts).resume_with(name, preset, settings)
        task = Task(stored_facts, config.time, stored.read_timeline())
    else:
        if directory is not None:
            on_main_process(directory.require_available, overwrite)
        config = RunConfig.create(name, preset, facts, settings).resolve_task(facts)
        task = Task(move_seen_facts_to_train(facts, source_stages[0].task) if source else facts, config.time)
    stages = build_stages(config, task, torch_device)
    for source_stage, stage in zip(source_stages, stages, strict=False):
        copy_weights(source_stage, stage)
    scorer = stages[-1].scorer.to(torch_device)
    for stage in stages:
        require_batch_size(stage.task, stage.config.training, distributed)
    directory = directory or RunDirectory(on_main_process(_create_default_directory, stem))

    warm_start_record = source and {"run": str(source.path), "fingerprint": facts.fingerprint}

    def prepare_directory() -> RunDirectory | None:
        """Lock the directory, and return where to train, or None if the run is finished."""
        cleanup.enter_context(lock_directory(directory.path))
        directory.commit_replacement()
        for line in (*facts.source_description, _describe_task(task)):
            log.info(line)
        log.info(f"{name} on {facts.name}: {hardware.describe_device(torch_device)}, in {directory.path}")
        if stored is not None:
            target = _prepare_resume(directory, stored, config, has_warm_start=source is not None)
            cleanup.enter_context(_discard_replacement_on_error(directory))
            return target
        directory.require_available(overwrite)  # again, now that no other process can be starting here
        directory.discard_replacement()
        cleanup.enter_context(_discard_replacement_on_error(directory))
        target = directory.replacement if directory.is_run() else directory
        target.start(task.facts, _create_record(config, task, scorer, distributed) | {"warm_start": warm_start_record})
        return target

    with ExitStack() as cleanup:
        if (target := on_main_process(prepare_directory)) is None:
            directory.get_stage_files().load_best_weights(scorer)
        else:
            fit_stages(stages, task, target, callback, test, distributed)
            on_main_process(directory.commit_replacement)
    return Run(directory, config, task, scorer.eval())


@contextmanager
def _discard_replacement_on_error(directory: RunDirectory) -> Iterator[None]:
    """An unfinished replacement is deleted after divergence or a full disk. After an interruption it can be resumed."""
    try:
        yield
    except (TkgcError, OSError):
        if directory.content_path == directory.path:
            if directory.replacement.is_run():
                log.warning(f"the unfinished run is deleted; {directory.path} still holds the previous one")
            directory.discard_replacement()
        raise


def _inherit_model_settings(name: str, source_stages: list[Stage]) -> dict[str, Any]:
    """A warm start keeps its source's architecture, unless the caller's settings change it."""
    if not source_stages:
        return {}
    source_config = source_stages[-1].config
    if source_config.model != name:
        raise TkgcError(f"cannot warm-start {name} from a run of {source_config.model}")
    settings = source_config.model_settings
    for part in source_config.parts:
        settings |= add_prefix(part.model, part.model_settings)
    return settings


def _get_default_path(stem: str, number: int) -> Path:
    return Path("runs", stem if number == 1 else f"{stem}-{number}")


def _find_latest_default_path(stem: str) -> Path | None:
    number = next(number for number in count(1) if not _get_default_path(stem, number).exists())
    return _get_default_path(stem, number - 1) if number > 1 else None


def _create_default_directory(stem: str) -> Path:
    """mkdir is atomic, so two processes that start together get different directories."""
    number = 1
    while True:
        path = _get_default_path(stem, number)
        path.parent.mkdir(exist_ok=True)
        with suppress(FileExistsError):
            path.mkdir()
            return path
        number += 1


def _find_resumable(
    directory: RunDirectory | None, name: str, preset: str | None, settings: dict[str, Any], facts: Facts
) -> RunDirectory | None:
    """Return an interrupted replacement if the request fits it, or else the run itself, if there is one."""

    def require_match(stored: RunDirectory) -> RunDirectory:
        record = stored.read_record()
        if "trained_on" in record:
            raise TkgcError(
                f"cannot resume {stored.path}, which has no checkpoint; train with --warm-start {stored.path}"
            )
        stored.read_config().resume_with(name, preset, settings)
        if (record.get("warm_start") or record["data"])["fingerprint"] != facts.fingerprint:
            raise TkgcError(f"cannot resume with other data: {stored.path} was started on {stored.read_facts()!r}")
        if has_source_changed(record.get("source_hash"), registry.compute_source_hash(name)):
            raise TkgcError(f"cannot resume {stored.path}: the source of {name} has changed since it was started")
        return stored

    if directory is None or not directory.is_run():
        return None
    if directory.replacement.is_run() and directory.replacement.read_metrics() is None:
        with suppress(TkgcError):
            return require_match(directory.replacement)
    return require_match(directory)


def _prepare_resume(
    directory: RunDirectory, stored: RunDirectory, config: RunConfig, has_warm_start: bool
) -> RunDirectory | None:
    is_finished = stored.read_metrics() is not None
    is_extended = config.training.epochs > stored.read_config().training.epochs
    files = stored.get_stage_files()
    if is_finished and not is_extended:
        return None
    if (source := stored.read_record().get("warm_start")) and not has_warm_start and not files.checkpoint.exists():
        raise TkgcError(f"{stored.path} has no checkpoint yet, so resuming it needs --warm-start {source['run']} again")
    if is_extended:
        files.read_checkpoint_log()  # a refusal must come before any change
    if is_finished:
        directory.copy_to_replacement(config)
        return directory.replacement
    if is_extended:
        stored.save_record(stored.read_record() | {"settings": config.settings})
    return stored


def _describe_task(task: Task) -> str:
    kind = f"forecast with history={task.settings.history}" if task.graph.forecasts else "completion"
    unit = f"bins of {task.timeline.unit}s" if task.timeline.edges else task.timeline.unit
    return f"task: {kind}; granularity: {unit}, {task.graph.times:,} steps in training"


def _create_record(
    config: RunConfig, task: Task, scorer: BaseScorer, distributed: DistributedContext
) -> dict[str, Any]:
    facts = task.facts
    return {
        "model": config.model,
        "preset": config.preset,
        "settings": config.settings,
        "source_hash": registry.compute_source_hash(config.model),
        "data": {
            "name": facts.name,
            "benchmark": cards.find_benchmark(facts.fingerprint),
            "fingerprint": facts.fingerprint,
            "calendar": facts.calendar,
            "read_options": facts.read_options,
        },
        "timeline": asdict(task.timeline),
        "parameters": sum(parameter.numel() for parameter in scorer.parameters()),
        "precision": get_training_precision(scorer, config.training),
        "hardware": hardware.describe_device(scorer.device),
        "processes": distributed.size,
        "versions": {"tkgc": version("tkgc"), "torch": str(torch.__version__), "python": platform.python_version()},
    }
