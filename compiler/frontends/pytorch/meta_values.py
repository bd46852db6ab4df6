"""Numbers for the small meta tensors that follow from constants, so that a model may look at its masks and sizes."""

import weakref
from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch import private, rules
from compiler.frontends.pytorch.call import changed_by, map_leaves, outputs_of, tensors_among
from compiler.frontends.pytorch.memory import fills_storage, is_plain, stored_elements
from simulator.errors import InputError

_MOST_ELEMENTS = 1 << 18

_numbers: weakref.WeakKeyDictionary[torch.UntypedStorage, Tensor] = weakref.WeakKeyDictionary()


def to_meta(tensor: Tensor) -> Tensor:
    """A meta tensor whose numbers a capture can still read."""
    result = tensor.to("meta")
    _remember(result, tensor)
    return result


def compute(op: private.Operator, arguments: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs an op that takes or makes meta tensors."""
    inputs = tensors_among(list(arguments.values()))
    is_known = all(is_plain(t) and (not t.is_meta or t.untyped_storage() in _numbers) for t in inputs)
    if not is_known or rules.is_random(op) or rules.only_allocates(op):
        for tensor in filter(is_plain, changed_by(op, arguments)):
            _numbers.pop(tensor.untyped_storage(), None)
        return _on_meta(op, args, kwargs)
    try:
        result = _on_meta(op, args, kwargs)
    except (RuntimeError, InputError):  # The op needs numbers; or it is wrong, and fails again here.
        actual = _on_cpu(op, arguments)[0]
        stays_on_cpu = (device := arguments.get("device")) is not None and device.type == "cpu"
        with private.unobserved():
            return actual if stays_on_cpu else map_leaves(_to_meta_if_tensor, actual)
    outputs = outputs_of(op, arguments, result)
    if (
        all(is_plain(tensor) and stored_elements(tensor) <= _MOST_ELEMENTS for tensor in outputs)
        and op.namespace == "aten"
    ):
        for tensor, numbers in zip(outputs, _on_cpu(op, arguments)[1], strict=False):
            if tensor.is_meta and tensor.untyped_storage() not in _numbers and tensor.shape == numbers.shape:
                _remember(tensor, numbers)
    else:
        for tensor in filter(is_plain, outputs):
            _numbers.pop(tensor.untyped_storage(), None)
    return result


def _to_meta_if_tensor(value: Any) -> Any:
    return to_meta(value) if isinstance(value, Tensor) else value


def _on_meta(op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """CPU tensors join the meta ones, so that a CPU model can be given a meta input of any size."""

    def join(value: Any) -> Any:
        moves = isinstance(value, Tensor) and value.is_cpu and value.dim() and value.is_floating_point()
        return value.to("meta") if moves else value

    if not private.signature_of(op).written and any(tensor.is_cpu for tensor in tensors_among(args)):
        with private.unobserved():
            args = map_leaves(join, args)
    try:
        return private.call(op, args, kwargs)
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) or torch.Tag.data_dependent_output in op.tags:
            raise InputError(
                f"{rules.name_of(op)} needs numbers, which meta tensors lack; put the model and its inputs on the CPU"
            ) from error
        raise


def _on_cpu(op: private.Operator, arguments: dict[str, Any]) -> tuple[Any, list[Tensor]]:
    def twin(value: Any) -> Any:
        if isinstance(value, Tensor) and value.is_meta:
            flat = _numbers[value.untyped_storage()].view(value.dtype)
            return flat.as_strided(value.shape, value.stride(), value.storage_offset())
        return torch.device("cpu") if isinstance(value, torch.device) else value

    with private.unobserved():
        twins = {name: map_leaves(twin, value) for name, value in arguments.items()}
        result = op(**twins)
    return result, outputs_of(op, twins, result)


def _remember(tensor: Tensor, numbers: Tensor) -> None:
    if fills_storage(tensor) and tensor.numel() <= _MOST_ELEMENTS:
        with private.unobserved():
            flat = torch.empty(stored_elements(tensor), dtype=tensor.dtype, device="cpu")
            flat.as_strided(tensor.shape, tensor.stride()).copy_(numbers)
        _numbers[tensor.untyped_storage()] = flat
