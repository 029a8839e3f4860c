"""Scoring in full precision, whatever the caller has enabled, and leaving the caller's state as it was."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from tkgc.errors import TkgcError
from tkgc.models.base import BaseScorer


class _Float32Backends:
    """torch's precision flags are global, so the first thread to enter sets them and the last to exit restores them."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._saved: list[tuple[Any, str]] = []

    def __enter__(self) -> None:
        backends: Any = torch.backends
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                cuda = [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
                cpu = [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]
                self._saved = [(backend, backend.fp32_precision) for backend in (*cuda, *cpu)]
                for backend, _ in self._saved:
                    backend.fp32_precision = "ieee"

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._depth -= 1
            for backend, precision in self._saved if self._depth == 0 else ():
                backend.fp32_precision = precision


_FLOAT32_BACKENDS = _Float32Backends()


@contextmanager
def use_full_precision(scorer: BaseScorer) -> Iterator[None]:
    """Within the block there is no dropout, gradient, autocast or TF32."""
    was_training = scorer.training
    try:
        if was_training:
            scorer.eval()
        # Tensors that are cached under inference mode could not be differentiated by a later explanation.
        no_autocast = torch.autocast(scorer.device.type, enabled=False)
        with _FLOAT32_BACKENDS, torch.inference_mode(False), torch.no_grad(), no_autocast:
            yield
    finally:
        if was_training:
            scorer.train()


def require_finite(scores: Tensor) -> None:
    """Raise a TkgcError if any of `scores` is NaN or infinite."""
    if not scores.isfinite().all():
        raise TkgcError("the model gave a score that is NaN or infinite, so nothing can be ranked")
