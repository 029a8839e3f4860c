"""Products and penalties that models share. Complex rows are stored as interleaved (real, imaginary) pairs."""

from typing import Any

import torch
from torch import Tensor, nn

Pair = tuple[Tensor, Tensor]
"""A four-component number as two complex tensors: a + b·j for quaternions, a + b·e₁ for multivectors."""


def as_complex(rows: Tensor) -> Tensor:
    """View real `rows` [..., 2d] as complex [..., d]."""
    return torch.view_as_complex(rows.unflatten(-1, (-1, 2)))


def as_real(rows: Tensor) -> Tensor:
    """View complex `rows` [..., d] as real [..., 2d], in which form Re⟨q, conj(o)⟩ is a dot product."""
    return torch.view_as_real(rows.resolve_conj()).flatten(-2)


def n3(*parts: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the N3 penalty: the mean over rows of Σ_k |x_k|³.

    Args:
        parts: Real or complex tensors [B, d]. The modulus |x_k| is taken jointly over them.
        weights: A factor for each row [B].
    """
    return _CubedModulus.apply(weights, *parts) / max(len(parts[0]), 1)


def mean_power(rows: Tensor, power: int) -> Tensor:
    """Return the mean over `rows` of Σ_k x_k^power, for a `power` of 2 or 4."""
    squares = rows.square()
    powers = squares if power == 2 else squares.square()
    return powers.sum() / max(len(rows), 1)


def _compute_squared_modulus(values: Tensor) -> Tensor:
    if not values.is_complex():
        return values.square()
    squares = as_real(values).square()
    return squares[..., ::2] + squares[..., 1::2]


class _CubedModulus(torch.autograd.Function):
    """Σ|x|³ with the explicit gradient 3|x|x, which is finite at zero and needs a third of autograd's passes."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor | None, *parts: Tensor) -> Tensor:
        squared_modulus = _compute_squared_modulus(parts[0])
        for part in parts[1:]:
            squared_modulus += _compute_squared_modulus(part)
        modulus = squared_modulus.sqrt()
        if weights is not None:
            modulus.mul_(weights.unsqueeze(1))
        ctx.save_for_backward(modulus, *parts)
        return squared_modulus.mul_(modulus).sum()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        modulus, *parts = ctx.saved_tensors
        scale = (modulus * (3 * gradients[0])).to(parts[0].dtype)
        return None, *(part * scale for part in parts)


class Smoothness(nn.Module):
    """The Λ3 penalty: the mean cubed difference between consecutive rows of time tables.

    A difference across a gap of g steps is weighted by 1/g², which equals spreading it evenly over the gap.

    Args:
        steps: The timeline position of each row [T].
        strength: The weight of the penalty.
    """

    weights: Tensor

    def __init__(self, steps: Tensor, strength: float) -> None:
        super().__init__()
        self.register_buffer("weights", strength / steps.diff().float().square(), persistent=False)

    def forward(self, *tables: Tensor) -> Tensor:
        """Return the penalty of `tables` [T, d], with the modulus taken jointly over them."""
        return n3(*map(_RowDifferences.apply, tables), weights=self.weights)


class _RowDifferences(torch.autograd.Function):
    """`diff` over rows, with a backward pass that reads the table once where autograd's reads it five times."""

    @staticmethod
    def forward(ctx: Any, table: Tensor) -> Tensor:
        return table.diff(dim=0)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        (gradient,) = gradients  # [T - 1, d], empty if T is 1
        table_gradient = gradient.new_empty(len(gradient) + 1, gradient.shape[1])
        torch.sub(gradient[:-1], gradient[1:], out=table_gradient[1:-1])
        table_gradient[0] = -gradient[:1].sum(0)
        table_gradient[-1] = gradient[-1:].sum(0)
        return table_gradient


def as_pair(rows: Tensor) -> Pair:
    """View real `rows` [..., 4d] as two complex halves [..., d]."""
    first, second = as_complex(rows).chunk(2, dim=-1)
    return first, second


def doubled_product(left: Pair, right: Pair, unit_square: int) -> Pair:
    """Return (a + bu)(c + du), where u anticommutes with i and u² is `unit_square`.

    A `unit_square` of -1 gives the quaternion product, and 1 the geometric product of multivectors.
    """
    a, b = left
    c, d = right
    first = (a * c).add_(b * d.conj(), alpha=unit_square)
    second = (a * d).add_(b * c.conj())
    return first, second


def from_pair(pair: Pair) -> Tensor:
    """Return the real rows [..., 4d] of `pair`: the inverse of `as_pair`."""
    return as_real(torch.cat(pair, -1))


def conjugate(quaternions: Pair) -> Pair:
    """Return the quaternion conjugates."""
    return quaternions[0].conj(), -quaternions[1]


def dropout(rows: Tensor, share: float, training: bool) -> Tensor:
    """Zero each element with probability `share`. A CPU samples uniform numbers faster than Bernoulli ones."""
    if not (training and share):
        return rows
    mask = torch.rand(rows.shape, device=rows.device).ge_(share).div_(1 - share)
    return rows * mask.to(rows.dtype)
