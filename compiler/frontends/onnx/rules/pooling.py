"""Pools."""

import math
from typing import Any

from compiler.frontends.onnx.builder import Builder, Rule
from compiler.frontends.onnx.graph import Step
from compiler.frontends.onnx.rules.windows import window_attrs
from compiler.workload import Kind, Work


def _pool(builder: Builder, step: Step) -> None:
    x, window = builder.view(step.inputs[0]), step.attrs["kernel_shape"]
    attrs: dict[str, Any] = {"window": list(window), **window_attrs(step, window)}
    outputs = builder.results(like=x)
    taps = outputs[0].elements * math.prod(window)
    if step.op == "LpPool":
        builder.emit(Kind.VECTOR, [x], outputs, Work(2 * taps, outputs[0].elements))
    elif len(window) > 3:
        builder.emit(Kind.VECTOR, [x], outputs, Work(taps))
    elif step.op == "MaxPool":
        builder.emit(Kind.POOL, [x], outputs, Work(taps), reduce="max", **attrs)
    else:
        count_padding = bool(step.attrs.get("count_include_pad"))
        builder.emit(Kind.POOL, [x], outputs, Work(taps), reduce="mean", count_padding=count_padding, **attrs)


RULES: dict[str, Rule] = dict.fromkeys(("AveragePool", "LpPool", "MaxPool"), _pool)
