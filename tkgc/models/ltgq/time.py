"""LTGQ's date encoder (equations 1, 2 and 11): a vector τ, and convolution kernels for year, month and day."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.models.scorer import TrainingGraph, embedding

INITIAL_STD = 0.05
# Index 0 is an unknown month or day.
_MONTH_COUNT = 13
_DAY_COUNT = 32


class ScaleAndShift(nn.Module):
    """A 1x1 convolution of one channel."""

    def __init__(self) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(()))
        self.shift = nn.Parameter(torch.zeros(()))

    def forward(self, rows: Tensor) -> Tensor:
        return torch.addcmul(self.shift, rows, self.scale)


class DateParts(nn.Module):
    """Maps time ids [T] to embeddings [T, 3, dim] of year, month and day.

    Args:
        graph: The training graph.
        dim: The embedding dimension.
        blur: If positive, the day of the month is replaced by an embedding for each step of the timeline, summed
            over neighbouring steps with weights exp(-distance / blur).
    """

    ids: Tensor
    neighbours: Tensor
    neighbour_weights: Tensor

    def __init__(self, graph: TrainingGraph, dim: int, blur: float) -> None:
        super().__init__()
        years, year_ids = graph.dates[:, 0].unique(return_inverse=True)
        month_ids = len(years) + graph.dates[:, 1]
        day_ids = len(years) + _MONTH_COUNT + graph.dates[:, 2]
        ids = [year_ids, month_ids] if blur else [year_ids, month_ids, day_ids]
        self.register_buffer("ids", torch.stack(ids, 1), persistent=False)
        self.calendar = embedding(len(years) + _MONTH_COUNT + (0 if blur else _DAY_COUNT), dim, INITIAL_STD)
        self.steps = embedding(graph.times, dim, std=0.0) if blur else None
        if blur:
            radius = min(math.ceil(4 * blur), graph.times)
            window = torch.arange(graph.times).unsqueeze(1) + torch.arange(-radius, radius + 1)  # [T, 2 radius + 1]
            neighbours = window.clamp(0, graph.times - 1)
            distances = (graph.steps[neighbours] - graph.steps.unsqueeze(1)).abs()
            weights = torch.exp(-distances / blur) * (window == neighbours)
            self.register_buffer("neighbours", neighbours, persistent=False)
            self.register_buffer("neighbour_weights", F.normalize(weights, dim=1), persistent=False)

    def forward(self, times: Tensor) -> Tensor:
        parts = self.calendar(self.ids[times])
        if self.steps is None:
            return parts
        weights = self.neighbour_weights[times]
        day = F.embedding_bag(self.neighbours[times], self.steps.weight, per_sample_weights=weights, mode="sum")
        return torch.cat([parts, day.unsqueeze(1)], 1)


class TimestampMapping(nn.Module):
    """Maps date embeddings [T, 3, dim] to kernels [T, 3, size] with an RNN over year, month and day."""

    def __init__(self, dim: int, size: int) -> None:
        super().__init__()
        self.from_part = nn.Linear(dim, dim)
        self.from_state = nn.Linear(dim, dim, bias=False)
        self.to_kernels = nn.Linear(dim, size)

    def forward(self, parts: Tensor) -> Tensor:
        year, month, day = self.from_part(parts).unbind(1)
        states = [year.tanh()]
        for part in (month, day):
            states.append((part + self.from_state(states[-1])).tanh())
        return self.to_kernels(torch.stack(states, 1))


class StaticKernels(nn.Module):
    """The ablation without timestamp mapping: three learned kernels that do not depend on the date."""

    def __init__(self, dim: int, size: int) -> None:
        super().__init__()
        self.kernels = nn.Parameter(INITIAL_STD * torch.randn(3, size))

    def forward(self, parts: Tensor) -> Tensor:
        return self.kernels.expand(len(parts), -1, -1)
