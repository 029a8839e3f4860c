"""Reductions over segments of the last axis."""

from importlib.util import find_spec

import torch
from torch import Tensor

from tkgc.backends import import_pyg
from tkgc.models.ops.indexing import get_index_in_group

# Values are compared after rounding, so that equal candidates stay tied in a batch of any shape.
_RESOLUTION = 256
_RANGE = 2**19
_HAS_TORCH_SCATTER = find_spec("torch_scatter") is not None


def sum_segments(values: Tensor, segments: Tensor, count: int) -> Tensor:
    """Return the sums [..., count] of `values` [..., N] by their segment ids [N]."""
    return values.new_zeros(*values.shape[:-1], count).scatter_add_(-1, segments.expand_as(values), values)


def sum_contiguous_segments(values: Tensor, lengths: Tensor) -> Tensor:
    """Return the sums [features, S] of `values` [features, N] over consecutive segments of `lengths` [S]."""
    offsets = torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    if not _HAS_TORCH_SCATTER:  # PyG would make the same call, after two seconds of imports
        return torch.segment_reduce(values.T, "sum", offsets=offsets).T
    return import_pyg().utils.segment(values.T, offsets).T


def select_top_in_segments(segments: Tensor, values: Tensor, count: int) -> Tensor:
    """Return the ascending indices of each segment's `count` highest values.

    `segments` is sorted, and a tie goes to the lower index.
    """
    rounded = (values.detach() * _RESOLUTION).nan_to_num().clamp(1 - _RANGE, _RANGE - 1).round().long()
    order = (segments * 2 * _RANGE - rounded).argsort(stable=True)
    return order[get_index_in_group(segments) < count].sort().values
