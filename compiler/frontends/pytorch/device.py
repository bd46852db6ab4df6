"""The `npu` device. Its tensors lie in CPU memory and every op runs its CPU kernel, so results equal the CPU's."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch import expansions, private, sessions, whole_ops
from compiler.frontends.pytorch.call import tensors_among

aten = torch.ops.aten

_VIEWS = (aten.as_strided.default, aten.view.default, aten._reshape_alias.default, aten.unfold.default)
_VIEWS += (aten.view_as_real.default, aten.view_as_complex.default)
_VIEWS += (aten.set_.source_Tensor, aten.is_set_to.default)
# PyTorch has one kernel of these for all devices, which would look for a real backend's own ops.
_SHARED_KERNELS = ("convolution", "_convolution", "convolution_backward", "copy_", "_to_copy", "clone")
_NEVER_ON_CPU = ("aten::set_", "aten::resize_", "aten::_reshape_alias", "aten::is_set_to")
_libraries: list[torch.library.Library] = []  # A library's kernels last only as long as it does.


def is_npu(tensor: Tensor) -> bool:
    return tensor.device.type == "npu"


@functools.cache
def register() -> None:
    private.register_backend("npu", _device_module())
    fallback, kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend((fallback, kernels))
    fallback.fallback(_run_on_cpu, "PrivateUse1")
    # Without a kernel of its own, an op such as `add` would reach the fallback only in its `out=` form.
    for name in {*private.names_with_kernel("CPU"), *(f"aten::{name}" for name in _SHARED_KERNELS)}:
        if name.startswith("aten::") and name.partition(".")[0] not in _NEVER_ON_CPU:
            op = private.operator_named(name)
            if not op.is_view and not whole_ops.is_composite(op):
                private.add_kernel(kernels, op, functools.partial(_run_on_cpu, op), "PrivateUse1")
    for op in _VIEWS:
        private.add_kernel(kernels, op, private.cpu_view_kernel(op), "PrivateUse1")
    for op in whole_ops.ALWAYS_WHOLE:
        private.add_kernel(kernels, op, functools.partial(_run_on_cpu, op), "PrivateUse1")
        private.add_kernel(kernels, op, whole_ops.autograd_kernel(op), "AutogradPrivateUse1")
    storage_kernels: dict[private.Operator, Callable[..., Any]] = {
        aten.resize_.default: _resize,
        aten.set_.default: lambda tensor: tensor.set_(tensor.new_empty(0)),
        aten.set_.source_Storage: _set_storage,
        aten.set_.source_Storage_storage_offset: private.cpu_view_kernel(aten.set_.source_Storage_storage_offset),
    }
    for op, kernel in storage_kernels.items():
        private.add_kernel(kernels, op, kernel, "PrivateUse1")
    composites: dict[private.Operator, Callable[..., Any]] = {
        aten._thnn_fused_lstm_cell.default: expansions.lstm_cell,
        aten._thnn_fused_gru_cell.default: expansions.gru_cell,
        # So that `model.to("npu")` keeps each parameter object, and with it tied weights and optimizers.
        aten._has_compatible_shallow_copy_type.default: _are_interchangeable,
    }
    for op, kernel in composites.items():
        for key in ("AutogradPrivateUse1", "PrivateUse1"):
            private.add_kernel(kernels, op, kernel, key)
    private.make_storages_copyable("npu", _storage_to_npu)
    private.run_backward_on_calling_thread()
    private.bypass_inductor(is_npu)


@private.hidden_from_dynamo
def _run_on_cpu(op: private.Operator, /, *args: Any, **kwargs: Any) -> Any:
    if recorder := sessions.recorder_for_other_thread():
        return recorder.observe(op, args, kwargs)
    return _compute(op, args, kwargs)


@private.hidden_from_dynamo
def _compute(op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    twins: dict[int, Tensor] = {}
    originals: dict[int, Tensor] = {}

    def to_cpu(value: Any) -> Any:
        if isinstance(value, Tensor):
            if id(value) not in twins:
                twins[id(value)] = _cpu_twin(value) if is_npu(value) else value
                originals[id(twins[id(value)])] = value
            return twins[id(value)]
        if isinstance(value, list | tuple):
            return [to_cpu(item) for item in value]
        return torch.device("cpu") if isinstance(value, torch.device) and value.type == "npu" else value

    def to_npu(value: Any) -> Any:
        if isinstance(value, Tensor):
            return originals[id(value)] if id(value) in originals else _npu_twin(value)
        return type(value)(map(to_npu, value)) if type(value) in (list, tuple) else value

    _refuse_mixed_devices(op, args, kwargs)
    target = kwargs.get("device")
    with private.unobserved_below_autograd():
        cpu_kwargs = {name: to_cpu(value) for name, value in kwargs.items()}
        if cpu_kwargs.get("pin_memory"):
            cpu_kwargs["pin_memory"] = False  # A non-blocking copy asks for it; every copy here is done at once.
        if cpu_kwargs.get("non_blocking"):
            cpu_kwargs["non_blocking"] = False
        result = op(*to_cpu(args), **cpu_kwargs)
        if private.signature_of(op).written:
            for original in originals.values():
                if is_npu(original):
                    _follow(original, twins[id(original)])
        return result if target is not None and target.type != "npu" else to_npu(result)


def _refuse_mixed_devices(op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """As on a GPU. A model left on the CPU would else be taken, weights and all, for input."""
    if private.signature_of(op).name in ("convolution", "mm", "addmm", "bmm"):
        devices = {tensor.device.type for tensor in tensors_among([args, list(kwargs.values())])}
        if len(devices) > 1:
            raise RuntimeError(f'{op} got tensors on both cpu and npu; move the model and its inputs with .to("npu")')


def _cpu_twin(tensor: Tensor) -> Tensor:
    twin = torch.empty(0, dtype=tensor.dtype, device="cpu")
    memory = private.memory_of(tensor.untyped_storage())
    return private.with_flags_of(tensor, twin.set_(memory, tensor.storage_offset(), tensor.shape, tensor.stride()))


def _npu_twin(tensor: Tensor) -> Tensor:
    if tensor.layout is not torch.strided or tensor.is_nested or tensor.is_quantized:
        raise RuntimeError("the npu device holds only dense tensors; run sparse, nested or quantized ones on the CPU")
    return private.with_flags_of(tensor, private.tensor_over(private.storage_over(tensor.untyped_storage()), tensor))


def _follow(tensor: Tensor, twin: Tensor) -> None:
    """An `out=` argument may have been resized."""
    storage, memory = tensor.untyped_storage(), twin.untyped_storage()
    if (storage.data_ptr(), storage.nbytes()) != (memory.data_ptr(), memory.nbytes()):
        private.repoint(storage, memory)
    if (tensor.shape, tensor.stride()) != (twin.shape, twin.stride()):
        private.point_at(tensor, storage, twin)


def _resize(tensor: Tensor, size: list[int], *, memory_format: torch.memory_format | None = None) -> Tensor:
    return _compute(aten.resize_.default, (tensor, size), {"memory_format": memory_format})


def _set_storage(tensor: Tensor, storage: torch.UntypedStorage) -> Tensor:
    return tensor.set_(storage, 0, (storage.nbytes() // tensor.element_size(),), (1,))


def _storage_to_npu(memory: torch.UntypedStorage) -> torch.UntypedStorage:
    return private.storage_over(memory.clone())


def _are_interchangeable(tensor: Tensor, other: Tensor) -> bool:
    return all(
        t.device.type in ("cpu", "npu") and t.layout is torch.strided and not t.is_quantized for t in (tensor, other)
    )


def _device_module() -> types.ModuleType:
    """`torch.npu`. Random numbers come from the CPU's generator, so the same seed gives the same draws."""
    module = types.ModuleType("torch.npu")
    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        device_count=lambda: 1,
        current_device=lambda: 0,
        set_device=lambda device: None,
        device=lambda device: contextlib.nullcontext(),
        synchronize=lambda device=None: None,
        empty_cache=lambda: None,
        manual_seed=torch.default_generator.manual_seed,
        manual_seed_all=lambda seed: None,  # Called by `torch.manual_seed`, which has seeded the CPU already.
        get_rng_state=lambda device=None: torch.get_rng_state(),
        set_rng_state=lambda state, device=None: torch.set_rng_state(state),
        get_amp_supported_dtype=lambda: [torch.float16, torch.bfloat16],
        _is_in_bad_fork=lambda: False,
    )
    return module
