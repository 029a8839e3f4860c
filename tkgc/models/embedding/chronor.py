"""ChronoR with k = 2. Sadeghian, Armandpour, Colas and Wang, "ChronoR: Rotation Based Temporal Knowledge Graph
Embedding", AAAI 2021.

    f = Re⟨s ⊙ [r ; τ] ⊙ r_static, conj(o)⟩, under fourth-power penalties
"""

import torch
from torch import Tensor

from tkgc.models.algebra import as_complex, as_real, mean_power
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, Scorer, TrainingGraph, embedding
from tkgc.settings import Fraction, Size, Weight


@register("chronor")
class ChronoR(Scorer):
    """The relation rotates one part of the subject's embedding, and the time rotates the rest.

    Args:
        graph: The training graph.
        dim: The complex dimension.
        timed_share: The fraction of `dim` that the time rotates.
        n4_weight: The weight of the fourth-power penalty on the factors.
        time_smoothing: The weight of the fourth-power penalty on differences between consecutive times.
    """

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 200,
        timed_share: Fraction = 0.8,
        n4_weight: Weight = 0.01,
        time_smoothing: Weight = 0.01,
    ) -> None:
        super().__init__()
        time_dim = round(dim * timed_share)
        self.entities = embedding(graph.entities, 2 * dim, sparse=True)
        self.relations = embedding(graph.relations, 2 * (dim - time_dim))
        self.times = embedding(graph.times, 2 * time_dim)
        self.static_relations = embedding(graph.relations, 2 * dim)
        self.n4_weight = n4_weight
        self.time_smoothing = time_smoothing

    def get_factors(self, queries: Queries) -> list[Tensor]:
        """Return the subject, the rotation [r ; τ] and the static relation, each [B, 2 dim]."""
        rotation = torch.cat([self.relations(queries.relation), self.times(queries.time)], 1)
        return [self.entities(queries.subject), rotation, self.static_relations(queries.relation)]

    def encode(self, queries: Queries) -> Tensor:
        subject, rotation, static_relation = map(as_complex, self.get_factors(queries))
        return as_real(subject * rotation * static_relation)

    def penalty(self, queries: Queries, answers: Tensor) -> Tensor:
        factors = (*self.get_factors(queries), self.entities(answers))
        norm_penalty = sum(mean_power(factor, 4) for factor in factors)
        time_penalty = mean_power(self.times.weight.diff(dim=0), 4)
        return self.n4_weight * norm_penalty + self.time_smoothing * time_penalty
