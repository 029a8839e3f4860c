"""A plain function as a model, so that the engine can rank scores from anywhere."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from tkgc.models.base import BaseScorer, ScoreQueries, select_candidates
from tkgc.models.graph_scorer import to_score_tensor
from tkgc.models.inputs import Queries


class FunctionScorer(BaseScorer):
    """Adapts `function`, from `Queries` to a tensor or an array [queries, entity_count], to the scoring protocol."""

    def __init__(self, function: Callable[[Queries], Any], entity_count: int) -> None:
        super().__init__()
        self.function = function
        self._entity_count = entity_count

    @property
    def entity_count(self) -> int:
        return self._entity_count

    def prepare_ranking(self, ids: Tensor | None, batch_size: int | None = None) -> ScoreQueries:
        return lambda queries: select_candidates(self._call_function(queries), ids)

    def _call_function(self, queries: Queries) -> Tensor:
        scores = to_score_tensor(self.function(queries), len(queries), self.entity_count, "the scoring function")
        return scores.to(self.device)
