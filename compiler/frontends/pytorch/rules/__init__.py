"""How each PyTorch op is costed: as matrix work, vector work or data movement, or not at all for a view."""

import dataclasses
import functools

import torch

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.call import Call, Step
from compiler.frontends.pytorch.rules import (
    attention,
    elementwise,
    matrix,
    movement,
    norms,
    quantized,
    vector,
    vision,
    windows,
)
from compiler.frontends.pytorch.rules.table import RULES, Rule, name_of
from compiler.workload import Kind, Work
from compiler.workload.op_costs import SIMPLE, work_of

__all__ = ["attention", "matrix", "movement", "name_of", "norms", "quantized", "vision", "windows"]

# They only look at a tensor's metadata, or change it.
_METADATA = set(
    """unsafe_view reshape_alias unsafe_split unsafe_split_with_sizes set resize resize_as record_stream
    sym_size sym_numel sym_stride sym_storage_offset sym_is_contiguous is_same_size is_set_to is_pinned
    assert_tensor_metadata fused_sdp_choice has_compatible_shallow_copy_type assert_async
    linalg_check_errors has_same_storage_numel q_scale q_zero_point qscheme q_per_channel_axis""".split()  # noqa: SIM905
)
_UNINITIALIZED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_UNINITIALIZED |= {"empty_affine_quantized", "empty_per_channel_affine_quantized", "empty_quantized"}


@functools.cache
def is_view(op: private.Operator) -> bool:
    return op.is_view or torch.Tag.inplace_view in op.tags or name_of(op) in _METADATA


@functools.cache
def only_allocates(op: private.Operator) -> bool:
    return name_of(op) in _UNINITIALIZED


@functools.cache
def is_random(op: private.Operator) -> bool:
    return torch.Tag.nondeterministic_seeded in op.tags and rule_for(op) is not attention.attention


@functools.cache
def initializes(op: private.Operator) -> bool:
    """Whether it sets a tensor in place, whatever that held."""
    fills = rule_for(op) in (movement.fill, elementwise.uniform_draw, elementwise.shaped_draw)
    return fills and bool(private.signature_of(op).written)


def updates_a_part(op: private.Operator) -> bool:
    """Whether the in-place form leaves most of its target as it was."""
    return rule_for(op) is movement.scatter


@functools.cache
def rule_for(op: private.Operator) -> Rule | None:
    if found := RULES.get(name_of(op)):
        return found
    if private.signature_of(op).namespace != "aten":
        return None
    tags = {tag for overload in _forms_of(op) for tag in overload.tags}
    if torch.Tag.pointwise in tags:
        return elementwise.pointwise
    return vector.reduction if torch.Tag.reduction in tags else None


def on_host(call: Call) -> Step:
    step = call.step(Kind.HOST)
    step.needed_outputs = len(step.outputs)
    return step


def at_cost(step: Step, each: Work | None, times: int | None = None) -> Step:
    """The step at a flat cost, by default for each element of its first output; with None, on the host."""
    kind = Kind.HOST if each is None else Kind.VECTOR if any(each) else Kind.MOVE
    work = work_of(each or Work(), step.outputs[0].elements if times is None else times)
    return dataclasses.replace(step, kind=kind, work=work, attrs={}, changes_format=False)


def is_sized_by_data(call: Call) -> bool:
    if call.name == "index":
        return any(index and movement.is_mask(index) for index in call["indices"])
    return call.name == "nms" or (has_dynamic_shape(call.op) and not call.get("output_size"))


@functools.cache
def has_dynamic_shape(op: private.Operator) -> bool:
    return torch.Tag.dynamic_output_shape in op.tags


def answers_python(call: Call) -> bool:
    """Of the ops that give no tensor, whether this one works on the numbers of those that it is given."""
    computes = call.name in ("equal", "allclose") or call.op.namespace not in ("aten", "prim")
    return computes and any(operand.elements for operand in call.inputs)


def fruitless_search(call: Call) -> Step:
    """An op such as `nonzero` that found nothing has still looked; what it gives is the count."""
    searched = call.inputs[1:] if call.name == "index" else call.inputs
    count, looked_at = call.scratch((1,), torch.int64), max(operand.elements for operand in searched)
    return call.step(Kind.VECTOR, searched, [count], each=SIMPLE, times=looked_at, reference=lambda *_: torch.zeros(1))


def _forms_of(op: private.Operator) -> list[private.Operator]:
    """PyTorch tags some overloads of an op and forgets others."""
    name = private.signature_of(op).name
    families = [getattr(torch.ops.aten, form) for form in (name, name.rstrip("_")) if hasattr(torch.ops.aten, form)]
    return [getattr(family, overload) for family in families for overload in family.overloads()]
