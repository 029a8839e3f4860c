"""Scores that are distances. L2 becomes a matrix product; other distances run in blocks of bounded size."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from tkgc.models.ops.indexing import invert_permutation
from tkgc.models.ops.kernels import run_compiled
from tkgc.models.scorer import Candidates, Queries, Scorer, dot, rows_of

Norm = Literal["squared", "l2", "l1"]
Distance = Callable[[Tensor, Tensor], Tensor]
"""Maps encoded queries [B, 1, width] and candidate rows [B or 1, C, width] to distances [B, C]."""

_BLOCK_ELEMENTS = {"cpu": 2**18, "cuda": 2**26}
_MIN_BLOCK_QUERIES = 8
# Above this element count, training recomputes each block in the backward pass instead of storing it.
_MAX_STORED_ELEMENTS = 2**25
# Compilation takes seconds, so it is used only above these element counts. A training step repeats far more often.
_MIN_FUSED_ELEMENTS = {"training": 2**25, "ranking": 2**31}


def l1(points: Tensor, rows: Tensor) -> Tensor:
    """Return the L1 distance over the last dimension, with broadcasting."""
    difference = points - rows
    magnitude = difference.abs() if difference.requires_grad else difference.abs_()
    return magnitude.sum(-1)


def per_value(values: Tensor, encoded: Tensor, score: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
    """Call `score(value, rows)` once for each group of rows of `encoded` with equal `values` [B]. Keep row order."""
    sorted_values, order = values.sort(stable=True)
    distinct_values, counts = sorted_values.unique_consecutive(return_counts=True)
    groups = encoded.index_select(0, order).split(counts.tolist())
    scores = torch.cat([score(value, group) for value, group in zip(distinct_values, groups, strict=True)])
    return scores.index_select(0, invert_permutation(order))


def blocked(distance: Distance, encoded: Tensor, rows: Tensor) -> Tensor:
    """Return distances [B, C] from `encoded` [B, width] to `rows` [C, width] or [B, C, width], in bounded memory."""
    if rows.dim() == 3:
        return distance(encoded.unsqueeze(1), rows)
    pair_count = max(_BLOCK_ELEMENTS.get(rows.device.type, 2**18) // rows.shape[1], 1)
    query_count = min(len(encoded), max(pair_count // len(rows), _MIN_BLOCK_QUERIES))
    candidate_count = max(pair_count // query_count, 1)
    recomputes = torch.is_grad_enabled() and len(encoded) * rows.numel() > _MAX_STORED_ELEMENTS

    def compute_block(query_block: Tensor, candidate_block: Tensor) -> Tensor:
        if recomputes:  # a distance is deterministic, and saving the RNG state would prevent CUDA graph capture
            return checkpoint(distance, query_block, candidate_block, use_reentrant=False, preserve_rng_state=False)
        return distance(query_block, candidate_block)

    candidate_blocks = rows.unsqueeze(0).split(candidate_count, 1)
    row_blocks = [
        torch.cat([compute_block(query_block, candidate_block) for candidate_block in candidate_blocks], 1)
        for query_block in encoded.unsqueeze(1).split(query_count)
    ]
    return torch.cat(row_blocks)


def blocked_in_time(
    distance: Distance, at_time: Callable[[Tensor, Tensor], Tensor], times: Tensor, encoded: Tensor, rows: Tensor
) -> Tensor:
    """As `blocked`, for time-dependent candidates.

    Args:
        distance: The distance to the output of `at_time`.
        at_time: Maps candidate rows and broadcastable time ids to the rows at those times.
        times: The time id of each query [B].
        encoded: The encoded queries [B, width].
        rows: The candidate rows [C, width] or [B, C, width].
    """
    if rows.dim() == 3:
        return distance(encoded.unsqueeze(1), at_time(rows, times.unsqueeze(1)))
    if not torch.is_grad_enabled():
        return per_value(times, encoded, lambda time, group: blocked(distance, group, at_time(rows, time)))

    # A shuffled training batch has few queries for each time, so the time id is appended instead of grouping by it.
    def compute_distance(query_block: Tensor, candidate_block: Tensor) -> Tensor:
        return distance(query_block[..., :-1], at_time(candidate_block, query_block[..., -1].long()))

    return blocked(compute_distance, torch.cat([encoded, times.unsqueeze(1).to(encoded.dtype)], 1), rows)


def should_fuse(encoded: Tensor, rows: Tensor) -> bool:
    """Return whether `rows` are on a GPU, shared by all queries, and numerous enough to amortize a compilation."""
    minimum = _MIN_FUSED_ELEMENTS["training" if torch.is_grad_enabled() else "ranking"]
    return rows.is_cuda and rows.dim() == 2 and len(encoded) * rows.numel() >= minimum


def compute_fused_distances(distance: Distance, encoded: Tensor, rows: Tensor) -> Tensor:
    """As `blocked`, but compiled into fused kernels if `should_fuse`. `distance` must be pure and real-valued."""
    if should_fuse(encoded, rows):
        distances = run_compiled(distance, encoded.unsqueeze(1), rows.unsqueeze(0))
        if distances is not None:
            return distances
    return blocked(distance, encoded, rows)


class Translation(Scorer):
    """A model whose score is minus the distance from a query point to the candidate's embedding.

    A subclass sets `norm` and `entities`, and defines `point`. The squared distance is the dot product
    -|q - e|² = [2q, -|q|², -1] · [e, 1, |e|²].
    """

    norm: Norm

    def point(self, queries: Queries) -> Tensor:
        """Return the query points [B, width]."""
        raise NotImplementedError

    @property
    def is_dot_product(self) -> bool:
        return self.norm == "squared"

    def encode(self, queries: Queries) -> Tensor:
        points = self.point(queries)
        if self.norm == "l1":
            return points
        squared_norms = points.square().sum(-1, keepdim=True)
        return torch.cat([2 * points, -squared_norms, -torch.ones_like(squared_norms)], -1)

    def table(self, ids: Tensor | None) -> Tensor:
        points = rows_of(self.entities, ids)
        if self.norm == "l1":
            return points
        squared_norms = points.square().sum(-1, keepdim=True)
        return torch.cat([points, torch.ones_like(squared_norms), squared_norms], -1)

    def compare(self, queries: Queries, encoded: Tensor, candidates: Candidates) -> Tensor:
        if self.norm == "l1":
            return -compute_fused_distances(l1, encoded, candidates.rows)
        return self.from_squared(dot(encoded, candidates.rows))

    def from_squared(self, scores: Tensor) -> Tensor:
        """Convert negative squared distances to scores under `norm`."""
        if self.norm == "squared":
            return scores
        return -(-scores).clamp_min(1e-12).sqrt()
