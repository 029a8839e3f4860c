"""The Recurrency Baseline. Gastinger et al., "History Repeats Itself: A Baseline for Temporal Knowledge Graph
Forecasting", IJCAI 2024.

    f = α_r · Σ_{(s, r, o, k)} 2^(-λ_r |t - k|) / Z + (1 - α_r) · (fraction of the facts of r whose object is o)

Z is the sum of the decay over all earlier steps.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from tkgc.models.graph_scorer import GraphScorer
from tkgc.models.history import GraphHistory
from tkgc.models.inputs import Queries, TrainingGraph
from tkgc.models.registry import register

_DECAY_RATES = (0.04, 0.005, 0.15, 0.5, 1.0001)
_STRICT_WEIGHTS = (0.99999, 0.99, 0.5)
# A relation's own choice must outweigh this many queries of average behaviour.
_PRIOR_QUERY_COUNT = 50


@register("recurrency")
class Recurrency(GraphScorer):
    """Ranks by how often and how recently a query had each answer. `fit` chooses λ and α for each relation.

    Args:
        graph: The training graph.
    """

    supports_new_entities = True
    decay_rates: Tensor
    strict_weights: Tensor

    def __init__(self, graph: TrainingGraph) -> None:
        super().__init__(graph)
        self.step_count = graph.times
        self.register_buffer("decay_rates", torch.full((graph.relations,), _DECAY_RATES[0], dtype=torch.float64))
        self.register_buffer("strict_weights", torch.full_like(self.decay_rates, _STRICT_WEIGHTS[0]))

    def score_queries(self, state: GraphHistory, queries: Queries) -> Tensor:
        relations, rows = queries.relation.unique(return_inverse=True)
        frequencies = self._compute_object_frequencies(state, relations)
        scores = (frequencies * (1 - self.strict_weights[relations, None]))[rows]  # [B, entities]

        rates = self.decay_rates[queries.relation]
        normalizers = (1 - torch.exp2(-rates * self.step_count)) / (torch.exp2(rates) - 1)
        scales = self.strict_weights[queries.relation] / normalizers
        edges = state.find_edges(queries.subject, queries.relation)
        steps = queries.step[edges.query]
        ages = (steps - steps.clamp(edges.step, edges.end_step if "end_step" in edges else edges.step)).abs()
        weights = scales[edges.query] * torch.exp2(-rates[edges.query] * ages)
        return scores.index_put_((edges.query, edges.edge_index[1]), weights, accumulate=True)

    def fit(self, validate: Callable[[], tuple[Queries, Tensor]]) -> None:
        for values, choices in ((self.decay_rates, _DECAY_RATES), (self.strict_weights, _STRICT_WEIGHTS)):
            objectives = []
            for choice in choices:
                values.fill_(choice)
                queries, ranks = validate()
                sums = queries.relation.bincount(1 / ranks, minlength=self.relation_count)
                objectives.append(sums + _PRIOR_QUERY_COUNT * (1 / ranks).mean())
            values.copy_(torch.tensor(choices, dtype=values.dtype)[torch.stack(objectives).argmax(0)])

    def _compute_object_frequencies(self, history: GraphHistory, relations: Tensor) -> Tensor:
        """Return the distribution of objects [U, entities] for each of `relations` [U]."""
        edges = history.get_edges()
        rows = relations.new_full((self.relation_count,), len(relations))  # other relations go to a spare row
        rows[relations] = torch.arange(len(relations), device=relations.device)
        cells = (rows * self.entity_count).index_select(0, edges.edge_type).add_(edges.edge_index[1])
        counts = cells.bincount(minlength=(len(relations) + 1) * self.entity_count).view(-1, self.entity_count)[:-1]
        return counts.double() / counts.sum(1, keepdim=True).clamp_min(1)
