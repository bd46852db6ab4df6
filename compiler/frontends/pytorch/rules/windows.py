"""Pooling and resampling: each output element comes from a few neighbouring inputs."""

import math
import re
from typing import Any

from compiler.frontends.pytorch.call import Call, Step, per_side
from compiler.frontends.pytorch.rules.table import rule
from compiler.workload import Kind, Work
from compiler.workload.op_costs import SIMPLE, antialiased_taps

_TAPS_PER_SIDE = {"linear1d": 2, "bilinear2d": 2, "trilinear3d": 2, "bicubic2d": 4, "lanczos2d": 6}
_RESAMPLERS = [f"upsample_{mode}" for mode in ("linear1d", "bilinear2d", "trilinear3d", "bicubic2d")]
_RESAMPLERS += [f"upsample_{mode}_aa" for mode in ("bilinear2d", "bicubic2d", "lanczos2d")]
_NEAREST = [f"upsample_nearest{exact}{sides}d" for exact in ("", "_exact") for sides in (1, 2, 3)]
_POOLS = ["max_pool2d_with_indices", "max_pool3d_with_indices", "avg_pool2d", "avg_pool3d"]
_ADAPTIVE_POOLS = [f"adaptive_{kind}_pool{sides}d" for kind in ("avg", "max") for sides in (2, 3)]
_FRACTIONAL_POOLS = ["fractional_max_pool2d", "fractional_max_pool3d"]


def _sides(call: Call) -> int:
    return int(re.findall(r"(\d)d", call.name)[0])


def _backward(names: list[str]) -> str:
    return " ".join(f"{name}_backward" for name in names)


@rule(" ".join(_POOLS))
def pool(call: Call) -> Step:
    sides = _sides(call)
    window = per_side(call["kernel_size"], sides)
    attrs: dict[str, Any] = {
        "stride": per_side(call["stride"] or window, sides),
        "padding": per_side(call["padding"], sides),
        "dilation": per_side(call.get("dilation", 1), sides),
    }
    if not call.get("count_include_pad", True):
        attrs["count_padding"] = False
    if divisor := call.get("divisor_override"):
        attrs["divisor"] = divisor
    return _pool(call, window, **attrs)


@rule(" ".join(_ADAPTIVE_POOLS))
def adaptive_pool(call: Call) -> Step:
    sides = _sides(call)
    sizes = list(zip(call["self"].shape[-sides:], call.output.shape[-sides:], strict=True))
    if all(before % after == 0 for before, after in sizes) and any(after > 1 for _, after in sizes):
        window = [before // after for before, after in sizes]
        return _pool(call, window, stride=window, padding=[0] * sides, dilation=[1] * sides)
    # Uneven windows overlap by one element wherever their border falls inside it.
    visits = math.prod(before + after - math.gcd(before, after) for before, after in sizes)
    return call.step(Kind.VECTOR, each=SIMPLE, times=visits * math.prod(call.output.shape[:-sides]))


def _pool(call: Call, window: list[int], **attrs: Any) -> Step:
    rank = len(window) + 2
    return call.step(
        Kind.POOL,
        [call["self"].with_rank(rank)],
        [output.with_rank(rank) for output in call.outputs],
        each=Work(math.prod(window)),
        name=call.name.removesuffix("_with_indices"),
        window=window,
        reduce="max" if "max" in call.name else "mean",
        **attrs,
    )


@rule(" ".join(_FRACTIONAL_POOLS))
def fractional_pool(call: Call) -> Step:
    return call.step(Kind.VECTOR, each=Work(math.prod(per_side(call["kernel_size"], _sides(call)))))


@rule(_backward(_POOLS + _ADAPTIVE_POOLS + _FRACTIONAL_POOLS + _NEAREST))
def spread_gradient(call: Call) -> Step:
    gradient = call["grad_output"]
    window = math.prod(per_side(call["kernel_size"], _sides(call))) if call.name.startswith("avg") else 1
    visits = max(gradient.elements * window, call.output.elements)
    return call.step(Kind.VECTOR, [gradient, call.get("indices")], each=SIMPLE, times=visits)


@rule(" ".join(_NEAREST))
def nearest(call: Call) -> Step:
    return call.step(Kind.MOVE)


@rule(" ".join(_RESAMPLERS) + " " + _backward(_RESAMPLERS))
def interpolate(call: Call) -> Step:
    source, resampled = call.inputs[0], call.output
    if call.name.endswith("backward"):
        source, resampled = resampled, source
    taps = _TAPS_PER_SIDE[call.name.split("_")[1]]
    sizes = zip(source.shape[2:], resampled.shape[2:], strict=True)
    widths = [antialiased_taps(taps, before, after) if "_aa" in call.name else taps for before, after in sizes]
    return call.step(Kind.VECTOR, each=Work(math.prod(widths)), times=resampled.elements)


@rule("grid_sampler_2d grid_sampler_3d grid_sampler_2d_backward grid_sampler_3d_backward")
def grid_sample(call: Call) -> Step:
    taps = (2, 1, 4)[call["interpolation_mode"]] ** _sides(call)  # Linear, nearest, cubic.
    if call.name.endswith("backward"):
        return call.step(Kind.VECTOR, each=Work(3 * taps), times=call["grad_output"].elements)
    source = call["input"]
    touched = [min(source.elements, taps * call.output.elements), source.run_length([0, *range(2, source.rank)])]
    whole = touched[0] == source.elements
    return call.step(Kind.VECTOR, each=Work(taps + 1), touched=[None if whole else touched, None, None])


@rule("col2im unfold_backward")
def sum_windows(call: Call) -> Step:
    return call.step(Kind.VECTOR, each=SIMPLE, times=call.inputs[0].elements)
