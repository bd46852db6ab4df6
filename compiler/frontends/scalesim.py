"""A SCALE-Sim topology as a workload. Its rows do not say who feeds whom, so each layer has tensors of its own."""

import math
import os

from compiler.frontends.scalesim_table import Layer, read_layers
from compiler.workload import Buffer, Kind, Op, Role, View, Workload, dense_view
from simulator.errors import InputError
from simulator.support.parsing.limits import MAX_MACS, MAX_TENSOR_ELEMENTS
from simulator.support.parsing.text import located


def read_topology(path: str | os.PathLike[str]) -> Workload:
    """A convolution or a matrix product for each row of the file."""
    layers, notes = read_layers(path)
    buffers: list[Buffer] = []
    ops: list[Op] = []
    macs = 0
    for layer in layers:
        with located(path, layer.line, layer.name):
            ops.append(_product(layer, buffers) if "M" in layer.sizes else _convolution(layer, buffers))
            macs += ops[-1].macs
            if macs > MAX_MACS:
                raise InputError(f"the topology is past the limit of {MAX_MACS:,} MACs")
    return Workload(tuple(buffers), tuple(ops), tuple(notes))


def _product(layer: Layer, buffers: list[Buffer]) -> Op:
    m, n, k = (layer.sizes[name] for name in "MNK")
    inputs = (_tensor(buffers, (m, k), Role.INPUT), _tensor(buffers, (k, n), Role.WEIGHT))
    return Op("matmul", Kind.MATMUL, inputs, (_tensor(buffers, (m, n), Role.ACTIVATION),), layer.name)


def _convolution(layer: Layer, buffers: list[Buffer]) -> Op:
    channels, filters, stride = (layer.sizes[name] for name in ("channels", "filters", "stride"))
    sides = (layer.sizes["input height"], layer.sizes["input width"])
    window = (layer.sizes["filter height"], layer.sizes["filter width"])
    # SCALE-Sim rounds up, so the last window may hang over the edge.
    output_sides = tuple(-((taps - side) // stride) + 1 for side, taps in zip(sides, window, strict=True))
    if min(output_sides) < 1:
        raise InputError(
            f"the {window[0]}x{window[1]} filter is larger than the {sides[0]}x{sides[1]} input; "
            "add any padding to the input's size"
        )
    groups = channels if "DP" in layer.name else 1  # Each channel is then a layer of its own, with all the filters.
    if groups == 1 and window[1] == sides[1]:
        # This is how topologies write a matrix product. As channels, the row is a sum that can be tiled anywhere.
        channels, sides, window = channels * sides[1], (sides[0], 1), (window[0], 1)
    x = _tensor(buffers, (1, channels, *sides), Role.INPUT)
    weight = _tensor(buffers, (groups * filters, channels // groups, *window), Role.WEIGHT)
    y = _tensor(buffers, (1, groups * filters, *output_sides), Role.ACTIVATION)
    attrs = {"stride": [stride] * 2, "padding": [0, 0], "dilation": [1, 1], "groups": groups, "transposed": False}
    return Op("convolution", Kind.CONV, (x, weight), (y,), layer.name, attrs=attrs)


def _tensor(buffers: list[Buffer], shape: tuple[int, ...], role: Role) -> View:
    elements = math.prod(shape)
    if elements > MAX_TENSOR_ELEMENTS:
        raise InputError(f"a tensor of {elements:,} elements is past the limit of {MAX_TENSOR_ELEMENTS:,}")
    buffers.append(Buffer(elements, role, is_output=role is Role.ACTIVATION))
    return dense_view(len(buffers) - 1, shape)
