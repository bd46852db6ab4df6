"""Scaled dot-product attention: masked, causal and grouped-query, with any number of leading axes."""

import itertools

from torch import Tensor
from torch.nn import functional

from compiler.frontends.pytorch.call import Call, Operand, Step
from compiler.frontends.pytorch.rules.table import rule
from compiler.workload import Kind


@rule("scaled_dot_product_attention scaled_dot_product_flash_attention_for_cpu")
def attention(call: Call) -> Step | list[Step]:
    output = call.output.with_rank(4)
    q, k, v = (call[name].with_rank(output.rank) for name in ("query", "key", "value"))
    if not k.elements:
        return call.step(Kind.MOVE)
    *batch, heads, queries, _ = output.shape
    key_heads = max(k.shape[-3], v.shape[-3])
    operands = [
        q.broadcast((*batch, heads, *q.shape[-2:])),
        k.broadcast((*batch, key_heads, *k.shape[-2:])),
        v.broadcast((*batch, key_heads, *v.shape[-2:])),
    ]
    if mask := call["attn_mask"]:
        operands.append(mask.broadcast((*batch, heads, queries, k.shape[-2])))
    scale, causal = float(call.get("scale", q.shape[-1] ** -0.5)), bool(call["is_causal"])

    def reference(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None) -> Tensor:
        return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=True)

    return [
        call.step(Kind.ATTENTION, inputs, [part], reference=reference, scale=scale, causal=causal)
        for *inputs, part in _with_one_batch_axis([*operands, output])
    ]


def _with_one_batch_axis(operands: list[Operand]) -> list[list[Operand]]:
    """Joins the first two axes where every operand's strides allow it, and else loops over the first."""
    if operands[0].rank == 4:
        return [operands]
    outer, inner = operands[0].shape[:2]
    if outer > 1 and all(operand.view.strides[0] == inner * operand.view.strides[1] for operand in operands):
        parts = [[operand.with_axes([(outer * inner, operand.axes[1][1]), *operand.axes[2:]]) for operand in operands]]
    else:
        parts = [[operand.select(0, index) for operand in operands] for index in range(outer)]
    return list(itertools.chain.from_iterable(map(_with_one_batch_axis, parts)))
