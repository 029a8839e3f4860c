"""LTGQ's convolution with a different kernel for each query (equations 12 and 13)."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from tkgc.models.ops.indexing import gather_last

_NORM_MOMENTUM = 0.1


class QueryConvolution(nn.Module):
    """Convolution, batch norm, channel dropout and ReLU, in one pass over the feature maps.

    The input is laid out on a circular grid of odd width, so interleaved entity and relation features alternate in
    both directions, and each kernel tap reads a circular shift of the input. The norm's statistics then follow from
    the input's autocorrelation, so its scale and shift, and the dropout, are folded into the kernels.

    Args:
        input_size: The number of input features.
        filter_count: The number of output channels.
        kernel_size: The side of each square kernel.
        dropout: The probability of dropping a channel.
    """

    lags: Tensor

    def __init__(self, input_size: int, filter_count: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        grid_width = math.isqrt(input_size) | 1
        offsets = range(-(kernel_size // 2), kernel_size - kernel_size // 2)
        self.shifts = [(row * grid_width + column) % input_size for row in offsets for column in offsets]
        shifts = torch.tensor(self.shifts)
        self.register_buffer("lags", (shifts - shifts.unsqueeze(1)).flatten() % input_size, persistent=False)
        self.norm = nn.BatchNorm1d(filter_count)
        self.dropout = dropout

    def forward(self, inputs: Tensor, kernels: Tensor) -> Tensor:
        """Return feature maps [B, filters, input_size] for `inputs` [B, input_size], `kernels` [B, filters * taps]."""
        kernels = kernels.unflatten(1, (-1, len(self.shifts)))  # [B, filters, taps]
        mean, variance = self._compute_statistics(inputs.to(kernels.dtype), kernels)
        scale = self.norm.weight * torch.rsqrt(variance + self.norm.eps)  # [filters]
        bias = (self.norm.bias - mean * scale).expand(len(kernels), -1)
        folded_kernels = torch.cat([kernels * scale.unsqueeze(1), bias.unsqueeze(2)], 2)  # [B, filters, taps + 1]
        folded_kernels = F.dropout1d(folded_kernels, self.dropout, self.training)
        patches = _Patches.apply(inputs, self.shifts)  # [B, taps + 1, input_size]
        return torch.bmm(folded_kernels, patches).relu_()

    def _compute_statistics(self, inputs: Tensor, kernels: Tensor) -> tuple[Tensor, Tensor]:
        """Return each filter's mean and variance. In training, also update their running averages."""
        running_mean = self.norm.get_buffer("running_mean")
        running_variance = self.norm.get_buffer("running_var")
        if not self.training:
            return running_mean, running_variance
        element_count = inputs.numel()
        tap_count = len(self.shifts)
        spectrum = torch.fft.rfft(inputs)
        autocorrelation = torch.fft.irfft(spectrum * spectrum.conj(), inputs.shape[1])  # [B, input_size]
        patch_gram = gather_last(autocorrelation, self.lags).unflatten(1, (tap_count, tap_count))  # [B, taps, taps]
        kernel_gram = torch.bmm(kernels, patch_gram).to(kernels.dtype)  # [B, filters, taps]
        mean = (kernels.sum(2) * inputs.sum(1, keepdim=True)).sum(0) / element_count
        mean_square = (kernel_gram * kernels).sum(0).sum(1) / element_count
        variance = (mean_square - mean.square()).clamp_min(0)
        running_mean.lerp_(mean.detach(), _NORM_MOMENTUM)
        running_variance.lerp_(variance.detach() * element_count / (element_count - 1), _NORM_MOMENTUM)
        return mean, variance


class _Patches(torch.autograd.Function):
    """Stacks each circular shift of the inputs, then a row of ones for the bias.

    The backward pass is explicit, since autograd would allocate a gradient of the output's size for every shift.
    """

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, shifts: list[int]) -> Tensor:
        ctx.shifts = shifts
        size = inputs.shape[1]
        repeated = torch.cat([inputs, inputs], 1)
        return torch.stack([*(repeated[:, shift : shift + size] for shift in shifts), torch.ones_like(inputs)], 1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (gradient,) = gradients
        batch_size, _, size = gradient.shape
        repeated = gradient.new_zeros(batch_size, 2 * size)
        for tap, shift in enumerate(ctx.shifts):
            repeated[:, shift : shift + size].add_(gradient[:, tap])
        return repeated[:, :size] + repeated[:, size:], None
