"""The one ranking engine, for every model, target and device.

An answer's score is read from the same row of scores as the other candidates', and its rank is a count, so ranks are
exact. Nothing is sorted or masked, and the host does not synchronize with the device until the end.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from tkgc.models.base import BaseScorer
from tkgc.models.inputs import Queries
from tkgc.models.ops.indexing import invert_permutation
from tkgc.models.scorer import Scorer
from tkgc.ranking.filters import Filter
from tkgc.ranking.precision import require_finite, use_full_precision

DEFAULT_MEMORY_MB = 512
_MAX_BATCH_SIZES = {"cpu": 512, "cuda": 8192}
_MIN_ROW_WIDTH = 128
_FLOATS_IN_CACHE = 2**20
_COMPARISONS = (torch.gt, torch.ge)
_MAX_EXACT_FLOAT32_COUNT = 2**24


class Ranks(NamedTuple):
    """Each query's rank if its answer wins every tie, and if it loses every tie."""

    optimistic: Tensor
    pessimistic: Tensor


@dataclass(frozen=True)
class BlockShape:
    """The numbers of queries and of candidates that are scored at once."""

    queries: int
    candidates: int

    @classmethod
    def fit_budget(cls, memory_mb: float, scorer: BaseScorer, queries: Queries, candidate_count: int) -> "BlockShape":
        """Return the largest shape within `memory_mb`.

        Half of the budget is for two copies of the candidates' rows. The other half is for the queries' activations
        and, once those are freed, for the scores and their comparison.
        """
        quarter_floats = max(int(min(memory_mb * 2**20 / 16, 2**62)), 1)
        max_chunk_size = candidate_count
        if isinstance(scorer, Scorer):
            row_width = scorer.table(torch.zeros(1, dtype=torch.long, device=scorer.device)).shape[-1]
            max_chunk_size = quarter_floats // max(row_width, _MIN_ROW_WIDTH)
        chunk_count = _divide_up(candidate_count, min(max(max_chunk_size, 1), _MAX_EXACT_FLOAT32_COUNT))
        chunk_size = _divide_up(candidate_count, chunk_count)
        scored_count = scorer.entity_count if scorer.scores_all_entities else chunk_size
        floats_per_query = max(2 * scored_count, scorer.estimate_floats_per_query(queries[:1].to(scorer.device)))
        batch_size = max(2 * quarter_floats // floats_per_query, 1)
        return cls(min(batch_size, _MAX_BATCH_SIZES.get(scorer.device.type, 512)), chunk_size)


def compute_ranks(
    scorer: BaseScorer,
    queries: Queries,
    answers: Tensor,
    filter: Filter,
    candidates: Tensor,
    shape: BlockShape | None = None,
    memory_mb: float = DEFAULT_MEMORY_MB,
) -> Ranks:
    """Rank each answer among the sorted `candidates`, which must include it. Inputs and ranks are on the CPU."""
    if not len(queries):
        return Ranks(*torch.zeros(2, 0, dtype=torch.float64))
    with use_full_precision(scorer):
        shape = shape or BlockShape.fit_budget(memory_mb, scorer, queries, len(candidates))
        shape = BlockShape(shape.queries, min(shape.candidates, len(candidates)))
        # A query is scored against its answer's chunk first. Within a chunk, models share work among equal times.
        answer_chunks = torch.searchsorted(candidates, answers.contiguous()) // shape.candidates
        order = (queries.time if queries.step is None else queries.step).argsort(stable=True)
        order = order[answer_chunks[order].argsort(stable=True)]
        # Every chunk meets the same batches, since a query's rounding can depend on its position in the batch.
        chunk_bounds = [0, *answer_chunks.bincount().cumsum(0).tolist()]
        batches = [
            (answer_chunk, slice(start, min(start + shape.queries, stop)))
            for answer_chunk, (first, stop) in enumerate(pairwise(chunk_bounds))
            for start in range(first, stop, shape.queries)
        ]
        counter = _RankCounter(scorer, queries[order], answers[order], filter[order], candidates, shape)
        for has_answers in (True, False):
            for chunk in range(_divide_up(len(candidates), shape.candidates)):
                selected = [rows for answer_chunk, rows in batches if (answer_chunk == chunk) == has_answers]
                counter.count_chunk(chunk, selected, has_answers)
        return Ranks(*counter.get_ranks()[:, invert_permutation(order)])


def _divide_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


class _RankCounter:
    """Counts, for each query, the candidates that score above its answer and those that score no lower."""

    def __init__(
        self,
        scorer: BaseScorer,
        queries: Queries,
        answers: Tensor,
        filter: Filter,
        candidates: Tensor,
        shape: BlockShape,
    ) -> None:
        device = scorer.device
        self.scorer = scorer
        self.shape = shape
        short_filter, long_lists = filter.split_long_lists()
        self.host_filter = filter if long_lists else None
        self.filter_offsets = [0, *short_filter.counts.cumsum(0).tolist()]
        self.queries = queries.to(device)
        self.answers = answers.to(device)
        self.filter = short_filter.to(device)
        self.candidates = candidates.to(device)
        self.target_scores = torch.empty(len(answers), 1, dtype=torch.float64, device=device)
        self.higher_counts = torch.zeros(len(_COMPARISONS), len(answers), dtype=torch.long, device=device)
        self.filtered_counts = torch.zeros_like(self.higher_counts)
        self.max_magnitude = torch.zeros((), device=device)
        # On a CPU, a few rows at a time are compared while they are in the cache.
        self.tile_size = shape.queries
        if device.type == "cpu":
            self.tile_size = min(max(_FLOATS_IN_CACHE // shape.candidates, 1), shape.queries)
        self.comparison_buffer = torch.empty(min(self.tile_size, len(answers)) * shape.candidates, device=device)

    def count_chunk(self, chunk: int, batches: list[slice], has_answers: bool) -> None:
        if not batches:
            return
        # The last chunk overlaps the one before, since a kernel may round differently at another shape.
        nominal_stop = (chunk + 1) * self.shape.candidates
        stop = min(nominal_stop, len(self.candidates))
        overlap = nominal_stop - stop
        ids = self.candidates[stop - self.shape.candidates : stop]
        is_all_entities = len(ids) == self.scorer.entity_count
        score_queries = self.scorer.prepare_ranking(None if is_all_entities else ids, self.shape.queries)
        for rows in batches:
            scores = score_queries(self.queries[rows])
            scores = scores if scores.dtype == torch.float64 else scores.float()
            self._count_block(rows, scores[:, overlap:], ids[overlap:], has_answers)

    def get_ranks(self) -> Tensor:
        require_finite(self.max_magnitude)
        ranks = self.higher_counts.cpu() - self.filtered_counts.cpu().double() / self.filter.step_counts.cpu()
        ranks[0] += 1  # the pessimistic count already includes the answer itself
        return ranks

    def _count_block(self, rows: slice, scores: Tensor, ids: Tensor, has_answers: bool) -> None:
        answers = self.answers[rows]
        if has_answers:
            self.target_scores[rows] = scores.gather(1, torch.searchsorted(ids, answers).unsqueeze(1))
        target_scores = self.target_scores[rows].to(scores.dtype)
        for start in range(0, len(scores), self.tile_size):
            tile = slice(start, start + self.tile_size)
            self._count_higher(scores[tile], target_scores[tile], self.higher_counts[:, rows][:, tile])

        entry_count = self.filter_offsets[rows.stop] - self.filter_offsets[rows.start]
        query, candidate, step_counts = self.filter[rows].expand(entry_count)
        column = torch.searchsorted(ids, candidate).clamp_max(len(ids) - 1)
        step_counts = step_counts * ((ids[column] == candidate) & (candidate != answers[query]))
        filtered_scores = scores[query, column]
        filtered_targets = target_scores[query, 0]
        for counts, compare in zip(self.filtered_counts[:, rows], _COMPARISONS, strict=True):
            counts.index_add_(0, query, step_counts * compare(filtered_scores, filtered_targets))
        if self.host_filter is not None:
            for query, entries in self.host_filter[rows].split_long_lists()[1]:
                for tile_query in query.to(ids.device).split(
                    max(_FLOATS_IN_CACHE // (entries.stop - entries.start), 1)
                ):
                    self._count_long_list(rows.start + tile_query, entries, scores[tile_query], ids)

    def _count_long_list(self, query: Tensor, entries: slice, scores: Tensor, ids: Tensor) -> None:
        """Count the filtered candidates of `query` [Q], which share the filter's `entries`, in their `scores`."""
        candidate, step_counts = self.filter.expand_shared(query, entries)
        column = torch.searchsorted(ids, candidate).clamp_max(len(ids) - 1)
        is_filtered = (ids[column] == candidate) & (candidate != self.answers[query, None])  # [Q, F]
        filtered_scores = scores.index_select(1, column)
        target_scores = self.target_scores[query].to(scores.dtype)
        for counts, compare in zip(self.filtered_counts, _COMPARISONS, strict=True):
            is_counted = is_filtered & compare(filtered_scores, target_scores)
            counts.index_add_(0, query, (is_counted * step_counts).sum(1))

    def _count_higher(self, scores: Tensor, target_scores: Tensor, higher_counts: Tensor) -> None:
        lowest, highest = scores.aminmax()
        self.max_magnitude = self.max_magnitude.maximum(highest.maximum(-lowest))
        # Comparing into floats and summing those is several times faster than summing booleans.
        flags = self.comparison_buffer[: scores.numel()].view(scores.shape)
        for counts, compare in zip(higher_counts, _COMPARISONS, strict=True):
            counts += compare(scores, target_scores, out=flags).sum(1).long()
