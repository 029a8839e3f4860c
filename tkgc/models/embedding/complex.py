"""ComplEx, the static control. Trouillon, Welbl, Riedel, Gaussier and Bouchard, "Complex Embeddings for
Simple Link Prediction", ICML 2016.

    f = Re⟨s, r, conj(o)⟩
"""

from torch import Tensor

from tkgc.models.algebra import as_complex
from tkgc.models.embedding.factorization import ComplexFactorization
from tkgc.models.registry import register
from tkgc.models.scorer import Queries


@register("complex")
class ComplEx(ComplexFactorization):
    """A complex factorization that ignores time.

    Args:
        graph: The training graph.
        dim: The complex dimension.
        n3_weight: The weight of the N3 penalty.
    """

    def compute_relation(self, queries: Queries) -> tuple[Tensor, list[Tensor]]:
        relation = as_complex(self.relations(queries.relation))
        return relation, [relation]
