"""Refusing a job that cannot fit in memory, before any of it is allocated.

The estimate counts only what must be held at once, so a job that is refused could not have run.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tkgc.errors import TkgcError
from tkgc.memory import format_size, get_memory_capacity
from tkgc.models.base import BaseScorer
from tkgc.models.inputs import TrainingGraph
from tkgc.ranking.task import Task
from tkgc.runs.config import RunConfig
from tkgc.training.optimizers import OPTIMIZERS

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn)
_LARGE_TENSOR_SIZE = 2**22
_BYTES_PER_FLOAT = 4
_BYTES_PER_FACT = 128
_BYTES_PER_INDEXED_FACT = 200


class _LargeTensorsOnMetaDevice(TorchFunctionMode):
    """Small tensors stay real, since a model may compute with its graph while it is built."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _FACTORIES and (meta := func(*args, **kwargs | {"device": "meta"})).numel() >= _LARGE_TENSOR_SIZE:
            return meta
        return func(*args, **kwargs)


def estimate_memory(scorer: BaseScorer, config: RunConfig, task: Task) -> dict[str, int]:
    """Return the bytes that training needs, by the change that would reduce them."""
    training, entity_count = config.training, task.graph.entities
    is_sampled = 0 < training.negatives < entity_count
    has_dense_gradient = not (is_sampled and training.sparse_updates)
    copy_count = 1 + len(OPTIMIZERS[training.optimizer].moments) + has_dense_gradient
    weight_count = sum(parameter.numel() for parameter in scorer.parameters())
    score_count = min(training.batch_size, len(task.examples)) * (training.negatives if is_sampled else entity_count)
    bytes_per_fact = _BYTES_PER_FACT + scorer.reads_history * _BYTES_PER_INDEXED_FACT
    model_remedy = f"lower dim={config.settings['dim']}" if "dim" in config.settings else "lower the model's size"
    batch_remedy = f"lower batch_size={training.batch_size}" + ("" if is_sampled else ", or set negatives")
    return {
        model_remedy: _BYTES_PER_FLOAT * weight_count * copy_count,
        batch_remedy: _BYTES_PER_FLOAT * score_count,
        "use fewer facts": len(task.facts) * bytes_per_fact,
    }


def check_memory_budget(
    create_scorer: Callable[[TrainingGraph], BaseScorer], config: RunConfig, task: Task, device: torch.device
) -> None:
    """Raise a TkgcError if training the model would need more memory than `device` has."""
    try:
        with _LargeTensorsOnMetaDevice():
            sizes = estimate_memory(create_scorer(task.graph), config, task)
    except (RuntimeError, TypeError) as error:
        if "overflow" in str(error).lower():
            message = f"{config.model} with these settings has more weights than can be counted; lower dim"
            raise TkgcError(message) from None
        return  # a model that reads its own large tensors while it is built cannot be sized in advance
    required = sum(sizes.values())
    capacity = torch.cuda.mem_get_info(device)[1] if device.type == "cuda" else get_memory_capacity()
    if required > capacity:
        raise TkgcError(
            f"{config.model} on {task.facts.name} needs at least {format_size(required)} of memory, and "
            f"{device} has {format_size(capacity)}; {max(sizes, key=sizes.__getitem__)}"
        )
