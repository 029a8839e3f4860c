"""The base class of graph models, which read facts when they score."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tkgc.errors import TkgcError
from tkgc.models.base import BaseScorer, ScoreCandidates, ScoreQueries, select_candidates
from tkgc.models.history import FactStore, GraphHistory
from tkgc.models.inputs import Queries, TrainingGraph, move_undated_first
from tkgc.models.ops.history_view import HistoryView
from tkgc.models.ops.indexing import invert_permutation


class GraphScorer(BaseScorer):
    """The base class of graph models. Define `score_queries`, and usually `encode_history`.

    Args:
        graph: The training graph. Further keyword parameters of a subclass are its settings.

    Attributes:
        entity_count: The number of entities.
        relation_count: The number of relations, reciprocals included.
        forecasts: Whether the task is a forecast. A training batch is then one step.
    """

    reads_history = True
    masks_per_query = False
    """Whether the model applies the visibility rule to each query itself, so that a batch may mix steps."""
    _time_steps: Tensor

    def __init__(self, graph: TrainingGraph) -> None:
        super().__init__()
        self.relation_count = graph.relations
        self.forecasts = graph.forecasts
        self.register_buffer("_time_steps", move_undated_first(graph.steps), persistent=False)
        columns = [*graph.facts.T[:3], *graph.steps[graph.facts.T[3:]]]
        self._store = FactStore(columns, graph.entity_names, graph.relation_names, graph.timeline, graph.forecasts)

    def encode_history(self, history: GraphHistory) -> Any:
        """Return any state, computed once for all the queries that may see the same facts. By default, `history`."""
        return history

    def score_queries(self, state: Any, queries: Queries) -> Tensor:
        """Return the scores [len(queries), entity_count]. A query's scores must not depend on the other queries."""
        raise NotImplementedError(f"{type(self).__name__} must define score_queries")

    def get_history(self, queries: Queries) -> GraphHistory:
        """Return what the batch `queries` may see, for use in `compute_loss`. A forecast must be of one step."""
        queries = queries.with_steps(self._time_steps)
        step = int(_get_first_steps(queries).min()) if self.forecasts else None
        hidden_facts = None
        index = self._store.get_index(self.device)
        if self.training and (index.has_intervals or not self.forecasts):
            hidden_facts = HistoryView(index, queries).hidden_facts
        return GraphHistory(self._store, self.device, step, hidden_facts)

    @property
    def entity_count(self) -> int:
        return len(self._store.entity_names)

    @property
    def supports_new_entities(self) -> bool:
        """Whether facts may name entities that training did not know: true if no tensor has a row for each."""
        return not any(self.entity_count in tensor.shape for tensor in (*self.parameters(), *self.buffers()))

    def with_history(self, columns: Sequence[Tensor], entity_names: list[str]) -> Self:
        """Return a model that shares these weights and reads other facts, given as the columns of a `FactStore`."""
        return self.with_store(replace(self._store, columns=columns, entity_names=entity_names))

    def with_store(self, store: FactStore) -> Self:
        """Return a model that shares these weights and reads `store`."""
        other = copy.copy(self)
        other._store = store
        return other

    def prepare_ranking(self, ids: Tensor | None, batch_size: int | None = None) -> ScoreQueries:
        @lru_cache(maxsize=1)  # batches arrive in order of step
        def encode_step(step: int | None) -> Any:
            return self.encode_history(GraphHistory(self._store, self.device, step))

        def score_step(queries: Queries, step: int | None) -> Tensor:
            state = self.encode_history(self.get_history(queries)) if self.training else encode_step(step)
            scores = self.score_queries(state, queries)
            source = f"{type(self).__name__}.score_queries"
            return to_score_tensor(scores, len(queries), self.entity_count, source).to(self.device)

        def score_batch(queries: Queries) -> Tensor:
            queries = queries.with_steps(self._time_steps)
            scores = _map_steps(score_step, queries) if self.forecasts else score_step(queries, None)
            return select_candidates(scores, ids)

        return score_batch

    def prepare_training(
        self, queries: Queries, answers: Tensor, wrap_table: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[ScoreCandidates, Tensor | float]:
        return partial(select_candidates, self(queries).clone()), 0.0


def to_score_tensor(scores: Any, query_count: int, entity_count: int, source: str) -> Tensor:
    """Return the `scores` that `source` gave as a dense float tensor [query_count, entity_count]."""
    if not isinstance(scores, Tensor):
        array = scores.toarray() if hasattr(scores, "toarray") else np.array(scores)  # SciPy's sparse types
        if array.dtype.kind not in "biuf":
            raise TkgcError(f"{source} returned {type(scores).__name__}; expected a tensor or an array of numbers")
        scores = torch.from_numpy(array)
    expected = [query_count, entity_count]
    if list(scores.shape) != expected:
        raise TkgcError(f"{source} returned the shape {list(scores.shape)}; expected [queries, entities] = {expected}")
    scores = scores if scores.layout == torch.strided else scores.to_dense()
    return scores if scores.is_floating_point() else scores.double()  # float32 would make ties of large integers


def _get_first_steps(queries: Queries) -> Tensor:
    return queries.step if queries.end_step is None else queries.step.minimum(queries.end_step)


def _map_steps(score_step: Callable[[Queries, int], Tensor], queries: Queries) -> Tensor:
    """Score the queries of each step apart, and return the rows in their original order."""
    sorted_steps, order = _get_first_steps(queries).sort(stable=True)
    steps, counts = sorted_steps.unique_consecutive(return_counts=True)
    if len(steps) == 1:
        return score_step(queries, int(steps))
    groups = zip(order.split(counts.tolist()), steps.tolist(), strict=True)
    scores = torch.cat([score_step(queries[rows], step) for rows, step in groups])
    return scores[invert_permutation(order)]
