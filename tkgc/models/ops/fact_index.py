"""The one index of the facts that a model reads. `history_view` says which of them each query may see."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from tkgc.models.inputs import move_undated_first
from tkgc.models.ops.indexing import invert_permutation, narrow_indices, search_sorted
from tkgc.models.ops.sorted_index import SortedIndex

type KeyName = Literal["subject", "relation", "subject_relation", "subject_object"]


class FactIndex:
    """Facts and their reciprocals, sorted on first use by each kind of key.

    Facts are numbered in a canonical order, so that a full window holds the same facts however they were listed.

    Args:
        columns: Subject, relation, object, first step and last step of the facts, then of their reciprocals.
        entity_count: The number of entities.
        relation_count: The number of relations, reciprocals included.
        past_only: Whether a query sees only the facts that began before its step.
    """

    def __init__(self, columns: Sequence[Tensor], entity_count: int, relation_count: int, past_only: bool) -> None:
        self.entity_count = entity_count
        self.relation_count = relation_count
        self.past_only = past_only
        subject, relation, object_, first_step, last_step = columns
        rows = last_step.argsort(stable=True)
        rows = rows[relation[rows].argsort(stable=True)]
        rows = rows[(subject * entity_count + object_)[rows].argsort(stable=True)]
        self.fact_to_row = narrow_indices(rows)
        self.row_to_fact = narrow_indices(invert_permutation(rows))
        self.subject = subject[rows]
        self.relation = relation[rows]
        self.object = object_[rows]
        self.first_step = move_undated_first(first_step[rows])
        self.has_intervals = not last_step.equal(first_step)
        self.last_step = move_undated_first(last_step[rows]) if self.has_intervals else self.first_step
        self.max_duration = int((self.last_step - self.first_step).max())
        self.degrees = self.subject.bincount(minlength=entity_count)
        self.steps, step_counts = self.first_step.unique(return_counts=True)
        self.step_starts = torch.cat([step_counts.new_zeros(1), step_counts.cumsum(0)])
        """Where each of `steps` starts in `time_order`, followed by the number of facts."""
        self.time_keys = narrow_indices(self.to_time_keys(self.first_step))
        self.time_order = narrow_indices(self.time_keys.argsort(stable=True))
        self._sorted_indices: dict[KeyName, SortedIndex] = {}

    def __len__(self) -> int:
        return len(self.subject)

    def get_sorted_index(self, key_name: KeyName) -> SortedIndex:
        """Return the facts sorted by the key `key_name`, then by time."""
        if key_name not in self._sorted_indices:
            keys = self.compute_keys(key_name, self.subject, self.relation, self.object)
            time_key_count = 2 * len(self.steps) + 1
            self._sorted_indices[key_name] = SortedIndex(keys, self.time_keys, self.time_order, time_key_count)
        return self._sorted_indices[key_name]

    def compute_keys(
        self, key_name: KeyName, subject: Tensor, relation: Tensor, object_: Tensor | None = None
    ) -> Tensor:
        """Return the keys of the kind `key_name` for these ids."""
        if key_name == "subject_relation":
            return subject * self.relation_count + relation
        if key_name == "subject_object":
            assert object_ is not None
            return subject * self.entity_count + object_
        return subject if key_name == "subject" else relation

    def to_time_keys(self, steps: Tensor) -> Tensor:
        """Return small integers in the order of `steps`: odd where a fact begins, and even between those steps."""
        index, is_present = search_sorted(self.steps, steps)
        return 2 * index + is_present

    def get_reciprocals(self, facts: Tensor) -> Tensor:
        """Return the reciprocal of each fact."""
        rows = (self.fact_to_row[facts].long() + len(self) // 2) % len(self)
        return self.row_to_fact[rows].long()

    def count_facts_before(self, time_keys: Tensor) -> Tensor:
        """Return each entity's number of facts [K, entities] that began before each of the sorted `time_keys` [K]."""
        bounds = self.step_starts[time_keys // 2]
        lengths = bounds.diff(prepend=bounds.new_zeros(1))
        cells = torch.repeat_interleave(torch.arange(len(bounds), device=bounds.device) * self.entity_count, lengths)
        cells += self._subjects_by_time[: len(cells)]
        counts = cells.bincount(minlength=len(bounds) * self.entity_count).view(len(bounds), -1)
        return counts.cumsum(0, dtype=torch.int32)

    def count_facts_by_step(self, key_name: KeyName, keys: Tensor) -> Tensor:
        """Return the number of facts [B, steps] of each of `keys` [B] that begin at each of `steps`."""
        query, time_keys, lengths = self.get_sorted_index(key_name).list_cells(keys)
        return lengths.new_zeros(len(keys), len(self.steps)).index_put_((query, time_keys // 2), lengths)

    @cached_property
    def event_steps(self) -> Tensor:
        """The sorted steps at which a fact begins or ends."""
        return torch.cat([self.steps, self.last_step.unique()]).unique()

    @cached_property
    def _subjects_by_time(self) -> Tensor:
        return self.subject[self.time_order]
