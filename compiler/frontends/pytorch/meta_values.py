"""Numbers for the small meta tensors that follow from constants, so that a model may look at its masks and sizes."""

import weakref
from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch import meta_kernels, private, rules
from compiler.frontends.pytorch.call import changed_by, map_leaves, outputs_of, tensors_among
from compiler.frontends.pytorch.memory import fills_storage, is_plain, stored_elements
from compiler.workload.routing import Routing
from simulator.errors import InputError

_MOST_ELEMENTS = 1 << 18
_MOST_ROUTING_ELEMENTS = 1 << 25  # Code that loops over experts makes a one-hot table of all tokens.
_MOST_EXPERTS = 1024

_numbers: weakref.WeakKeyDictionary[torch.UntypedStorage, Tensor] = weakref.WeakKeyDictionary()
_routed: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()  # Their numbers follow from an assumed routing.


def numbers_of(tensor: Tensor) -> Any:
    """As `tolist` would give them, or None if they are not known."""
    if tensor.untyped_storage() not in _numbers:
        return None
    with private.unobserved():
        return _twin(tensor).tolist()


def follow_routing(routing: Routing, op: private.Operator, arguments: dict[str, Any], result: Any) -> bool:
    """Gives a router's choice among meta scores the numbers of a typical one. True if this op depended on those."""
    inputs = [t for t in tensors_among(list(arguments.values())) if t.is_meta and is_plain(t)]
    if not inputs:
        return False
    name, scores = rules.name_of(op), inputs[0]
    chooses = name in ("topk", "argmax", "max") and scores.dim() > 1 and arguments.get("dim") in (-1, scores.dim() - 1)
    if chooses and scores.untyped_storage() not in _numbers and scores.shape[-1] <= _MOST_EXPERTS:
        _assume_routing(routing, tensors_among(result)[-1], arguments.get("k") or 1, scores.shape[-1])
    asks = rules.has_dynamic_shape(op) and name != "index"
    leaves_meta = not any(tensor.is_meta for tensor in tensors_among(result))
    return (asks or leaves_meta) and any(tensor.untyped_storage() in _routed for tensor in inputs)


def _assume_routing(routing: Routing, picks: Tensor, top_k: int, experts: int) -> None:
    if not 0 < picks.numel() <= _MOST_ROUTING_ELEMENTS:
        return
    hit = len(routing.rows_by_expert(picks.numel() // top_k, top_k, experts))
    # A router that picks one expert at a time picks others the next time.
    first = routing.next_unused(hit) if top_k == 1 else 0
    with private.unobserved():
        numbers = (first + torch.arange(picks.numel(), device="cpu") % hit) % experts
        _remember(picks, numbers.view(picks.shape), is_routed=True)


def to_meta(tensor: Tensor) -> Tensor:
    """A meta tensor whose numbers a capture can still read."""
    result = tensor.to("meta")
    _remember(result, tensor)
    return result


def compute(op: private.Operator, arguments: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Runs an op that takes or makes meta tensors."""
    inputs = tensors_among(list(arguments.values()))
    is_known = all(is_plain(t) and (not t.is_meta or t.untyped_storage() in _numbers) for t in inputs)
    is_routed = is_known and any(t.is_meta and t.untyped_storage() in _routed for t in inputs)
    if not is_known or rules.is_random(op) or rules.only_allocates(op):
        for tensor in filter(is_plain, changed_by(op, arguments)):
            _numbers.pop(tensor.untyped_storage(), None)
        return _on_meta(op, _with_known_masks(args) if op is torch.ops.aten.index.Tensor else args, kwargs)
    try:
        result = _on_meta(op, args, kwargs)
    except (RuntimeError, InputError):  # The op needs numbers; or it is wrong, and fails again here.
        actual = _on_cpu(op, arguments)[0]
        stays_on_cpu = (device := arguments.get("device")) is not None and device.type == "cpu"
        with private.unobserved():
            return actual if stays_on_cpu else map_leaves(lambda value: _to_meta_if_tensor(value, is_routed), actual)
    outputs = outputs_of(op, arguments, result)
    most = _MOST_ROUTING_ELEMENTS if is_routed or _is_blank(op, outputs) else _MOST_ELEMENTS
    if all(is_plain(tensor) and stored_elements(tensor) <= most for tensor in outputs) and op.namespace == "aten":
        for tensor, numbers in zip(outputs, _numbers_made(op, arguments), strict=False):
            if tensor.is_meta and tensor.untyped_storage() not in _numbers and tensor.shape == numbers.shape:
                _remember(tensor, numbers, most=most)
            if tensor.is_meta and is_routed:
                _routed.add(tensor.untyped_storage())
    else:
        for tensor in filter(is_plain, outputs):
            _numbers.pop(tensor.untyped_storage(), None)
    return result


def _numbers_made(op: private.Operator, arguments: dict[str, Any]) -> list[Tensor]:
    """Nothing where the CPU lacks a kernel that a model, which takes meta for an accelerator, has asked for."""
    if rules.name_of(op) == "histc":  # It counts a router's integers.
        with private.unobserved():
            return _on_cpu(op, {**arguments, "self": _twin(arguments["self"]).double()})[1]
    try:
        return _on_cpu(op, arguments)[1]
    except NotImplementedError:
        for tensor in changed_by(op, arguments):
            _numbers.pop(tensor.untyped_storage(), None)
        return []


def _is_blank(op: private.Operator, outputs: list[Tensor]) -> bool:
    """A one-hot table starts as integer zeros."""
    return rules.name_of(op) in ("zeros", "new_zeros") and outputs[0].dtype is torch.int64


def _with_known_masks(args: tuple[Any, ...]) -> tuple[Any, ...]:
    """The size of what a mask selects needs only the mask's numbers."""
    indices: list[Any] = []
    with private.unobserved():
        for index in args[1]:
            is_known = index is not None and index.is_meta and index.untyped_storage() in _numbers
            is_mask = is_known and index.dtype is torch.bool
            indices += [each.to("meta") for each in _twin(index).nonzero(as_tuple=True)] if is_mask else [index]
    return args[0], indices


def _to_meta_if_tensor(value: Any, is_routed: bool) -> Any:
    if not isinstance(value, Tensor):
        return value
    result = value.to("meta")
    _remember(result, value, is_routed)
    return result


def _on_meta(op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """CPU tensors join the meta ones, so that a CPU model can be given a meta input of any size."""

    def join(value: Any) -> Any:
        moves = isinstance(value, Tensor) and value.is_cpu and value.dim() and value.is_floating_point()
        return value.to("meta") if moves else value

    if op is torch.ops.aten._weight_int4pack_mm.default:  # It has no CPU kernel, and its meta kernel is for export.
        return args[0].new_empty(len(args[0]), args[3].shape[1])
    if not private.signature_of(op).written and any(tensor.is_cpu for tensor in tensors_among(args)):
        with private.unobserved():
            args = map_leaves(join, args)
    try:
        return meta_kernels.call(op, args, kwargs)
    except RuntimeError as error:
        if isinstance(error, NotImplementedError) or torch.Tag.data_dependent_output in op.tags:
            raise InputError(
                f"{rules.name_of(op)} needs numbers, which meta tensors lack; put the model and its inputs on the CPU"
            ) from error
        raise


def _twin(value: Any) -> Any:
    if isinstance(value, Tensor) and value.is_meta:
        flat = _numbers[value.untyped_storage()].view(value.dtype)
        return flat.as_strided(value.shape, value.stride(), value.storage_offset())
    return torch.device("cpu") if isinstance(value, torch.device) else value


def _on_cpu(op: private.Operator, arguments: dict[str, Any]) -> tuple[Any, list[Tensor]]:
    with private.unobserved():
        twins = {name: map_leaves(_twin, value) for name, value in arguments.items()}
        result = op(**twins)
    return result, outputs_of(op, twins, result)


def _remember(tensor: Tensor, numbers: Tensor, is_routed: bool = False, most: int = _MOST_ELEMENTS) -> None:
    if is_routed:
        _routed.add(tensor.untyped_storage())
    if fills_storage(tensor) and tensor.numel() <= (_MOST_ROUTING_ELEMENTS if is_routed else most):
        with private.unobserved():
            flat = torch.empty(stored_elements(tensor), dtype=tensor.dtype, device="cpu")
            flat.as_strided(tensor.shape, tensor.stride()).copy_(numbers)
        _numbers[tensor.untyped_storage()] = flat
