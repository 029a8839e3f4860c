"""Data-parallel training under `torchrun`. With one process, every collective operation does nothing."""

import atexit
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from tkgc.errors import TkgcError
from tkgc.models.ops.kernels import set_current_gpu


@dataclass(frozen=True)
class DistributedContext:
    """This process's `rank` among the `size` processes of a run."""

    rank: int = 0
    size: int = 1

    @property
    def is_main_process(self) -> bool:
        return self.rank == 0

    def get_local_slice(self, count: int) -> slice:
        """Return this process's slice of `count` rows."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def all_reduce_sum(self, tensors: Sequence[Tensor]) -> None:
        """Replace each of `tensors` by its sum over all processes."""
        if self.size > 1:
            requests = [dist.all_reduce(tensor, group=_get_process_group(), async_op=True) for tensor in tensors]
            for request in requests:
                request.wait()

    def broadcast_tensors(self, tensors: Sequence[Tensor]) -> None:
        """Overwrite each of `tensors` with the main process's."""
        if self.size > 1:
            for tensor in tensors:
                dist.broadcast(tensor, 0, _get_process_group())

    def gather_results[Result](self, function: Callable[[], Result]) -> list[Result]:
        """Return every process's result of `function`. An error in one is raised in all, to avoid a deadlock."""
        if self.size == 1:
            return [function()]
        try:
            outcome: Any = function()
        except (TkgcError, OSError) as error:
            outcome = error
        outcomes: list[Any] = [None] * self.size
        dist.all_gather_object(outcomes, outcome, _get_process_group())
        for outcome in outcomes:
            if isinstance(outcome, Exception):
                raise outcome
        return outcomes

    def run_on_main_process[Result](self, function: Callable[..., Result], *arguments: Any) -> Result:
        """Call `function` in the main process only, and return its result in every process."""
        results: list[Any] = self.gather_results(lambda: function(*arguments) if self.is_main_process else None)
        return results[0]


SINGLE_PROCESS = DistributedContext()


def init_distributed(device: torch.device) -> tuple[DistributedContext, torch.device]:
    """Return the context that torchrun has set up, if any, and this process's device."""
    if not (dist.is_available() and dist.is_torchelastic_launched() and int(os.environ["WORLD_SIZE"]) > 1):
        return SINGLE_PROCESS, device
    if device.type == "cuda":
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
        set_current_gpu(device)
    # The group outlives the run: torchrun's rendezvous cannot be used twice.
    if not dist.is_initialized():
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
        atexit.register(dist.destroy_process_group)
    return DistributedContext(dist.get_rank(), dist.get_world_size()), device


@cache
def _get_process_group() -> Any:
    """Return a private process group, whose threads are joined before the interpreter shuts down.

    A thread that frees a tensor after that aborts the process. Before torch 2.15 the default group cannot be
    joined, because lazily imported modules hold it as a default argument.
    """
    atexit.register(_destroy_process_group)
    return dist.new_group()


def _destroy_process_group() -> None:
    if dist.is_initialized():
        dist.destroy_process_group(_get_process_group())
    _get_process_group.cache_clear()
