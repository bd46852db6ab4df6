"""Runs an op that was registered with `like=`: the function's ops are recorded, and the op gives the numbers."""

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch import overrides, private, rules
from compiler.frontends.pytorch.call import arguments_of, changed_by, map_leaves, outputs_of, tensors_among
from compiler.frontends.pytorch.memory import is_plain
from simulator.errors import InputError

Compute = Callable[[private.Operator, dict[str, Any], tuple[Any, ...], dict[str, Any]], Any]


@dataclass
class _Changes:
    """What a function has done to the tensors that it was given."""

    given: set[object]  # Their storages.
    earlier: list[tuple[Tensor, Tensor]] = field(default_factory=list)  # Each tensor written, and what it held.


class _Running(threading.local):
    functions: tuple[_Changes, ...] = ()


_running = _Running()


def run(
    like: Callable[..., Any],
    op: private.Operator,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    *,
    recorder: private.DispatchMode,
    compute: Compute,
) -> Any:
    def unrecorded(op: private.Operator, /, *args: Any, **kwargs: Any) -> Any:
        with private.unobserved():
            return compute(op, arguments_of(op, args, kwargs), args, kwargs)

    name, copy = rules.name_of(op), torch.ops.aten.copy_.default
    arguments = arguments_of(op, args, kwargs)
    keywords = {key: value for key, value in kwargs.items() if key not in private.signature_of(op).results}
    keywords = _with_needed_defaults(like, op, args, keywords)
    changes = _Changes(_storages(tensors_among(list(arguments.values()))))
    # Neither what the function draws nor what it overwrites may change the run's numbers.
    with (
        torch.random.fork_rng([], device_type="cpu"),
        _noting(changes),
        overrides.suspended(name),
        private.mode_pushed(recorder),
    ):
        returned = tensors_among(like(*args, **keywords))
    for tensor, earlier in reversed(changes.earlier):
        unrecorded(copy, tensor, earlier)
    result = unrecorded(op, *args, **kwargs)

    changed, stand_ins = {id(tensor) for tensor in changed_by(op, arguments)}, {}
    for output, stand_in in _pairs(op, arguments, result, returned, changes):
        unrecorded(copy, stand_in, output)
        if id(output) in changed:  # Its readers must come to depend on the function.
            with overrides.suspended("copy"), private.mode_pushed(recorder):
                copy(output, stand_in)
        else:
            stand_ins[id(output)] = stand_in
    return map_leaves(lambda value: stand_ins.get(id(value), value), result)


def before_running(op: private.Operator, arguments: dict[str, Any]) -> None:
    """Keeps what an op of a function is about to overwrite, since the registered op must start from it."""
    for changes in _running.functions:
        for tensor in changed_by(op, arguments):
            if _storages([tensor]) & changes.given:
                with private.unobserved():
                    changes.earlier.append((tensor, tensor.clone()))


@contextlib.contextmanager
def _noting(changes: _Changes) -> Iterator[None]:
    before, _running.functions = _running.functions, (*_running.functions, changes)
    try:
        yield
    finally:
        _running.functions = before


def _with_needed_defaults(
    like: Callable[..., Any], op: private.Operator, args: tuple[Any, ...], keywords: dict[str, Any]
) -> dict[str, Any]:
    """PyTorch leaves out trailing arguments that have their defaults, but the function may ask for them."""
    try:
        signature = inspect.signature(like)
    except ValueError:  # PyTorch's built-in functions have none.
        return keywords
    arguments = arguments_of(op, args, keywords)
    in_order, keywords = list(arguments.items()), dict(keywords)
    for position, (name, parameter) in enumerate(signature.parameters.items()):
        by_position = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        if parameter.default is parameter.empty and not (by_position and position < len(args)):
            if name in arguments and (by_position or parameter.kind is parameter.KEYWORD_ONLY):
                keywords[name] = arguments[name]
            elif by_position and position < len(in_order):
                keywords[name] = in_order[position][1]
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        taken = ", ".join(private.signature_of(op).arguments)
        raise InputError(f"the function registered for {op} must take its arguments ({taken}): {error}") from None
    return keywords


def _pairs(
    op: private.Operator, arguments: dict[str, Any], result: Any, returned: list[Tensor], changes: _Changes
) -> list[tuple[Tensor, Tensor]]:
    """Each output of the op that the function did not write in place, with the new tensor that stands for it."""
    changed, written = changed_by(op, arguments), _storages([tensor for tensor, _ in changes.earlier])
    in_place = {id(tensor) for tensor in changed if _storages([tensor]) & written}
    outputs = [tensor for tensor in outputs_of(op, arguments, result) if id(tensor) not in in_place]
    stand_ins = [tensor for tensor in returned if not _storages([tensor]) & written]
    if [(t.shape, t.dtype) for t in stand_ins] != [(t.shape, t.dtype) for t in outputs] or (
        _storages(stand_ins) & changes.given
    ):
        wanted = ", ".join(f"{list(tensor.shape)} {tensor.dtype}" for tensor in outputs) or "none"
        raise InputError(
            f"the function registered for {op} must return new tensors of the op's shapes and dtypes ({wanted})"
            + (", or change the arguments that the op changes" if changed else "")
        )
    return list(zip(outputs, stand_ins, strict=True))


def _storages(tensors: list[Tensor]) -> set[object]:
    return set(map(private.storage_key, filter(is_plain, tensors)))
