"""Attention as one tiled kernel, or as the three that it is made of."""

import math
from dataclasses import replace
from typing import NamedTuple

from compiler.fusion.graph import Graph, Group, Node
from compiler.workload import Buffer, Kind, Op, Role, View, Work, dense_view
from compiler.workload.op_costs import PER_ELEMENT, work_of
from compiler.workload.positions import between
from compiler.workload.views import covers, is_row_major

MOST_CHAINED_OPS = 32
_KEEP_MASKED = ("add", "masked_fill", "maximum", "convert", "cast")  # A masked score is still one after these.


class Band(NamedTuple):
    """Of that many tokens, number i sees at most the keys j with i + past - span < j <= i + past."""

    tokens: int
    past: int
    span: int

    def scores(self, keys: int) -> int:
        return self._up_to(self.past, keys) - self._up_to(self.past - self.span, keys)

    def keys(self, keys: int) -> int:
        """That any token sees."""
        return max(0, min(self.tokens + self.past, keys) - max(self.past - self.span + 1, 0))

    def _up_to(self, diagonal: int, keys: int) -> int:
        """The scores with j <= i + diagonal: a triangle, less the triangles that stick out above and to the right."""
        sides = (diagonal + self.tokens, diagonal, diagonal + self.tokens - keys, diagonal - keys)
        whole, above, right, both = (max(side, 0) * (side + 1) // 2 for side in sides)
        return whole - above - right + both


def is_attention(group: Group) -> bool:
    return group[0].op.kind is Kind.ATTENTION or (len(group) > 1 and group[-1].op.kind is Kind.MATMUL)


def key_groups(key: View, value: View) -> int:
    """Distinct sets of keys and values. Heads to which both are broadcast share one, as grouped queries do."""
    axes = len(key.shape) - 2
    while (
        axes
        and key.shape[:-2] == value.shape[:-2]
        and (key.shape[axes - 1] == 1 or key.strides[axes - 1] == value.strides[axes - 1] == 0)
    ):
        axes -= 1
    return math.prod(key.shape[:axes])


def band_of(group: Group) -> tuple[Band, Op] | None:
    """The band outside which an attention's scores are masked, and the op that masks them."""
    ops = [op for op, _ in group]
    for op in ops if len(ops) == 1 else reversed(ops[:-2]):
        marked = op.attrs.get("band")
        if op.attrs.get("causal"):
            marked = op.attrs.get("past", 0), op.attrs.get("window", 0)
        if marked:
            tokens, (past, window) = op.outputs[0].shape[-2], marked
            return Band(tokens, past, window or max(tokens + past, 1)), op
        if not (op.name.lower() in _KEEP_MASKED or is_constant_scale(op)):
            break
    return None


def score_work(op: Op, within_band: bool = False) -> Work:
    """For each score of an ATTENTION op: the softmax, which takes in the scale, and each mask.

    A kernel that knows its band needs no comparison for it: each row's loop ends at the band's edges.
    """
    softmax, given, causal = PER_ELEMENT["softmax"], len(op.inputs) > 3, bool(op.attrs.get("causal"))
    masks = given + (causal or bool(op.attrs.get("masked")))
    if within_band:
        masks = 0 if op.attrs.get("only_band") else masks - causal
    return Work(softmax.simple + masks, softmax.special)


def online(softmax: Work, scores: int) -> Work:
    """A tiled softmax divides the results by its sum, and not each score."""
    return Work(softmax.simple - scores, softmax.special)


def work_on_scores(op: Op) -> Work:
    """Of an op between the two products of a fused attention."""
    if op.kind is Kind.ROWWISE:
        return online(op.work, op.outputs[0].elements)
    return Work() if is_constant_scale(op) else op.work


def is_constant_scale(op: Op) -> bool:
    """A softmax takes one in at no cost: subtracting the maximum is a multiply-add."""
    return bool(op.attrs.get("scaling"))


def fuse_attention(graph: Graph) -> Graph:
    """Groups each product, elementwise ops, softmax and product whose scores nothing else reads."""
    readers, writers = graph.accesses()
    groups = list(graph.groups)
    for first, group in enumerate(graph.groups):
        if group[0].op.kind is Kind.MATMUL and groups[first] is group:
            chain = _attention_chain(graph, first, readers, writers)
            if chain and all(groups[index] is graph.groups[index] for index in chain):
                for index in chain:
                    groups[index] = ()
                groups[chain[-1]] = tuple(graph.groups[index][0] for index in chain)
    return graph.with_groups([group for group in groups if group])


def _attention_chain(
    graph: Graph, first: int, readers: dict[int, list[int]], writers: dict[int, list[int]]
) -> list[int]:
    """The groups from the first product to the second, or none."""
    scores = graph.groups[first][0].op.outputs[0]
    chain: list[int] = []
    waiting, made, normalized = {first}, set(), False
    while not normalized:
        chain.append(min(waiting))
        waiting.remove(chain[-1])
        op = graph.groups[chain[-1]][0].op
        if len(op.outputs) != 1 or len(chain) > MOST_CHAINED_OPS:
            return []
        result, last_axis = op.outputs[0].buffer, len(op.outputs[0].shape) - 1
        normalized = bool(op.attrs.get("softmax")) and [a % (last_axis + 1) for a in op.attrs["axes"]] == [last_axis]
        fits = not waiting if normalized else op.kind is Kind.ELEMENTWISE or chain == [first]
        if not fits or graph.buffers[result].is_output or len(writers[result]) != 1 or not readers[result]:
            return []
        made.add(result)
        if not all(_is_like(scores, view, graph) for view in (*op.inputs, *op.outputs) if view.buffer in made):
            return []
        waiting.update(readers[result])
    chain.append(readers[result][0])
    op = graph.groups[chain[-1]][0].op
    if len(readers[result]) > 1 or op.kind is not Kind.MATMUL or len(op.inputs) > 2:
        return []
    weights = op.inputs[0]
    if weights.buffer != result or not _is_like(scores, weights, graph) or weights.shape[-2] != scores.shape[-2]:
        return []
    # The whole chain will run where the second product stands.
    overwritten = any(
        writer not in chain
        for index in chain
        for view in graph.groups[index][0].op.inputs
        for writer in between(writers[view.buffer], index + 1, chain[-1])
    )
    return [] if overwritten else chain


def _is_like(scores: View, view: View, graph: Graph) -> bool:
    is_whole = is_row_major(view) and covers(view, graph.buffers[view.buffer])
    return is_whole and view.elements == scores.elements and view.shape[-1:] == scores.shape[-1:]


def expand_attention(graph: Graph) -> Graph:
    """Writes each ATTENTION op as a product, a softmax and a product, with its scores in memory between them."""
    buffers, groups = list(graph.buffers), []
    for group in graph.groups:
        op, origin = group[0]
        if op.kind is not Kind.ATTENTION:
            groups.append(group)
            continue
        query, key, value, *mask = op.inputs
        shape = (*query.shape[:3], key.shape[2])
        scores, weights = (dense_view(len(buffers) + offset, shape) for offset in range(2))
        buffers += [Buffer(scores.elements, Role.ACTIVATION, dtype=graph.buffers[query.buffer].dtype)] * 2
        heads, kv_heads = query.shape[1], key.shape[1]
        q, s, w, out = (_by_kv_head(view, heads, kv_heads) for view in (query, scores, weights, op.outputs[0]))
        k, v = (_by_kv_head(view, heads, kv_heads) for view in (_transposed(key), value))
        softmax_attrs = {**op.attrs, "axes": [3], "of_attention": True}
        steps = (
            Op("matmul", Kind.MATMUL, (q, k), (s,), op.module),
            Op(
                "softmax",
                Kind.ROWWISE,
                (scores, *mask),
                (weights,),
                op.module,
                work_of(score_work(op), scores.elements),
                softmax_attrs,
            ),
            Op("matmul", Kind.MATMUL, (w, v), (out,), op.module),
        )
        groups += [(Node(step, origin),) for step in steps]
    return replace(graph, buffers=tuple(buffers), groups=tuple(groups))


def _by_kv_head(view: View, heads: int, kv_heads: int) -> View:
    """[B, H, rows, columns] as [B, H_kv, H / H_kv, rows, columns]; keys and values are broadcast."""
    sharing, stride = heads // kv_heads, view.strides[1]
    head_strides = (stride * sharing, stride) if view.shape[1] == heads else (stride, 0)
    shape = (view.shape[0], kv_heads, sharing, *view.shape[2:])
    return View(view.buffer, shape, (view.strides[0], *head_strides, *view.strides[2:]), view.offset)


def _transposed(view: View) -> View:
    return view._replace(shape=(*view.shape[:2], *view.shape[:1:-1]), strides=(*view.strides[:2], *view.strides[:1:-1]))
