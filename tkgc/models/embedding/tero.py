"""TeRo. Xu, Nayyeri, Alkhoury, Yazdi and Lehmann, "TeRo: A Time-aware Knowledge Graph Embedding via Temporal
Rotation", COLING 2020.

    u = exp(iθ),  z = s ⊙ u + r - conj(o ⊙ u),  f = -Σ_k (|Re z_k| + |Im z_k|)
"""

import torch
from torch import Tensor

from tkgc.models.algebra import Smoothness, as_complex, as_real
from tkgc.models.distances import blocked_in_time, compute_fused_distances, l1, should_fuse
from tkgc.models.registry import register
from tkgc.models.scorer import Candidates, Queries, Scorer, TrainingGraph, embedding
from tkgc.settings import Size, Weight


@register("tero")
class TeRo(Scorer):
    """A translation model under the L1 distance, in which the time rotates complex entities.

    Args:
        graph: The training graph.
        dim: The complex dimension.
        time_smoothing: The weight of the Λ3 penalty on differences between consecutive times.
    """

    def __init__(self, graph: TrainingGraph, dim: Size = 100, time_smoothing: Weight = 0.0) -> None:
        super().__init__()
        self.entities = embedding(graph.entities, 2 * dim, std=0.05, sparse=True)
        self.relations = embedding(graph.relations, 2 * dim, std=0.05)
        self.times = embedding(graph.times, dim, std=0.05)
        self.smoothness = Smoothness(graph.steps, time_smoothing)

    def rotate_rows(self, rows: Tensor, time: Tensor) -> Tensor:
        """Rotate `rows` [..., 2 dim] by the angles of the time ids `time`."""
        angles = self.times(time)
        return as_real(as_complex(rows) * torch.complex(angles.cos(), angles.sin()))

    def encode(self, queries: Queries) -> Tensor:
        translated = self.rotate_rows(self.entities(queries.subject), queries.time) + self.relations(queries.relation)
        # Conjugating the query instead of each candidate gives the same distance.
        return as_real(as_complex(translated).conj())

    def compare(self, queries: Queries, encoded: Tensor, candidates: Candidates) -> Tensor:
        if not should_fuse(encoded, candidates.rows):
            return -blocked_in_time(l1, self.rotate_rows, queries.time, encoded, candidates.rows)
        angles = self.times(queries.time)
        encoded = torch.cat([_deinterleave_rows(encoded), angles.cos(), angles.sin()], 1)  # [B, 4 dim]
        return -compute_fused_distances(_compute_rotated_l1, encoded, _deinterleave_rows(candidates.rows))

    def penalty(self, queries: Queries, answers: Tensor) -> Tensor:
        return self.smoothness(self.times.weight)


def _deinterleave_rows(rows: Tensor) -> Tensor:
    """Reorder (real, imaginary) pairs to [real parts ; imaginary parts], for contiguous loads."""
    return rows.unflatten(1, (-1, 2)).mT.flatten(1)


def _compute_rotated_l1(encoded: Tensor, rows: Tensor) -> Tensor:
    """The rotation and the distance in real arithmetic, since the compiler does not fuse complex operations."""
    query_real, query_imaginary, cosine, sine = encoded.chunk(4, -1)
    real, imaginary = rows.chunk(2, -1)
    real_error = query_real - real * cosine + imaginary * sine  # [B, C, dim]
    imaginary_error = query_imaginary - real * sine - imaginary * cosine
    return (real_error.abs() + imaginary_error.abs()).sum(-1)
