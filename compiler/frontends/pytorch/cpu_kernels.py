"""Runs an op on npu tensors with its CPU kernel, over the same memory."""

from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.call import map_leaves, tensors_among


def is_npu(tensor: Tensor) -> bool:
    return tensor.device.type == "npu"


@private.hidden_from_dynamo
def compute(op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    twins: dict[int, Tensor] = {}
    originals: dict[int, Tensor] = {}

    def to_cpu(value: Any) -> Any:
        if isinstance(value, Tensor):
            if id(value) not in twins:
                twins[id(value)] = _cpu_twin(value) if is_npu(value) else value
                originals[id(twins[id(value)])] = value
            return twins[id(value)]
        return torch.device("cpu") if isinstance(value, torch.device) and value.type == "npu" else value

    def to_npu(value: Any) -> Any:
        if isinstance(value, Tensor):
            return originals[id(value)] if id(value) in originals else _npu_twin(value)
        return value

    _refuse_mixed_devices(op, args, kwargs)
    target = kwargs.get("device")
    with private.unobserved_below_autograd():
        cpu_kwargs = {name: map_leaves(to_cpu, value) for name, value in kwargs.items()}
        if cpu_kwargs.get("pin_memory"):
            cpu_kwargs["pin_memory"] = False  # A non-blocking copy asks for it; every copy here is done at once.
        if cpu_kwargs.get("non_blocking"):
            cpu_kwargs["non_blocking"] = False
        result = private.call(op, map_leaves(to_cpu, args), cpu_kwargs)
        if private.signature_of(op).written:
            for original in originals.values():
                if is_npu(original):
                    _follow(original, twins[id(original)])
        return result if target is not None and target.type != "npu" else map_leaves(to_npu, result)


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
