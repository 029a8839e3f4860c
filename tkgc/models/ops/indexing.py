"""Gathering from, searching in and numbering flat arrays."""

import torch
from torch import Tensor

_BLOCK_WIDTH = 64


def gather_last(values: Tensor, index: Tensor) -> Tensor:
    """Return `values[..., index]`, by the kernel that is fastest in both the forward and the backward pass."""
    return values.gather(-1, index.expand(*values.shape[:-1], -1))


def expand_ranges(starts: Tensor, counts: Tensor, total: int | None = None) -> tuple[Tensor, Tensor]:
    """Return the concatenated ranges `[starts[i], starts[i] + counts[i])`, and the `i` of each element.

    Passing `total`, the sum of `counts`, avoids a synchronization on a GPU.
    """
    range_ids = torch.repeat_interleave(counts, output_size=total)
    offsets = starts - counts.cumsum(0) + counts
    positions = torch.arange(len(range_ids), device=range_ids.device)
    return gather_last(offsets, range_ids).add_(positions), range_ids


def search_sorted(sorted_values: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return the insertion index of each target in `sorted_values`, and whether the target is present."""
    index = torch.searchsorted(sorted_values, targets.contiguous())
    if not len(sorted_values):
        return index, index < 0
    return index, sorted_values[index.clamp_max(len(sorted_values) - 1)] == targets


def invert_permutation(order: Tensor) -> Tensor:
    """Return the position of each index in the permutation `order`."""
    return torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))


def narrow_indices(indices: Tensor) -> Tensor:
    """Return `indices` as int32 where they fit, to halve the memory of a long-lived index."""
    return indices.int() if indices.max() < 2**31 else indices


def find_first_equal_rows(columns: list[Tensor]) -> Tensor:
    """Return, for each row of `columns`, the index of the first row with the same values in every column."""
    first_rows = torch.zeros_like(columns[0])
    for column in columns:
        ranks = torch.searchsorted(column.sort().values, column.contiguous())
        keys = first_rows * len(column) + ranks
        sorted_keys, order = keys.sort(stable=True)
        first_rows = order[torch.searchsorted(sorted_keys, keys)]
    return first_rows


def get_index_in_group(groups: Tensor) -> Tensor:
    """Return 0, 1, 2, ... within each run of equal values of the sorted `groups`."""
    counts = groups.bincount()
    group_starts = counts.cumsum(0) - counts
    return torch.arange(len(groups), device=groups.device) - group_starts[groups]


def select_top_scores(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return `scores.topk(count)`. In wide rows, only the blocks with the highest maxima are searched."""
    block_count = scores.shape[1] // _BLOCK_WIDTH
    if block_count < 4 * count:
        return scores.topk(count)
    blocks = scores[:, : block_count * _BLOCK_WIDTH].unflatten(1, (block_count, _BLOCK_WIDTH))
    top_blocks = blocks.amax(2).topk(count).indices  # [B, count]
    block_columns = top_blocks.unsqueeze(2) * _BLOCK_WIDTH + torch.arange(_BLOCK_WIDTH, device=scores.device)
    remainder = torch.arange(block_count * _BLOCK_WIDTH, scores.shape[1], device=scores.device)
    columns = torch.cat([block_columns.flatten(1), remainder.expand(len(scores), -1)], 1)
    values, index = scores.gather(1, columns).topk(count)
    return values, columns.gather(1, index)
