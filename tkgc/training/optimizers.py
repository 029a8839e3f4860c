"""Adagrad and AdamW as functions of tensors, so that they can update a subset of a table's rows.

torch's optimizer classes would also import its compiler, which takes longer than a small run.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from tkgc.models.ops.kernels import apply_adagrad, apply_adamw

State = dict[str, Tensor]
"""A weight's moments, each of the weight's shape, and its `step` count."""


class Optimizer(NamedTuple):
    """An update rule: the state keys of its moments, and the kernel that takes them in that order."""

    moments: tuple[str, ...]
    kernel: Callable[..., None]

    def create_state(self, weight: Tensor) -> State:
        """Return the zero state for `weight`, on its device."""
        state = {name: torch.zeros_like(weight) for name in self.moments}
        return state | {"step": torch.zeros((), device=weight.device)}

    def update_weights(
        self,
        weights: list[Tensor],
        gradients: list[Tensor],
        states: list[State],
        learning_rate: float | Tensor,
        weight_decay: float,
    ) -> None:
        """Update `weights` and `states` in place."""
        state_lists = [[state[name] for state in states] for name in (*self.moments, "step")]
        self.kernel(weights, gradients, *state_lists, learning_rate, weight_decay)


OPTIMIZERS = {
    "adagrad": Optimizer(("sum",), apply_adagrad),
    "adam": Optimizer(("exp_avg", "exp_avg_sq"), apply_adamw),
}
