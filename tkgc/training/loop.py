"""The loop over epochs: validate, keep the best weights, stop early, and always be ready to resume."""

import time
from collections.abc import Callable

from tkgc.ranking.metrics import Evaluation
from tkgc.training.callbacks import Callback, TrainingState
from tkgc.training.checkpoints import BestEpoch, CheckpointStore, CheckpointWriter, TrainingLog
from tkgc.training.trainer import Trainer

# On a GPU an epoch can take less time than writing its checkpoint. On a CPU every epoch is written.
_GPU_CHECKPOINT_INTERVAL_SECONDS = 30.0


def run_epochs(
    trainer: Trainer, validate: Callable[[], Evaluation | None], store: CheckpointStore, callback: Callback
) -> Evaluation | None:
    """Train until the last epoch or an early stop. Return the best epoch's validation, if this call made it."""
    settings = trainer.settings
    run_on_main_process = trainer.distributed.run_on_main_process
    interval_seconds = 0.0 if trainer.scorer.device.type == "cpu" else _GPU_CHECKPOINT_INTERVAL_SECONDS
    writer = CheckpointWriter(store, trainer, interval_seconds)
    best = run_on_main_process(store.read_best_epoch)
    best_evaluation = None

    def finish_epoch(log: TrainingLog) -> bool:
        """Validate the latest epoch, and return whether to stop. A resumed run repeats it, so it is idempotent."""
        nonlocal best, best_evaluation
        epoch = len(log)
        is_last = epoch == settings.epochs
        evaluation = validate() if is_last or epoch % settings.validate_every == 0 else None
        mrr = None if evaluation is None else evaluation.mrr
        if best is None or best.valid_mrr is None or (mrr is not None and mrr > best.valid_mrr):
            best = BestEpoch(epoch, mrr)
            best_evaluation = evaluation
            run_on_main_process(writer.save_best_weights, best)
        log[-1]["valid_mrr"] = mrr
        run_on_main_process(store.save_log, log)
        is_stop_requested = run_on_main_process(callback.on_epoch_end, log[-1])
        has_stalled = mrr is not None and 0 < settings.patience * settings.validate_every <= epoch - best.epoch
        return is_last or has_stalled or bool(is_stop_requested)

    log = store.restore_checkpoint(trainer)
    callback.on_train_begin(TrainingState(trainer.scorer, store.part, len(log), settings.epochs, len(trainer.batches)))
    try:
        while not (log and finish_epoch(log)):
            writer.start_epoch()
            start_time = time.perf_counter()
            losses = trainer.run_epoch(len(log) + 1, callback.on_step_end)
            log.append({"epoch": len(log) + 1, **losses, "train_seconds": time.perf_counter() - start_time})
            run_on_main_process(writer.save_checkpoint, log)
        run_on_main_process(writer.flush)
    finally:
        callback.on_train_end()
        writer.flush()  # after an error; only the main process has deferred anything
    return best_evaluation
