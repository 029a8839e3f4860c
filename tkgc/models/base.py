"""The scoring protocol: all that training, ranking and prediction know about a model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.models.inputs import Queries

type ScoreCandidates = Callable[[Tensor | None], Tensor]
"""From candidate ids (None for all entities, [C] shared, or [B, C] per query) to the scores [B, C] of one batch."""
type ScoreQueries = Callable[[Queries], Tensor]
"""From a batch of queries to the scores [B, C] of fixed candidates."""
type LossFunction = Callable[[Queries, Tensor], Tensor]

_CONFIGURED_LOSS: ContextVar[LossFunction | None] = ContextVar("configured_loss", default=None)
_PAIRS_PER_BATCH = 512


@contextmanager
def use_default_loss(loss_function: LossFunction) -> Iterator[None]:
    """Within the block, `BaseScorer.compute_loss` calls `loss_function`."""
    token = _CONFIGURED_LOSS.set(loss_function)
    try:
        yield
    finally:
        _CONFIGURED_LOSS.reset(token)


class BaseScorer(nn.Module):
    """What `Scorer` and `GraphScorer` have in common. Higher scores are better."""

    reads_history = False
    """Whether the model reads facts when it scores."""
    scores_all_entities = True
    """Whether scoring a few candidates costs as much as scoring all, so that they should not be split in chunks."""
    supports_cuda_graph = True
    """Set it to False if a training step depends on Python state outside the model, such as a global counter."""
    _device_marker: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_device_marker", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        """The device that the model is on, whether or not it has parameters."""
        return next(chain(self.parameters(), [self._device_marker])).device

    @property
    def entity_count(self) -> int:
        """The number of candidate entities."""
        raise NotImplementedError

    @property
    def has_entity_weights(self) -> bool:
        """Whether a parameter has a row for each entity, so that the model can memorize its training facts."""
        return any(self.entity_count in parameter.shape for parameter in self.parameters())

    def forward(self, queries: Queries, ids: Tensor | None = None) -> Tensor:
        """Return the scores [B, C] of all entities, of `ids` [C], or of each query's own `ids` [B, C]."""
        return self.prepare_ranking(ids)(queries)

    def compute_loss(self, queries: Queries, answers: Tensor) -> Tensor | Mapping[str, Tensor]:
        """Return the mean loss of a training batch with the entity ids `answers` [B].

        Override it to return a scalar, or a dictionary of named scalars that are summed and logged. This default is
        the loss that the training settings select, plus the model's penalty; outside a trainer it is cross-entropy.
        """
        if (configured_loss := _CONFIGURED_LOSS.get()) is not None:
            return configured_loss(queries, answers)
        score_candidates, penalty = self.prepare_training(queries, answers)
        return F.cross_entropy(score_candidates(None), answers) + penalty

    def fit(self, validate: Callable[[], tuple[Queries, Tensor]]) -> None:
        """Set the buffers of a model without parameters. It is called once, in place of training.

        Args:
            validate: Ranks the validation split with the model as it is, and returns the queries and their ranks [Q].
        """

    def start_epoch(self, epoch: int) -> None:
        """Called before each epoch, counted from 1, for a model that trains in stages."""

    def embeddings(self) -> dict[str, Tensor]:
        """Return the tables to export by name: by default, every `nn.Embedding` in the model."""
        return {name: module.weight for name, module in self.named_modules() if isinstance(module, nn.Embedding)}

    def describe(self, queries: Queries) -> dict[str, Tensor]:
        """Return named values [B] that show how the model treats each query."""
        return {}

    def score_relations(self, queries: Queries, objects: Tensor, relation_count: int) -> Tensor:
        """Return the scores [B, relation_count] of each relation between the queries' subjects and `objects` [B]."""
        relations = torch.arange(relation_count, device=objects.device)
        return self._score_variants(queries, objects, relation=relations)

    def score_times(self, queries: Queries, objects: Tensor, times: Tensor, steps: Tensor) -> Tensor:
        """Return the scores [B, T] of each query's fact with `objects` [B] at the time ids and steps [T]."""
        return self._score_variants(replace(queries, end=None, end_step=None), objects, time=times, step=steps)

    def prepare_ranking(self, ids: Tensor | None, batch_size: int | None = None) -> ScoreQueries:
        """Return a function that scores queries against the candidates `ids`, or against all entities.

        Pass `batch_size` where the function will be called many times without gradients.
        """
        raise NotImplementedError

    def prepare_training(
        self, queries: Queries, answers: Tensor, wrap_table: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[ScoreCandidates, Tensor | float]:
        """Return a function that scores any candidates for a training batch, and the batch's penalty.

        The caller may overwrite the scores. `wrap_table` is applied to the table of all entities, if there is one.
        """
        raise NotImplementedError

    def prepare_pair_scoring(self) -> Callable[[Queries, Tensor], Tensor]:
        """Return a function from queries and one object each [B] to their scores [B], for many batches."""
        if not self.scores_all_entities:
            return lambda queries, objects: self(queries, objects.unsqueeze(1))[:, 0]
        score_queries = self.prepare_ranking(None)
        return lambda queries, objects: score_queries(queries).gather(1, objects.unsqueeze(1))[:, 0]

    def estimate_floats_per_query(self, queries: Queries) -> int:
        """Return the size of one query's activations, which ranking counts against its memory budget."""
        return 0

    def _score_variants(self, queries: Queries, objects: Tensor, **columns: Tensor) -> Tensor:
        """Score each query's object once for each of the V values of `columns`."""
        variant_count = len(next(iter(columns.values())))
        score_pairs = self.prepare_pair_scoring()
        pairs = torch.arange(len(queries) * variant_count, device=objects.device)
        rows = pairs // variant_count
        variants = replace(queries[rows], **{name: column[pairs % variant_count] for name, column in columns.items()})
        order = variants.step.argsort(stable=True)  # a forecast encodes each step's history once
        blocks = [score_pairs(variants[batch], objects[rows[batch]]) for batch in order.split(_PAIRS_PER_BATCH)]
        scores = torch.cat(blocks)
        return torch.empty_like(scores).index_copy_(0, order, scores).view(len(queries), variant_count)


def select_candidates(scores: Tensor, ids: Tensor | None) -> Tensor:
    """Return the columns `ids`, [C] or [B, C], of the scores of all entities."""
    return scores if ids is None else scores.gather(1, ids.expand(len(scores), -1))
