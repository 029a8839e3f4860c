"""A simulated CUDA device, so that the GPU code path runs on a machine without one.

As a pytest plugin, `pytest -p tests.simulated_cuda`, it makes `device="cuda"` work for the rest of the process.
A `SimulatedTensor` reports `cuda:0` and stores a CPU tensor, so tkgc takes its GPU branches.
It rejects mixed devices, reports host synchronizations, and captures graphs as lists of operator calls.
It says nothing about CUDA's speed, rounding, autocast, streams or allocator.
"""

import warnings
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("cuda", 0)
_INDEXING_OPERATORS = {"index", "index_put", "index_put_", "_index_put_impl_"}
_SYNCHRONIZING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}

state = SimpleNamespace(generator=torch.Generator(), sync_debug_mode=0, capturing_graph=None)


class SimulatedTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl
    # In C++ the device is `meta`, because autograd asks the driver for a context if it is `cuda`.
    device = DEVICE
    is_cuda = True
    is_meta = False

    @staticmethod
    def __new__(cls, host_tensor):
        if host_tensor.is_sparse:
            layout = {"layout": host_tensor.layout}
        else:
            layout = {"strides": host_tensor.stride(), "storage_offset": host_tensor.storage_offset()}
        tensor = cls._make_wrapper_subclass(cls, host_tensor.shape, dtype=host_tensor.dtype, device="meta", **layout)
        torch._C._set_conj(tensor, host_tensor.is_conj())
        tensor.host_tensor = host_tensor
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return dispatch_operator(operator, args, kwargs or {})

    def to(self, *args, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **{name: kwargs[name] for name in kwargs.keys() - {"copy"}})
        if device is not None and device.type == "cpu":
            return super().to(*args, **kwargs)
        return super().to(dtype or self.dtype, copy=kwargs.get("copy", False))

    def new_tensor(self, data, dtype=None):
        return torch.tensor(data, dtype=dtype or self.dtype).to(DEVICE)

    def tolist(self):
        return self.detach().cpu().tolist()

    def data_ptr(self):
        return self.host_tensor.data_ptr()

    def untyped_storage(self):
        return self.host_tensor.untyped_storage()

    def __repr__(self):
        return f"SimulatedTensor({self.host_tensor!r})"


class SimulatedGraph:
    """Like a CUDA graph, it fixes scalar arguments and buffers at capture, and has no effect until it is replayed."""

    def capture_begin(self, pool=None, capture_error_mode="global"):
        self.calls = []
        self.overwritten_values = []
        self.rng_state = state.generator.get_state()
        state.capturing_graph = self

    def capture_end(self):
        state.capturing_graph = None
        state.generator.set_state(self.rng_state)
        with use_host_dispatch():
            for tensor, value in reversed(self.overwritten_values):
                tensor.copy_(value)

    def replay(self):
        with use_host_dispatch(), torch.no_grad():
            for operator, args, kwargs, outputs in self.calls:
                results = run_on_host(operator, args, kwargs)
                for output, result in zip(tree_leaves(outputs), tree_leaves(results), strict=True):
                    if output is not None and output is not result:
                        output.copy_(result)


class SimulationMode(TorchDispatchMode):
    """Intercepts factory functions and copies to the device, which have no `SimulatedTensor` argument."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # avoids importing the compiler

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return dispatch_operator(operator, args, kwargs or {})


@contextmanager
def use_host_dispatch():
    with _disable_current_modes():
        yield


def dispatch_operator(operator, args, kwargs):
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    device_tensors = {id(tensor.host_tensor): tensor for tensor in tensors if isinstance(tensor, SimulatedTensor)}
    target_device = kwargs.get("device") and torch.device(kwargs["device"])
    is_device_output = bool(device_tensors) if target_device is None else target_device.type != "cpu"
    if not (device_tensors or is_device_output):
        return operator(*args, **kwargs)
    if is_synchronizing(operator, args, kwargs, tensors, is_device_output):
        report_synchronization(operator)

    args, kwargs = tree_map_only(SimulatedTensor, lambda tensor: tensor.host_tensor, (args, kwargs))
    if target_device is not None:
        kwargs["device"] = torch.device("cpu")
    graph = state.capturing_graph
    if graph is not None:
        graph.overwritten_values += [(tensor, tensor.clone()) for tensor in get_mutated_tensors(operator, args, kwargs)]
    outputs = run_on_host(operator, args, kwargs)
    if graph is not None and not (operator.is_view or torch.Tag.inplace_view in operator.tags):
        graph.calls.append((operator, args, kwargs, outputs))

    def wrap_output(output):
        if not operator._schema.is_mutable or not any(output is tensor for tensor in tree_leaves((args, kwargs))):
            return SimulatedTensor(output)
        tensor = device_tensors.get(id(output), output)
        if tensor.shape != output.shape:  # an in-place view operator, such as squeeze_
            tensor.data = SimulatedTensor(output)
        return tensor

    return tree_map_only(torch.Tensor, wrap_output, outputs) if is_device_output else outputs


def is_synchronizing(operator, args, kwargs, tensors, is_device_output):
    """Return whether the host would wait for the device. Raise if CUDA would reject the mix of devices."""
    name = operator.overloadpacket.__name__
    host_tensors = [tensor for tensor in tensors if not isinstance(tensor, SimulatedTensor)]
    if name == "_to_copy":
        return is_device_output == bool(host_tensors)
    if name == "copy_":
        return bool(host_tensors)
    if name in _INDEXING_OPERATORS and isinstance(args[0], SimulatedTensor):
        return any(index.is_cpu or index.dtype == torch.bool for index in args[1] if index is not None)
    if any(tensor.dim() for tensor in host_tensors):
        raise RuntimeError(f"{operator}: expected all tensors to be on the same device, but found cuda:0 and cpu")
    return bool(_SYNCHRONIZING_TAGS.intersection(operator.tags)) and kwargs.get("output_size") is None


def report_synchronization(operator):
    if state.capturing_graph is not None:
        raise RuntimeError(f"{operator}: operation not permitted when stream is capturing")
    if state.sync_debug_mode == "warn":
        warnings.warn(f"called a synchronizing CUDA operation: {operator}", stacklevel=1)


def get_mutated_tensors(operator, args, kwargs):
    parameters = operator._schema.arguments
    values = dict(zip((parameter.name for parameter in parameters), args, strict=False)) | kwargs
    # Batch norm updates its running statistics without declaring it.
    names = [parameter.name for parameter in parameters if parameter.is_write or parameter.name.startswith("running_")]
    return [tensor for tensor in tree_leaves([values.get(name) for name in names]) if tensor is not None]


def run_on_host(operator, args, kwargs):
    """Run the CPU kernel with the device's random generator, resolving lazy conjugates."""
    rng_context = use_device_rng() if torch.Tag.nondeterministic_seeded in operator.tags else nullcontext()
    with rng_context, torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.Conjugate, False):
        return operator(*args, **kwargs)


@contextmanager
def use_device_rng():
    host_state = torch.get_rng_state()
    torch.set_rng_state(state.generator.get_state())
    yield
    state.generator.set_state(torch.get_rng_state())
    torch.set_rng_state(host_state)


def pytest_configure():
    stream = SimpleNamespace(wait_stream=lambda other: None)
    replacements = {
        "CUDAGraph": SimulatedGraph,
        "get_rng_state": lambda device=None: state.generator.get_state(),
        "set_rng_state": lambda rng_state, device=None: state.generator.set_state(rng_state),
        "manual_seed": state.generator.manual_seed,
        "manual_seed_all": state.generator.manual_seed,
        "get_sync_debug_mode": lambda: state.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(state, "sync_debug_mode", mode),
        "is_current_stream_capturing": lambda: state.capturing_graph is not None,
    }
    constant_results = {
        "is_available": True,
        "is_bf16_supported": False,
        "device_count": 1,
        "get_device_name": "simulated GPU",
        "mem_get_info": (2**34, 2**34),
        "stream": nullcontext(),
        **dict.fromkeys(["Stream", "current_stream", "default_stream"], stream),
        **dict.fromkeys(["current_device", "_exchange_device", "_maybe_exchange_device"], 0),
        **dict.fromkeys(["_lazy_init", "synchronize", "set_device", "empty_cache", "graph_pool_handle"]),
    }
    for name, result in constant_results.items():
        replacements[name] = lambda *args, _result=result, **kwargs: _result
    vars(torch.cuda).update(replacements)

    torch._C._ensureCUDADeviceGuardSet()  # installs a no-op device guard, as fake tensors do
    torch._C._set_only_lift_cpu_tensors(True)
    torch.autograd.set_multithreading_enabled(False)
    torch.__future__.set_overwrite_module_params_on_conversion(True)  # assigning to `.data` would drop the subclass
    SimulationMode().__enter__()
