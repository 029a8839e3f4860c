"""LTGQ. Geng and Luo, "Learning temporal granularity with quadruplet networks for temporal knowledge graph
completion", Scientific Reports 15:17065, 2025. docs/ltgq.md maps each equation to this code.

    x = [e ; r_t],  c = Σ_g θ_g kernels_g(date),  f = project(ReLU(x ⊛ c)) · o + b_o
"""

from typing import Annotated, Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.models.algebra import dropout
from tkgc.models.ltgq.convolution import QueryConvolution
from tkgc.models.ltgq.fusion import Fusion
from tkgc.models.ltgq.time import INITIAL_STD, DateParts, ScaleAndShift, StaticKernels, TimestampMapping
from tkgc.models.ltgq.trilinear import IndependentTrilinear, Trilinear
from tkgc.models.ops.kernels import cast_to_autocast_dtype, compute_matmul, deduplicate_ids, restore_duplicates
from tkgc.models.registry import register
from tkgc.models.scorer import Queries, Scorer, TrainingGraph, embedding, rows_of
from tkgc.settings import Constraint, Count, Fraction, Size, Weight


class _ConvolutionInputs(NamedTuple):
    entity: Tensor
    timed_relation: Tensor
    theta: Tensor
    kernels: Tensor


@register("ltgq")
class LTGQ(Scorer):
    """A convolutional model whose kernels are generated from year, month and day, and mixed by a fusion module.

    The defaults are the paper's architecture. `day_blur`, `output_relu=False` and the trilinear term are additions.

    Args:
        graph: The training graph.
        dim: The embedding dimension.
        filters: The number of convolution filters.
        kernel: The side of each square kernel.
        channels: The 1x1 convolution of equation 1: a scale and a shift (`one`), or a linear map (`all`).
        fusion_layers: The number of fusion layers. With 0, year, month and day have equal weights.
        fusion_rank: The rank of each triaffine tensor.
        dissemination: Whether the fusion layers pass their aggregate back to entity, relation and time.
        dynamic_kernels: Whether the kernels depend on the date.
        input_dropout: The dropout probability of the convolution's input.
        channel_dropout: The dropout probability of a whole feature map.
        hidden_dropout: The dropout probability after the projection.
        output_relu: Whether a ReLU is applied to the query vector.
        day_blur: If positive, each step has its own day embedding, smoothed over about this many steps.
        trilinear_rank: The complex dimension of an added trilinear term, or 0 for none.
        trilinear_every: If positive, that term has its own entity table and is trained alone at this period of epochs.
        n3_weight: The weight of that term's N3 penalty.
        trilinear_smoothing: The weight of that term's Λ3 penalty.
        trilinear_share: That term's weight in the score, if `trilinear_every` is positive.
    """

    def __init__(
        self,
        graph: TrainingGraph,
        dim: Size = 400,
        filters: Size = 64,
        kernel: Size = 3,
        channels: Literal["one", "all"] = "one",
        fusion_layers: Count = 3,
        fusion_rank: Size = 16,
        dissemination: bool = True,
        dynamic_kernels: bool = True,
        input_dropout: Fraction = 0.1,
        channel_dropout: Fraction = 0.1,
        hidden_dropout: Fraction = 0.2,
        output_relu: bool = True,
        day_blur: Weight = 0.0,
        trilinear_rank: Count = 0,
        trilinear_every: Annotated[int, Constraint(lambda value: value == 0 or value >= 2, "0, or at least 2")] = 0,
        n3_weight: Weight = 0.004,
        trilinear_smoothing: Weight = 0.01,
        trilinear_share: Fraction = 0.5,
    ) -> None:
        super().__init__()
        shares_entities = trilinear_rank > 0 and not trilinear_every
        entity_width = max(dim + dim % 2, 2 * trilinear_rank) if shares_entities else dim
        self.entities = embedding(graph.entities, entity_width, INITIAL_STD, sparse=True)
        self.entity_bias = embedding(graph.entities, 1, std=0.0, sparse=True)
        self.relations = embedding(graph.relations, dim, INITIAL_STD)
        self.date_parts = DateParts(graph, dim, day_blur)

        input_maps = (ScaleAndShift() if channels == "one" else nn.Linear(dim, dim) for _ in range(3))
        self.lift_entity, self.lift_relation, self.lift_time = input_maps  # equation 1
        self.to_time = nn.Linear(3 * dim, dim)
        # W_r [r ; τ] as two maps, so that each runs once for every distinct relation or time.
        self.from_relation = nn.Linear(dim, dim)
        self.from_time = nn.Linear(dim, dim, bias=False)
        self.fusion = Fusion(dim, fusion_rank, fusion_layers, dissemination) if fusion_layers else None
        self.mapping = (TimestampMapping if dynamic_kernels else StaticKernels)(dim, filters * kernel**2)

        self.input_norm = nn.BatchNorm1d(2)
        self.hidden_norm = nn.BatchNorm1d(dim)
        self.convolution = QueryConvolution(2 * dim, filters, kernel, channel_dropout)
        self.projection = nn.Linear(2 * dim * filters, dim, bias=False)
        self.input_dropout = input_dropout
        self.hidden_dropout = hidden_dropout
        self.output_relu = output_relu

        term = Trilinear(graph, trilinear_rank, n3_weight, trilinear_smoothing) if trilinear_rank else None
        self.trilinear = term if shares_entities else None
        self.apart = IndependentTrilinear(graph, term, trilinear_every) if term and trilinear_every else None
        self.trilinear_share = trilinear_share
        if shares_entities:
            # Initialize at 0.1 so that the convolution output does not dominate the trilinear term.
            nn.init.constant_(self.hidden_norm.weight, 0.1)

    def start_epoch(self, epoch: int) -> None:
        if self.apart is not None:
            self.apart.start_epoch(epoch)

    def encode_times(self, times: Tensor) -> tuple[Tensor, Tensor]:
        """Return τ [T, dim] and the date embeddings [T, 3, dim] of the time ids `times`."""
        date_parts = self.lift_time(self.date_parts(times))
        return F.leaky_relu(self.to_time(date_parts.flatten(1))), date_parts

    def _compute_inputs(self, subject: Tensor, queries: Queries) -> _ConvolutionInputs:
        dtype = subject.dtype  # autocast lowers the output of each linear map
        times, time_inverse = deduplicate_ids(queries.time)
        relation_ids, relation_inverse = deduplicate_ids(queries.relation)
        tau, date_parts = self.encode_times(times)
        entity = self.lift_entity(subject[:, : self.relations.embedding_dim]).to(dtype)  # [B, dim]
        relations = self.lift_relation(self.relations(relation_ids))

        relation_term = restore_duplicates(self.from_relation(relations).to(dtype), relation_inverse)
        time_term = restore_duplicates(self.from_time(tau).to(dtype), time_inverse)
        timed_relation = F.leaky_relu(relation_term + time_term)  # [B, dim]

        if self.fusion is None:
            theta = timed_relation.new_full((len(queries), 3), 1 / 3)
        else:
            relation = restore_duplicates(relations.to(dtype), relation_inverse)
            time = restore_duplicates(tau.to(dtype), time_inverse)
            theta = self.fusion(entity, relation, time).to(dtype)  # [B, 3]
        kernels = _mix_kernels(self.mapping(date_parts).to(dtype), theta, time_inverse)
        return _ConvolutionInputs(entity, timed_relation, theta, kernels)

    def _run_network(self, subject: Tensor, queries: Queries) -> Tensor:
        entity, timed_relation, _, kernels = self._compute_inputs(subject, queries)
        channels = self.input_norm(torch.stack([entity, timed_relation], 1))  # [B, 2, dim]
        interleaved = torch.stack(channels.unbind(1), 2).flatten(1)  # [B, 2 dim]
        inputs = cast_to_autocast_dtype(dropout(interleaved, self.input_dropout, self.training))
        feature_maps = self.convolution(inputs, kernels)  # [B, filters, 2 dim]
        hidden = compute_matmul(feature_maps.flatten(1), self.projection.weight).to(channels.dtype)  # [B, dim]
        hidden = self.hidden_norm(dropout(hidden, self.hidden_dropout, self.training))
        return hidden.relu() if self.output_relu else hidden

    def encode(self, queries: Queries) -> Tensor:
        return self.encode_with_penalty(queries, None)[0]

    def encode_with_penalty(self, queries: Queries, answers: Tensor | None) -> tuple[Tensor, Tensor | float]:
        if self.apart is not None and self.apart.is_active:
            return self.apart.encode_with_penalty(queries, answers)
        subject = self.entities(queries.subject)
        query = self._run_network(subject, queries)
        penalty = 0.0
        if self.trilinear is not None:
            term, penalty = self.trilinear(subject, queries, None if answers is None else self.entities(answers))
            query, term = (F.pad(vectors, (0, subject.shape[1] - vectors.shape[1])) for vectors in (query, term))
            query = query + term
        query = F.pad(query, (0, 1), value=1.0)  # multiplies the entity bias
        if self.apart is None or self.training:
            return query, penalty
        weight = self.trilinear_share
        return torch.cat([(1 - weight) * query, weight * self.apart.encode(queries)], 1), penalty

    def table(self, ids: Tensor | None) -> Tensor:
        if self.apart is not None and self.apart.is_active:
            return self.apart.table(ids)
        columns = [rows_of(self.entities, ids), rows_of(self.entity_bias, ids)]
        if self.apart is not None and not self.training:
            columns.append(self.apart.table(ids))
        return torch.cat(columns, -1)

    def embeddings(self) -> dict[str, Tensor]:
        tau, _ = self.encode_times(torch.arange(len(self.date_parts.ids), device=self.device))
        return super().embeddings() | {"times": tau}

    def describe(self, queries: Queries) -> dict[str, Tensor]:
        theta = self._compute_inputs(self.entities(queries.subject), queries).theta
        return dict(zip(("year_weight", "month_weight", "day_weight"), theta.T, strict=True))


def _mix_kernels(kernels: Tensor, theta: Tensor, time_inverse: Tensor | None) -> Tensor:
    """Return each query's kernels [B, size] from `kernels` [T, 3, size] and `theta` [B, 3].

    Convolution is linear in its kernel, so mixing first replaces three convolutions by one.
    """
    if time_inverse is None:
        return (kernels * theta.unsqueeze(2)).sum(1)
    index = 3 * time_inverse.unsqueeze(1) + torch.arange(3, device=theta.device)
    return F.embedding_bag(index, kernels.flatten(0, 1), per_sample_weights=theta, mode="sum")
