"""Arithmetic on views, by PyTorch's rules, so that a model moves the same data whichever way it came in."""

import math
from collections.abc import Sequence

from compiler.frontends.onnx.graph import shape_text
from compiler.workload import View
from simulator.errors import InputError


def permute(view: View, order: Sequence[int]) -> View:
    if sorted(order) != list(range(len(view.shape))):
        raise InputError(f"{list(order)} is not an order of {len(view.shape)} axes")
    return view._replace(shape=tuple(view.shape[a] for a in order), strides=tuple(view.strides[a] for a in order))


def transpose(view: View, first: int = -2, second: int = -1) -> View:
    order = list(range(len(view.shape)))
    order[first], order[second] = order[second], order[first]
    return permute(view, order)


def broadcast(view: View, shape: Sequence[int]) -> View:
    added = len(shape) - len(view.shape)
    if added < 0 or any(size not in (1, wanted) for size, wanted in zip(view.shape, shape[added:], strict=True)):
        raise InputError(f"cannot broadcast {shape_text(view.shape)} to {shape_text(shape)}")
    kept = zip(view.shape, view.strides, shape[added:], strict=True)
    strides = (0,) * added + tuple(stride if size == wanted else 0 for size, stride, wanted in kept)
    return view._replace(shape=tuple(shape), strides=strides)


def narrow(view: View, axis: int, start: int, length: int, step: int = 1) -> View:
    if length and not (0 <= start <= start + (length - 1) * step < view.shape[axis]):
        raise InputError(f"position {start} and length {length} do not fit axis {axis} of {shape_text(view.shape)}")
    shape, strides = list(view.shape), list(view.strides)
    shape[axis], strides[axis] = length, strides[axis] * (step if length > 1 else 1)
    return View(view.buffer, tuple(shape), tuple(strides), view.offset + (start * view.strides[axis] if length else 0))


def select(view: View, axis: int, index: int) -> View:
    buffer, shape, strides, offset = narrow(view, axis, index, 1)
    return View(buffer, shape[:axis] + shape[axis + 1 :], strides[:axis] + strides[axis + 1 :], offset)


def reshaped(view: View, shape: Sequence[int]) -> View | None:
    """The same elements in another shape, or None where no strides can express that."""
    if math.prod(shape) != view.elements:
        raise InputError(f"cannot reshape {shape_text(view.shape)} to {shape_text(shape)}; check the file and --input")
    if not view.elements:
        return view._replace(shape=tuple(shape), strides=(1,) * len(shape))
    runs = _runs(view)
    strides = []
    left, stride = 1, 1
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, stride = runs.pop()
        if left % size:
            return None
        strides.append(stride)
        left, stride = left // size, stride * size
    return view._replace(shape=tuple(shape), strides=tuple(reversed(strides)))


def contiguous_run(view: View, first_axis: int) -> int:
    """How many elements of the axes from `first_axis` on lie next to each other."""
    runs = _runs(view._replace(shape=view.shape[first_axis:], strides=view.strides[first_axis:]))
    return next((length for length, stride in runs if stride == 1), 1)


def dense_strides(shape: Sequence[int], like: View | None = None) -> tuple[int, ...]:
    """Row-major strides, or dense strides whose axes lie in the same order as those of `like`."""
    order = list(range(len(shape)))
    if like is not None and len(like.shape) == len(shape):
        telling = [axis for axis in order if like.shape[axis] > 1 and like.strides[axis]]
        for place, axis in zip(telling, sorted(telling, key=lambda axis: -like.strides[axis]), strict=True):
            order[place] = axis
    strides, stride = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis], stride = stride, stride * max(shape[axis], 1)
    return tuple(strides)


def _runs(view: View) -> list[tuple[int, int]]:
    """The view's axes as (length, stride), with neighbours merged where one stride walks both."""
    runs: list[tuple[int, int]] = []
    for size, stride in zip(view.shape, view.strides, strict=True):
        if size > 1 and runs and runs[-1][1] == size * stride:
            runs[-1] = (runs[-1][0] * size, stride)
        elif size > 1:
            runs.append((size, stride))
    return runs
