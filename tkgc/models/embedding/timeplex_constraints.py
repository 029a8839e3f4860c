"""TimePlex's two terms that read the training facts, with G(x) = exp(-(x - μ)² / 2v) and μ, v measured on them.

Recurrence: w_r G(gap to the nearest other time of the same triple) + b_r, or 0 if there is none.
Pair: for the subject and for the object, a softmax-weighted mean of G(t' - t) + b over the entity's other facts.

A training fact of the scored triple that holds at the query's time is the scored fact itself, and is left out.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.models.ops.indexing import expand_ranges, search_sorted
from tkgc.models.scorer import Queries, TrainingGraph

_MIN_VARIANCE = 0.01


class _KnownTriples(NamedTuple):
    """The K distinct (query, candidate) pairs that occur in training, and their F training facts."""

    rows: Tensor
    """The query of each triple [K]."""
    columns: Tensor
    """The candidate of each triple [K]."""
    triple_index: Tensor
    """The triple of each fact [F]."""
    gaps: Tensor
    """Each fact's start minus its query's time [F]."""
    is_scored_fact: Tensor
    """Whether each fact holds at its query's time [F]."""


class TemporalConstraints(nn.Module):
    """The weighted sum of the recurrence and pair terms. A term with weight 0 is omitted."""

    keys: Tensor
    facts: Tensor
    elapsed: Tensor

    def __init__(self, graph: TrainingGraph, recurrence_weight: float, pair_weight: float) -> None:
        super().__init__()
        facts = graph.facts.unique(dim=0)  # sorted by subject, relation, object and time
        _register_buffers(self, facts=facts, keys=facts[:, 0] * graph.relations + facts[:, 1], elapsed=graph.elapsed)
        self.relation_count = graph.relations
        self.recurrence = RecurrenceTerm(graph, facts) if recurrence_weight else None
        self.pair = PairTerm(graph, facts) if pair_weight else None
        self.recurrence_weight = recurrence_weight
        self.pair_weight = pair_weight

    def forward(self, queries: Queries, ids: Tensor) -> Tensor:
        """Return scores [B, C] for candidate `ids` [C] or [B, C]."""
        entities, columns = ids.unique(return_inverse=True)
        with torch.autocast(ids.device.type, enabled=False):
            triples = self._find_known_triples(queries, entities)
            scores = self.elapsed.new_zeros(len(queries), len(entities))
            if self.pair is not None:
                scores = self.pair_weight * self.pair(queries, entities, triples)
            if self.recurrence is not None:
                recurrence_scores = self.recurrence_weight * self.recurrence(queries, triples)
                scores = scores.index_put((triples.rows, triples.columns), recurrence_scores, accumulate=True)
        return scores.gather(1, columns.expand(len(queries), -1))

    def _find_known_triples(self, queries: Queries, entities: Tensor) -> _KnownTriples:
        keys = queries.subject * self.relation_count + queries.relation
        starts = torch.searchsorted(self.keys, keys)
        stops = torch.searchsorted(self.keys, keys, right=True)
        fact_index, rows = expand_ranges(starts, stops - starts)
        columns, is_candidate = search_sorted(entities, self.facts[fact_index, 2])
        facts = self.facts[fact_index[is_candidate]]
        rows = rows[is_candidate]
        triple_keys, triple_index = (rows * len(entities) + columns[is_candidate]).unique(return_inverse=True)

        query_times = self.elapsed[queries.time[rows]]
        gaps = self.elapsed[facts[:, 3]] - query_times
        is_scored_fact = (gaps <= 0) & (query_times <= self.elapsed[facts[:, 4]])
        return _KnownTriples(
            triple_keys // len(entities), triple_keys % len(entities), triple_index, gaps, is_scored_fact
        )


class RecurrenceTerm(nn.Module):
    """Scores each known triple by the gap to its nearest other occurrence."""

    mean: Tensor
    variance: Tensor

    def __init__(self, graph: TrainingGraph, facts: Tensor) -> None:
        super().__init__()
        gaps = graph.elapsed[facts[:, 3]].double().diff()
        is_repeat = (facts[1:, :3] == facts[:-1, :3]).all(1) & (gaps > 0)
        relations = facts[1:, 1][is_repeat]
        power_sums = [relations.bincount(gaps[is_repeat] ** power, graph.relations) for power in range(3)]
        _register_buffers(self, **_fit_gaussian(*power_sums))
        self.scale = nn.Parameter(torch.ones(graph.relations))
        self.bias = nn.Parameter(torch.full((graph.relations,), -0.1))

    def forward(self, queries: Queries, triples: _KnownTriples) -> Tensor:
        """Return a score for each of `triples` [K]."""
        gaps = triples.gaps.abs().masked_fill(triples.is_scored_fact, torch.inf)
        min_gaps = gaps.new_full(triples.rows.shape, torch.inf).scatter_reduce(0, triples.triple_index, gaps, "amin")
        relation = queries.relation[triples.rows]
        density = _compute_density(min_gaps, self.mean[relation], self.variance[relation])
        scores = self.scale.index_select(0, relation) * density + self.bias.index_select(0, relation)
        return scores * min_gaps.isfinite()


class PairTerm(nn.Module):
    """Scores an entity by the times of its other facts. Tables are indexed [other relation, query relation]."""

    mean: Tensor
    variance: Tensor
    is_observed: Tensor
    counts: Tensor
    relation_times: Tensor
    relation_time_index: Tensor
    offsets: Tensor
    elapsed: Tensor

    def __init__(self, graph: TrainingGraph, facts: Tensor) -> None:
        super().__init__()
        facts = facts[facts[:, 2].argsort(stable=True)]  # grouped by object
        times = graph.elapsed[facts[:, 3]].double()
        keys = facts[:, 2] * graph.relations + facts[:, 1]
        counts, sums, square_sums = (  # each [entities, relations]
            keys.bincount(times**power, graph.entities * graph.relations).view(graph.entities, -1) for power in range(3)
        )
        # Power sums of t' - t over the ordered pairs of distinct facts with the same object.
        pair_counts = counts.T @ counts - counts.sum(0).diag()
        gap_sums = sums.T @ counts - counts.T @ sums
        gap_square_sums = square_sums.T @ counts + counts.T @ square_sums - 2 * sums.T @ sums
        relation_times, relation_time_index = facts[:, [1, 3]].unique(dim=0, return_inverse=True)
        degrees = counts.sum(1).long()
        _register_buffers(
            self,
            **_fit_gaussian(pair_counts, gap_sums, gap_square_sums),
            is_observed=pair_counts > 0,
            counts=counts.float(),
            elapsed=graph.elapsed,
            relation_times=relation_times,
            relation_time_index=relation_time_index,
            offsets=degrees.cumsum(0) - degrees,
        )
        self.attention = nn.Parameter(torch.full(pair_counts.shape, 0.1))
        self.bias = nn.Parameter(torch.full(pair_counts.shape, -0.2))

    def forward(self, queries: Queries, entities: Tensor, triples: _KnownTriples) -> Tensor:
        """Return scores [B, len(entities)]: the sum of the object's side and the subject's."""
        object_scores, known_object_scores = self._score_side(
            queries.relation, queries.time, entities, triples.columns, triples
        )
        # An entity's facts as subject are the reciprocals of its facts as object.
        relation_count = len(self.bias)
        inverse_relation = (queries.relation + relation_count // 2) % relation_count
        subjects, subject_columns = queries.subject.unique(return_inverse=True)
        subject_scores, known_subject_scores = self._score_side(
            inverse_relation, queries.time, subjects, subject_columns[triples.rows], triples
        )
        scores = object_scores + subject_scores.gather(1, subject_columns.unsqueeze(1))
        return scores.index_put((triples.rows, triples.columns), known_object_scores + known_subject_scores)

    def _score_side(
        self, relation: Tensor, time: Tensor, entities: Tensor, columns: Tensor, triples: _KnownTriples
    ) -> tuple[Tensor, Tensor]:
        """Return scores [B, len(entities)], and those of `triples` [K] at `columns` without the scored facts."""
        sums, weights, degrees = self._sum_over_facts(relation, time, entities)

        triple_relation = relation[triples.rows]  # [K]
        excluded = triples.triple_index[triples.is_scored_fact]
        excluded_relation = triple_relation[excluded]
        densities = self._compute_densities(triples.gaps[triples.is_scored_fact], excluded_relation, excluded_relation)
        excluded_densities = densities.new_zeros(len(triples.rows)).index_add(0, excluded, densities)
        excluded_counts = excluded.bincount(minlength=len(triples.rows))

        attention = self.attention.exp().diagonal().index_select(0, triple_relation)
        bias = self.bias.diagonal().index_select(0, triple_relation)
        remaining_sums = sums[triples.rows, columns] - attention * (excluded_densities + excluded_counts * bias)
        remaining_weights = weights[triples.rows, columns] - attention * excluded_counts
        known_scores = _compute_mean(remaining_sums, remaining_weights, degrees[columns] - excluded_counts)
        return _compute_mean(sums, weights, degrees), known_scores

    def _compute_densities(self, gaps: Tensor, other_relation: Tensor, relation: Tensor) -> Tensor:
        index = other_relation, relation
        return _compute_density(gaps, self.mean[index], self.variance[index]) * self.is_observed[index]

    def _sum_over_facts(self, relation: Tensor, time: Tensor, entities: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the weighted sums and the weights [B, len(entities)], and each entity's fact count."""
        time_count = len(self.elapsed)
        query_keys, query_index = (relation * time_count + time).unique(return_inverse=True)  # [Q]
        relation = query_keys // time_count
        time = query_keys % time_count

        counts = self.counts[entities]  # [entities, relations]
        degrees = counts.sum(1).long()
        fact_index, _ = expand_ranges(self.offsets[entities], degrees)
        distinct_index, inverse = self.relation_time_index[fact_index].unique(return_inverse=True)  # [D]
        other_relation, other_time = self.relation_times[distinct_index].T

        attention = self.attention.exp().index_select(1, relation)  # [relations, Q]
        bias = self.bias.index_select(1, relation)
        gaps = self.elapsed[other_time].unsqueeze(1) - self.elapsed[time]  # [D, Q]
        densities = self._compute_densities(gaps, other_relation.unsqueeze(1), relation)
        weighted_densities = attention.index_select(0, other_relation) * densities
        density_sums = F.embedding_bag(inverse, weighted_densities, degrees.cumsum(0) - degrees, mode="sum")
        sums = density_sums.T + (attention * bias).T @ counts.T  # [Q, entities]
        weights = attention.T @ counts.T
        return sums.index_select(0, query_index), weights.index_select(0, query_index), degrees


def _register_buffers(module: nn.Module, **tensors: Tensor) -> None:
    for name, tensor in tensors.items():
        module.register_buffer(name, tensor, persistent=False)


def _fit_gaussian(counts: Tensor, sums: Tensor, square_sums: Tensor) -> dict[str, Tensor]:
    counts = counts.clamp_min(1)
    mean = sums / counts
    variance = (square_sums / counts - mean**2).clamp_min(_MIN_VARIANCE)
    return {"mean": mean.float(), "variance": variance.float()}


def _compute_density(values: Tensor, mean: Tensor, variance: Tensor) -> Tensor:
    """The Gaussian density without its normalizing constant."""
    return torch.exp(-((values - mean) ** 2) / (2 * variance))


def _compute_mean(sums: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """The weighted mean, or 0 where `counts` is 0."""
    return sums / weights.where(counts > 0, torch.inf)
