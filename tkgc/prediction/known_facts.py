"""Finding the facts that match a query at its exact time, which a model's steps would blur."""

import numpy as np

from tkgc.data.facts import Facts
from tkgc.data.time.timeline import expand_ranges
from tkgc.data.time.timestamps import UNKNOWN, IntArray
from tkgc.prediction.queries import OBJECT, RELATION, SUBJECT, TIME


class KnownFacts:
    """Looks up `facts` by all slots but one. Each ordering is built on first use."""

    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self.ids = (facts.subject, facts.relation, facts.object)
        self._orderings: dict[int, tuple[IntArray, IntArray, IntArray]] = {}
        self._starts, self._start_ranks = np.unique(facts.start, return_inverse=True)
        # For each distinct start, the latest end of the facts that began by then.
        latest_ends = np.full(len(self._starts), UNKNOWN)
        np.maximum.at(latest_ends, self._start_ranks, facts.get_upper_bounds(facts.end))
        self._latest_ends = np.maximum.accumulate(latest_ends)

    def find_matches(self, slots: IntArray, open_slot: int) -> tuple[IntArray, IntArray]:
        """Return pairs of a row of `slots` [Q, 4] and a fact that agrees with it in every slot but `open_slot`."""
        distinct_keys, cells, order = self._get_ordering(open_slot)
        keys = self._compute_keys(tuple(slots.T[:TIME]), open_slot)
        key_ids = distinct_keys.searchsorted(keys)
        has_key = np.append(distinct_keys, -1)[key_ids] == keys
        times = slots[:, TIME]
        first_rank: IntArray | int = 0
        stop_rank: IntArray | int = len(self._starts)
        if open_slot != TIME:
            first_rank = self._latest_ends.searchsorted(times)
            stop_rank = self._starts.searchsorted(self.facts.get_upper_bounds(times), side="right")
        starts = cells.searchsorted(key_ids * len(self._starts) + first_rank)
        stops = cells.searchsorted(key_ids * len(self._starts) + stop_rank)
        positions, rows = expand_ranges(starts, np.maximum(stops - starts, 0) * has_key)
        matches = order[positions]
        if open_slot == TIME:
            return rows, matches
        holds = self.facts.take(matches).overlaps_window(times[rows], times[rows])
        return rows[holds], matches[holds]

    def _get_ordering(self, open_slot: int) -> tuple[IntArray, IntArray, IntArray]:
        if open_slot not in self._orderings:
            distinct_keys, key_ids = np.unique(self._compute_keys(self.ids, open_slot), return_inverse=True)
            cells = key_ids * len(self._starts) + self._start_ranks
            order = cells.argsort()
            self._orderings[open_slot] = distinct_keys, cells[order], order
        return self._orderings[open_slot]

    def _compute_keys(self, ids: tuple[IntArray, ...], open_slot: int) -> IntArray:
        subject, relation, object_ = (ids[slot] * (slot != open_slot) for slot in (SUBJECT, RELATION, OBJECT))
        return (subject * len(self.facts.relations) + relation) * len(self.facts.entities) + object_
