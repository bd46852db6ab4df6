"""Norms, softmax and scans: ops that need a whole row, or a whole channel, for each element."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compiler.frontends.pytorch.call import Call, Operand, Step
from compiler.frontends.pytorch.rules.table import by_name, rule
from compiler.workload import Kind, Work
from compiler.workload.op_costs import PER_ELEMENT, SIMPLE

_NORM_BACKWARD = Work(12)  # Normalize again, two sums for the parameters, two for the row, and combine.

# The cost of an element, and the function on the rows of a matrix.
_ALONG_ROWS: dict[str, tuple[Work, Callable[..., Tensor]]] = by_name(
    {
        "softmax": (PER_ELEMENT["softmax"], lambda x: x.softmax(1)),
        "safe_softmax": (PER_ELEMENT["softmax"], lambda x: x.softmax(1).nan_to_num()),
        "log_softmax": (PER_ELEMENT["softmax"], lambda x: x.log_softmax(1)),
        "softmax_backward_data": (Work(3), lambda g, y: y * (g - (g * y).sum(1, keepdim=True))),
        "log_softmax_backward_data": (Work(2, 1), lambda g, y: g - y.exp() * g.sum(1, keepdim=True)),
        "cumsum": (SIMPLE, lambda x: x.cumsum(1)),
        "cumprod": (SIMPLE, lambda x: x.cumprod(1)),
        "logcumsumexp": (Work(3, 2), lambda x: x.logcumsumexp(1)),
    }
)


@rule(" ".join(_ALONG_ROWS))
def along_rows(call: Call) -> Step:
    cost, reference = _ALONG_ROWS[call.name]
    if not call.output.rank:
        return call.step(Kind.VECTOR, each=cost)
    attrs: dict[str, Any] = {"axes": [call["dim"] % call.output.rank]}
    if call.name in ("softmax", "safe_softmax"):
        attrs |= {"softmax": True, "name": "softmax"}
    return call.step(Kind.ROWWISE, each=cost, reference=reference, **attrs)


@rule("batch_norm batch_norm_legit batch_norm_legit_no_training batch_norm_no_update batch_norm_with_update")
def batch_norm(call: Call) -> Step:
    if call.get("training", call.name == "batch_norm_with_update"):
        step = call.step(Kind.VECTOR, each=PER_ELEMENT["layer_norm"], name="batch_norm")
        step.needed_outputs = len(step.outputs)
        return step
    x, eps = call["input"], call["eps"]
    given = [call[name] for name in ("running_mean", "running_var", "weight", "bias")]
    affine = _affine(call)

    def reference(x: Tensor, mean: Tensor, variance: Tensor, *parameters: Tensor) -> Tensor:
        return affine((x - mean) * (variance + eps).rsqrt(), parameters)

    inputs = [x, *(operand.along(1, x.shape) for operand in given if operand)]
    cost = PER_ELEMENT["batch_norm"]
    return call.step(Kind.ELEMENTWISE, inputs, [call.output], each=cost, reference=reference, name="batch_norm")


@rule("layer_norm rms_norm")
def trailing_norm(call: Call) -> Step:
    x = call["input"]
    parameters = [operand.broadcast(x.shape) for operand in call.inputs[1:]]
    return _normalize(call, [x, *parameters], call.outputs, range(x.rank - len(call["normalized_shape"]), x.rank))


@rule("group_norm")
def group_norm(call: Call) -> Step:
    x, groups = call["input"], call["group"]
    inputs = [x, *(operand.along(1, x.shape) for operand in call.inputs[1:])]
    outputs = [call.output.split(1, groups), *call.outputs[1:]]
    return _normalize(call, [operand.split(1, groups) for operand in inputs], outputs, range(2, x.rank + 1))


def _normalize(call: Call, inputs: list[Operand], outputs: list[Operand], axes: Iterable[int]) -> Step:
    is_rms, affine = call.name == "rms_norm", _affine(call)

    def reference(x: Tensor, *parameters: Tensor) -> list[Tensor]:
        if is_rms:
            return [affine(functional.rms_norm(x, x.shape[1:], eps=call["eps"]), parameters)]
        normalized, *statistics = torch.native_layer_norm(x, x.shape[1:], None, None, call["eps"])
        return [affine(normalized, parameters), *statistics]

    cost = PER_ELEMENT["rms_norm" if is_rms else "layer_norm"]
    return call.step(Kind.ROWWISE, inputs, outputs, each=cost, reference=reference, axes=list(axes))


def _affine(call: Call) -> Callable[[Tensor, tuple[Tensor, ...]], Tensor]:
    """Applies whichever of the weight and the bias the call has."""
    operations = [operation for name, operation in (("weight", torch.mul), ("bias", torch.add)) if call.get(name)]

    def apply(x: Tensor, parameters: tuple[Tensor, ...]) -> Tensor:
        for operation, parameter in zip(operations, parameters, strict=True):
            x = operation(x, parameter)
        return x

    return apply


@rule("batch_norm_backward layer_norm_backward group_norm_backward weight_norm_interface_backward")
def norm_backward(call: Call) -> Step:
    return call.step(Kind.VECTOR, each=_NORM_BACKWARD, times=call.inputs[0].elements)


@rule("weight_norm_interface renorm")
def rescale_rows(call: Call) -> Step:
    return call.step(Kind.VECTOR, each=PER_ELEMENT["rms_norm"])
