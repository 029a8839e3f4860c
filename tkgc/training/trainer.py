"""One epoch of training, the same for every model."""

from collections import defaultdict
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager

import numpy as np
import torch
from torch import Tensor

from tkgc.distributed import SINGLE_PROCESS, DistributedContext
from tkgc.errors import TkgcError
from tkgc.models.base import BaseScorer, use_default_loss
from tkgc.models.inputs import Queries
from tkgc.ranking.task import Task
from tkgc.settings import validate_settings
from tkgc.training.batches import BatchSampler
from tkgc.training.capture import CapturedStep
from tkgc.training.hardware import choose_precision
from tkgc.training.losses import LOSSES
from tkgc.training.negatives import Negatives
from tkgc.training.settings import TrainingSettings
from tkgc.training.updates import OptimizerStep, compute_learning_rate

_STEPS_BETWEEN_CHECKS = 50
_RESERVED_TERM_NAMES = ("epoch", "loss", "part", "train_seconds", "valid_mrr")


@contextmanager
def use_seeded_rng(seed: int, epoch: int, device: torch.device) -> Iterator[None]:
    """Seed torch from `seed` and `epoch` alone, so that resuming needs no saved state. The caller's state is kept."""
    mixed_seed = int(np.random.SeedSequence([seed, epoch]).generate_state(1)[0])
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.default_generator.manual_seed(mixed_seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(mixed_seed)
        yield


def require_batch_size(task: Task, settings: TrainingSettings, distributed: DistributedContext) -> None:
    """Raise a TkgcError unless a batch has two rows for each process, which batch norm needs."""
    batch_size = min(settings.batch_size, settings.epoch_size or settings.batch_size, len(task.examples))
    if batch_size < 2 * distributed.size:
        raise TkgcError(
            f"batch_size, epoch_size and the data allow batches of {batch_size}, below the minimum of "
            f"{2 * distributed.size} (2 rows for each of {distributed.size} processes)"
        )


def get_training_precision(scorer: BaseScorer, settings: TrainingSettings) -> str:
    """Return the precision to train in. For a graph model `auto` is float32, since scatter sums need its accuracy."""
    if settings.precision == "auto" and scorer.reads_history:
        return "float32"
    return choose_precision(settings.precision, scorer.device)


class Trainer:
    """Trains a model one epoch or one batch at a time, with the library's losses, sampling and optimizers.

    Args:
        scorer: The model, already on its device.
        task: Its data.
        settings: The training settings.
        distributed: The processes that share each batch.

    Attributes:
        batches: The `BatchSampler` that an epoch iterates over.
        captured_step: What replays the step as a CUDA graph, or None if every step is eager.
    """

    def __init__(
        self,
        scorer: BaseScorer,
        task: Task,
        settings: TrainingSettings | None = None,
        distributed: DistributedContext = SINGLE_PROCESS,
    ) -> None:
        self.scorer = scorer
        self.settings = settings = validate_settings(settings or TrainingSettings())
        self.distributed = distributed
        self.batches = BatchSampler(scorer, task, settings.batch_size, settings.epoch_size, 2 * distributed.size)
        samples_negatives = 0 < settings.negatives < task.graph.entities
        self.negatives = Negatives(task.graph, settings, scorer.device) if samples_negatives else None
        self.updates = OptimizerStep(
            scorer, settings, distributed, sparse=samples_negatives and settings.sparse_updates
        )
        self.precision = get_training_precision(scorer, settings)
        # Histories and sparse updates have data-dependent shapes, and gradients are reduced outside any graph.
        is_static = not (scorer.reads_history or self.updates.sparse or distributed.size > 1)
        self.captured_step = None
        if scorer.device.type == "cuda" and is_static and scorer.supports_cuda_graph:
            self.captured_step = CapturedStep(scorer, self.batches.examples[: settings.batch_size].clone())

    def describe(self) -> str:
        """Return one line on how an epoch is trained."""
        candidates = f"{self.negatives.count:,} sampled negatives" if self.negatives else "all entities"
        updates = ", sparse updates" if self.updates.sparse else ""
        return f"{len(self.batches):,} steps an epoch against {candidates}, {self.precision}{updates}"

    def run_epoch(self, epoch: int, after_step: Callable[[], None] = lambda: None) -> dict[str, float]:
        """Train epoch number `epoch`, counted from 1. Return the mean `loss`, and the mean of each named term."""
        device = self.scorer.device
        sums: dict[str, Tensor] = defaultdict(lambda: torch.zeros((), device=device))
        with use_seeded_rng(self.settings.seed, epoch, device), torch.enable_grad():
            self.scorer.train().start_epoch(epoch)
            with closing(self._iterate_steps(epoch)) as steps:
                for index, terms in enumerate(steps):
                    for name, value in terms.items():
                        sums[name] += value
                    if index % _STEPS_BETWEEN_CHECKS == 0:
                        _require_finite(sums["loss"], epoch)
                    after_step()
        self.distributed.broadcast_tensors([buffer for buffer in self.scorer.buffers() if buffer.is_floating_point()])
        weight_sum = sum(parameter.detach().sum() for parameter in self.scorer.parameters())
        _require_finite(sums["loss"] + 0 * weight_sum, epoch)
        return {name: float(value) / len(self.batches) for name, value in sums.items()}

    def _iterate_steps(self, epoch: int) -> Generator[dict[str, Tensor], None, None]:
        """Run the steps of `epoch`, and yield the loss terms of each."""
        if self.captured_step is None:
            for index, (queries, answers) in enumerate(self.batches):
                yield self.run_step(queries, answers, epoch - 1 + index / len(self.batches))
            return

        def step(examples: Tensor, learning_rate: Tensor) -> dict[str, Tensor]:
            return self._update_weights(*self.batches.create_batch(examples), learning_rate)

        with self.captured_step.use_for_epoch():
            for index, examples in enumerate(self.batches.iterate_examples()):
                learning_rate = compute_learning_rate(self.settings, epoch - 1 + index / len(self.batches))
                yield self.captured_step.run_step(step, examples, learning_rate)

    def run_step(self, queries: Queries, answers: Tensor, epochs_done: float = 0.0) -> dict[str, Tensor]:
        """Update the weights from one batch, and return its `loss` and named terms.

        `epochs_done` is the position in the learning-rate schedule. Each process computes its share of the batch.
        """
        return self._update_weights(queries, answers, compute_learning_rate(self.settings, epochs_done))

    def _update_weights(self, queries: Queries, answers: Tensor, learning_rate: float | Tensor) -> dict[str, Tensor]:
        """The one training step, for eager and captured execution."""
        local_slice = self.distributed.get_local_slice(len(answers))
        with torch.autocast(answers.device.type, torch.bfloat16, enabled=self.precision == "bfloat16"):
            terms = self.compute_loss_terms(queries[local_slice], answers[local_slice])
        if self.distributed.size > 1:
            local_fraction = (local_slice.stop - local_slice.start) / len(answers)
            terms = {name: value * local_fraction for name, value in terms.items()}
        if terms["loss"].requires_grad:  # a forecast may have no history for this batch
            terms["loss"].backward()
        self.updates.apply_gradients(learning_rate)
        terms = {name: value.detach() for name, value in terms.items()}
        self.distributed.all_reduce_sum(list(terms.values()))
        return terms

    def compute_loss_terms(self, queries: Queries, answers: Tensor) -> dict[str, Tensor]:
        """Return the model's `loss` on a batch, followed by the named terms that it is the sum of, if any."""
        with use_default_loss(self._compute_configured_loss):
            result = self.scorer.compute_loss(queries, answers)
        named_terms = dict(result) if isinstance(result, Mapping) else {"loss": result}
        if not named_terms or any(getattr(value, "ndim", 0) or value is None for value in named_terms.values()):
            raise TkgcError("compute_loss must return a scalar tensor, or a dictionary of scalar tensors")
        terms = [torch.as_tensor(value, device=answers.device) for value in named_terms.values()]
        if list(named_terms) == ["loss"]:
            return {"loss": terms[0]}
        names = [f"{name}_term" if name in _RESERVED_TERM_NAMES else str(name) for name in named_terms]
        return {"loss": sum(terms[1:], terms[0]), **dict(zip(names, terms, strict=True))}

    def _compute_configured_loss(self, queries: Queries, answers: Tensor) -> Tensor:
        score_candidates, penalty = self.scorer.prepare_training(queries, answers, self.updates.create_gradient_proxy)
        answer_columns = answers.unsqueeze(1)
        if self.negatives is None:
            scores = score_candidates(None)
        else:
            scores = self.negatives.compute_scores(score_candidates, queries.subject, answers)
            answer_columns = torch.zeros_like(answer_columns)
        return LOSSES[self.settings.loss](scores, answer_columns, self.settings) + penalty


def _require_finite(value: Tensor, epoch: int) -> None:
    if not value.isfinite():
        raise TkgcError(
            f"the loss or a weight became NaN or infinite in epoch {epoch}; lower learning_rate, or set clip"
        )
