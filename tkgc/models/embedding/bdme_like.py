"""A reconstruction from the abstract of BDME, not BDME itself. Yue, Ren, Zeng, Zhang, Zeng and Wan, "Block
Decomposition with Multi-granularity Embedding for Temporal Knowledge Graph Completion", DASFAA 2023.

    w = r τ + r_static, in geometric products of multivectors
    f = Σ_blocks Σ_multivectors Σ_ijk W_ijk s_i w_j o_k + b_o, with one learned 4x4x4 core W a block

The abstract's two constraints are read as an entity bias, and a penalty on the angle between neighbouring times.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.models.algebra import as_pair, doubled_product, from_pair, n3
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, Scorer, TrainingGraph, embedding, rows_of
from tkgc.settings import Size, Weight


@register("bdme-like")
class BlockTerm(Scorer):
    """A block term decomposition over multivectors, with a timed and a static relation.

    Args:
        graph: The training graph.
        dim: The number of multivectors in an embedding, rounded up to a multiple of `blocks`.
        blocks: The number of core tensors.
        n3_weight: The weight of the N3 penalty.
        time_smoothing: The weight of the penalty on the angle between consecutive times.
    """

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 100,
        blocks: Size = 4,
        n3_weight: Weight = 0.01,
        time_smoothing: Weight = 1.0,
    ) -> None:
        super().__init__()
        width = 4 * blocks * math.ceil(dim / blocks)
        self.entities = embedding(graph.entities, width, sparse=True)
        self.entity_bias = embedding(graph.entities, 1, std=0.0, sparse=True)
        self.relations = embedding(graph.relations, width)
        self.static_relations = embedding(graph.relations, width)
        self.times = embedding(graph.times, width)
        # Initialize each core with the multiplication table of the geometric product.
        left_basis = as_pair(torch.eye(4).repeat_interleave(4, 0))
        right_basis = as_pair(torch.eye(4).repeat(4, 1))
        multiplication_table = from_pair(doubled_product(left_basis, right_basis, 1))  # [16, 4]
        self.cores = nn.Parameter(multiplication_table.repeat(blocks, 1, 1))
        self.n3_weight = n3_weight
        self.time_smoothing = time_smoothing

    def compute_timed_relation(self, queries: Queries) -> Tensor:
        """Return the geometric product of relation and time [B, width]."""
        relation = as_pair(self.relations(queries.relation))
        time = as_pair(self.times(queries.time))
        return from_pair(doubled_product(relation, time, 1))

    def contract_cores(self, queries: Queries, timed_relation: Tensor) -> Tensor:
        """Return the query vectors [B, width + 1]. The last column multiplies the entity bias."""
        subject = self._split_blocks(self.entities(queries.subject))
        relation = self._split_blocks(timed_relation + self.static_relations(queries.relation))
        outer_products = (subject.unsqueeze(2) * relation.unsqueeze(1)).flatten(1, 2)  # [blocks, 16, B * n]
        # Normalize the cores, which would otherwise grow to offset the penalty on the factors.
        cores = 4 * F.normalize(self.cores.flatten(1)).view_as(self.cores)
        query = torch.bmm(cores.mT, outer_products)  # [blocks, 4, B * n]
        query = query.view(len(cores), 2, 2, len(queries), -1).permute(3, 1, 0, 4, 2).flatten(1)
        return F.pad(query, (0, 1), value=1.0)

    def _split_blocks(self, rows: Tensor) -> Tensor:
        """Reshape [B, width] to [blocks, 4, B * n], where n is the number of multivectors in a block."""
        components = rows.view(len(rows), 2, len(self.cores), -1, 2)
        return components.permute(2, 1, 4, 0, 3).flatten(3).flatten(1, 2)

    def encode(self, queries: Queries) -> Tensor:
        return self.contract_cores(queries, self.compute_timed_relation(queries))

    def table(self, ids: Tensor | None) -> Tensor:
        return torch.cat([rows_of(self.entities, ids), rows_of(self.entity_bias, ids)], -1)

    def encode_with_penalty(self, queries: Queries, answers: Tensor) -> tuple[Tensor, Tensor]:
        timed_relation = self.compute_timed_relation(queries)
        static_relation = self.static_relations(queries.relation)
        factors = (self.entities(queries.subject), timed_relation, static_relation, self.entities(answers))
        norm_penalty = sum(n3(*as_pair(factor)) for factor in factors)
        # For unit vectors, half the squared distance is 1 - cos(angle).
        unit_times = F.normalize(self.times.weight, dim=1)
        angle_penalty = unit_times.diff(dim=0).square().sum() / (2 * len(unit_times))
        penalty = self.n3_weight * norm_penalty + self.time_smoothing * angle_penalty
        return self.contract_cores(queries, timed_relation), penalty
