"""The optimizer step: learning-rate schedule, gradient clipping and the dense or sparse update."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from tkgc.distributed import DistributedContext
from tkgc.models.ops.kernels import get_sparse_rows, scale_tensors
from tkgc.training.optimizers import OPTIMIZERS, State
from tkgc.training.settings import TrainingSettings

_WARMUP_FRACTION = 0.1
_INITIAL_RATE_FACTOR = 0.04


def compute_learning_rate(settings: TrainingSettings, elapsed_epochs: float) -> float:
    """Return the learning rate of `settings.schedule` after `elapsed_epochs`, which may be fractional."""
    if settings.schedule == "exponential":
        return settings.learning_rate * settings.decay ** int(elapsed_epochs)
    if settings.schedule == "one-cycle":
        progress = elapsed_epochs / settings.epochs
        warmup_factor = _INITIAL_RATE_FACTOR + progress / _WARMUP_FRACTION
        annealing_progress = max(progress - _WARMUP_FRACTION, 0) / (1 - _WARMUP_FRACTION)
        annealing_factor = (1 + math.cos(math.pi * annealing_progress)) / 2
        return settings.learning_rate * min(warmup_factor, annealing_factor)
    return settings.learning_rate


class _ParameterUpdate(NamedTuple):
    """A parameter, or a copy of a subset of its rows, with the matching gradient and optimizer state."""

    weight: Tensor
    gradient: Tensor
    state: State


class OptimizerStep:
    """Applies and clears the gradients of a model's trainable parameters.

    Args:
        scorer: The model.
        settings: The optimizer, its weight decay and the clipping norm.
        distributed: The processes whose gradients are summed.
        sparse: Update only the rows that a sparse gradient contains, so that the cost is independent of table size.
    """

    def __init__(
        self, scorer: nn.Module, settings: TrainingSettings, distributed: DistributedContext, sparse: bool = False
    ) -> None:
        self.settings = settings
        self.distributed = distributed
        self.sparse = sparse
        self.gradient_proxies: dict[Tensor, Tensor] = {}
        self.parameters: dict[str, Tensor] = {
            name: parameter for name, parameter in scorer.named_parameters() if parameter.requires_grad
        }
        self.optimizer = OPTIMIZERS[settings.optimizer]
        self.states = {name: self.optimizer.create_state(parameter) for name, parameter in self.parameters.items()}

        embedding_weights = {module.weight for module in scorer.modules() if isinstance(module, nn.Embedding)}
        self.groups: dict[tuple[float, float], list[str]] = {}  # (rate factor, weight decay) -> parameter names
        for name, parameter in self.parameters.items():
            rate_factor = settings.embedding_boost if parameter in embedding_weights else 1.0
            # The decay per step is independent of rate_factor. Scales and biases do not decay.
            weight_decay = settings.weight_decay / rate_factor if parameter.dim() > 1 else 0.0
            self.groups.setdefault((rate_factor, weight_decay), []).append(name)

    def create_gradient_proxy(self, weight: Tensor) -> Tensor:
        """Return a detached alias of `weight` that accumulates the dense gradient.

        Autograd would copy that gradient in order to add the sparse ones to it.
        """
        if not (weight.is_leaf and weight.requires_grad):
            return weight
        self.gradient_proxies[weight] = weight.detach().requires_grad_()
        return self.gradient_proxies[weight]

    @torch.no_grad()
    def apply_gradients(self, learning_rate: float | Tensor) -> None:
        """Update every parameter that has a gradient."""
        updates: dict[str, _ParameterUpdate] = {}
        sparse_row_ids: dict[str, Tensor] = {}
        for name, gradient in self.pop_gradients().items():
            weight = self.parameters[name]
            state = self.states[name]
            if gradient.is_sparse and self.sparse:
                row_ids, gradient = self._reduce_sparse_gradient(gradient)
                weight = weight.index_select(0, row_ids)
                state = state | {key: state[key].index_select(0, row_ids) for key in self.optimizer.moments}
                sparse_row_ids[name] = row_ids
            elif gradient.is_sparse:
                gradient = torch.zeros_like(weight).add_(gradient)
            updates[name] = _ParameterUpdate(weight, gradient, state)

        self.distributed.all_reduce_sum(
            [update.gradient for name, update in updates.items() if name not in sparse_row_ids]
        )
        if self.settings.clip:
            self._clip_gradients([update.gradient for update in updates.values()])
        for (rate_factor, weight_decay), names in self.groups.items():
            if group := [updates[name] for name in names if name in updates]:
                weights, gradients, states = map(list, zip(*group, strict=True))
                self.optimizer.update_weights(weights, gradients, states, learning_rate * rate_factor, weight_decay)

        for name, row_ids in sparse_row_ids.items():
            self.parameters[name].index_copy_(0, row_ids, updates[name].weight)
            for key in self.optimizer.moments:
                self.states[name][key].index_copy_(0, row_ids, updates[name].state[key])

    def pop_gradients(self) -> dict[str, Tensor]:
        """Clear the gradients of the parameters and their proxies, and return their sums by parameter name."""
        gradients = {}
        for name, parameter in self.parameters.items():
            gradient = parameter.grad
            parameter.grad = None
            proxy = self.gradient_proxies.pop(parameter, None)
            if proxy is not None and proxy.grad is not None:
                gradient = proxy.grad if gradient is None else proxy.grad.add_(gradient)
            if gradient is not None:
                gradients[name] = gradient
        return gradients

    def _clip_gradients(self, gradients: list[Tensor]) -> None:
        norm = nn.utils.get_total_norm(gradients)
        scale_tensors(gradients, (self.settings.clip / (norm + 1e-6)).clamp_max(1))

    def _reduce_sparse_gradient(self, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return the distinct row ids of a sparse gradient, and each row's sum over all processes."""
        ids, values = get_sparse_rows(gradient)
        if self.distributed.size > 1:
            shards = self.distributed.gather_results(lambda: (ids.cpu(), values.cpu()))
            ids, values = (torch.cat(tensors).to(gradient.device) for tensors in zip(*shards, strict=True))
        row_ids, inverse = ids.unique(return_inverse=True)
        sums = values.new_zeros(len(row_ids), *values.shape[1:])
        return row_ids, sums.index_add_(0, inverse, values)

    def get_state(self) -> dict[str, Tensor]:
        """Return the optimizer state under the keys `parameter/moment`."""
        return {f"{name}/{key}": value for name, state in self.states.items() for key, value in state.items()}

    def load_state(self, state: dict[str, Tensor]) -> None:
        """Copy a stored optimizer state into the existing tensors."""
        for path, value in state.items():
            name, key = path.split("/")
            self.states[name][key].copy_(value)
