"""LTGQ's quadruplet fusion module (equations 3 to 10): a query's weights for year, month and day."""

import torch
from torch import Tensor, nn


class Gates(nn.Module):
    """`count` independent copies of H(e, r, τ) = sigmoid(CNN(TriAff(e, r, τ))), computed together.

    Each triaffine tensor is a sum of `rank` outer products. A dense one would have `dim`⁴ weights.
    """

    def __init__(self, dim: int, rank: int, count: int) -> None:
        super().__init__()
        # A bias is the factor's column for the 1 that equation 3 appends.
        self.entity = nn.Linear(dim, count * rank)
        self.relation = nn.Linear(dim, count * rank)
        self.time = nn.Linear(dim, count * rank, bias=False)
        self.output = nn.Parameter(torch.randn(count, rank, dim) / rank**0.5)
        self.scale = nn.Parameter(torch.ones(count, 1, 1))
        self.shift = nn.Parameter(torch.zeros(count, 1, 1))

    def forward(self, entity: Tensor, relation: Tensor, time: Tensor) -> tuple[Tensor, ...]:
        """Return `count` gates [B, dim] for three inputs [B, dim]."""
        products = self.entity(entity) * self.relation(relation) * self.time(time)
        products = products.unflatten(1, (len(self.output), -1)).transpose(0, 1)  # [count, B, rank]
        return torch.baddbmm(self.shift, products, self.output * self.scale).sigmoid_().unbind()


class Fusion(nn.Module):
    """Layers that aggregate entity, relation and time into one vector Q and disseminate it back to them.

    Args:
        dim: The dimension of the three inputs.
        rank: The rank of each triaffine tensor.
        layer_count: The number of layers.
        dissemination: If false, θ is computed from the aggregation gates of a single layer.
    """

    def __init__(self, dim: int, rank: int, layer_count: int, dissemination: bool) -> None:
        super().__init__()
        self.dissemination = dissemination
        if dissemination:
            self.layers = nn.ModuleList(Gates(dim, rank, 6) for _ in range(layer_count))
        else:  # nothing passes from layer to layer, so only one can have an effect
            self.layers = nn.ModuleList([Gates(dim, rank, 3)])
        self.votes = nn.Parameter(torch.zeros(3, dim))  # maps each vector to its logit

    def forward(self, *vectors: Tensor) -> Tensor:
        """Return θ [B, 3] for the entity, relation and time vectors [B, dim]."""
        vectors = self._run_layers(vectors) if self.dissemination else self.layers[0](*vectors)
        logits = [(vector * weight).sum(1) for vector, weight in zip(vectors, self.votes, strict=True)]
        return torch.stack(logits, 1).softmax(1)

    def _run_layers(self, vectors: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        aggregate = None
        for layer in self.layers:
            gates = layer(*vectors)  # three for aggregation, then three for dissemination
            vectors = tuple(vector.to(gates[0].dtype) for vector in vectors)
            offsets = vectors if aggregate is None else tuple(vector - aggregate for vector in vectors)
            aggregate = (offsets[0] * gates[0]).addcmul_(offsets[1], gates[1]).addcmul_(offsets[2], gates[2])
            vectors = tuple(vector.lerp(aggregate, gate) for vector, gate in zip(vectors, gates[3:], strict=True))
        return vectors
