"""Ops whose every output element depends on the same element of each input."""

import torch
from torch import Tensor

from compiler.frontends.pytorch.call import Call, Operand, Step
from compiler.frontends.pytorch.rules.table import by_name, rule
from compiler.workload import Kind, Work
from compiler.workload.op_costs import EASY_POWERS, PER_ELEMENT, SIMPLE, SPECIAL

# Counted from each function's formula. A name here needs no `pointwise` tag.
_COSTS: dict[str, Work] = by_name(
    {
        "abs add sub rsub mul neg sign sgn signbit ceil floor round trunc frac maximum minimum fmax fmin": SIMPLE,
        "eq ne lt le gt ge isnan isinf isposinf isneginf where masked_fill copysign heaviside nextafter": SIMPLE,
        "logical_and logical_or logical_xor logical_not bitwise_and bitwise_or bitwise_xor bitwise_not": SIMPLE,
        "bitwise_left_shift bitwise_right_shift lshift rshift ilshift irshift conj_physical deg2rad rad2deg": SIMPLE,
        "relu threshold threshold_backward complex ldexp frexp": SIMPLE,
        "clamp clamp_min clamp_max hardtanh": PER_ELEMENT["clamp"],
        "leaky_relu prelu_kernel leaky_relu_backward hardtanh_backward hardsigmoid_backward": PER_ELEMENT["leaky_relu"],
        "addcmul lerp add_relu hardshrink softshrink hardshrink_backward softshrink_backward": Work(2),
        "sigmoid_backward tanh_backward dropout_backward": Work(2),
        "nan_to_num hardswish_backward prelu_kernel_backward": Work(4),
        "div reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p erf erfc erfinv": SPECIAL,
        "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh angle": SPECIAL,
        "floor_divide remainder fmod": PER_ELEMENT["remainder"],
        "elu celu elu_backward": PER_ELEMENT["elu"],
        "addcdiv hypot xlogy": Work(2, 1),
        "atan2 logit sinc polar logit_backward softplus_backward log_sigmoid_backward": Work(2, 2),
        "softplus log_sigmoid_forward logaddexp logaddexp2": PER_ELEMENT["softplus"],
        "silu_backward": Work(5, 1),
        "gelu_backward mish_backward": Work(8, 2),
        **{name: PER_ELEMENT[name] for name in ("hardsigmoid", "hardswish", "sigmoid", "silu", "gelu", "mish", "pow")},
    }
)
_SERIES = Work(16, 2)  # Gamma, Bessel and the like: a polynomial and a change of range.


@rule(" ".join(_COSTS))
def pointwise(call: Call) -> Step:
    inputs = [operand.broadcast(call.output.shape) for operand in call.inputs]
    if call.name == "masked_fill" and isinstance(call["value"], Operand):
        return call.step(Kind.ELEMENTWISE, inputs, each=SIMPLE, reference=lambda x, mask, value: value.where(mask, x))
    if call.name == "log_sigmoid_backward":
        return call.step(Kind.ELEMENTWISE, inputs[:2], each=_cost(call), reference=lambda g, x: g * (-x).sigmoid())
    outputs = call.outputs[:1] if call.name == "log_sigmoid_forward" else call.outputs
    if len(outputs) > 1:
        return call.step(Kind.VECTOR, each=_cost(call))
    step = call.step(Kind.ELEMENTWISE, inputs, outputs, each=_cost(call))
    if _is_scaling(call):
        step.attrs["scaling"] = True
    return step


def _is_scaling(call: Call) -> bool:
    if call.name not in ("mul", "div") or call.get("rounding_mode") or call.output.dtype.is_complex:
        return False
    left, right = (isinstance(x, Operand) and x.view.distinct_elements > 1 for x in (call["self"], call["other"]))
    return left != right and (left or call.name == "mul")


def _cost(call: Call) -> Work:
    if call.name == "div" and not isinstance(call["other"], Operand) and not call.get("rounding_mode"):
        return SIMPLE  # A product with the reciprocal.
    if call.name == "pow" and isinstance(exponent := call["exponent"], int | float):
        return EASY_POWERS.get(exponent, PER_ELEMENT["pow"])
    if call.name == "mul" and call.output.dtype.is_complex:
        return Work(4)
    return _COSTS.get(call.name, _SERIES)


@rule("glu")
def gated_linear_unit(call: Call) -> Step:
    axis = call["dim"] % call.output.rank
    half = call.output.shape[axis]
    halves = [call["self"].narrow(axis, start, half) for start in (0, half)]
    return call.step(Kind.ELEMENTWISE, halves, each=Work(2, 1), reference=lambda x, gate: x * gate.sigmoid())


@rule("rand rand_like randint randint_like random uniform bernoulli")
def uniform_draw(call: Call) -> Step:
    return call.step(Kind.VECTOR, _parameters_of_draw(call), each=PER_ELEMENT["draw"])


@rule("randn randn_like normal normal_functional log_normal exponential geometric cauchy poisson binomial")
def shaped_draw(call: Call) -> Step:
    return call.step(Kind.VECTOR, _parameters_of_draw(call), each=PER_ELEMENT["shaped_draw"])


def _parameters_of_draw(call: Call) -> list[Operand]:
    """`self` gives only the shape, but for the two ops that take their rates from it."""
    holds_rates = call.name == "poisson" or (call.name == "bernoulli" and "p" not in call.arguments)
    return [operand for operand in call.inputs if holds_rates or operand is not call.get("self")]


@rule("dropout rrelu_with_noise")
def random_mask(call: Call) -> Step:
    return call.step(Kind.VECTOR, call.inputs[:1], each=PER_ELEMENT["dropout"])


@rule("fake_quantize_per_tensor_affine_cachemask fake_quantize_per_tensor_affine_cachemask_tensor_qparams")
@rule("fake_quantize_per_channel_affine_cachemask fused_moving_avg_obs_fq_helper")
def fake_quantize(call: Call) -> Step:
    return call.step(Kind.VECTOR, each=Work(5))


def convert(call: Call, source: Operand) -> Step:
    dtype = call.output.dtype

    def reference(x: Tensor) -> Tensor:
        return x.to(dtype, memory_format=torch.contiguous_format)

    inputs = [source.broadcast(call.output.shape)]
    return call.step(Kind.ELEMENTWISE, inputs, each=SIMPLE, reference=reference, name="convert")
