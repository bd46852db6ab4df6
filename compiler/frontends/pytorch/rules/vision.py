"""torchvision's own ops: non-maximum suppression, region pooling and deformable convolution."""

import math

import torch
from torch import Tensor

from compiler.frontends.pytorch.call import Call, Step
from compiler.frontends.pytorch.rules.matrix import matmul
from compiler.frontends.pytorch.rules.table import rule
from compiler.workload import Kind, Work
from compiler.workload.op_costs import (
    ADAPTIVE_SAMPLES_PER_SIDE,
    BILINEAR_SAMPLE,
    BILINEAR_TAPS,
    SIMPLE,
    suppression_work,
)

_ROTATED_OVERLAP = Work(200, 20)  # Sixteen edge crossings, a hull and its area.


@rule("nms")
def non_maximum_suppression(call: Call) -> Step:
    boxes = call["dets"].shape[0]
    return call.step(Kind.VECTOR, each=suppression_work(boxes, boxes, call.output.elements), times=1)


@rule("box_iou_rotated")
def rotated_overlap(call: Call) -> Step:
    return call.step(Kind.VECTOR, each=_ROTATED_OVERLAP)


@rule("roi_align ps_roi_align roi_pool ps_roi_pool")
@rule("roi_align_backward ps_roi_align_backward roi_pool_backward ps_roi_pool_backward")
def region_pool(call: Call) -> Step:
    ratio = call.get("sampling_ratio", 0)
    samples = (ratio if ratio > 0 else ADAPTIVE_SAMPLES_PER_SIDE) ** 2
    aligns = "align" in call.name
    each = Work(samples * (BILINEAR_SAMPLE if aligns else 1))
    if call.name.endswith("backward"):
        return call.step(Kind.VECTOR, each=each, times=call["grad"].elements)
    step, features = call.step(Kind.VECTOR, each=each), call["input"]
    used = call.output.elements * samples * (BILINEAR_TAPS if aligns else 1)
    if used < features.elements:
        run = max(features.run_length([0, 2, 3]), call.output.shape[-1])
        step.attrs["touched"] = [[used, run]] + [None] * (len(step.inputs) + len(step.outputs) - 1)
    return step


@rule("deform_conv2d")
def deformable_convolution(call: Call) -> list[Step]:
    """Sampling lays out a column for each position; a product with the weights follows."""
    x, weight, output, groups = call["input"], call["weight"], call.output, call["groups"]
    batch, channels, height, width = output.shape
    depth = math.prod(weight.shape[1:])
    columns = call.scratch((batch, groups, depth, height * width), x.dtype)
    packed = call.scratch((groups, channels // groups, depth), weight.dtype)

    def sample(x: Tensor, offset: Tensor, *mask: Tensor) -> Tensor:
        identity = torch.eye(depth, dtype=x.dtype).repeat(groups, 1).view(-1, *weight.shape[1:])
        tensors = {"input": x, "weight": identity, "offset": offset, "bias": x.new_zeros(len(identity))}
        return call.op(**{**call.arguments, **tensors, "mask": mask[0] if mask else x.new_zeros(batch, 1)})

    sources = [x, call["offset"], call["mask"] if call["use_mask"] else None]
    rows = output.with_axes([*output.axes[:2], (height * width, output.view.strides[3])]).split(1, groups)
    bias = call["bias"].split(0, groups).along(1, rows.shape)
    return [
        call.step(Kind.MOVE, [weight], [packed], reference=torch.clone, name="copy"),
        call.step(Kind.VECTOR, sources, [columns], each=Work(BILINEAR_SAMPLE + 1), reference=sample),
        matmul(call, packed.broadcast((batch, *packed.shape)), columns, rows, bias),
    ]


@rule("deform_conv2d_backward")
def deformable_convolution_backward(call: Call) -> Step:
    """Both products and the sampling, all on the vector unit."""
    products = 2 * call["grad"].elements * math.prod(call["weight"].shape[1:])
    samples = call["offset"].elements // 2 * call["input"].shape[1] // call["offset_groups"]
    return call.step(Kind.VECTOR, each=SIMPLE, times=products + 3 * BILINEAR_SAMPLE * samples)
