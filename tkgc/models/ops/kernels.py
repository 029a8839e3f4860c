"""Every private or device-specific torch call, each with a plain fallback where the operator may be missing."""

import platform
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim.adamw import adamw

from tkgc.log import log

_CPU_CAPABILITY = torch.backends.cpu.get_cpu_capability()
# Above this row count, copying a transposed bfloat16 operand costs less than a strided multiplication.
_MIN_ROWS_FOR_COPY = 1024
_ADAGRAD_EPSILON = 1e-10
_ADAM_BETAS = (0.9, 0.999)
_ADAM_EPSILON = 1e-8


@cache
def has_operator(name: str, dispatch_key: str | None = None) -> bool:
    """Return whether torch has the operator `namespace::name[.overload]`, with a kernel for `dispatch_key` if given."""
    namespace, _, qualified_name = name.partition("::")
    operator_name, _, overload = qualified_name.partition(".")
    try:
        operator = getattr(getattr(torch.ops, namespace), operator_name)
        operator = getattr(operator, overload or "default")
        return dispatch_key is None or operator.has_kernel_for_dispatch_key(getattr(torch.DispatchKey, dispatch_key))
    except AttributeError:
        return False


# Devices


def get_gpu_count() -> int:
    """Return the number of usable GPUs. torch also counts those whose driver is too old for it."""
    return torch.cuda.device_count() if torch.cuda.is_available() else 0


def set_current_gpu(device: torch.device) -> None:
    """Make `device` the target of `cuda` in this process."""
    torch.cuda.set_device(device)


def has_native_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu.get_capabilities().get("avx512_bf16", False) and torch.backends.mkldnn.is_available()


def get_device_name(device: torch.device) -> str:
    """Return the GPU's model, or the CPU's architecture and vector instruction set."""
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"{platform.machine()} {_CPU_CAPABILITY} CPU"


# Matrix multiplication


def compute_matmul(rows: Tensor, table: Tensor) -> Tensor:
    """Return `rows @ table.T`, differentiable, in the autocast dtype if autocast is enabled."""
    return _Matmul.apply(cast_to_autocast_dtype(rows), cast_to_autocast_dtype(table), torch.is_grad_enabled())


def cast_to_autocast_dtype(values: Tensor) -> Tensor:
    """Return `values` in the autocast dtype, or unchanged if autocast is disabled."""
    device_type = values.device.type
    if not torch.is_autocast_enabled(device_type):
        return values
    return values.to(torch.get_autocast_dtype(device_type))


def prepare_matmul(table: Tensor, batch_size: int) -> Callable[[Tensor], Tensor]:
    """Return the function `rows -> rows @ table.T`, with `table` packed once for batches of `batch_size` rows."""
    if not (_supports_onednn(table) and has_operator("mkldnn::_reorder_linear_weight")):
        return lambda rows: _multiply(rows, table, training=False)
    packed_table = torch.ops.mkldnn._reorder_linear_weight(table.contiguous(), batch_size)
    return lambda rows: _multiply_with_onednn(rows, packed_table)


def _supports_onednn(table: Tensor) -> bool:
    """On x86, oneDNN gives equal rows of `table` equal scores. The BLAS does not, at the edge of a block."""
    is_supported_input = table.is_cpu and table.dtype == torch.float32
    return is_supported_input and "AVX" in _CPU_CAPABILITY and has_operator("mkldnn::_linear_pointwise")


def _multiply_with_onednn(rows: Tensor, table: Tensor) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(rows, table, None, "none", [], "")


def _multiply(rows: Tensor, table: Tensor, training: bool = True) -> Tensor:
    # Training needs no exact ties. With AVX-512 oneDNN is up to twice as fast as the BLAS; with AVX2 it is slower.
    if _supports_onednn(table) and (_CPU_CAPABILITY == "AVX512" or not training):
        return _multiply_with_onednn(rows, table if table.T.is_contiguous() else table.contiguous())
    if rows.is_cpu and rows.dtype == torch.bfloat16 and len(table) > _MIN_ROWS_FOR_COPY:
        rows = rows.contiguous()
    return rows @ table.T


class _Matmul(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, table: Tensor, training: bool) -> Tensor:
        ctx.save_for_backward(rows, table)
        return _multiply(rows, table, training)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        (gradient,) = gradients
        rows, table = ctx.saved_tensors
        return _multiply(gradient, table.T), _multiply(gradient.T, rows.T), None


# Deduplication saves arithmetic on a CPU. On a GPU its data-dependent shape would force a host synchronization.


def deduplicate_ids(ids: Tensor) -> tuple[Tensor, Tensor | None]:
    """Return the distinct `ids` and the inverse index for `restore_duplicates`; on a GPU, `ids` and None."""
    return ids.unique(return_inverse=True) if ids.is_cpu else (ids, None)


def restore_duplicates(rows: Tensor, inverse: Tensor | None) -> Tensor:
    """Return a row for each original id, from the `rows` of the ids that `deduplicate_ids` returned."""
    return rows if inverse is None else F.embedding(inverse, rows)


# Optimizers


def apply_adagrad(
    weights: list[Tensor],
    gradients: list[Tensor],
    square_sums: list[Tensor],
    step_counts: list[Tensor],
    learning_rate: float | Tensor,
    weight_decay: float,
) -> None:
    """Update `weights` and their state in place. A tensor `learning_rate` is read on the device."""
    for step_count in step_counts:
        step_count.add_(1)
    name = "aten::_fused_adagrad_.tensor_lr" if isinstance(learning_rate, Tensor) else "aten::_fused_adagrad_"
    if has_operator(name, weights[0].device.type.upper()):
        torch._fused_adagrad_(
            weights, gradients, square_sums, step_counts,
            lr=learning_rate, lr_decay=0.0, weight_decay=weight_decay, eps=_ADAGRAD_EPSILON, maximize=False,
        )  # fmt: skip
        return
    for weight, gradient, square_sum in zip(weights, gradients, square_sums, strict=True):
        if weight_decay:
            gradient = gradient.add(weight, alpha=weight_decay)
        square_sum.addcmul_(gradient, gradient)
        denominator = square_sum.sqrt().add_(_ADAGRAD_EPSILON).div_(learning_rate)
        weight.addcdiv_(gradient, denominator, value=-1)


def apply_adamw(
    weights: list[Tensor],
    gradients: list[Tensor],
    means: list[Tensor],
    mean_squares: list[Tensor],
    step_counts: list[Tensor],
    learning_rate: float | Tensor,
    weight_decay: float,
) -> None:
    """As `apply_adagrad`, for Adam with decoupled weight decay."""
    is_fused = has_operator("aten::_fused_adamw_", weights[0].device.type.upper())
    adamw(
        weights, gradients, means, mean_squares, [], step_counts,
        fused=is_fused, foreach=False, capturable=not weights[0].is_cpu, amsgrad=False, maximize=False,
        lr=learning_rate, weight_decay=weight_decay, beta1=_ADAM_BETAS[0], beta2=_ADAM_BETAS[1], eps=_ADAM_EPSILON,
    )  # fmt: skip


def scale_tensors(tensors: list[Tensor], factor: Tensor) -> None:
    """Multiply each of `tensors` in place by the scalar `factor`."""
    if has_operator("aten::_foreach_mul_.Tensor"):
        torch._foreach_mul_(tensors, factor)
        return
    for tensor in tensors:
        tensor.mul_(factor)


def get_sparse_rows(gradient: Tensor) -> tuple[Tensor, Tensor]:
    """Return the row ids [K] and values [K, width] of a sparse gradient. Ids may repeat."""
    if has_operator("aten::_indices") and has_operator("aten::_values"):
        return gradient._indices()[0], gradient._values()  # the public accessors require a slow coalesce
    coalesced = gradient.coalesce()
    return coalesced.indices()[0], coalesced.values()


# Kernel fusion

_uncompilable_functions: set[Callable[..., Tensor]] = set()


def run_compiled(function: Callable[[Tensor, Tensor], Tensor], batch: Tensor, table: Tensor) -> Tensor | None:
    """Return `function(batch, table)` through `torch.compile`, or None if it cannot be compiled on this machine."""
    if function in _uncompilable_functions:
        return None
    compiled_function = _compile_function(function)
    try:
        torch._dynamo.maybe_mark_dynamic(batch, 0)  # one compilation serves every batch size
        return compiled_function(batch, table)
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # no Triton, no C compiler, an unsupported GPU, or too many recompilations
        log.info(f"torch.compile failed with {type(error).__name__}; computing distances with unfused kernels")
        _uncompilable_functions.add(function)
        return None


@cache
def _compile_function(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    # One compiler thread: the default starts a pool of worker processes that outlives the call.
    return torch.compile(function, fullgraph=True, options={"compile_threads": 1})


# CUDA graphs


class CudaGraphRecorder:
    """Runs and captures functions on a non-default stream of `device`, as CUDA graph capture requires."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.stream = torch.cuda.current_stream(device)
        if self.stream == torch.cuda.default_stream(device):
            self.stream = torch.cuda.Stream(device)

    def run_warmup[Result](self, function: Callable[[], Result]) -> tuple[Result, int]:
        """Run `function` eagerly on the capture stream. Return its result and its count of host synchronizations."""
        with self._use_stream(), record_synchronizations() as synchronizations:
            result = function()
        return result, len(synchronizations)

    def capture[Result](self, function: Callable[[], Result]) -> tuple[Callable[[], None], Result]:
        """Record the kernels of `function` without running them. Return the replay function and the output buffer."""
        graph = torch.cuda.CUDAGraph()
        pool = torch.cuda.graph_pool_handle()
        torch.cuda.empty_cache()  # the graph's memory pool cannot reuse the blocks that eager steps have cached
        with self._use_stream():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                result = function()
            finally:
                self._end_capture(graph, pool)
        return graph.replay, result

    def _end_capture(self, graph: torch.cuda.CUDAGraph, pool: Any) -> None:
        try:
            graph.capture_end()
        except RuntimeError:
            # An invalidated capture leaves the allocator and the random generator in capture mode.
            with suppress(AttributeError, RuntimeError):
                torch._C._cuda_endAllocateToPool(self.stream.device_index, pool)
            reset_graph = torch.cuda.CUDAGraph()
            reset_graph.capture_begin(capture_error_mode="thread_local")
            torch.zeros(1, device=self.device)
            reset_graph.capture_end()
            raise

    @contextmanager
    def _use_stream(self) -> Iterator[None]:
        caller_stream = torch.cuda.current_stream(self.device)
        self.stream.wait_stream(caller_stream)
        try:
            with torch.cuda.stream(self.stream):
                yield
        finally:
            caller_stream.wait_stream(self.stream)


@contextmanager
def record_synchronizations() -> Iterator[list[warnings.WarningMessage]]:
    """Yield a list that, after the block, has an entry for each operation in it that blocked on a GPU."""
    synchronizations: list[warnings.WarningMessage] = []
    previous_mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught_warnings:
        warnings.filterwarnings("ignore", "Synchronization debug mode")
        warnings.filterwarnings("always", "called a synchronizing")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield synchronizations
        finally:
            torch.cuda.set_sync_debug_mode(previous_mode)
    for warning in caught_warnings:
        if "called a synchronizing" in str(warning.message):
            synchronizations.append(warning)
        else:
            warnings.showwarning(warning.message, warning.category, warning.filename, warning.lineno)
