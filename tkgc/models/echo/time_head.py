"""echo's answer to "when?": from how the facts of the pair and of its two entities lie around each candidate step."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from tkgc.models.echo.features import scale_counts
from tkgc.models.inputs import UNDATED_STEP
from tkgc.models.ops.fact_index import FactIndex, KeyName
from tkgc.models.ops.history_view import HistoryView
from tkgc.models.ops.indexing import expand_ranges, gather_last

_HEAD_COUNT = 3
_RANK = 8
_WIDTH = 32
_MAX_PAIR_FACTS = 1024
_MAX_ENTITY_FACTS = 64
_MAX_TRAINING_STEPS = 80
# Consecutive edges bound a range of gaps, from the candidate step to a fact.
_GAP_EDGES = (-128, -32, -16, -7, -3, -1, 0, 1, 2, 4, 8, 17, 33, 129)
_ACTIVITY_EDGES = (-15, -2, 0, 1, 3, 16)
_ACTIVITY_KEY_COUNT = 5


class HiddenFacts(NamedTuple):
    """Pairs of a query and a fact that it must not see."""

    query: Tensor
    facts: Tensor

    @classmethod
    def from_view(cls, view: HistoryView) -> "HiddenFacts":
        """Return what `view` hides, for each query and not only the first of its group."""
        starts, stops = torch.searchsorted(view.hidden_group, torch.stack([view.group, view.group + 1]))
        positions, query = expand_ranges(starts, stops - starts)
        return cls(query, view.hidden_facts[positions])


class EventSeries(nn.Module):
    """Weighs a key's facts by their relation and the query's, and sums them over ranges of gaps."""

    def __init__(self, key_name: KeyName, limit: int, relation_count: int, end_count: int) -> None:
        super().__init__()
        self.key_name = key_name
        self.limit = limit
        self.end_count = end_count
        self.feature_count = end_count * (_HEAD_COUNT + 1) * (len(_GAP_EDGES) - 1)
        self.query_vectors = nn.Parameter(0.3 * torch.randn(relation_count // 2, _HEAD_COUNT, _RANK))
        self.fact_vectors = nn.Parameter(0.3 * torch.randn(_RANK, relation_count))

    def forward(
        self, index: FactIndex, keys: Tensor, relation: Tensor, hidden: HiddenFacts | None, steps: Tensor
    ) -> Tensor:
        """Return features [B, features, T] of `steps` [T]."""
        facts, query = self._sample_facts(index, keys)
        if hidden is not None:
            is_visible = ~torch.isin(query * len(index) + facts, hidden.query * len(index) + hidden.facts)
            facts, query = facts[is_visible], query[is_visible]
        fact_relation = index.relation[facts]
        affinity = (self.query_vectors[relation] @ self.fact_vectors).transpose(0, 1)  # [heads, B, relations]
        weights = 2 * gather_last(affinity.flatten(1), query * index.relation_count + fact_relation).sigmoid()
        is_same = fact_relation == relation[query]
        weights = torch.cat([weights * ~is_same, is_same.unsqueeze(0).to(weights.dtype)])  # [heads + 1, facts]

        grid = index.event_steps
        series = []
        for fact_steps in (index.first_step, index.last_step)[: self.end_count]:
            cells = query * len(grid) + torch.searchsorted(grid, fact_steps[facts])
            series.append(weights.new_zeros(len(weights), len(keys) * len(grid)).index_add_(1, cells, weights))
        sums = _sum_over_gaps(torch.cat(series).view(-1, len(keys), len(grid)), grid, steps, _GAP_EDGES)
        return (0.5 * (4 * sums).log1p()).transpose(0, 1).flatten(1, 2)

    def _sample_facts(self, index: FactIndex, keys: Tensor) -> tuple[Tensor, Tensor]:
        """Return up to `limit` facts of each key, evenly spaced in order of time, and the query of each."""
        sorted_index = index.get_sorted_index(self.key_name)
        bounds = sorted_index.find_bounds(keys, torch.zeros_like(keys))
        totals = bounds.stop - bounds.start
        counts = totals.clamp_max(self.limit)
        offsets, query = expand_ranges(torch.zeros_like(counts), counts)
        return sorted_index.get_facts(bounds.start[query] + offsets * totals[query] // counts[query]), query


class TimeHead(nn.Module):
    """Scores each candidate step for a triple. An interval should score high at every step that it covers."""

    def __init__(self, relation_count: int, has_intervals: bool) -> None:
        super().__init__()
        end_count = 1 + has_intervals
        all_series = [EventSeries("subject_object", _MAX_PAIR_FACTS, relation_count, end_count)]
        # A lasting fact is dated by the other events in the lives of its entities.
        for _ in range(2 * has_intervals):
            all_series.append(EventSeries("subject", _MAX_ENTITY_FACTS, relation_count, end_count))
        self.series = nn.ModuleList(all_series)
        feature_count = sum(series.feature_count for series in all_series)
        self.input = nn.Linear(feature_count + _ACTIVITY_KEY_COUNT * (len(_ACTIVITY_EDGES) - 1), _WIDTH)
        self.relations = nn.Parameter(0.1 * torch.randn(relation_count // 2, _WIDTH))
        self.output = nn.Sequential(nn.ReLU(), nn.Linear(_WIDTH, _WIDTH), nn.ReLU(), nn.Linear(_WIDTH, 1, bias=False))

    def forward(self, index: FactIndex, triples: Tensor, steps: Tensor, hidden: HiddenFacts | None = None) -> Tensor:
        """Return the scores [B, T] of `steps` [T] for `triples` [B, 3]."""
        subject, relation, object_ = triples.T.contiguous()
        pair_keys = index.compute_keys("subject_object", subject, relation, object_)
        keyed_series = zip(self.series, (pair_keys, subject, object_), strict=False)
        features = [series(index, keys, relation, hidden, steps) for series, keys in keyed_series]
        features.append(scale_counts(_count_activity(index, triples, hidden, steps), features[0].dtype))
        inputs = self.input(torch.cat(features, 1).transpose(1, 2))  # [B, T, width]
        return self.output(inputs + self.relations[relation].unsqueeze(1))[..., 0]

    def compute_loss(self, view: HistoryView, objects: Tensor) -> Tensor:
        """Return the cross-entropy of the steps that each query's fact covers. `view` hides those facts."""
        index = view.index
        hidden = HiddenFacts.from_view(view)
        steps = index.event_steps[index.event_steps != UNDATED_STEP]
        if len(steps) > _MAX_TRAINING_STEPS:
            sample = steps[torch.randperm(len(steps), device=steps.device)[:_MAX_TRAINING_STEPS]]
            steps = torch.cat([sample, view.first_step[view.first_step != UNDATED_STEP]]).unique()
        scores = self(index, torch.stack([view.subject, view.relation, objects], 1), steps, hidden)
        is_covered = (view.first_step.unsqueeze(1) <= steps) & (steps <= view.last_step.unsqueeze(1))  # [B, T]
        losses = -(scores.log_softmax(1) * is_covered).sum(1) / is_covered.sum(1).clamp_min(1)
        return losses.mean()


def _count_activity(index: FactIndex, triples: Tensor, hidden: HiddenFacts | None, steps: Tensor) -> Tensor:
    """Return counts [B, features, T] of the facts of each entity, of each with the relation, and of the relation."""
    subject, relation, object_ = triples.T.contiguous()
    lookups: list[tuple[KeyName, Tensor, Tensor]] = [
        ("subject", subject, relation),
        ("subject", object_, relation),
        ("subject_relation", subject, relation),
        ("subject_relation", object_, relation + index.relation_count // 2),
        ("relation", subject, relation),
    ]
    series = []
    for key_name, entity, key_relation in lookups:
        keys = index.compute_keys(key_name, entity, key_relation)
        counts = index.count_facts_by_step(key_name, keys)
        if hidden is not None:
            query, facts = hidden
            has_key = index.compute_keys(key_name, index.subject[facts], index.relation[facts]) == keys[query]
            counts.index_put_((query, index.time_keys[facts].long() // 2), -has_key.long(), accumulate=True)
        series.append(counts)
    return _sum_over_gaps(torch.stack(series), index.steps, steps, _ACTIVITY_EDGES).transpose(0, 1).flatten(1, 2)


def _sum_over_gaps(series: Tensor, grid: Tensor, steps: Tensor, edges: tuple[int, ...]) -> Tensor:
    """Return the sums [..., ranges, T] of `series` [..., grid] between consecutive `edges` around each of `steps`."""
    bounds = torch.searchsorted(grid, steps + steps.new_tensor(edges).unsqueeze(1))  # [edges, T]
    cumulative = nn.functional.pad(series.cumsum(-1), (1, 0))
    return gather_last(cumulative, bounds.flatten()).unflatten(-1, bounds.shape).diff(dim=-2).clamp_min(0)
