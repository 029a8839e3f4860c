"""The queries, candidates and filter for each slot that can be ranked: entities, relations or times."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from tkgc.data.time import timestamps
from tkgc.data.time.timestamps import UNKNOWN, BoolArray, IntArray
from tkgc.errors import TkgcError
from tkgc.models.base import BaseScorer
from tkgc.models.inputs import Queries
from tkgc.ranking import score_blocks
from tkgc.ranking.engine import compute_ranks
from tkgc.ranking.filters import Filter
from tkgc.ranking.function_scorer import FunctionScorer
from tkgc.ranking.metrics import SIDES
from tkgc.ranking.protocols import Endpoints
from tkgc.ranking.score_blocks import ScoreBlocks
from tkgc.ranking.task import Task, add_inverse_facts


class Target:
    """The queries that some facts give when one slot is left open.

    Args:
        task: The data.
        protocol: How its intervals are ranked.
        is_selected: [facts]. Which of the task's facts to rank.
        filter_name: "time", "static" or "raw".
        sample: If positive, the number of queries to keep, always the same ones.
        candidate_names: If given, the only entities to rank among.

    Attributes:
        rows: [Q]. The index of each query's fact in `protocol.rows`.
        sides: [Q]. The open slot, as an index into SIDES.
        answers: [Q]. The index of the true candidate.
    """

    rows: IntArray
    sides: IntArray
    queries: Queries
    answers: Tensor
    filter: Filter

    def __init__(
        self,
        task: Task,
        protocol: Endpoints,
        is_selected: BoolArray,
        filter_name: str,
        sample: int = 0,
        candidate_names: Sequence[str] | None = None,
    ) -> None:
        self.task = task
        self.protocol = protocol
        self.filter_name = filter_name
        self.sample = sample
        self.candidate_names = candidate_names
        self.create_queries(is_selected[protocol.source_rows])

    def create_queries(self, is_selected: BoolArray) -> None:
        """Set the attributes from a mask of the protocol's rows."""
        raise NotImplementedError

    def iterate_scores(self, scorer: BaseScorer, queries: slice) -> ScoreBlocks:
        """Yield the scores of all candidates for a slice of the queries."""
        raise NotImplementedError

    def get_candidate_names(self, ids: IntArray) -> ArrayLike:
        """Return the name of each candidate."""
        raise NotImplementedError

    def rank(self, scorer: BaseScorer, queries: slice, memory_mb: float) -> Tensor:
        """Return the optimistic and pessimistic ranks [2, Q] of a slice of the queries."""
        answers, filter = self.answers[queries], self.filter[queries]
        ranks = torch.empty(2, len(answers), dtype=torch.float64)
        for rows, scores in self.iterate_scores(scorer, queries):
            ranks[:, rows.cpu()] = rank_block(scores.cpu(), answers[rows.cpu()], filter[rows.cpu()])
        return ranks

    def predict_top(self, scorer: BaseScorer) -> tuple[ArrayLike, ArrayLike]:
        """Return the name and score of each query's best candidate that is not filtered."""
        top_ids = torch.empty_like(self.answers)
        top_scores = torch.empty(len(top_ids), dtype=torch.float64)
        for rows, scores in self.iterate_scores(scorer, slice(None)):
            rows = rows.cpu()
            values, ids = self.filter[rows].mask_scores(scores.cpu(), self.answers[rows]).max(1)
            top_scores[rows], top_ids[rows] = values.double(), ids
        return self.get_candidate_names(top_ids.numpy()), top_scores.numpy()

    def _draw_sample(self, selected: IntArray) -> IntArray:
        if not 0 < self.sample < len(selected):
            return selected
        return np.sort(np.random.default_rng(0).choice(selected, self.sample, replace=False))

    def _create_timed_queries(self, subject: IntArray, relation: IntArray) -> Queries:
        start, end = self.protocol.get_query_times(self.protocol.rows.take(self.rows))
        return self.task.create_queries(subject, relation, start, end if self.protocol.has_interval_queries else None)

    def _create_filter(self, keys: IntArray, answers: IntArray, selected: IntArray, by_time: bool = True) -> Filter:
        """`keys` and `answers` cover the protocol's rows once, or twice with reciprocals."""
        if self.filter_name == "raw":
            return Filter.create_empty(len(selected))
        if self.filter_name == "static" or not by_time:
            return Filter.join(keys[selected], keys, answers)
        repeat_count = len(keys) // len(self.protocol.rows)
        time_keys = np.tile(self.protocol.compute_time_keys(), repeat_count)
        keys = keys * (time_keys.max() + 1) + time_keys
        if (spans := self.protocol.compute_filter_spans()) is None:
            return Filter.join(keys[selected], keys, answers)
        first, last = np.tile(spans, repeat_count)
        return Filter.join(keys[selected], keys, answers, (first[selected], last[selected]), (first, last))


class EntityTarget(Target):
    """Two queries for each fact: for its object, and through the reciprocal relation for its subject."""

    def create_queries(self, is_selected: BoolArray) -> None:
        facts = self.protocol.rows
        subject, relation, answers = add_inverse_facts(facts)
        selected = np.flatnonzero(np.tile(is_selected, 2))
        self.candidates = torch.arange(len(facts.entities))
        if self.candidate_names is not None:
            self.candidates = torch.from_numpy(np.unique(facts.get_ids("entity", self.candidate_names)))
            selected = selected[np.isin(answers[selected], self.candidates.numpy())]
            if not len(selected):
                raise TkgcError("no fact to be ranked has one of the candidates as its answer")
        selected = self._draw_sample(selected)
        self.rows = selected % len(facts)
        self.sides = selected // len(facts)
        self.queries = self._create_timed_queries(subject[selected], relation[selected])
        self.answers = torch.from_numpy(answers[selected])
        self.filter = self._create_filter(subject * self.task.graph.relations + relation, answers, selected)

    def rank(self, scorer: BaseScorer, queries: slice, memory_mb: float) -> Tensor:
        inputs = self.queries[queries], self.answers[queries], self.filter[queries]
        return torch.stack(compute_ranks(scorer, *inputs, self.candidates, memory_mb=memory_mb))

    def iterate_scores(self, scorer: BaseScorer, queries: slice) -> ScoreBlocks:
        is_excluded = torch.ones(scorer.entity_count, dtype=torch.bool).index_fill_(0, self.candidates, False)
        for rows, scores in score_blocks.iterate_entity_scores(scorer, self.queries[queries]):
            yield rows, scores.masked_fill(is_excluded.to(scores.device), -torch.inf)

    def get_candidate_names(self, ids: IntArray) -> ArrayLike:
        return self.task.facts.get_names("entity", ids)


class RelationTarget(Target):
    """One query for each fact: which relation leads from its subject to its object at its time."""

    def create_queries(self, is_selected: BoolArray) -> None:
        facts = self.protocol.rows
        self.rows = self._draw_sample(np.flatnonzero(is_selected))
        self.sides = np.full(len(self.rows), SIDES.index("relation"))
        self.queries = self._create_timed_queries(facts.subject[self.rows], np.zeros_like(self.rows))
        self.objects = torch.from_numpy(facts.object[self.rows])
        self.answers = torch.from_numpy(facts.relation[self.rows])
        self.filter = self._create_filter(facts.subject * len(facts.entities) + facts.object, facts.relation, self.rows)

    def iterate_scores(self, scorer: BaseScorer, queries: slice) -> ScoreBlocks:
        relation_count = len(self.task.facts.relations)
        return score_blocks.iterate_relation_scores(
            scorer, self.queries[queries], self.objects[queries], relation_count
        )

    def get_candidate_names(self, ids: IntArray) -> ArrayLike:
        return self.task.facts.get_names("relation", ids)


class TimeTarget(Target):
    """One query for each fact with known ends: when it starts, among the unbinned steps that hold a date.

    Attributes:
        ticks: [T]. The candidates, as steps of the timeline without its bins.
        true_ticks: [Q, 2]. The first and last tick of each query's fact.
    """

    def create_queries(self, is_selected: BoolArray) -> None:
        facts = self.protocol.rows
        self.timeline = self.task.timeline.without_bins()
        self.ticks = np.unique(self.timeline.to_steps(pd.unique(facts.known_times)))
        start_ticks, end_ticks = map(self.timeline.to_steps, (facts.start, facts.end))
        is_closed = (facts.start != UNKNOWN) & (facts.end != UNKNOWN) & (start_ticks <= end_ticks)
        self.rows = self._draw_sample(np.flatnonzero(is_selected & is_closed))
        self.sides = np.full(len(self.rows), SIDES.index("time"))
        self.true_ticks = np.stack([start_ticks[self.rows], end_ticks[self.rows]], 1)
        placeholder_times = np.full(len(self.rows), UNKNOWN)  # a model must not be told the answer
        self.queries = self.task.create_queries(facts.subject[self.rows], facts.relation[self.rows], placeholder_times)
        self.objects = torch.from_numpy(facts.object[self.rows])
        answers = self.ticks.searchsorted(start_ticks).clip(max=len(self.ticks) - 1)
        self.answers = torch.from_numpy(answers[self.rows])
        triples = (facts.subject * len(facts.relations) + facts.relation) * len(facts.entities) + facts.object
        triples = np.where(facts.start == UNKNOWN, -1, triples)
        self.filter = self._create_filter(triples, answers, self.rows, by_time=False)

    def iterate_scores(self, scorer: BaseScorer, queries: slice) -> ScoreBlocks:
        candidates = self.task.encode_times(self.timeline.to_times(self.ticks))
        return score_blocks.iterate_time_scores(scorer, self.queries[queries], self.objects[queries], *candidates)

    def get_candidate_names(self, ids: IntArray) -> ArrayLike:
        return timestamps.format_times(self.timeline.to_times(self.ticks[ids]), self.task.facts.calendar)


TARGETS: dict[str, type[Target]] = {"entity": EntityTarget, "relation": RelationTarget, "time": TimeTarget}


def rank_block(scores: Tensor, answers: Tensor, filter: Filter) -> Tensor:
    """Return the optimistic and pessimistic ranks [2, B] of `answers` in a block of `scores` [B, candidates]."""
    rows = torch.arange(len(scores))
    lookup = FunctionScorer(lambda queries: scores[queries.subject], scores.shape[1])
    return torch.stack(compute_ranks(lookup, Queries(rows, rows, rows), answers, filter, torch.arange(scores.shape[1])))
