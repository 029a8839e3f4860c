"""The base class of embedding models, which score from ids alone."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from tkgc.models.base import BaseScorer, ScoreCandidates, ScoreQueries
from tkgc.models.inputs import Queries, TrainingGraph
from tkgc.models.ops.kernels import compute_matmul, prepare_matmul

__all__ = ["Candidates", "Queries", "Scorer", "TrainingGraph", "dot", "embedding", "rows_of"]

_PROBE_BATCH_SIZE = 7  # unlikely to equal another dimension of an activation


class Candidates(NamedTuple):
    """Entities that all queries share, ids [C] and rows [C, width]; or each query's own, [B, C] and [B, C, width]."""

    ids: Tensor
    rows: Tensor


class Scorer(BaseScorer):
    """The base class of embedding models.

    Take a `TrainingGraph` and keyword settings in `__init__`, keep the entity table in `self.entities`, and define
    `encode`. The score is then the dot product of query and entity; override `table` or `compare` for anything else.
    The library handles losses, reciprocals, filters, chunks, precision and devices.
    """

    entities: nn.Embedding
    scores_all_entities = False

    def encode(self, queries: Queries) -> Tensor:
        """Return a row for each query: [B, width]."""
        raise NotImplementedError

    def table(self, ids: Tensor | None) -> Tensor:
        """Return a row for each entity of `ids`, or for all entities: [..., width]."""
        return rows_of(self.entities, ids)

    def compare(self, queries: Queries, encoded: Tensor, candidates: Candidates) -> Tensor:
        """Return the scores [B, C] of `candidates` for the `encoded` queries [B, width]."""
        return dot(encoded, candidates.rows)

    def penalty(self, queries: Queries, answers: Tensor) -> Tensor | float:
        """Return the regularization term that is added to a training batch's mean loss."""
        return 0.0

    def encode_with_penalty(self, queries: Queries, answers: Tensor) -> tuple[Tensor, Tensor | float]:
        """Return `encode` and `penalty` together. Override it where they share work."""
        return self.encode(queries), self.penalty(queries, answers)

    @property
    def entity_count(self) -> int:
        return self.entities.num_embeddings

    @property
    def is_dot_product(self) -> bool:
        """Whether `compare` is the dot product, which ranking runs on a faster kernel."""
        return type(self).compare is Scorer.compare

    def get_candidates(self, ids: Tensor | None = None) -> Candidates:
        """Return the ids and rows of the entities `ids`, or of all entities."""
        rows = self.table(ids)
        return Candidates(torch.arange(len(rows), device=rows.device) if ids is None else ids, rows)

    def prepare_ranking(self, ids: Tensor | None, batch_size: int | None = None) -> ScoreQueries:
        # An interval's score is the mean of the scores at its two ends.
        candidates = self.get_candidates(ids)
        if batch_size and self.is_dot_product:
            multiply = prepare_matmul(candidates.rows, batch_size)
            return lambda queries: multiply(_average_endpoints(self.encode, queries))
        return lambda queries: _average_endpoints(
            lambda ends: self.compare(ends, self.encode(ends), candidates), queries
        )

    def prepare_training(
        self, queries: Queries, answers: Tensor, wrap_table: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[ScoreCandidates, Tensor | float]:
        encoded, penalty = self.encode_with_penalty(queries, answers)

        def score_candidates(ids: Tensor | None) -> Tensor:
            candidates = self.get_candidates(ids)
            if ids is not None:
                return self.compare(queries, encoded, candidates)
            if wrap_table is not None:
                candidates = candidates._replace(rows=wrap_table(candidates.rows))
            scores = self.compare(queries, encoded, candidates)
            # The last operation of another `compare` may need its output for the gradient.
            return scores if self.is_dot_product else scores.clone()

        return score_candidates, penalty

    def estimate_floats_per_query(self, queries: Queries) -> int:
        probe = queries[queries.subject.new_zeros(_PROBE_BATCH_SIZE)].split_endpoints()[0]
        with _LargestActivation() as largest:
            self.encode(probe)
        return 2 * largest.floats_per_query  # an operation holds its input and its output


class _LargestActivation(TorchFunctionMode):
    floats_per_query = 0

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) and result.shape[:1] == (_PROBE_BATCH_SIZE,):
            self.floats_per_query = max(self.floats_per_query, result.numel() // _PROBE_BATCH_SIZE)
        return result


def _average_endpoints(function: ScoreQueries, queries: Queries) -> Tensor:
    values = [function(endpoints) for endpoints in queries.split_endpoints()]
    return values[0] if len(values) == 1 else (values[0] + values[1]) / 2


def dot(vectors: Tensor, rows: Tensor) -> Tensor:
    """Return the dot products [B, C] of `vectors` [B, width] with `rows`, [C, width] or [B, C, width]."""
    return compute_matmul(vectors, rows) if rows.dim() == 2 else (vectors.unsqueeze(1) * rows).sum(-1)


def rows_of(table: nn.Embedding, ids: Tensor | None) -> Tensor:
    """Return the rows `ids` of `table`, or all of its rows."""
    return table.weight if ids is None else table(ids)


def embedding(rows: int, width: int, std: float = 0.01, sparse: bool = False) -> nn.Embedding:
    """Return a table drawn from N(0, std²). Make the entity table `sparse`: its gradient is then built only once."""
    return nn.Embedding.from_pretrained(torch.empty(rows, width).normal_(std=std), freeze=False, sparse=sparse)
