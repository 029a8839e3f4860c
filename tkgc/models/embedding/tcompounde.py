"""TCompoundE. Ying, Hu, Wu and others, "Simple but Effective Compound Geometric Operations for Temporal Knowledge
Graph Completion", ACL 2024.

    w = (π a + u) ⊙ v,  f = ⟨s + π b, w, o⟩

A relation's row holds its scale a and shift b; a time's row its shift u and scale v.
"""

import math

from torch import Tensor

from tkgc.models.algebra import Smoothness, n3
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, Scorer, TrainingGraph, embedding
from tkgc.settings import Size, Weight


@register("tcompounde")
class TCompoundE(Scorer):
    """The relation translates and scales the subject, and the time translates and scales that scale.

    Args:
        graph: The training graph.
        dim: The embedding dimension.
        n3_weight: The weight of the N3 penalty.
        time_smoothing: The weight of the Λ3 penalty on differences between consecutive times.
    """

    def __init__(
        self, graph: TrainingGraph, dim: Size = 400, n3_weight: Weight = 0.01, time_smoothing: Weight = 0.01
    ) -> None:
        super().__init__()
        self.entities = embedding(graph.entities, dim, sparse=True)
        self.relations = embedding(graph.relations, 2 * dim)
        self.times = embedding(graph.times, 2 * dim)
        self.smoothness = Smoothness(graph.steps, time_smoothing)
        self.n3_weight = n3_weight

    def compute_factors(self, queries: Queries) -> tuple[Tensor, Tensor, Tensor]:
        """Return the subject, the shift π b and the scale w, each [B, dim]."""
        scale, shift = (math.pi * self.relations(queries.relation)).chunk(2, 1)
        time_shift, time_scale = self.times(queries.time).chunk(2, 1)
        return self.entities(queries.subject), shift, (scale + time_shift) * time_scale

    def encode(self, queries: Queries) -> Tensor:
        subject, shift, scale = self.compute_factors(queries)
        return (subject + shift) * scale

    def encode_with_penalty(self, queries: Queries, answers: Tensor) -> tuple[Tensor, Tensor]:
        subject, shift, scale = self.compute_factors(queries)
        norm_penalty = n3(subject) + n3(scale, shift) + n3(self.entities(answers))
        time_penalty = self.smoothness(*self.times.weight.chunk(2, 1))
        return (subject + shift) * scale, self.n3_weight * norm_penalty + time_penalty
