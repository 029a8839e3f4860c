"""TeLM. Xu, Chen, Nayyeri and Lehmann, "Temporal Knowledge Graph Completion using a Linear Temporal Regularizer
and Multivector Embeddings", NAACL 2021.

    q = s r τ, in geometric products of 2-grade multivectors
    f = Σ_k (q₀o₀ - q₁o₁ - q₂o₂ + q₃o₃)

A multivector is held as the complex pair (a₀ + i a₃, a₁ - i a₂). While the second halves are all zero they get no
gradient and the model is TComplEx, which is how it spends its first `warm_epochs`.
"""

import torch
from torch import Tensor, nn

from tkgc.models.algebra import Pair, Smoothness, as_pair, doubled_product, from_pair, n3
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, Scorer, TrainingGraph, embedding
from tkgc.settings import Count, Size, Weight


@register("telm")
class TeLM(Scorer):
    """A factorization over multivectors, with a time penalty that allows a linear drift.

    Args:
        graph: The training graph.
        dim: The number of multivectors in an embedding.
        n3_weight: The weight of the N3 penalty.
        time_smoothing: The weight of the Λ3 penalty on differences between consecutive times.
        warm_epochs: The number of initial epochs in which the model is restricted to TComplEx.
    """

    elapsed: Tensor

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 100,
        n3_weight: Weight = 0.0075,
        time_smoothing: Weight = 0.01,
        warm_epochs: Count = 0,
    ) -> None:
        super().__init__()
        self.entities = embedding(graph.entities, 4 * dim, sparse=True)
        self.relations = embedding(graph.relations, 4 * dim)
        self.times = embedding(graph.times, 4 * dim)
        self.drift = nn.Parameter(torch.zeros(4 * dim))
        self.register_buffer("elapsed", graph.elapsed.unsqueeze(1), persistent=False)
        self.smoothness = Smoothness(graph.steps, time_smoothing)
        self.n3_weight = n3_weight
        self.warm_epochs = warm_epochs
        for table in (self.entities, self.relations, self.times):
            table.weight.data[:, 2 * dim :] = 0

    def start_epoch(self, epoch: int) -> None:
        if epoch == self.warm_epochs + 1:
            for table in (self.relations, self.times):
                table.weight.data.chunk(2, 1)[1].normal_(std=0.01)

    def compute_factors(self, queries: Queries) -> tuple[Pair, Pair]:
        """Return the subject s and the timed relation r τ."""
        relation = as_pair(self.relations(queries.relation))
        time = as_pair(self.times(queries.time))
        return as_pair(self.entities(queries.subject)), doubled_product(relation, time, 1)

    def encode(self, queries: Queries) -> Tensor:
        return _compute_query(*self.compute_factors(queries))

    def encode_with_penalty(self, queries: Queries, answers: Tensor) -> tuple[Tensor, Tensor]:
        subject, relation = self.compute_factors(queries)
        norm_penalty = n3(*subject) + n3(*relation) + n3(*as_pair(self.entities(answers)))
        detrended_times = self.times.weight - self.elapsed * self.drift
        time_penalty = self.smoothness(*as_pair(detrended_times))
        return _compute_query(subject, relation), self.n3_weight * norm_penalty + time_penalty


def _compute_query(subject: Pair, relation: Pair) -> Tensor:
    even_grades, odd_grade = doubled_product(subject, relation, 1)
    return from_pair((even_grades, -odd_grade))
