"""BoxTE. Messner, Abboud and Ceylan, "Temporal Knowledge Graph Completion using Box Embeddings", AAAI 2022.

    x_s = tanh(p_s + b_o + αᵀK),  x_o = tanh(p_o + b_s + αᵀK)
    δ = a / W inside the box, and aW - (W - 1)(W - 1/W) / 2 outside, where a = |x - centre| and W = width + 1
    f = -sharpness · (‖δ(x_s, subject box)‖ + ‖δ(x_o, object box)‖)

An entity's row holds its position p and its bump b.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.models.algebra import mean_power
from tkgc.models.distances import compute_fused_distances
from tkgc.models.registry import register
from tkgc.models.scorer import Candidates, Queries, Scorer, TrainingGraph, embedding, rows_of
from tkgc.settings import Positive, Size, Weight


@register("boxte")
class BoxTE(Scorer):
    """A relation is two boxes. Each entity's point is translated by the other entity and by the time.

    Args:
        graph: The training graph.
        dim: The dimension of points and boxes.
        time_rank: The number of vectors for each time, which a relation combines linearly.
        time_smoothing: The weight of the fourth-power penalty on differences between consecutive times.
        sharpness: A factor on the score. It changes the loss but no rank.
    """

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 100,
        time_rank: Size = 2,
        time_smoothing: Weight = 0.1,
        sharpness: Positive = 1.0,
    ) -> None:
        super().__init__()
        std = 0.3 / dim**0.5
        self.entities = embedding(graph.entities, 2 * dim, std, sparse=True)
        self.centres = embedding(graph.relations, 2 * dim, std)
        self.shapes = embedding(graph.relations, 2 * dim, std)
        self.sizes = embedding(graph.relations, 2, std=0.5)
        self.times = embedding(graph.times, time_rank * dim, std)
        self.mixtures = embedding(graph.relations, time_rank)
        nn.init.normal_(self.mixtures.weight, 1.0, 0.1)
        self.dim = dim
        self.time_smoothing = time_smoothing
        self.sharpness = sharpness

    def get_vectors(self, table: nn.Embedding, ids: Tensor) -> Tensor:
        """Return the rows `ids` of `table` as vectors [B, vector count, dim]."""
        return table(ids).unflatten(1, (-1, self.dim))

    def encode(self, queries: Queries) -> Tensor:
        centre = self.get_vectors(self.centres, queries.relation)  # [B, 2, dim]
        shape = self.get_vectors(self.shapes, queries.relation).abs()
        size = 1 + F.elu(self.sizes(queries.relation)).unsqueeze(2)
        geometric_mean = (shape + 1e-8).log().mean(2, keepdim=True).exp()
        half_width = size * shape / geometric_mean
        lower = (centre - half_width).tanh()
        upper = (centre + half_width).tanh()

        mixture = self.mixtures(queries.relation).unsqueeze(2)  # [B, time_rank, 1]
        time_bump = (mixture * self.get_vectors(self.times, queries.time)).sum(1, keepdim=True)
        subject = (self.get_vectors(self.entities, queries.subject) + time_bump).tanh()

        width = upper - lower + 1
        inner_slope = 1 / width
        extra_slope = width - inner_slope
        offset = (1 - width) * extra_slope / 2
        return torch.stack([subject, (lower + upper) / 2, inner_slope, extra_slope, offset], 1).flatten(1)

    def table(self, ids: Tensor | None) -> Tensor:
        # Swap position and bump, to align them with the subject's bump and position.
        return rows_of(self.entities, ids).roll(self.dim, -1).tanh()

    def compare(self, queries: Queries, encoded: Tensor, candidates: Candidates) -> Tensor:
        return -self.sharpness * compute_fused_distances(_compute_box_distance, encoded, candidates.rows)

    def penalty(self, queries: Queries, answers: Tensor) -> Tensor:
        differences = self.times.weight.diff(dim=0).view(-1, self.dim)
        return self.time_smoothing * mean_power(differences, 4)


def _compute_box_distance(encoded: Tensor, rows: Tensor) -> Tensor:
    subject, centre, inner_slope, extra_slope, offset = encoded.chunk(5, -1)
    # tanh(x + y) = (tanh x + tanh y) / (1 + tanh x tanh y), so no tanh is computed for each pair.
    deviation = torch.addcdiv(-centre, subject + rows, (subject * rows).add_(1)).abs()  # [B, C, 2 dim]
    # The two linear pieces meet at the box's boundary, so the outer one is the inner one plus a hinge.
    distances = offset.addcmul(deviation, extra_slope).relu_().addcmul(deviation, inner_slope)
    return torch.linalg.vector_norm(distances.unflatten(-1, (2, -1)), dim=-1).sum(-1)
