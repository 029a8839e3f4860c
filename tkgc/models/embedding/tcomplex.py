"""TComplEx. Lacroix, Obozinski and Usunier, "Tensor Decompositions for Temporal Knowledge Base Completion",
ICLR 2020.

    f = Re⟨s, r ⊙ τ, conj(o)⟩
"""

from torch import Tensor

from tkgc.models.embedding.factorization import TimedFactorization
from tkgc.models.registry import register
from tkgc.models.scorer import Queries


@register("tcomplex")
class TComplEx(TimedFactorization):
    """ComplEx in which the relation is multiplied by a time embedding.

    Args:
        graph: The training graph.
        dim: The complex dimension.
        n3_weight: The weight of the N3 penalty.
        time_smoothing: The weight of the Λ3 penalty on differences between consecutive times.
    """

    def compute_relation(self, queries: Queries) -> tuple[Tensor, list[Tensor]]:
        relation = self.compute_timed_relation(queries)
        return relation, [relation]
