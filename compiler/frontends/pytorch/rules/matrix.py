"""Convolutions and matrix products, forward and backward."""

from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch.call import Call, Operand, Step, per_side
from compiler.frontends.pytorch.rules.table import rule
from compiler.workload import Kind
from compiler.workload.op_costs import SIMPLE


@rule("convolution")
def convolution(call: Call) -> Step:
    return _convolve(call, [call["input"], call["weight"], call["bias"]], call.output, _geometry(call))


@rule("convolution_backward")
def convolution_backward(call: Call) -> list[Step]:
    gradient, x, weight = call["grad_output"], call["input"], call["weight"]
    geometry = _geometry(call)
    # The meta kernel also returns gradients that were not asked for.
    mask = call["output_mask"]
    remaining = list(call.outputs)
    made = {}
    for part, shape, wanted in zip("xwb", (x.shape, weight.shape, gradient.shape[1:2]), mask, strict=True):
        if remaining and remaining[0].shape == shape and (wanted or len(remaining) > sum(mask["xwb".index(part) :])):
            made[part] = remaining.pop(0)

    def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
        settings = {name: call[name] for name in (*geometry, "output_padding")}
        return call.op(gradient, x, x.new_zeros(weight.shape), None, **settings, output_mask=[False, True, False])[1]

    def bias_gradient(gradient: Tensor) -> Tensor:
        return gradient.transpose(0, 1).flatten(1).sum(1)

    steps = []
    if mask[0]:
        steps.append(_convolve(call, [gradient, weight], made["x"], {**geometry, "transposed": not call["transposed"]}))
    if mask[1]:
        named = {"name": "convolution_weight_gradient", **geometry}
        steps.append(call.step(Kind.CONV_WEIGHT_GRAD, [x, gradient], [made["w"]], reference=weight_gradient, **named))
    if mask[2]:
        summing: dict[str, Any] = {"name": "sum", "each": SIMPLE, "times": gradient.elements}
        steps.append(call.step(Kind.VECTOR, [gradient], [made["b"]], reference=bias_gradient, **summing))
    return steps


def _geometry(call: Call) -> dict[str, Any]:
    sides = call["weight"].rank - 2
    geometry: dict[str, Any] = {name: per_side(call[name], sides) for name in ("stride", "padding", "dilation")}
    return {**geometry, "groups": call["groups"], "transposed": bool(call["transposed"])}


def _convolve(call: Call, inputs: list[Operand], output: Operand, geometry: dict[str, Any]) -> Step:
    stride, padding, dilation, groups, transposed = geometry.values()

    def reference(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        sides = zip(output.shape[2:], x.shape[2:], weight.shape[2:], stride, padding, dilation, strict=True)
        extra = [out - ((n - 1) * s - 2 * p + d * (k - 1) + 1) if transposed else 0 for out, n, k, s, p, d in sides]
        result = torch.convolution(x, weight, bias, stride, padding, dilation, transposed, extra, groups)
        return result[tuple(map(slice, output.shape))]

    return call.step(Kind.CONV, inputs, [output], reference=reference, **geometry)


@rule("mm bmm int_mm mv dot vdot")
def product(call: Call) -> Step:
    a, b = call.inputs
    return _as_matrices(call, a, b, None)


@rule("addmm baddbmm addmv")
def product_with_addend(call: Call) -> Step:
    addend, a, b = call.inputs
    return _as_matrices(call, a, b, addend.broadcast(call.output.shape) if call["beta"] else None)


@rule("addr")
def outer_product(call: Call) -> Step:
    addend, a, b = call.inputs
    kept = addend.broadcast(call.output.shape) if call["beta"] else None
    return _as_matrices(call, a.unsqueeze(1), b.unsqueeze(0), kept)


def _as_matrices(call: Call, a: Operand, b: Operand, addend: Operand | None) -> Step:
    if not a.elements:  # A sum of no terms.
        return call.step(Kind.MOVE)
    output = call.output
    if b.rank == 1:
        b, output, addend = b.unsqueeze(-1), output.unsqueeze(-1), addend and addend.unsqueeze(-1)
    if a.rank == 1:
        a, output = a.unsqueeze(0), output.unsqueeze(0)
    scales = {name: float(call[name]) for name in ("alpha", "beta") if call.get(name, 1) != 1}
    if addend is None:
        scales.pop("beta", None)
    return matmul(call, a, b, output, addend, **scales)


def matmul(call: Call, a: Operand, b: Operand, output: Operand, addend: Operand | None = None, **scales: Any) -> Step:
    def reference(a: Tensor, b: Tensor, *addend: Tensor) -> Tensor:
        result = a.to(output.dtype) @ b.to(output.dtype) * scales.get("alpha", 1)
        return result + addend[0] * scales.get("beta", 1) if addend else result

    return call.step(Kind.MATMUL, [a, b, addend], [output], reference=reference, **scales)
