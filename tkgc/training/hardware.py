"""Selection of the device and the precision."""

import torch

from tkgc.errors import TkgcError
from tkgc.models.ops.kernels import get_device_name, get_gpu_count, has_native_bfloat16


def choose_device(name: str = "auto") -> torch.device:
    """Return the device for `name`: `auto` (a GPU if one is usable), `cpu`, `cuda` or `cuda:N`."""
    if name == "cpu":
        return torch.device("cpu")
    gpu_names = _list_gpus()
    if name == "auto":
        return torch.device("cuda" if gpu_names else "cpu")
    choices = ["auto", "cpu", "cuda", *gpu_names] if gpu_names else ["auto", "cpu"]
    if name not in choices:
        raise TkgcError(f"device {name!r} is not available; choose from {', '.join(choices)}")
    return torch.device(name)


def list_devices() -> list[str]:
    """Return the name of each usable GPU, or `["cpu"]` if there is none."""
    return _list_gpus() or ["cpu"]


def _list_gpus() -> list[str]:
    return [f"cuda:{index}" for index in range(get_gpu_count())]


def choose_precision(name: str, device: torch.device) -> str:
    """Resolve `auto` to bfloat16 only where `device` has it natively: emulation is slower than float32."""
    if name != "auto":
        return name
    return "bfloat16" if has_native_bfloat16(device) else "float32"


def describe_device(device: torch.device) -> str:
    """Return the hardware description that a run records."""
    name = get_device_name(device)
    return f"{name}, {torch.get_num_threads()} threads" if device.type == "cpu" else name
