"""ATiSE. Xu, Nayyeri, Alkhoury, Yazdi and Lehmann, "Temporal Knowledge Graph Completion Based on Time Series
Gaussian Embedding", ISWC 2020.

    μ(t) = x + t w + β ⊙ sin(2π t ω),  δ = μ_s - μ_o - μ_r,  V = v_s + v_o
    f = -¼ Σ_k [(V + δ²) / v_r + (v_r + δ²) / V - 2], the mean of the two KL divergences

A row holds x, w, β, ω and v. Time runs from 0 to 1, and a sigmoid keeps v between c and 100c.
"""

import math

import torch
from torch import Tensor

from tkgc.models.distances import blocked_in_time, compute_fused_distances, should_fuse
from tkgc.models.registry import register
from tkgc.models.scorer import Candidates, Queries, Scorer, TrainingGraph, embedding, rows_of
from tkgc.settings import Positive, Size


@register("atise")
class ATiSE(Scorer):
    """Entities and relations are Gaussians whose means follow a linear trend and a sinusoid.

    Args:
        graph: The training graph.
        dim: The dimension of each Gaussian.
        least_variance: The lower bound c of every variance.
        cycles: The standard deviation of the initial frequencies, in cycles over the whole timeline.
    """

    normalized_times: Tensor

    def __init__(
        self, graph: TrainingGraph, dim: Size = 100, least_variance: Positive = 0.003, cycles: Positive = 10.0
    ) -> None:
        super().__init__()
        self.register_buffer("normalized_times", graph.elapsed / graph.elapsed[-1].clamp_min(1), persistent=False)
        self.entities = embedding(graph.entities, 5 * dim, std=0.03, sparse=True)
        self.relations = embedding(graph.relations, 5 * dim, std=0.03)
        for table in (self.entities, self.relations):
            frequencies = table.weight.data.chunk(5, 1)[3]
            frequencies.normal_(std=cycles)
        self.least_variance = least_variance

    def constrain_rows(self, rows: Tensor) -> Tensor:
        """Convert the frequencies of `rows` [..., 5d] to radians and bound their variances."""
        base, trend, amplitude, frequency, variance = rows.chunk(5, -1)
        variance = self.least_variance * (1 + 99 * variance.sigmoid())
        return torch.cat([base, trend, amplitude, 2 * math.pi * frequency, variance], -1)

    def compute_gaussians(self, rows: Tensor, time: Tensor) -> Tensor:
        """Return the concatenated mean and variance [..., 2d] of constrained `rows` at the time ids `time`."""
        mean, variance = _compute_moments(rows, self.normalized_times[time].unsqueeze(-1))
        return torch.cat([mean, variance.expand_as(mean)], -1)

    def table(self, ids: Tensor | None) -> Tensor:
        return self.constrain_rows(rows_of(self.entities, ids))

    def encode(self, queries: Queries) -> Tensor:
        time = self.normalized_times[queries.time].unsqueeze(1)  # [B, 1]
        subject_mean, subject_variance = _compute_moments(self.table(queries.subject), time)
        relation_mean, relation_variance = _compute_moments(self.constrain_rows(self.relations(queries.relation)), time)
        return torch.cat([subject_mean - relation_mean, subject_variance, relation_variance], -1)

    def compare(self, queries: Queries, encoded: Tensor, candidates: Candidates) -> Tensor:
        if should_fuse(encoded, candidates.rows):
            time = self.normalized_times[queries.time].unsqueeze(1)
            return -compute_fused_distances(_compute_timed_divergence, torch.cat([encoded, time], 1), candidates.rows)
        return -blocked_in_time(
            lambda encoded, gaussians: _compute_divergence(encoded, *gaussians.chunk(2, -1)),
            self.compute_gaussians,
            queries.time,
            encoded,
            candidates.rows,
        )


def _compute_moments(rows: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
    base, trend, amplitude, frequency, variance = rows.chunk(5, -1)
    mean = base.addcmul(trend, time).addcmul(amplitude, (frequency * time).sin())
    return mean, variance


def _compute_divergence(encoded: Tensor, object_mean: Tensor, object_variance: Tensor) -> Tensor:
    expected_mean, subject_variance, relation_variance = encoded.chunk(3, -1)
    squared_error = (expected_mean - object_mean).square()  # [B, C, d]
    joint_variance = subject_variance + object_variance
    terms = (joint_variance + squared_error) / relation_variance
    terms = terms.addcdiv(relation_variance + squared_error, joint_variance)
    return terms.sum(-1) / 4 - object_mean.shape[-1] / 2


def _compute_timed_divergence(encoded: Tensor, rows: Tensor) -> Tensor:
    """The last column of `encoded` is the normalized time."""
    return _compute_divergence(encoded[..., :-1], *_compute_moments(rows, encoded[..., -1:]))
