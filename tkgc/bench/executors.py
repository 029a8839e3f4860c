"""Running tasks in local worker processes or on a Ray cluster. A task that fails does not affect the others."""

import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from contextlib import suppress
from importlib import import_module
from typing import Any

import psutil
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from tkgc.errors import TkgcError
from tkgc.memory import configure_allocator

Tasks = Mapping[str, Callable[..., str | None]]
"""By key, functions that take an optional device name and return an error message or None."""
Outcomes = Iterator[tuple[str, str | None]]
"""The key of each task as it ends, with its error message if it failed."""

_PARENT_POLL_SECONDS = 0.1


def _exit_with_parent(parent_id: int) -> None:
    """End this process after its parent, so that it does not keep a run directory locked."""
    # os.getppid() cannot detect this on Windows, where an orphan keeps the id of its parent.
    with suppress(psutil.NoSuchProcess):
        parent = psutil.Process(parent_id)
        while parent.is_running() and parent.status() != psutil.STATUS_ZOMBIE:
            time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)


def _initialize_worker(parent_id: int) -> None:
    threading.Thread(target=_exit_with_parent, args=(parent_id,), daemon=True).start()
    # loky treats 300 MB of growth as a leak, and restarts the worker with a warning.
    process_executor._MAX_MEMORY_LEAK_SIZE = math.inf
    configure_allocator()
    import_module("tkgc.bench.jobs")


class LocalWorkers:
    """One process for each device. The first starts at once, so that it imports torch while its parent does."""

    def __init__(self) -> None:
        self._pools: dict[int, Any] = {}
        self._get_pool(0).submit(int)

    def close(self) -> None:
        """Kill all worker processes."""
        for worker_index in list(self._pools):
            self._stop_worker(worker_index)

    def run(self, tasks: Tasks, devices: Sequence[str]) -> Outcomes:
        """Call each task with an idle entry of `devices`, in that entry's worker."""
        queued_keys = deque(tasks)
        idle_workers = deque(range(len(devices)))
        running: dict[Future[str | None], tuple[str, int]] = {}
        while queued_keys or running:
            while queued_keys and idle_workers:
                key = queued_keys.popleft()
                worker_index = idle_workers.popleft()
                future = self._get_pool(worker_index).submit(tasks[key], devices[worker_index])
                running[future] = key, worker_index
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, worker_index = running.pop(future)
                try:
                    error = future.result()
                except BrokenExecutor:
                    error = "the worker process died, possibly because it ran out of memory"
                if error:
                    # A failed task can leave GPU memory allocated or the CUDA context unusable.
                    self._stop_worker(worker_index)
                idle_workers.append(worker_index)
                yield key, error

    def _get_pool(self, worker_index: int) -> Any:
        if worker_index not in self._pools:
            pool = ProcessPoolExecutor(1, initializer=_initialize_worker, initargs=(os.getpid(),))
            self._pools[worker_index] = pool
        return self._pools[worker_index]

    def _stop_worker(self, worker_index: int) -> None:
        self._pools.pop(worker_index).shutdown(kill_workers=True)


def run_on_ray(tasks: Tasks, address: str) -> Outcomes:
    """Run each task on the cluster at `address`, with a GPU if it has any. A task whose worker dies is retried."""
    try:
        import ray
    except ImportError:
        remedy = "it has no build for Python 3.15, so use 3.14" if sys.version_info >= (3, 15) else "pip install ray"
        raise TkgcError(f"--ray needs Ray: {remedy}") from None
    if not ray.is_initialized():
        ray.init(address)
    gpu_count = int("GPU" in ray.cluster_resources())
    # max_calls=1 gives each GPU task a new process; 0 reuses processes.
    remote_call: Any = ray.remote(num_gpus=gpu_count, max_calls=gpu_count, max_retries=2)(lambda task: task())
    running = {remote_call.remote(task): key for key, task in tasks.items()}
    while running:
        (finished,), _ = ray.wait(list(running))
        try:
            error = ray.get(finished)
        except ray.exceptions.RayError as failure:
            error = f"the Ray task failed: {type(failure).__name__}"
        yield running.pop(finished), error
