"""From times to the steps that a model distinguishes."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd

from tkgc.data.time import timestamps
from tkgc.data.time.timestamps import SECONDS_PER_DAY, UNKNOWN, IntArray
from tkgc.errors import TkgcError

Granularity = Literal["auto", "day", "week", "month", "year", "bins"]

# `auto` coarsens until at most this many steps hold a fact: eleven years of days still fit.
MAX_STEPS = 5000
# Undated facts share one step, far from every other.
UNDATED = 2**62
_DAYS_FROM_MONDAY = 3  # 1 January 1970 was a Thursday
_FALLBACK_BIN_COUNT = 1000
_RECENT_BIN_COUNT = 10


@dataclass(frozen=True)
class Timeline:
    """Maps times to steps: equal ticks with gaps kept, optionally merged into bins.

    Attributes:
        unit: A calendar unit, or "step" for integer times.
        origin: For integer times, the time of tick 0.
        stride: For integer times, the length of a tick.
        edges: The first tick of each bin, or none.
        tail_width: The ticks in each step from the last edge on. With 0, the last bin takes all later times.
    """

    unit: str
    origin: int = 0
    stride: int = 1
    edges: tuple[int, ...] = ()
    tail_width: int = 0

    @classmethod
    def fit(cls, times: IntArray, calendar: bool, granularity: Granularity = "auto", bin_size: int = 0) -> "Timeline":
        """Return the timeline for the known `times`. With `bins`, each bin holds at least `bin_size` of them."""
        if not len(times):
            raise TkgcError("no training fact has a time")
        if granularity not in ("auto", "bins"):
            if not calendar:
                raise TkgcError(f"granularity={granularity} needs dates; give the steps an origin and a unit")
            return cls(granularity)
        distinct = pd.unique(times)
        if calendar:
            candidates = [cls(unit) for unit in _list_units_from_finest(times)]
        else:
            origin = int(distinct.min())
            candidates = [cls("step", origin, int(np.gcd.reduce(distinct - origin)) or 1)]
        if granularity == "bins":
            return candidates[0].with_bins(times, bin_size)
        for candidate in candidates:
            if len(pd.unique(candidate.to_steps(distinct))) <= MAX_STEPS:
                return candidate
        return candidates[-1].with_bins(times, max(len(times) // _FALLBACK_BIN_COUNT, 1))

    def with_bins(self, times: IntArray, bin_size: int) -> "Timeline":
        """Return bins that are filled in order with `bin_size` of `times` each; the last takes the remainder."""
        ticks, counts = np.unique(self.to_steps(times), return_counts=True)
        cumulative = counts.cumsum()
        edges = [int(ticks[0])]
        last = cumulative.searchsorted(bin_size)
        while last < len(ticks) and cumulative[-1] - cumulative[last] >= bin_size:
            edges.append(int(ticks[last]) + 1)
            last = cumulative.searchsorted(cumulative[last] + bin_size)
        return replace(self, edges=tuple(edges))

    def with_tail(self, times: IntArray) -> "Timeline":
        """Return bins that continue after the latest of `times`, at the mean width of the most recent ones."""
        if not self.edges:
            return self
        edges = (*self.edges, int(self.without_bins().to_steps(times.max(keepdims=True))[0]) + 1)
        recent_widths = np.diff(edges)[-_RECENT_BIN_COUNT:]
        return replace(self, edges=edges, tail_width=max(round(recent_widths.mean()), 1))

    def without_bins(self) -> "Timeline":
        """Return the timeline whose steps are this one's ticks."""
        return replace(self, edges=(), tail_width=0)

    def to_steps(self, times: IntArray) -> IntArray:
        """Return the step of each time, or UNDATED."""
        codes, distinct = pd.factorize(times)
        steps = ticks = self._to_ticks(np.where(distinct == UNKNOWN, 0, distinct))
        if self.edges:
            steps = np.maximum(np.searchsorted(self.edges, ticks, side="right") - 1, 0)
        if self.tail_width:
            steps += np.maximum(ticks - self.edges[-1], 0) // self.tail_width
        return np.where(distinct == UNKNOWN, UNDATED, steps)[codes]

    def to_times(self, steps: IntArray) -> IntArray:
        """Return the time at which each step begins."""
        ticks = np.where(steps == UNDATED, 0, steps)
        if self.edges:
            bins = np.minimum(ticks, len(self.edges) - 1)
            ticks = np.array(self.edges)[bins] + (ticks - bins) * self.tail_width
        match self.unit:
            case "step":
                times = self.origin + ticks * self.stride
            case "year":
                times = timestamps.pack(ticks)
            case "month":
                times = timestamps.from_months(ticks)
            case _:
                days = ticks * 7 - _DAYS_FROM_MONDAY if self.unit == "week" else ticks
                times = timestamps.from_seconds(days * SECONDS_PER_DAY)
        return np.where(steps == UNDATED, UNKNOWN, times)

    def to_dates(self, steps: IntArray) -> IntArray:
        """Return year, month and day [steps, 3]. Integer steps count as days, for models that need a date."""
        timeline = Timeline("day") if self.unit == "step" else self
        return np.stack(timestamps.unpack(timeline.to_times(steps))[:3], axis=1)

    def _to_ticks(self, times: IntArray) -> IntArray:
        match self.unit:
            case "step":
                return (times - self.origin) // self.stride
            case "year":
                return timestamps.unpack(times).year
            case "month":
                return timestamps.to_months(times)
            case "week":
                return (timestamps.to_days(times) + _DAYS_FROM_MONDAY) // 7
        return timestamps.to_days(times)


def _list_units_from_finest(times: IntArray) -> list[str]:
    """Return the calendar units, starting at the precision that most of `times` have."""
    parts = timestamps.unpack(times)
    if (parts.day > 0).mean() >= 0.5:
        return ["day", "week", "month", "year"]
    return ["month", "year"] if (parts.month > 0).mean() >= 0.5 else ["year"]


def find_nearest_steps(sorted_steps: IntArray, steps: IntArray) -> IntArray:
    """Return the index in `sorted_steps` of the nearest value to each of `steps`; of two, the earlier."""
    after = np.minimum(sorted_steps.searchsorted(steps), len(sorted_steps) - 1)
    before = np.maximum(after - 1, 0)
    return np.where(steps - sorted_steps[before] <= sorted_steps[after] - steps, before, after)


def expand_ranges(starts: IntArray, counts: IntArray) -> tuple[IntArray, IntArray]:
    """Return the concatenated ranges `[starts[i], starts[i] + counts[i])`, and the `i` of each element."""
    range_ids = np.repeat(np.arange(len(counts)), counts)
    offsets = starts - counts.cumsum() + counts
    return np.arange(len(range_ids)) + offsets[range_ids], range_ids
