"""The one statement of which facts a query may see.

A query never sees a fact that answers it, nor such a fact's reciprocal. In a forecast it sees only the facts that
began before its step, and not how long they will last. Every lookup behaves as if the other facts had been deleted,
so a training fact cannot reveal itself, not even by occupying a slot of a window.
"""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from tkgc.models.inputs import Queries
from tkgc.models.ops.fact_index import FactIndex, KeyName
from tkgc.models.ops.indexing import expand_ranges, find_first_equal_rows, gather_last, search_sorted


class LookupResult(NamedTuple):
    """The facts [F] that a batch of L lookups found, the lookup [F] of each, and each key's visible facts [L]."""

    facts: Tensor
    lookups: Tensor
    totals: Tensor


class FactLogWeights(NamedTuple):
    """The log-weights [heads, F] that a model gave to `facts` [F] for `query` [F]; explanations differentiate them."""

    query: Tensor
    facts: Tensor
    log_weights: Tensor


class HistoryView:
    """A FactIndex as each query of a batch sees it.

    An interval is answered by the facts with the same two ends, and a point by the facts that hold at it.

    Args:
        index: The facts.
        queries: The batch, with its steps.
        excluded_rows: [B]. For each query, one more row of the index to hide.
        objects: [B]. Where the relation is asked for: only an answer with this object is hidden.
    """

    def __init__(
        self, index: FactIndex, queries: Queries, excluded_rows: Tensor | None = None, objects: Tensor | None = None
    ) -> None:
        self.index = index
        self.subject = queries.subject
        self.relation = queries.relation
        end_step = queries.step if queries.end_step is None else queries.end_step
        self.first_step = queries.step.minimum(end_step)
        self.last_step = queries.step.maximum(end_step)
        self.time_keys = index.to_time_keys(self.first_step)
        self.query_ids = torch.arange(len(queries), device=self.subject.device)
        self.recorded_weights: list[FactLogWeights] = []

        # Equal queries share one list of hidden facts, kept under the first of them. A hub's list can be very long.
        self.keys = index.compute_keys("subject_relation", self.subject, self.relation)
        columns = [
            self.keys,
            self.first_step,
            self.last_step,
            *(column for column in (excluded_rows, objects) if column is not None),
        ]
        self.group = find_first_equal_rows(columns)
        self.answered_group, self.answering_facts = self._find_answering_facts(queries.end_step is not None, objects)
        groups, facts = self.answered_group, self.answering_facts
        if excluded_rows is not None:
            groups = torch.cat([groups, self.group])
            facts = torch.cat([facts, index.row_to_fact[excluded_rows]])
        hidden = groups.repeat(2) * len(index) + torch.cat([facts, index.get_reciprocals(facts)])
        hidden = hidden.unique()
        self.hidden_group = hidden // len(index)
        self.hidden_facts = hidden % len(index)
        self._hidden_positions: dict[KeyName, Tensor] = {}

    def _find_answering_facts(self, is_interval: bool, objects: Tensor | None) -> tuple[Tensor, Tensor]:
        index = self.index
        key_name: KeyName = "subject_relation" if objects is None else "subject_object"
        keys = index.compute_keys(key_name, self.subject, self.relation, objects)
        sorted_index = index.get_sorted_index(key_name)
        bounds = sorted_index.find_bounds(keys, self.time_keys)
        start = bounds.now
        if index.has_intervals and not is_interval:
            start = sorted_index.find_bounds(keys, index.to_time_keys(self.first_step - index.max_duration)).now
        stop = bounds.now if index.past_only else bounds.later
        positions, query = expand_ranges(start, (stop - start) * (self.group == self.query_ids))
        facts = sorted_index.get_facts(positions)
        compare = torch.eq if is_interval else torch.ge
        is_answer = compare(index.last_step[facts], self.last_step[query]) & (
            index.relation[facts] == self.relation[query]
        )
        return query[is_answer], facts[is_answer]

    def get_answer_mask(self) -> Tensor:
        """Return a mask [B, entities] of the objects that the indexed facts give as answers to each query."""
        mask = torch.zeros(len(self.group), self.index.entity_count, dtype=torch.bool, device=self.group.device)
        mask[self.answered_group, self.index.object[self.answering_facts]] = True
        return mask[self.group]

    def find_nearest_facts(self, key_name: KeyName, query: Tensor, keys: Tensor, limit: int) -> LookupResult:
        """For each key [L], return up to `limit` visible facts around the time of its `query` [L]."""
        sorted_index = self.index.get_sorted_index(key_name)
        # Each group has a virtual copy of the sorted index. Renumbering the positions removes its hidden facts.
        hidden = self._get_hidden_positions(key_name)
        offsets = gather_last(self.group, query) * len(self.index)
        bounds = torch.stack(sorted_index.find_bounds(keys, gather_last(self.time_keys, query))) + offsets
        start, now, later, stop = bounds - torch.searchsorted(hidden, bounds)
        totals = (now if self.index.past_only else stop) - start
        counts = totals.clamp_max(limit)
        window_starts = ((now + later - counts) // 2).clamp(start, start + totals - counts)
        # Few windows have a hidden fact inside. The others shift back as a whole, without a search for each fact.
        renumbered_hidden = hidden - torch.arange(len(hidden), device=hidden.device)
        window_ends = torch.stack([window_starts, window_starts + counts - 1])
        first_shifts, last_shifts = torch.searchsorted(renumbered_hidden, window_ends, right=True)
        positions, lookups = expand_ranges(window_starts + first_shifts - offsets, counts)
        split_counts = counts * (first_shifts != last_shifts)
        split_rows, split_lookups = expand_ranges(counts.cumsum(0) - counts, split_counts)
        renumbered = positions[split_rows] + (offsets - first_shifts)[split_lookups]
        shifts = torch.searchsorted(renumbered_hidden, renumbered, right=True)
        positions[split_rows] += shifts - first_shifts[split_lookups]
        return LookupResult(sorted_index.get_facts(positions), lookups, totals)

    def _get_hidden_positions(self, key_name: KeyName) -> Tensor:
        if key_name not in self._hidden_positions:
            positions = self.index.get_sorted_index(key_name).get_positions(self.hidden_facts)
            self._hidden_positions[key_name] = (self.hidden_group * len(self.index) + positions).sort().values
        return self._hidden_positions[key_name]

    def get_last_steps(self, query: Tensor, facts: Tensor) -> Tensor:
        """Return the last step of each fact, as far as its query may know it."""
        last_steps = gather_last(self.index.last_step, facts)
        if not self.index.past_only:
            return last_steps
        return last_steps.minimum(gather_last(self.first_step, query) - 1)

    def count_visible_facts(self, query: Tensor, entity: Tensor) -> Tensor:
        """Return the number of facts of `entity` that `query` sees. The arguments broadcast."""
        keys, hidden_counts = self._hidden_degrees
        degrees = self._count_unmasked_facts(query, entity)
        if not len(keys):
            return degrees
        position, is_hidden = search_sorted(keys, self.group[query] * self.index.entity_count + entity)
        return degrees - hidden_counts[position * is_hidden] * is_hidden

    def compute_degree_features(self, ids: Tensor | None, transform: Callable[[Tensor], Tensor]) -> Tensor:
        """Return `transform` of the visible degrees [B, C] of the candidates `ids`, or of all entities."""
        if ids is not None:
            degrees = self.count_visible_facts(self.query_ids.unsqueeze(1), ids)
            return transform(degrees).expand(len(self.group), -1).contiguous()
        if self.index.past_only:
            time_keys, rows = self.time_keys.unique(return_inverse=True)
            features = transform(self.index.count_facts_before(time_keys)).index_select(0, rows)
        else:
            features = transform(self.index.degrees).repeat(len(self.group), 1)
        keys, hidden_counts = self._hidden_degrees
        group, entity = keys // self.index.entity_count, keys % self.index.entity_count
        features[group, entity] = transform(self._count_unmasked_facts(group, entity) - hidden_counts)
        repeated = self.query_ids[self.group != self.query_ids]
        return features.index_copy_(0, repeated, features[self.group[repeated]])

    def _count_unmasked_facts(self, query: Tensor, entity: Tensor) -> Tensor:
        if not self.index.past_only:
            return self.index.degrees[entity]
        bounds = self.index.get_sorted_index("subject").find_bounds(entity, self.time_keys[query])
        return bounds.now - bounds.start

    @cached_property
    def _hidden_degrees(self) -> tuple[Tensor, Tensor]:
        """Sorted keys `group * entities + entity`, and the number of that entity's facts hidden from that group."""
        # Facts are numbered in order of subject, so the keys are sorted already.
        keys = self.hidden_group * self.index.entity_count + self.index.subject[self.hidden_facts]
        return keys.unique_consecutive(return_counts=True)
