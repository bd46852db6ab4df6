"""Sequences and optionals. They exist only while tracing, as Python lists and None."""

from collections.abc import Callable
from typing import Any

import numpy as np

from compiler.frontends.onnx.graph import MAX_NODES, Step, Tensor, axis_of, constant
from compiler.frontends.onnx.handler import Handler, Scope, Tracer
from simulator.errors import InputError


def stack(tracer: Tracer, parts: list[Tensor], axis: int, step: Step) -> Tensor:
    axes = constant(np.array([axis], np.int64))
    return tracer.apply(
        "Concat", [tracer.apply("Unsqueeze", [part, axes], step)[0] for part in parts], step, axis=axis
    )[0]


def _position(step: Step, index: int, default: int) -> int:
    if step.input(index) is None:
        return default
    if (known := step.integers(index)) is None:
        raise InputError("its position in a sequence depends on the data; give the model as PyTorch code")
    return known[0]


def _insert(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    items = list(step.inputs[0])
    items.insert(_position(step, 2, len(items)), step.inputs[1])
    return [items]


def _erase(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    items = list(step.inputs[0])
    del items[_position(step, 1, -1)]
    return [items]


def _split(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    data, split, axis = step.inputs[0], step.input(1), step.attrs["axis"]
    length = data.shape[axis_of(axis, data.rank)]
    sizes = [1] if split is None else step.integers(1)
    if sizes is None:
        raise InputError("the sizes of its parts depend on the data; give the model as PyTorch code")
    if split is None or split.rank == 0:
        whole, rest = divmod(length, sizes[0])
        if whole > MAX_NODES:
            raise InputError(f"its parts are past the limit of {MAX_NODES:,}")
        sizes = sizes * whole + [rest] * (rest > 0)
    parts = tracer.apply("Split", [data, constant(np.array(sizes, np.int64))], step, len(sizes), axis=axis)
    if split is None and not step.attrs["keepdims"]:
        parts = [tracer.apply("Squeeze", [part, constant(np.array([axis], np.int64))], step)[0] for part in parts]
    return [parts]


def _concat(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    if step.attrs["new_axis"]:
        return [stack(tracer, step.inputs[0], step.attrs["axis"], step)]
    return tracer.apply("Concat", step.inputs[0], step, axis=step.attrs["axis"])


def _plain(result: Callable[[Step], Any]) -> Handler:
    return lambda tracer, step, scope: [result(step)]


HANDLERS: dict[str, Handler] = {
    "Identity": _plain(lambda step: step.inputs[0]),
    "Optional": _plain(lambda step: step.input(0)),
    "OptionalGetElement": _plain(lambda step: step.inputs[0]),
    "OptionalHasElement": _plain(lambda step: constant(np.array(step.input(0) is not None))),
    "SequenceEmpty": _plain(lambda step: []),
    "SequenceConstruct": _plain(lambda step: list(step.inputs)),
    "SequenceLength": _plain(lambda step: constant(np.array(len(step.inputs[0]), np.int64))),
    "SequenceAt": _plain(lambda step: step.inputs[0][_position(step, 1, 0)]),
    "SequenceInsert": _insert,
    "SequenceErase": _erase,
    "SplitToSequence": _split,
    "ConcatFromSequence": _concat,
}
