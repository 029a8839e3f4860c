"""HyTE. Dasgupta, Ray and Talukdar, "HyTE: Hyperplane-based Temporally aware Knowledge Graph Embedding",
EMNLP 2018.

    P(x) = x - (w · x) w, for the time's unit normal w
    f = -‖P(s + r - o)‖
"""

from torch import Tensor
from torch.nn import functional as F

from tkgc.models.distances import Norm, Translation, blocked_in_time, l1
from tkgc.models.registry import register
from tkgc.models.scorer import Candidates, Queries, TrainingGraph, dot, embedding
from tkgc.settings import Size


@register("hyte")
class HyTE(Translation):
    """TransE on a hyperplane for each time.

    Args:
        graph: The training graph.
        dim: The embedding dimension.
        norm: The distance: `squared` (squared L2), `l2` or `l1`.
    """

    is_dot_product = False

    def __init__(self, graph: TrainingGraph, dim: Size = 100, norm: Norm = "squared") -> None:
        super().__init__()
        self.norm = norm
        self.entities = embedding(graph.entities, dim, std=dim**-0.5, sparse=True)
        self.relations = embedding(graph.relations, dim, std=dim**-0.5)
        self.times = embedding(graph.times, dim, std=dim**-0.5)

    def compute_normals(self, time: Tensor) -> Tensor:
        """Return the unit normals [..., dim] of the time ids `time`."""
        return F.normalize(self.times(time), dim=-1)

    def project_points(self, points: Tensor, time: Tensor) -> Tensor:
        """Project `points` [..., dim] onto the hyperplanes of `time`."""
        normals = self.compute_normals(time)
        return points - (points * normals).sum(-1, keepdim=True) * normals

    def point(self, queries: Queries) -> Tensor:
        translated = self.entities(queries.subject) + self.relations(queries.relation)
        return self.project_points(translated, queries.time)

    def compare(self, queries: Queries, encoded: Tensor, candidates: Candidates) -> Tensor:
        if self.norm == "l1":
            return -blocked_in_time(l1, self.project_points, queries.time, encoded, candidates.rows)
        # The query lies in the hyperplane, so |q - P(e)|² = |q - e|² - (w · e)².
        normals = F.pad(self.compute_normals(queries.time), (0, 2))
        normal_components = dot(normals, candidates.rows)  # [B, C]
        return self.from_squared(dot(encoded, candidates.rows).addcmul(normal_components, normal_components))
