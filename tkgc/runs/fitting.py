"""Training each stage of a run into its directory, and ranking the held-out splits."""

import time
from functools import partial

import torch
from torch import Tensor

from tkgc.distributed import DistributedContext
from tkgc.log import log
from tkgc.models.inputs import Queries
from tkgc.prediction.calibration import create_held_out_predictor, fit_calibration
from tkgc.prediction.queries import OBJECT
from tkgc.ranking.evaluation import evaluate_scorer
from tkgc.ranking.metrics import Evaluation
from tkgc.ranking.task import Task
from tkgc.runs.directory import RunDirectory
from tkgc.runs.stages import Stage
from tkgc.runs.storage import StageFiles
from tkgc.training.callbacks import Callback
from tkgc.training.checkpoints import BestEpoch
from tkgc.training.loop import run_epochs
from tkgc.training.trainer import Trainer


def fit_stages(
    stages: list[Stage],
    task: Task,
    directory: RunDirectory,
    callback: Callback,
    ranks_test: bool,
    distributed: DistributedContext,
) -> None:
    """Train or resume each of `stages`, leave its best weights loaded, and write the run's metrics."""

    def evaluate_split(stage: Stage, split: str, sample: int = 0) -> Evaluation | None:
        stage_task = stage.task if stage.part else task
        if not stage_task.protocol.rows.sizes[split]:
            return None
        return evaluate_scorer(stage.scorer, stage_task, split, sample=sample, distributed=distributed)

    for stage in stages:
        files = directory.get_stage_files(stage.part)
        sample = stage.config.training.validation_size
        validate = partial(evaluate_split, stage, "valid", sample)
        if any(parameter.requires_grad for parameter in stage.scorer.parameters()):
            trainer = Trainer(stage.scorer, stage.task, stage.config.training, distributed)
            if distributed.is_main_process:
                log.info(f"{stage.config.model}: {trainer.describe()}")
            valid = run_epochs(trainer, validate, files, callback)
            del trainer  # its optimizer's state is as large as the weights that are read next
        else:
            valid = _fit_without_gradients(stage, validate, files, distributed)
        files.load_best_weights(stage.scorer)
    if valid is None or 0 < sample <= valid.queries:
        valid = evaluate_split(stage, "valid")
    test = evaluate_split(stage, "test") if ranks_test else None
    calibration = None
    if ranks_test and valid is not None and distributed.is_main_process:
        calibration = fit_calibration(create_held_out_predictor(stage.scorer, task), OBJECT)
    distributed.run_on_main_process(directory.finish, valid, test, calibration)


def _fit_without_gradients(
    stage: Stage, validate: partial[Evaluation | None], files: StageFiles, distributed: DistributedContext
) -> Evaluation | None:
    """The log gets a single epoch, which has no loss."""

    def rank_validation() -> tuple[Queries, Tensor]:
        evaluation = validate()
        assert evaluation is not None
        return evaluation.encoded_queries, torch.from_numpy(evaluation.rank)

    start_time = time.perf_counter()
    if stage.task.protocol.rows.sizes["valid"]:
        stage.scorer.eval().fit(rank_validation)
    seconds = time.perf_counter() - start_time
    evaluation = validate()
    mrr = None if evaluation is None else evaluation.mrr
    distributed.run_on_main_process(files.save_best_weights, stage.scorer.state_dict(), BestEpoch(1, mrr))
    record = {"epoch": 1, "loss": None, "train_seconds": seconds, "valid_mrr": mrr}
    distributed.run_on_main_process(files.save_log, [record])
    return evaluation
