"""The base class of graph models that mask facts for each query, and so can name the facts behind a score."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tkgc.models.base import ScoreCandidates, ScoreQueries
from tkgc.models.graph_scorer import GraphScorer
from tkgc.models.history import GraphHistory
from tkgc.models.inputs import Queries
from tkgc.models.ops.history_view import HistoryView
from tkgc.models.ops.indexing import get_index_in_group

_CANDIDATES_PER_EXPLANATION = 4
_MAX_BATCH_SIZE = 512
_MAX_HIDDEN_FACTS = 2**22


class Explanations(NamedTuple):
    """The rows of the facts that raised each query's answer, and by how much. Sorted by query, then by effect."""

    query: Tensor
    row: Tensor
    effect: Tensor


class MaskedScorer(GraphScorer):
    """A graph model that reads the index beneath `GraphHistory` through a `HistoryView`. Define `compute_scores`."""

    masks_per_query = True
    supports_new_entities = True

    def compute_scores(self, queries: Queries, view: HistoryView, answers: Tensor | None = None) -> ScoreCandidates:
        """Return a function that scores any candidates from what `view` shows. `answers` [B] are given in training."""
        raise NotImplementedError

    def create_view(self, queries: Queries, excluded_rows: Tensor | None = None) -> HistoryView:
        """Return the facts as each of `queries` may see them."""
        return HistoryView(self._store.get_index(self.device), queries.with_steps(self._time_steps), excluded_rows)

    def score_queries(self, state: GraphHistory, queries: Queries) -> Tensor:
        return self(queries)

    def prepare_ranking(self, ids: Tensor | None, batch_size: int | None = None) -> ScoreQueries:
        return lambda queries: self._bind_queries(queries)(ids)

    def prepare_training(
        self, queries: Queries, answers: Tensor, wrap_table: Callable[[Tensor], Tensor] | None = None
    ) -> tuple[ScoreCandidates, Tensor | float]:
        with torch.autocast(answers.device.type, enabled=False):  # its products are too narrow to gain from bfloat16
            return self._bind_queries(queries, answers), 0.0

    def prepare_pair_scoring(self) -> Callable[[Queries, Tensor], Tensor]:
        return lambda queries, objects: self(queries, objects.unsqueeze(1))[:, 0]

    def explain(self, queries: Queries, answers: Tensor, limit: int) -> Explanations:
        """Return up to `limit` facts for each query. Gradients select candidates, and each is then removed in turn."""
        view = self.create_view(queries)
        scores, query, row = self._select_influential_facts(queries, view, answers, _CANDIDATES_PER_EXPLANATION * limit)
        effect = scores[query]
        # Each removal has a list of hidden facts of its own, which is long for a hub.
        longest_list = int(view.hidden_group.bincount(minlength=1).max())
        batch_size = min(max(_MAX_HIDDEN_FACTS // (longest_list + 1), 1), _MAX_BATCH_SIZE)
        for start in range(0, len(query), batch_size):
            batch = slice(start, start + batch_size)
            batch_queries = queries[query[batch]]
            score_candidates = self.compute_scores(batch_queries, self.create_view(batch_queries, row[batch]))
            effect[batch] -= score_candidates(answers[query[batch], None])[:, 0]
        selected = _select_largest(query, effect, limit)
        return Explanations(query[selected], row[selected], effect[selected])

    def _bind_queries(self, queries: Queries, answers: Tensor | None = None) -> ScoreCandidates:
        return self.compute_scores(queries, self.create_view(queries), answers)

    def _select_influential_facts(
        self, queries: Queries, view: HistoryView, answers: Tensor, limit: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the answers' scores [B], and the query and row of each query's `limit` largest gradients."""
        with torch.enable_grad():
            scores = self.compute_scores(queries, view)(answers.unsqueeze(1))[:, 0]
            query, facts, log_weights = zip(*view.recorded_weights, strict=True)
            gradients = torch.autograd.grad(scores.sum(), log_weights, materialize_grads=True)
        row_count = len(view.index) // 2  # a fact and its reciprocal are one row
        rows = view.index.fact_to_row[torch.cat(facts)] % row_count
        keys, key_ids = (torch.cat(query) * row_count + rows).unique(return_inverse=True)
        influence = scores.new_zeros(len(keys))
        influence.index_add_(0, key_ids, torch.cat([gradient.sum(0) for gradient in gradients]))
        keys = keys[_select_largest(keys // row_count, influence.abs(), limit)]
        return scores.detach(), keys // row_count, keys % row_count


def _select_largest(query: Tensor, values: Tensor, limit: int) -> Tensor:
    """Return the indices of each query's `limit` largest positive values, in order of query and then of value."""
    order = values.argsort(descending=True, stable=True)
    order = order[query[order].argsort(stable=True)]
    return order[(get_index_in_group(query[order]) < limit) & (values[order] > 0)]
