"""The `npu` device. Its tensors lie in CPU memory and every op runs its CPU kernel, so results equal the CPU's."""

import contextlib
import functools
import types
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch import cpu_kernels, expansions, private, sessions, whole_ops

aten = torch.ops.aten

_VIEWS = (
    *(family.default for family in (aten.as_strided, aten.view, aten._reshape_alias, aten.unfold, aten.is_set_to)),
    *(aten.view_as_real.default, aten.view_as_complex.default),
    *(aten.set_.source_Tensor, aten.set_.source_Storage_storage_offset),
)
# PyTorch has one kernel of these for all devices, which would look for a real backend's own ops.
_SHARED_KERNELS = ("convolution", "_convolution", "convolution_backward", "copy_", "_to_copy", "clone")
_libraries: list[torch.library.Library] = []  # A library's kernels last only as long as it does.


@functools.cache
def register() -> None:
    private.register_backend("npu", _device_module())
    fallback, kernels = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
    _libraries.extend((fallback, kernels))
    fallback.fallback(_run_on_cpu, "PrivateUse1")
    fallback.fallback(torch.library.fallthrough_kernel, "AutocastPrivateUse1")  # Widths are the hardware's to set.
    composites: dict[private.Operator, Callable[..., Any]] = {
        aten._thnn_fused_lstm_cell.default: expansions.lstm_cell,
        aten._thnn_fused_gru_cell.default: expansions.gru_cell,
        # So that `model.to("npu")` keeps each parameter object, and with it tied weights and optimizers.
        aten._has_compatible_shallow_copy_type.default: _are_interchangeable,
    }
    kernel_of: dict[private.Operator, Callable[..., Any]] = {
        **{op: private.cpu_view_kernel(op) for op in _VIEWS},
        **{op: functools.partial(_run_on_cpu, op) for op in whole_ops.ALWAYS_WHOLE},
        **composites,
        aten.resize_.default: _resize,
        aten.set_.default: lambda tensor: tensor.set_(tensor.new_empty(0)),
        aten.set_.source_Storage: _set_storage,
        aten._efficientzerotensor.default: torch.zeros,
        aten._nested_tensor_from_mask_left_aligned.default: lambda *_: False,  # Keeps a padded batch dense.
    }
    # Without a kernel, an op such as `add` would reach the fallback only in its `out=` form.
    for name in {*private.names_with_kernel("CPU"), *(f"aten::{name}" for name in _SHARED_KERNELS)}:
        op = private.operator_named(name) if name.startswith("aten::") else None
        if op and not op.is_view and not whole_ops.is_composite(op):
            kernel_of.setdefault(op, functools.partial(_run_on_cpu, op))
    for op, kernel in kernel_of.items():
        private.add_kernel(kernels, op, kernel, "PrivateUse1")
    for op, kernel in composites.items():
        private.add_kernel(kernels, op, kernel, "AutogradPrivateUse1")
    for op in whole_ops.ALWAYS_WHOLE:
        private.add_kernel(kernels, op, whole_ops.autograd_kernel(op), "AutogradPrivateUse1")
    private.make_storages_copyable("npu", _storage_to_npu)
    private.run_backward_on_calling_thread()
    private.bypass_inductor(cpu_kernels.is_npu)


@private.hidden_from_dynamo
def _run_on_cpu(op: private.Operator, /, *args: Any, **kwargs: Any) -> Any:
    if recorder := sessions.recorder_for_other_thread():
        return recorder.observe(op, args, kwargs)
    return cpu_kernels.compute(op, args, kwargs)


def _resize(tensor: Tensor, size: list[int], *, memory_format: torch.memory_format | None = None) -> Tensor:
    return cpu_kernels.compute(aten.resize_.default, (tensor, size), {"memory_format": memory_format})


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
