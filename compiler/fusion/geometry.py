"""How convolutions, matrix products and pooling lie on the six axes of a kernel."""

import math
from typing import NamedTuple

from compiler.workload import Kind, Op


class Side(NamedTuple):
    """The sliding window along one side of an image."""

    outputs: int = 1
    inputs: int = 1
    window: int = 1
    stride: int = 1
    dilation: int = 1
    padding: int = 0


class Geometry(NamedTuple):
    groups: int
    batch: int
    height: Side
    width: Side
    channels: int
    reduction: int

    @property
    def size(self) -> tuple[int, ...]:
        return self.groups, self.batch, self.height.outputs, self.width.outputs, self.channels, self.reduction


class MatmulAxes(NamedTuple):
    """The axes of a product's output, by the kernel axis that they join."""

    groups: list[int]
    rows: list[int]
    columns: list[int]


def is_tiled_by_channel(op: Op) -> bool:
    """Whether the op is a MATRIX kernel. A pooling over the whole image is a plain sum, and is streamed."""
    if op.kind is Kind.POOL:
        return math.prod(op.outputs[0].shape[2:]) > 1
    return op.kind in (Kind.CONV, Kind.CONV_WEIGHT_GRAD, Kind.MATMUL) and op.macs > 0


def matmul_axes(op: Op) -> MatmulAxes:
    """A batch axis along which one operand is broadcast makes the other larger, so that the first is read once."""
    a, b = op.inputs[:2]
    last = len(a.shape) - 1
    rows = [axis for axis in range(last - 1) if b.strides[axis] == 0]
    columns = [axis for axis in range(last - 1) if a.strides[axis] == 0 and axis not in rows]
    groups = [axis for axis in range(last - 1) if axis not in rows + columns]
    return MatmulAxes(groups, [*rows, last - 1], [*columns, last])


def channel_axes(op: Op) -> list[tuple[int, int]]:
    """Stride and size of the output's axes that become the kernel's GROUP and CHANNEL."""
    output = op.outputs[0]
    if op.kind is Kind.MATMUL:
        axes = matmul_axes(op)
        return [(output.strides[axis], output.shape[axis]) for axis in axes.groups + axes.columns]
    axis = 0 if op.kind is Kind.CONV_WEIGHT_GRAD else 1
    return [(output.strides[axis], output.shape[axis])]


def geometry_of(op: Op) -> Geometry:
    if op.kind is Kind.MATMUL:
        groups, rows, columns = (math.prod(op.outputs[0].shape[axis] for axis in axes) for axes in matmul_axes(op))
        return _product(groups, rows, op.inputs[0].shape[-1], columns)
    if op.kind is Kind.CONV_WEIGHT_GRAD:
        # For each filter element, a sum over all positions; the windows of the image are read as a matrix.
        gradient, groups = op.outputs[0], op.attrs["groups"]
        rows = math.prod(gradient.shape[1:])
        return _product(groups, rows, op.macs // gradient.elements, gradient.shape[0] // groups)
    image, output = op.inputs[0], op.outputs[0]
    groups = op.attrs["groups"] if op.kind is Kind.CONV else image.shape[1]
    channels = output.shape[1] // groups
    sides = window_sides(op)
    if op.attrs.get("transposed"):
        channels *= math.prod(side.stride for side in sides)
        sides = [by_phase(side) for side in sides]
    # A third side has no axis of its own: its outputs join the batch, and its window joins the reduction.
    planes, height, width = [Side()] * (3 - len(sides)) + sides
    return Geometry(
        groups, image.shape[0] * planes.outputs, height, width, channels, image.shape[1] // groups * planes.window
    )


def window_sides(op: Op) -> list[Side]:
    window = op.inputs[1].shape[2:] if op.kind is Kind.CONV else op.attrs["window"]
    dilation = op.attrs.get("dilation") or [1] * len(window)
    columns = op.outputs[0].shape[2:], op.inputs[0].shape[2:], window, op.attrs["stride"], dilation, op.attrs["padding"]
    return [Side(*values) for values in zip(*columns, strict=True)]


def _product(groups: int, m: int, k: int, n: int) -> Geometry:
    return Geometry(groups, 1, Side(), Side(m, m), n, k)


def by_phase(side: Side) -> Side:
    """A transposed convolution as a plain one of stride 1 that gives `stride` neighbouring outputs at each position.

    So no zeros are put between the inputs. Every input is visited, also where padding crops its results.
    """
    if side.stride == 1:
        window, dilation = side.window, side.dilation
    else:
        window, dilation = math.ceil(((side.window - 1) * side.dilation + 1) / side.stride), 1
    skipped = side.padding // side.stride
    positions = max(side.inputs, math.ceil((side.outputs + side.padding) / side.stride) - skipped)
    return Side(positions, side.inputs, window, 1, dilation, max(0, (window - 1) * dilation - skipped))
