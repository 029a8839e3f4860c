"""Facts sorted for lookup by a key and a time, in memory proportional to their number."""

from typing import NamedTuple

import torch
from torch import Tensor

from tkgc.models.ops.indexing import expand_ranges, gather_last, invert_permutation, narrow_indices, search_sorted


class Bounds(NamedTuple):
    """Positions in a SortedIndex: a key's facts are [start, stop), and those at the queried time [now, later)."""

    start: Tensor
    now: Tensor
    later: Tensor
    stop: Tensor


class SortedIndex:
    """Facts in order of key, then of time.

    Args:
        keys: [facts]. The key of each fact.
        time_keys: [facts]. The time of each fact, as an integer below `time_key_count`.
        time_order: [facts]. The facts in order of `time_keys`.
        time_key_count: An upper bound of the time keys.
    """

    def __init__(self, keys: Tensor, time_keys: Tensor, time_order: Tensor, time_key_count: int) -> None:
        self.time_key_count = time_key_count
        keys, facts = keys[time_order].sort(stable=True)
        facts = time_order[facts].long()
        self._facts = narrow_indices(facts)
        self._positions = narrow_indices(invert_permutation(facts))
        self.keys, self.key_starts = _find_runs(keys)
        key_ids = torch.repeat_interleave(self.key_starts.diff()).long()
        # A cell is a distinct pair of key and time.
        self.cells, self.cell_starts = _find_runs(key_ids.mul_(time_key_count).add_(time_keys[facts]))

    def get_facts(self, positions: Tensor) -> Tensor:
        """Return the fact at each position."""
        return gather_last(self._facts, positions).long()

    def get_positions(self, facts: Tensor) -> Tensor:
        """Return the position of each fact."""
        return gather_last(self._positions, facts).long()

    def find_bounds(self, keys: Tensor, time_keys: Tensor) -> Bounds:
        """Return the bounds of each key around its time. The arguments broadcast."""
        key_ids, has_key = search_sorted(self.keys, keys)
        cell_ids, has_cell = search_sorted(self.cells, key_ids * self.time_key_count + time_keys)
        start = self.key_starts[key_ids].long()
        stop = self.key_starts[key_ids + has_key].long()
        now = self.cell_starts[cell_ids].minimum(stop)
        later = self.cell_starts[cell_ids + has_cell].minimum(stop)
        return Bounds(start, now, later, stop)

    def list_cells(self, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return, for each time at which one of `keys` has facts, that key's index, the time key and their number."""
        key_ids, has_key = search_sorted(self.keys, keys)
        first, stop = torch.searchsorted(self.cells, torch.stack([key_ids, key_ids + has_key]) * self.time_key_count)
        cell_ids, query = expand_ranges(first, stop - first)
        lengths = self.cell_starts[cell_ids + 1] - self.cell_starts[cell_ids]
        return query, self.cells[cell_ids] % self.time_key_count, lengths.long()


def _find_runs(sorted_values: Tensor) -> tuple[Tensor, Tensor]:
    """Return the distinct values, and the start of each one's run followed by the total length.

    `unique_consecutive` would raise a large run's peak memory by a seventh.
    """
    is_start = torch.ones(len(sorted_values) + 1, dtype=torch.bool, device=sorted_values.device)
    is_start[1:-1] = sorted_values[1:] != sorted_values[:-1]
    starts = is_start.nonzero()[:, 0]
    return sorted_values[starts[:-1]], narrow_indices(starts)
