"""RotateQVS. Chen, Wang, Li and Li, "RotateQVS: Representing Temporal Information as Rotations in Quaternion
Vector Space for Temporal Knowledge Graph Completion", ACL 2022.

    e_t = τ e conj(τ), for unit quaternions τ
    f = -‖s_t + r - conj(o_t)‖

Rotations preserve length, so the inverse rotation is applied to the relation and the entity table stays fixed.
"""

from typing import Literal

import torch
from torch import Tensor

from tkgc.models.algebra import Pair, Smoothness, as_pair, conjugate, doubled_product, from_pair
from tkgc.models.distances import Translation
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, TrainingGraph, embedding
from tkgc.settings import Size, Weight


@register("rotateqvs")
class RotateQVS(Translation):
    """A translation model in which the time rotates entities in quaternion space.

    Args:
        graph: The training graph.
        dim: The number of quaternions in an embedding.
        norm: The distance: `squared` (squared L2) or `l2`.
        time_smoothing: The weight of the Λ3 penalty on differences between consecutive times.
    """

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 100,
        norm: Literal["squared", "l2"] = "squared",
        time_smoothing: Weight = 0.0,
    ) -> None:
        super().__init__()
        self.norm = norm
        self.entities = embedding(graph.entities, 4 * dim, sparse=True)
        self.relations = embedding(graph.relations, 4 * dim)
        self.times = embedding(graph.times, 4 * dim, std=0.1)
        with torch.no_grad():
            self.times.weight[:, : 2 * dim : 2] += 1  # start near the identity
        self.smoothness = Smoothness(graph.steps, time_smoothing)

    def point(self, queries: Queries) -> Tensor:
        rotation = _normalize_quaternions(as_pair(self.times(queries.time)))
        relation = as_pair(self.relations(queries.relation))
        rotated_relation = doubled_product(doubled_product(conjugate(rotation), relation, -1), rotation, -1)
        translated = self.entities(queries.subject) + from_pair(rotated_relation)
        return from_pair(conjugate(as_pair(translated)))

    def penalty(self, queries: Queries, answers: Tensor) -> Tensor:
        return self.smoothness(*_normalize_quaternions(as_pair(self.times.weight)))


def _normalize_quaternions(quaternions: Pair) -> Pair:
    first, second = quaternions
    scale = (first * first.conj() + second * second.conj()).real.rsqrt()
    return first * scale, second * scale
