"""Remembers what PyTorch's meta kernels gave. Most are Python, and take far longer than recording the op does."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.call import SEQUENCES, tensors_among
from compiler.frontends.pytorch.memory import is_plain, reach

_MOST_CALLS = 4096
_SETTINGS = (type(None), bool, int, float, str, torch.dtype, torch.device, torch.layout, torch.memory_format)


class _Layout(NamedTuple):
    """All that a kernel can know of an ordinary meta tensor."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    offset: int
    stored_bytes: int


class _Unusual(Exception):
    """The value has more to it than a key can hold."""


_layouts_by_call: dict[object, list[_Layout]] = {}  # Of the results. An op that works in place has none.


def call(op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """As `private.call`."""
    signature = private.signature_of(op)
    # A user's kernel may have state, and an observer further out must see the op itself.
    if signature.namespace != "aten" or signature.written not in ((), ("self",)) or private.is_thread_observed():
        return private.call(op, args, kwargs)
    try:
        key = op, _key_of(args), tuple(kwargs), _key_of(list(kwargs.values())), torch.get_default_dtype()
    except _Unusual:
        return private.call(op, args, kwargs)
    if (layouts := _layouts_by_call.get(key)) is not None:
        made = [torch.empty_strided(each.shape, each.strides, dtype=each.dtype, device="meta") for each in layouts]
        return tuple(made) if len(made) > 1 else made[0] if made else args[0]
    result = private.call(op, args, kwargs)
    if signature.written:
        layouts = [] if result is args[0] and _key_of(args) == key[1] else None
    else:
        layouts = _layouts_of_new(result, tensors_among([args, list(kwargs.values())]))
    if layouts is not None:
        if len(_layouts_by_call) >= _MOST_CALLS:
            _layouts_by_call.clear()
        _layouts_by_call[key] = layouts
    return result


def _key_of(value: Any) -> object:
    if type(value) in _SETTINGS:
        return type(value), value  # 1, 1.0 and True are equal, yet give results of different types.
    if isinstance(value, SEQUENCES):
        return tuple(map(_key_of, value))
    if not _is_ordinary(value):
        raise _Unusual
    return _layout_of(value)


def _is_ordinary(value: Any) -> bool:
    is_dense = type(value) in (Tensor, nn.Parameter) and value.is_meta and is_plain(value)
    return is_dense and not (value.is_quantized or value.is_conj() or value.is_neg())


def _layout_of(tensor: Tensor) -> _Layout:
    stored_bytes = tensor.untyped_storage().nbytes()
    return _Layout(tensor.shape, tensor.stride(), tensor.dtype, int(tensor.storage_offset()), stored_bytes)


def _layouts_of_new(result: Any, inputs: list[Tensor]) -> list[_Layout] | None:
    """None unless `empty_strided` can make the same again: tensors that each have a storage of just their size."""
    outputs = result if type(result) is tuple and len(result) > 1 else (result,)
    if not (inputs and all(map(_is_ordinary, outputs))):
        return None
    storages = set(map(private.storage_key, outputs))
    if len(storages) < len(outputs) or not storages.isdisjoint(map(private.storage_key, inputs)):
        return None
    fit = all(not t.storage_offset() and t.untyped_storage().nbytes() == reach(t) * t.element_size() for t in outputs)
    return list(map(_layout_of, outputs)) if fit else None
