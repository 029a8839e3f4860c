"""DE-SimplE. Goel, Kazemi, Brubaker and Poupart, "Diachronic Embedding for Temporal Knowledge Graph Completion",
AAAI 2020.

    role(e, t) = [static ; Σ_{u ∈ year, month, day} a_u ⊙ sin(u ω_u + φ_u)], for the roles head and tail
    f = (⟨head(s, t), r, tail(o, t)⟩ + ⟨head(o, t), r', tail(s, t)⟩) / 2

A row holds both roles side by side: the static parts, then a, ω and φ for each of year, month and day.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from tkgc.models.algebra import dropout
from tkgc.models.distances import per_value
from tkgc.models.registry import register
from tkgc.models.scorer import Candidates, Queries, Scorer, TrainingGraph, dot, embedding
from tkgc.settings import Fraction, Size


class _Sinusoid(NamedTuple):
    amplitude: Tensor
    frequency: Tensor
    phase: Tensor

    def evaluate_at(self, value: Tensor) -> Tensor:
        return self.amplitude * self.phase.addcmul(self.frequency, value).sin()

    def compute_scores(self, value: Tensor, vectors: Tensor) -> Tensor:
        return dot(vectors, self.evaluate_at(value))


@register("de-simple")
class DESimplE(Scorer):
    """SimplE in which a part of each entity embedding is a sum of sinusoids of year, month and day.

    Args:
        graph: The training graph.
        dim: The dimension of each of an entity's two roles.
        timed_share: The fraction of `dim` that depends on the date.
        dropout: The dropout probability of the query vector.
    """

    dates: Tensor

    def __init__(
        self, graph: TrainingGraph, dim: Size = 100, timed_share: Fraction = 0.32, dropout: Fraction = 0.4
    ) -> None:
        super().__init__()
        timed_dim = max(round(dim * timed_share), 1)
        self.static_width = 2 * (dim - timed_dim)
        self.timed_width = 2 * timed_dim
        # Counting years from the first one only shifts φ, and keeps the gradient of ω from scaling with the year.
        dates = graph.dates - graph.dates[0] * torch.tensor([1, 0, 0])
        self.register_buffer("dates", dates.float(), persistent=False)
        self.entities = embedding(graph.entities, self.static_width + 9 * self.timed_width, std=0.1, sparse=True)
        self.relations = embedding(graph.relations, 2 * dim, std=0.3)
        self.dropout = dropout

    def split_rows(self, rows: Tensor) -> tuple[Tensor, list[_Sinusoid]]:
        """Return the static part of entity `rows`, and their sinusoids for year, month and day."""
        static, *parameters = rows.split([self.static_width, *[self.timed_width] * 9], -1)
        return static, [_Sinusoid(*parameters[start : start + 3]) for start in (0, 3, 6)]

    def embed_at_dates(self, rows: Tensor, dates: Tensor) -> Tensor:
        """Return the embeddings [..., 2 dim] of entity `rows` at `dates` [..., 3]."""
        static, sinusoids = self.split_rows(rows)
        year, month, day = map(_Sinusoid.evaluate_at, sinusoids, dates.split(1, -1))
        return torch.cat([static, year + month + day], -1)

    def encode(self, queries: Queries) -> Tensor:
        subject = self.embed_at_dates(self.entities(queries.subject), self.dates[queries.time])
        # Swap the roles: the subject's head multiplies the object's tail, and its tail the object's head.
        parts = subject.split([self.static_width, self.timed_width], 1)
        swapped = torch.cat([part.roll(part.shape[1] // 2, 1) for part in parts], 1)
        return dropout(swapped * self.relations(queries.relation) / 2, self.dropout, self.training)

    def compare(self, queries: Queries, encoded: Tensor, candidates: Candidates) -> Tensor:
        dates = self.dates[queries.time]  # [B, 3]
        if candidates.rows.dim() == 3:
            return dot(encoded, self.embed_at_dates(candidates.rows, dates.unsqueeze(1)))
        static, sinusoids = self.split_rows(candidates.rows)
        static_query, timed_query = encoded.split([self.static_width, self.timed_width], 1)
        scores = dot(static_query, static)
        # A batch has many dates, but few years, and at most 12 months and 31 days.
        for sinusoid, values in zip(sinusoids, dates.T, strict=True):
            scores = scores + per_value(values, timed_query, sinusoid.compute_scores)
        return scores
