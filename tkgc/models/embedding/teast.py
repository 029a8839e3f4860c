"""TeAST. Li, Su and Gao, "TeAST: Temporal Knowledge Graph Embedding via Archimedean Spiral Timeline", ACL 2023.

    φ = sin|Re p| + i sin|Im p|
    f = Re⟨s, π r ⊙ τ + (1 + i) φ, conj(o)⟩

This is the form that the authors' code computes, and that their figures come from.
"""

import math

from torch import Tensor

from tkgc.models.algebra import as_complex
from tkgc.models.embedding.factorization import TimedFactorization
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, TrainingGraph, embedding


@register("teast")
class TeAST(TimedFactorization):
    """TComplEx plus a periodic phase for each time.

    Args:
        graph: The training graph.
        dim: The complex dimension.
        n3_weight: The weight of the N3 penalty.
        time_smoothing: The weight of the Λ3 penalty on differences between consecutive times.
    """

    def add_tables(self, graph: TrainingGraph, width: int) -> None:
        self.phases = embedding(graph.times, width)

    def compute_relation(self, queries: Queries) -> tuple[Tensor, list[Tensor]]:
        phase = as_complex(self.phases(queries.time).abs().sin())
        relation = (math.pi * self.compute_timed_relation(queries)).add_(phase, alpha=1 + 1j)
        return relation, [relation]

    def compute_time_penalty(self) -> Tensor:
        return self.smoothness(as_complex(self.times.weight), as_complex(self.phases.weight))
