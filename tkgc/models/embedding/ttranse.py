"""TTransE. Leblay and Chekol, "Deriving Validity Time in Knowledge Graph", WWW Companion 2018.

f = -‖s + r + τ - o‖
"""

from torch import Tensor

from tkgc.models.distances import Norm, Translation
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, TrainingGraph, embedding
from tkgc.settings import Size


@register("ttranse")
class TTransE(Translation):
    """TransE in which the time is a second translation.

    Args:
        graph: The training graph.
        dim: The embedding dimension.
        norm: The distance: `squared` (squared L2), `l2` or `l1`.
    """

    def __init__(self, graph: TrainingGraph, dim: Size = 100, norm: Norm = "squared") -> None:
        super().__init__()
        self.norm = norm
        self.entities = embedding(graph.entities, dim, std=dim**-0.5, sparse=True)
        self.relations = embedding(graph.relations, dim, std=dim**-0.5)
        self.times = embedding(graph.times, dim)

    def point(self, queries: Queries) -> Tensor:
        return self.entities(queries.subject) + self.relations(queries.relation) + self.times(queries.time)
