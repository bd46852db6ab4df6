"""Ops whose output has the input's shape, and each element of it depends on a whole row: softmax, norms, scans."""

from collections.abc import Iterable, Sequence

from compiler.frontends.onnx.builder import Builder, Rule
from compiler.frontends.onnx.graph import Step, axis_of, present
from compiler.frontends.onnx.rules.elementwise import per_channel
from compiler.frontends.onnx.strides import broadcast
from compiler.workload import Kind, View, Work
from compiler.workload.op_costs import PER_ELEMENT, SIMPLE, work_of

_WORK = {
    "Softmax": PER_ELEMENT["softmax"],
    "LogSoftmax": PER_ELEMENT["softmax"],
    "Hardmax": Work(2),  # Maximum, compare.
    "LayerNormalization": PER_ELEMENT["layer_norm"],
    "InstanceNormalization": PER_ELEMENT["layer_norm"],
    "GroupNormalization": PER_ELEMENT["layer_norm"],
    "MeanVarianceNormalization": Work(5),  # A layer norm without weight and bias.
    "RMSNormalization": PER_ELEMENT["rms_norm"],
    "LpNormalization": Work(3),  # Square, sum, scale.
    "LRN": Work(2, 1),  # Square, scale, power; and an addition for each channel in the window.
    "CumSum": SIMPLE,
    "CumProd": SIMPLE,
}


def _emit(builder: Builder, step: Step, inputs: Sequence[View], outputs: Sequence[View], axes: Iterable[int]) -> None:
    x, work = inputs[0], _WORK[step.op]
    work = work._replace(simple=work.simple + step.attrs.get("size", 0) * (step.op == "LRN"))
    attrs = {"axes": sorted({axis_of(axis, len(x.shape)) for axis in axes})}
    flags = {"softmax": True} if step.op == "Softmax" else {}
    builder.emit(Kind.ROWWISE, inputs, outputs, work_of(work, x.elements), **attrs, **flags)


def _axes(step: Step) -> Iterable[int]:
    rank = step.inputs[0].rank
    if "axes" in step.attrs:
        return step.attrs["axes"]
    if step.op in ("CumSum", "CumProd"):
        return step.integers(1) or [-1]
    if step.op == "LRN":
        return [1]
    is_flattened = step.op in ("LayerNormalization", "RMSNormalization") or ("max" in step.op and step.opset < 13)
    return range(axis_of(step.attrs["axis"], rank), rank) if is_flattened else [step.attrs["axis"]]


def _rowwise(builder: Builder, step: Step) -> None:
    x = builder.view(step.inputs[0])
    affine = builder.operands(step.inputs[1:]) if step.op.endswith("Normalization") else []
    _emit(builder, step, [x, *(broadcast(view, x.shape) for view in affine)], builder.results(), _axes(step))


def _instance_norm(builder: Builder, step: Step) -> None:
    x = builder.view(step.inputs[0])
    affine = [per_channel(builder, view, x.shape) for view in builder.operands(step.inputs[1:])]
    _emit(builder, step, [x, *affine], builder.results(), range(2, len(x.shape)))


def _group_norm(builder: Builder, step: Step) -> None:
    (batch, channels, *sides), groups = step.inputs[0].shape, step.attrs["num_groups"]
    shape = (batch, groups, channels // groups, *sides)
    x = builder.reshape(builder.view(step.inputs[0]), shape)
    affine = [
        builder.reshape(builder.view(each), (groups, each.elements // groups)) for each in present(step.inputs[1:])
    ]
    output = builder.reshape(builder.result(step.outputs[0]), shape)
    _emit(builder, step, [x, *(per_channel(builder, view, shape) for view in affine)], [output], range(2, len(shape)))


_BY_CHANNEL: dict[str, Rule] = {"InstanceNormalization": _instance_norm, "GroupNormalization": _group_norm}
RULES: dict[str, Rule] = {op: _BY_CHANNEL.get(op, _rowwise) for op in _WORK}
