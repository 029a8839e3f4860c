"""Replaying the training step as a CUDA graph, which removes the host's cost of launching each kernel.

A replay runs no Python. So a step is captured only after an eager one has shown that it does not wait for the device
and changes no host state, and it is captured again if the model's attributes differ at the start of an epoch.
"""

import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tkgc.log import log
from tkgc.models.ops.kernels import CudaGraphRecorder

type Step = Callable[[Tensor, Tensor], dict[str, Tensor]]
"""Updates the weights from examples [B, 5] and a scalar learning rate, and returns the loss terms."""

# The first step initializes libraries and compiles kernels, so only the last one is representative.
_WARMUP_STEP_COUNT = 2


class CapturedStep:
    """Runs a training step as a CUDA graph where that is equivalent to running it eagerly, and eagerly otherwise.

    Args:
        model: The model that the step trains.
        example_buffer: The static input [B, 5], on the model's GPU. Batches of another size run eagerly.

    Attributes:
        eager_reason: Why the step cannot be captured, or None.
    """

    def __init__(self, model: nn.Module, example_buffer: Tensor) -> None:
        self.model = model
        self.example_buffer = example_buffer
        self.learning_rate = torch.zeros((), device=example_buffer.device)
        self.recorder = CudaGraphRecorder(example_buffer.device)
        self.model_state: list[Any] = []
        self.reported_reasons: set[str] = set()
        self._discard_graph()

    def _discard_graph(self) -> None:
        self.replay: Callable[[], None] | None = None
        self.outputs: dict[str, Tensor] = {}
        self.warmup_count = 0
        self.eager_reason: str | None = None

    @contextmanager
    def use_for_epoch(self) -> Iterator[None]:
        """Enclose an epoch's steps. Embedding gradients are dense within it, since sparse ones synchronize."""
        tables = [module for module in self.model.modules() if isinstance(module, nn.Embedding | nn.EmbeddingBag)]
        sparse_tables = [table for table in tables if table.sparse]
        for table in sparse_tables:
            table.sparse = False
        try:
            if _get_attribute_values(self.model) != self.model_state:
                self._discard_graph()
            yield
        finally:
            for table in sparse_tables:
                table.sparse = True

    def run_step(self, step: Step, examples: Tensor, learning_rate: float) -> dict[str, Tensor]:
        """Return `step(examples, learning_rate)`. The next call may overwrite the result."""
        self.learning_rate.fill_(learning_rate)
        if self.eager_reason or examples.shape != self.example_buffer.shape:
            return step(examples, self.learning_rate)
        self.example_buffer.copy_(examples)

        def run_on_buffers() -> dict[str, Tensor]:
            return step(self.example_buffer, self.learning_rate)

        if self.warmup_count < _WARMUP_STEP_COUNT:
            return self._run_warmup(run_on_buffers)
        if self.replay is None:
            try:
                self.replay, self.outputs = self.recorder.capture(run_on_buffers)
            except RuntimeError as error:  # a capture runs no kernel, so the weights are unchanged
                self._disable_capture(f"capture failed: {str(error).partition('\n')[0]}")
                self.model.zero_grad()
                return run_on_buffers()
        self.replay()
        return self.outputs

    def _run_warmup(self, step: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        state_before = _get_attribute_values(self.model), _get_host_rng_states()
        outputs, synchronization_count = self.recorder.run_warmup(step)
        self.model_state = _get_attribute_values(self.model)
        self.warmup_count += 1
        if self.warmup_count == _WARMUP_STEP_COUNT:
            if synchronization_count:
                self._disable_capture("the model synchronizes with the host")
            elif state_before != (self.model_state, _get_host_rng_states()):
                self._disable_capture("the model changes its attributes or uses a host random generator")
        return outputs

    def _disable_capture(self, reason: str) -> None:
        self.eager_reason = reason
        if reason not in self.reported_reasons:
            self.reported_reasons.add(reason)
            log.info(f"training without a CUDA graph: {reason}")


def _get_host_rng_states() -> list[Any]:
    _, key, *position = np.random.get_state(legacy=True)
    return [random.getstate(), np.asarray(key).tobytes(), position, torch.get_rng_state().numpy().tobytes()]


def _get_attribute_values(model: nn.Module) -> list[Any]:
    """Return what a graph would fix: the scalars that are reachable from `model`, and the addresses of its tensors."""
    values: list[Any] = []
    pending: list[Any] = [model]
    visited_ids = set()
    while pending:
        item = pending.pop()
        if item is None or isinstance(item, int | float | str | np.number):
            values.append(item)
        elif isinstance(item, Tensor):
            values.append((id(item), item.requires_grad, item.data_ptr() if item.layout == torch.strided else None))
            values.append(item.item() if item.is_cpu and item.numel() == 1 else None)
        elif isinstance(item, np.random.Generator):
            values.append(str(item.bit_generator.state))
        elif isinstance(item, random.Random):
            values.append(item.getstate())
        elif id(item) not in visited_ids:
            visited_ids.add(id(item))
            values.append(id(item) if callable(item) else type(item))
            if isinstance(item, Mapping):
                pending.extend(item.values())
            elif isinstance(item, list | tuple | set):
                pending.extend(item)
            elif isinstance(item, nn.Module) or not (callable(item) or inspect.ismodule(item)):
                pending.extend(getattr(item, "__dict__", {}).values())
    return values
