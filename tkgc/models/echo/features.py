"""Sparse features of (query, candidate) pairs."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from tkgc.models.ops.indexing import gather_last, search_sorted
from tkgc.models.ops.segments import sum_segments


def scale_sums(sums: Tensor) -> Tensor:
    """Return roughly the logarithm of summed weights, but 0 where there is no evidence."""
    return (100 * sums).log1p().mul_(0.3)


def scale_counts(counts: Tensor, dtype: torch.dtype) -> Tensor:
    """Return integer `counts` as features of about unit size."""
    return counts.to(dtype, copy=True).log1p_().div_(2)


class SparseFeatures(NamedTuple):
    """Sorted, distinct keys [K] of the form `query * entities + candidate`, and their values [features, K]."""

    keys: Tensor
    values: Tensor

    @classmethod
    def sum_duplicates(cls, keys: Tensor, values: Tensor) -> "SparseFeatures":
        """Return the sum of `values` for each distinct key."""
        distinct_keys, key_ids = keys.unique(return_inverse=True)
        return cls(distinct_keys, sum_segments(values, key_ids, len(distinct_keys)))

    @classmethod
    def concatenate(cls, parts: Sequence["SparseFeatures"]) -> "SparseFeatures":
        """Return every part's features for the union of their keys, with 0 where a part lacks the key."""
        keys, key_ids = torch.cat([part.keys for part in parts]).unique(return_inverse=True)
        part_key_ids = key_ids.split([len(part.keys) for part in parts])
        values = [sum_segments(part.values, ids, len(keys)) for part, ids in zip(parts, part_key_ids, strict=True)]
        return cls(keys, torch.cat(values))

    def add_to(self, scores: Tensor, ids: Tensor | None, entity_count: int) -> Tensor:
        """Add the single feature to the `scores` [B, C] of the candidates `ids`, or of all entities, in place."""
        if ids is None:
            cells = self.keys // entity_count, self.keys % entity_count
            return scores.index_put_(cells, self.values[0], accumulate=True)
        query = torch.arange(len(scores), device=ids.device).unsqueeze(1)
        position, is_present = search_sorted(self.keys, query * entity_count + ids)
        values = gather_last(self.values[0], position[is_present])
        return scores.index_put_(is_present.nonzero(as_tuple=True), values, accumulate=True)
