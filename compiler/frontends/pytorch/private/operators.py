"""Finds operators, reads their schemas, and calls or adds their kernels."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import DispatchKey, DispatchKeySet
from torch._ops import OpOverload as Operator

_NUMBERS = (int, float, complex)


class Signature(NamedTuple):
    namespace: str
    name: str  # Without the overload: "add_".
    arguments: tuple[str, ...]
    defaults: dict[str, Any]
    written: tuple[str, ...]  # Arguments that the op changes.
    results: tuple[str, ...]  # Those of them that only take a result: `out=`.


@functools.cache
def signature_of(op: Operator) -> Signature:
    namespace, _, name = op._schema.name.partition("::")
    arguments = op._schema.arguments
    return Signature(
        namespace,
        name,
        tuple(argument.name for argument in arguments),
        {argument.name: argument.default_value for argument in arguments if argument.has_default_value()},
        tuple(argument.name for argument in arguments if argument.alias_info and argument.alias_info.is_write),
        tuple(argument.name for argument in arguments if argument.is_out),
    )


def call(op: Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A Python kernel gets a number where C++ passed one wrapped as a tensor, and not every op takes that back."""
    for index in _strict_tensor_positions(op):
        if index < len(args) and isinstance(args[index], _NUMBERS):
            return op.overloadpacket(*args, **kwargs)
    return op(*args, **kwargs)


@functools.cache
def _strict_tensor_positions(op: Operator) -> list[int]:
    if torch._C._should_allow_numbers_as_tensors(signature_of(op).name):
        return []
    return [index for index, argument in enumerate(op._schema.arguments) if isinstance(argument.type, torch.TensorType)]


def operator_names() -> list[str]:
    """Such as "aten::add.Tensor"."""
    return torch._C._dispatch_get_all_op_names()


def operator_named(full_name: str) -> Operator:
    namespace, _, rest = full_name.partition("::")
    name, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), name), overload or "default")


def full_name_of(op: object) -> str:
    if isinstance(op, Operator):
        return op.name()
    return (
        getattr(op, "_qualified_op_name", None) or getattr(op, "_qualname", None) or getattr(op, "__name__", repr(op))
    )


def names_with_kernel(key: str) -> list[str]:
    return torch._C._dispatch_get_registrations_for_dispatch_key(key)


def has_kernel(op: Operator, key: str) -> bool:
    return torch._C._dispatch_has_kernel(op.name()) and torch._C._dispatch_has_kernel_for_dispatch_key(op.name(), key)


def kernel_of(op: Operator, key: str) -> Callable[..., Any]:
    """The kernel itself; `op.decompose` would prefer a Python decomposition, which eager PyTorch never runs."""
    return functools.partial(op._op_dk, getattr(DispatchKey, key))


def cpu_view_kernel(op: Operator) -> Callable[..., Tensor]:
    """The CPU's view kernels touch only metadata, so they serve any device."""
    return functools.partial(op.redispatch, DispatchKeySet(DispatchKey.CPU))


def python_decomposition(op: Operator) -> Callable[..., Any]:
    from torch._decomp import decomposition_table

    return decomposition_table[op]


def register_quantization_ops() -> None:
    """Those that exported programs are quantized with."""
    importlib.import_module("torch.ao.quantization.fx._decomposed")


def unpack(packed: Any) -> Any:
    """The weight and the bias that a quantized module keeps in an object of its backend."""
    return packed.unpack() if packed._has_method("unpack") else torch.ops.quantized.embedding_bag_unpack(packed)


def packed_weights_of(cell: Any) -> list[Any]:
    """Of one layer and direction of a quantized LSTM or GRU: those for its input, and those for its state."""
    return cell.__getstate__()[0][4]


@contextlib.contextmanager
def temporary_library(namespace: str) -> Iterator[torch.library.Library]:
    with torch.library._scoped_library(namespace, "IMPL") as library:
        yield library


def add_kernel(library: torch.library.Library, op: Operator, kernel: Callable[..., Any], key: str) -> None:
    """`Library.impl` without its bookkeeping, which is slow for a thousand kernels."""
    library.m.impl(op.name().partition("::")[2], key, kernel, False)  # type: ignore[union-attr]
