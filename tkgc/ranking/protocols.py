"""How facts that hold over an interval become training examples, queries and filters.

The three protocols give figures that cannot be compared. On facts at points in time they coincide.
"""

from dataclasses import replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from tkgc.data.facts import Facts
from tkgc.data.time.timeline import Granularity, Timeline, expand_ranges
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.errors import TkgcError
from tkgc.ranking.filters import Spans

ProtocolName = Literal["endpoints", "averaged", "expanded"]
MAX_EXPANDED_ROWS = 50_000_000
_MIN_BIN_COUNT = 64


class Endpoints:
    """One query for each fact, scored at its start and its end. Only facts with the same two dates are filtered."""

    default_bin_size = 100
    bins_sparse_years = True
    queries_whole_intervals = True

    def __init__(self, facts: Facts, granularity: Granularity = "auto", bin_size: int = 0) -> None:
        self.facts = facts
        self.granularity = granularity
        self.bin_size = bin_size

    @cached_property
    def timeline(self) -> Timeline:
        """The timeline that this protocol trains on."""
        times = self.get_timeline_times()
        bin_size = self.bin_size or max(min(self.default_bin_size, len(times) // _MIN_BIN_COUNT), 1)
        timeline = Timeline.fit(times, self.facts.calendar, self.granularity, bin_size)
        has_year_intervals = self.granularity == "auto" and timeline == Timeline("year") and self.facts.has_intervals
        return timeline.with_bins(times, bin_size) if has_year_intervals and self.bins_sparse_years else timeline

    @property
    def has_interval_queries(self) -> bool:
        """Whether a query has an end as well as a start."""
        return self.queries_whole_intervals and self.facts.has_intervals

    @property
    def rows(self) -> Facts:
        """The facts of all splits, as this protocol ranks and filters them."""
        return self.facts

    @property
    def source_rows(self) -> IntArray:
        """The index in `facts` of each of `rows`."""
        return np.arange(len(self.facts))

    def get_timeline_times(self) -> IntArray:
        """Return the times that the timeline is fitted to."""
        return self.facts.get_split("train").known_times

    def get_query_times(self, rows: Facts) -> Spans:
        """Return the two times whose scores a query averages. An unknown end is replaced by the other one."""
        start = np.where(rows.start == UNKNOWN, rows.end, rows.start)
        end = np.where(rows.end == UNKNOWN, rows.start, rows.end)
        return start, end

    def get_extents(self, rows: Facts) -> Spans:
        """Return the first and last time at which training takes each fact to hold."""
        start, end = self.get_query_times(rows)
        return np.minimum(start, end), np.maximum(start, end)

    def create_examples(self) -> Facts:
        """Return the training rows. Each epoch trains on one time drawn from between a row's start and end."""
        rows = self.rows.get_split("train")
        start, end = self.get_query_times(rows)
        has_two_steps = np.flatnonzero(self.timeline.to_steps(start) != self.timeline.to_steps(end))
        times = np.concatenate([start, end[has_two_steps]])
        return replace(rows.take(np.concatenate([np.arange(len(rows)), has_two_steps])), start=times, end=times)

    def compute_time_keys(self) -> IntArray:
        """Return a small integer for each row. The time-aware filter matches rows whose keys are equal."""
        keys = pd.factorize(self.rows.start)[0]
        if self.rows.has_intervals:
            end_keys, distinct_ends = pd.factorize(self.rows.end)
            keys = pd.factorize(keys * len(distinct_ends) + end_keys)[0]
        return keys

    def compute_filter_spans(self) -> Spans | None:
        """Return the steps over which each row's filtered rank is averaged, or None if it is not."""
        return None


class _WholeInterval(Endpoints):
    """An unknown start is the earliest time of all, and an unknown end the latest."""

    queries_whole_intervals = False

    def fill_unknown_ends(self, rows: Facts) -> Spans:
        times = self.get_timeline_times()
        start = np.where(rows.start == UNKNOWN, times.min(), rows.start)
        end = np.where(rows.end == UNKNOWN, times.max(), rows.end)
        return start, end

    def get_extents(self, rows: Facts) -> Spans:
        start, end = self.fill_unknown_ends(rows)
        return start, np.maximum(start, end)


class Averaged(_WholeInterval):
    """One query for each fact, scored at its start. Its rank is the mean of the filtered ranks at each of its steps."""

    bins_sparse_years = False

    def get_query_times(self, rows: Facts) -> Spans:
        start = self.fill_unknown_ends(rows)[0]
        return start, start

    def create_examples(self) -> Facts:
        rows = self.rows.get_split("train")
        start, end = self.get_extents(rows)
        return replace(rows, start=start, end=end)

    def compute_time_keys(self) -> IntArray:
        return np.zeros(len(self.rows), np.int64)

    def compute_filter_spans(self) -> Spans:
        # The steps are those that hold a date, after one for unknown starts and before one for unknown ends.
        rows, to_steps = self.rows, self.timeline.to_steps
        dated_steps = np.unique(to_steps(rows.known_times))
        first = np.where(rows.start == UNKNOWN, 0, dated_steps.searchsorted(to_steps(rows.start)) + 1)
        last = dated_steps.searchsorted(to_steps(rows.end)) + 1
        return first, np.maximum(first, last)


class Expanded(_WholeInterval):
    """A fact becomes a point at each step that it covers, in every split, so long facts weigh more."""

    default_bin_size = 300

    def get_timeline_times(self) -> IntArray:
        return self.facts.known_times

    @cached_property
    def rows(self) -> Facts:
        steps, source_rows = self._expand_facts()
        times = self.timeline.to_times(steps)
        return replace(self.facts.take(source_rows), start=times, end=times)

    @property
    def source_rows(self) -> IntArray:
        return self._expand_facts()[1]

    def _expand_facts(self) -> tuple[IntArray, IntArray]:
        first, last = map(self.timeline.to_steps, self.fill_unknown_ends(self.facts))
        counts = np.maximum(last - first + 1, 0)
        if (row_count := counts.sum(dtype=float)) > MAX_EXPANDED_ROWS:
            raise TkgcError(
                f"protocol=expanded would make {row_count:,.0f} rows, over the limit of {MAX_EXPANDED_ROWS:,}; "
                "set a coarser granularity"
            )
        return expand_ranges(first, counts)


PROTOCOLS: dict[str, type[Endpoints]] = {"endpoints": Endpoints, "averaged": Averaged, "expanded": Expanded}
