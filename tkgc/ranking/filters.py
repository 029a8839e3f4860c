"""Which candidates of each query are true facts themselves, and so do not count against its answer."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tkgc.data.time.timestamps import IntArray
from tkgc.models.ops.indexing import expand_ranges

type Spans = tuple[IntArray, IntArray]

_MAX_EXPANDED_COUNT = 2048


@dataclass(frozen=True)
class Filter:
    """Query `i` filters `candidates[starts[i] : starts[i] + counts[i]]`.

    With spans, a candidate is filtered only for the steps of the query's span in which it is true.
    """

    starts: Tensor
    counts: Tensor
    candidates: Tensor
    query_spans: Tensor | None = None
    candidate_spans: Tensor | None = None

    @classmethod
    def create_empty(cls, query_count: int) -> "Filter":
        """Return a filter that removes no candidate."""
        zeros = torch.zeros(query_count, dtype=torch.long)
        return cls(zeros, zeros, zeros[:0])

    @classmethod
    def join(
        cls,
        query_keys: IntArray,
        fact_keys: IntArray,
        fact_answers: IntArray,
        query_spans: Spans | None = None,
        fact_spans: Spans | None = None,
    ) -> "Filter":
        """Match queries with the facts that share their key. Spans hold a first and a last step."""
        query_groups, distinct_keys = pd.factorize(query_keys)
        fact_groups = pd.Index(distinct_keys).get_indexer(fact_keys)
        is_matched = fact_groups >= 0
        answer_count = int(fact_answers.max(initial=0)) + 1
        pairs = fact_groups[is_matched] * answer_count + fact_answers[is_matched]
        spans: list[Tensor] = []
        if query_spans is None or fact_spans is None:
            pairs = np.sort(pd.unique(pairs))
        else:
            pairs, disjoint_spans = _remove_overlaps(pairs, fact_spans[0][is_matched], fact_spans[1][is_matched])
            spans = [torch.from_numpy(np.stack(bounds, 1)) for bounds in (query_spans, disjoint_spans)]
        counts = np.bincount(pairs // answer_count, minlength=len(distinct_keys))
        starts = counts.cumsum() - counts
        columns = starts[query_groups], counts[query_groups], pairs % answer_count
        return cls(*map(torch.from_numpy, columns), *spans)

    def __getitem__(self, rows: Tensor | slice) -> "Filter":
        spans = None if self.query_spans is None else self.query_spans[rows]
        return replace(self, starts=self.starts[rows], counts=self.counts[rows], query_spans=spans)

    def to(self, device: torch.device) -> "Filter":
        """Return the filter on `device`."""
        return replace(self, **{name: value.to(device) for name, value in vars(self).items() if value is not None})

    @property
    def step_counts(self) -> Tensor:
        """The number of steps that each query's rank is a mean over."""
        return torch.ones_like(self.counts) if self.query_spans is None else self.query_spans.diff()[:, 0] + 1

    def expand(self, total: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """Return the query, the candidate and the number of filtered steps of each entry. `total` is their number."""
        entries, query = expand_ranges(self.starts, self.counts, total)
        if self.query_spans is None or self.candidate_spans is None:
            return query, self.candidates[entries], torch.ones_like(query)
        return query, self.candidates[entries], _count_overlap(self.query_spans[query], self.candidate_spans[entries])

    def expand_shared(self, query: Tensor, entries: slice) -> tuple[Tensor, Tensor | int]:
        """Return the candidates [F] of the `entries` that all of `query` [Q] filter, and the filtered steps [Q, F]."""
        if self.query_spans is None or self.candidate_spans is None:
            return self.candidates[entries], 1
        return self.candidates[entries], _count_overlap(self.query_spans[query, None], self.candidate_spans[entries])

    def mask_scores(self, scores: Tensor, answers: Tensor) -> Tensor:
        """Return `scores` [B, all candidates] with -inf for those, other than `answers`, filtered at every step."""
        masked = scores.clone()
        short_filter, long_lists = self.split_long_lists()
        query, candidate, step_counts = short_filter.expand()
        is_masked = step_counts == self.step_counts[query]
        masked[query[is_masked], candidate[is_masked]] = -torch.inf
        for query, entries in long_lists:
            candidate, shared_step_counts = self.expand_shared(query, entries)
            is_masked = self.step_counts[query, None].eq(shared_step_counts)
            mask_counts = torch.zeros(len(query), scores.shape[1], dtype=torch.int32)  # a candidate may have many spans
            mask_counts.index_add_(1, candidate, is_masked.expand(-1, len(candidate)).int())
            masked[query] = masked[query].masked_fill(mask_counts > 0, -torch.inf)
        return masked.scatter_(1, answers.unsqueeze(1), scores.gather(1, answers.unsqueeze(1)))

    def split_long_lists(self) -> tuple["Filter", list[tuple[Tensor, slice]]]:
        """Return the filter without its long lists, and each of those as the queries that share it and its entries.

        A hub's queries share one list. Expanding it for each of them would take far more memory than their scores.
        """
        is_long = self.counts > _MAX_EXPANDED_COUNT
        long_lists = []
        for start in self.starts[is_long].unique().tolist():
            query = (is_long & (self.starts == start)).nonzero()[:, 0]
            long_lists.append((query, slice(start, start + int(self.counts[query[0]]))))
        return replace(self, counts=self.counts * ~is_long), long_lists


def _count_overlap(spans: Tensor, other_spans: Tensor) -> Tensor:
    """Return the number of steps in both spans [..., 2], which broadcast."""
    first = torch.maximum(spans[..., 0], other_spans[..., 0])
    last = torch.minimum(spans[..., 1], other_spans[..., 1])
    return (last - first + 1).clamp_min(0)


def _remove_overlaps(pairs: IntArray, first: IntArray, last: IntArray) -> tuple[IntArray, Spans]:
    """Sort by pair, and trim each span to begin after the pair's earlier ones, so that no step is filtered twice."""
    order = np.lexsort((first, pairs))
    pairs, first, last = pairs[order], first[order], last[order]
    covered_until = pd.Series(last).groupby(pairs).cummax().groupby(pairs).shift(fill_value=-1).to_numpy()
    return pairs, (np.maximum(first, covered_until + 1), last)
