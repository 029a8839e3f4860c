"""TuckERTNT. Shao, Zhang, Yang, Tao, Che and Liu, "Tucker decomposition-based temporal knowledge graph
completion", Knowledge-Based Systems 238, 2022.

    f = Σ_ijk W_ijk (r ⊙ τ + r_static)_i s_j o_k, with batch norm on s and on the query
"""

import torch
from torch import Tensor, nn

from tkgc.models.algebra import dropout, mean_power
from tkgc.models.ops.kernels import compute_matmul
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, Scorer, TrainingGraph, embedding
from tkgc.settings import Fraction, Size, Weight


@register("tuckertnt")
class TuckERTNT(Scorer):
    """A Tucker decomposition with a timed and a static relation.

    Args:
        graph: The training graph.
        dim: The embedding dimension. The core has dim³ weights.
        norm_weight: The weight of the squared L4 norm of the factors and the core.
        time_smoothing: The weight of the squared differences between consecutive times.
        dropout: The dropout probability of the subject and of the query vector.
    """

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 100,
        norm_weight: Weight = 0.002,
        time_smoothing: Weight = 1.0,
        dropout: Fraction = 0.0,
    ) -> None:
        super().__init__()
        self.entities = embedding(graph.entities, dim, sparse=True)
        self.relations = embedding(graph.relations, dim, std=0.05)
        self.static_relations = embedding(graph.relations, dim, std=0.05)
        self.times = embedding(graph.times, dim, std=0.05)
        self.core = nn.Parameter(torch.empty(dim, dim * dim).uniform_(-1, 1))  # indexed [k, (i, j)]
        self.subject_norm = nn.BatchNorm1d(dim)
        self.query_norm = nn.BatchNorm1d(dim)
        self.norm_weight = norm_weight
        self.time_smoothing = time_smoothing
        self.dropout = dropout

    def compute_relations(self, queries: Queries) -> tuple[Tensor, Tensor]:
        """Return the timed relation r ⊙ τ and the static relation, each [B, dim]."""
        return self.relations(queries.relation) * self.times(queries.time), self.static_relations(queries.relation)

    def encode(self, queries: Queries) -> Tensor:
        subject = self.subject_norm(self.entities(queries.subject))
        subject = dropout(subject, self.dropout, self.training)
        relation = torch.add(*self.compute_relations(queries))
        outer_products = torch.bmm(relation.unsqueeze(2), subject.unsqueeze(1))  # [B, dim, dim]
        query = compute_matmul(outer_products.flatten(1), self.core).to(subject.dtype)
        return dropout(self.query_norm(query), self.dropout, self.training)

    def penalty(self, queries: Queries, answers: Tensor) -> Tensor:
        factors = (self.entities(queries.subject), *self.compute_relations(queries), self.entities(answers), self.core)
        norm_penalty = sum((len(factor) * mean_power(factor, 4)).sqrt() for factor in factors)
        time_penalty = mean_power(self.times.weight.diff(dim=0), 2)
        return self.norm_weight * norm_penalty / 3 + self.time_smoothing * time_penalty
