"""TNTComplEx. Lacroix, Obozinski and Usunier, "Tensor Decompositions for Temporal Knowledge Base Completion",
ICLR 2020.

    f = Re⟨s, r ⊙ τ + r_static, conj(o)⟩
"""

from torch import Tensor

from tkgc.models.algebra import as_complex
from tkgc.models.embedding.factorization import TimedFactorization
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, TrainingGraph, embedding


@register("tntcomplex")
class TNTComplEx(TimedFactorization):
    """TComplEx plus a static relation embedding.

    Args:
        graph: The training graph.
        dim: The complex dimension.
        n3_weight: The weight of the N3 penalty.
        time_smoothing: The weight of the Λ3 penalty on differences between consecutive times.
    """

    entity_penalty_factor = 2.0  # once for the temporal term, once for the static one

    def add_tables(self, graph: TrainingGraph, width: int) -> None:
        self.static_relations = embedding(graph.relations, width)

    def compute_relation(self, queries: Queries) -> tuple[Tensor, list[Tensor]]:
        timed_relation = self.compute_timed_relation(queries)
        static_relation = as_complex(self.static_relations(queries.relation))
        return timed_relation + static_relation, [timed_relation, static_relation]
