"""The weight of one fact for one query, in each of several heads.

    w_h = exp(A_h(r) · B_h[r'] + b_h[r'] + Σ_gaps K_h(r)[kind(r, r'), bucket(gap)])

r is the query's relation and r' the fact's. `kind` is the same relation, its reciprocal, or another. A point has one
gap, t' - t; intervals have four, from each end of the query to each end of the fact. tanh bounds each term.

Here and in the rest of echo, arrays are [feature, item]: gathers and segment sums are fastest along the last axis.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tkgc.models.ops.history_view import FactLogWeights, HistoryView
from tkgc.models.ops.indexing import gather_last

_MAX_EXACT_GAP = 8
_MAX_GAP = 8192
_BUCKETS_PER_DOUBLING = 2
_AFFINITY_RANK = 8
_KIND_COUNT = 3
# Without a bound, the products of rare relations drift until exp overflows.
_TIMING_BOUND = 12
_AFFINITY_BOUND = 5


def _create_bucket_table() -> Tensor:
    gaps = torch.arange(-_MAX_GAP, _MAX_GAP + 1, device="cpu")
    geometric = _MAX_EXACT_GAP + (_BUCKETS_PER_DOUBLING * (gaps.abs() / _MAX_EXACT_GAP).log2()).ceil()
    signed = torch.where(gaps.abs() <= _MAX_EXACT_GAP, gaps, geometric * gaps.sign()).long()
    return signed - signed[0]


BUCKET_TABLE = _create_bucket_table()
BUCKET_COUNT = int(BUCKET_TABLE[-1]) + 1


def to_buckets(gaps: Tensor, table: Tensor) -> Tensor:
    """Return the bucket of each signed gap: one for each gap up to 8 steps, then two for each doubling."""
    return gather_last(table, gaps.clamp(-_MAX_GAP, _MAX_GAP).add_(_MAX_GAP))


def create_decay_curves(head_count: int) -> Tensor:
    """Return initial log-weights [heads, buckets]: a decay with distance, at its own rate in each head."""
    rates = 0.6 * torch.linspace(0, 1, head_count).unsqueeze(1) ** 1.5
    return (-rates * (torch.arange(BUCKET_COUNT) - BUCKET_COUNT // 2).abs()).clamp_min(-9)


def clamp_smoothly(values: Tensor, bound: float) -> Tensor:
    """Return `values` compressed into (-bound, bound)."""
    return bound * (values / bound).tanh()


def _compute_bounded_table(bias: Tensor, left: Tensor, right: Tensor, bound: float) -> Tensor:
    """Return `clamp_smoothly(bias + left @ right, bound)` [heads, U, columns], in few passes over the result."""
    left = (left / bound).expand(len(right), -1, -1)
    return torch.baddbmm(bias / bound, left, right).tanh_() * bound


class BatchContext(NamedTuple):
    """What all lookups of a batch share. Its U distinct relations are embedded once."""

    view: HistoryView
    relation_vectors: Tensor  # [U, dim]
    relation_rows: Tensor  # [B], into the U relations
    kinds: Tensor  # [U, relations]: 1 for the same relation, 2 for its reciprocal, otherwise 0
    bucket_table: Tensor

    @classmethod
    def create(cls, view: HistoryView, relations: nn.Embedding) -> "BatchContext":
        """Return the context of the queries of `view`."""
        distinct, relation_rows = view.relation.unique(return_inverse=True)
        count = relations.num_embeddings
        distance = (torch.arange(count, device=distinct.device) - distinct.unsqueeze(1)).abs()
        kinds = (distance == 0) + 2 * (distance == count // 2)
        return cls(view, relations(distinct), relation_rows, kinds, BUCKET_TABLE.to(distinct.device))


class FactWeights(nn.Module):
    """Weighs facts by their time and, if `is_typed`, by their relation."""

    def __init__(self, relations: int, dim: int, heads: int, has_intervals: bool, is_typed: bool) -> None:
        super().__init__()
        self.is_typed = is_typed
        self.scale = dim**-0.5
        gap_count = 4 if has_intervals else 1
        timing = torch.zeros(gap_count, heads, 1, _KIND_COUNT if is_typed else 1, BUCKET_COUNT)
        timing[0] = create_decay_curves(heads).view(heads, 1, 1, -1)
        self.timing = nn.Parameter(timing.flatten(-2))
        self.timing_shift = nn.Parameter(torch.zeros(gap_count, heads, dim, self.timing.shape[-1]))
        if is_typed:  # A, B and b of the formula
            self.asked = nn.Parameter(0.3 * torch.randn(heads, dim, _AFFINITY_RANK))
            self.found = nn.Parameter(0.1 * torch.randn(heads, _AFFINITY_RANK, relations))
            self.found_bias = nn.Parameter(torch.zeros(heads, 1, relations))

    def forward(self, context: BatchContext, query: Tensor, facts: Tensor) -> Tensor:
        """Return the weights [heads, F] of `facts` [F] for `query` [F]."""
        view = context.view
        vectors = context.relation_vectors * self.scale
        timings = _compute_bounded_table(
            self.timing.flatten(0, 1), 0.3 * vectors, self.timing_shift.flatten(0, 1), _TIMING_BOUND
        )
        timings = timings.view(*self.timing.shape[:2], -1)  # [gaps, heads, U * kinds * buckets]
        rows = gather_last(context.relation_rows, query)
        offsets = rows * self.timing.shape[-1]
        terms = []
        if self.is_typed:
            affinity = _compute_bounded_table(self.found_bias, vectors @ self.asked, self.found, _AFFINITY_BOUND)
            cells = gather_last(view.index.relation, facts).add_(rows, alpha=affinity.shape[-1])
            offsets.add_(gather_last(context.kinds.flatten(), cells), alpha=BUCKET_COUNT)
            terms.append(gather_last(affinity.flatten(1), cells))
        for timing, gaps in zip(timings, self._compute_gaps(view, query, facts), strict=True):
            terms.append(gather_last(timing, to_buckets(gaps, context.bucket_table).add_(offsets)))
        log_weights = terms[0]
        for term in terms[1:]:
            log_weights = log_weights.add_(term)
        view.recorded_weights.append(FactLogWeights(query, facts, log_weights))
        return log_weights.exp()

    def _compute_gaps(self, view: HistoryView, query: Tensor, facts: Tensor) -> list[Tensor]:
        fact_start = gather_last(view.index.first_step, facts)
        query_start = gather_last(view.first_step, query)
        if len(self.timing) == 1:
            return [fact_start - query_start]
        fact_end = view.get_last_steps(query, facts)
        query_end = gather_last(view.last_step, query)
        return [fact_start - query_start, fact_end - query_end, fact_end - query_start, fact_start - query_end]
