"""Products read keys and values where they lie, not from a copy that repeats each head or only reorders a cache."""

import math
from dataclasses import replace

from compiler.fusion.graph import Graph, Node
from compiler.workload import Buffer, Kind, Op, Role, View, Work, dense_view
from compiler.workload.copies import Axes, axes_in_source, is_copy
from compiler.workload.positions import between
from compiler.workload.views import covers


def read_through_copies(graph: Graph) -> Graph:
    """`graph` has one op in each group."""
    if not any(is_copy(op) or op.attrs.get("scaling") for ((op, _),) in graph.groups):
        return graph
    rewrite = _Rewrite(graph)
    for index, ((op, _),) in enumerate(graph.groups):
        if op.kind is Kind.MATMUL:
            rewrite.product(index)
        elif op.kind is Kind.ATTENTION:
            rewrite.attention(index)
    groups = tuple((node,) for nodes in rewrite.nodes for node in nodes)
    return replace(graph, buffers=tuple(rewrite.buffers), groups=groups)


class _Rewrite:
    def __init__(self, graph: Graph) -> None:
        self.nodes, self.buffers = [list(group) for group in graph.groups], list(graph.buffers)
        self._readers, self._writers = graph.accesses()
        self._unread = {buffer: len(readers) for buffer, readers in self._readers.items()}

    def product(self, index: int) -> None:
        while self._read_source(index, 0) or self._read_source(index, 1) or self._scale_the_smaller(index):
            pass

    def _read_source(self, index: int, position: int) -> bool:
        op, origin = self.nodes[index][-1]
        found = self._in_source(op.inputs[position], index)
        if found is None or any(len(parts) > 1 for parts in found[1][-2:]):
            return False
        self.nodes[index][-1] = Node(_reading(op, position, *found), origin)
        self._release(op.inputs[position].buffer, found[0])
        return True

    def attention(self, index: int) -> None:
        while True:
            op, origin = self.nodes[index][-1]
            key, value = (self._heads_in_source(view, index) or view for view in op.inputs[1:3])
            if key.shape[1] != value.shape[1] or (key, value) == op.inputs[1:3]:
                return
            self.nodes[index][-1] = Node(replace(op, inputs=(op.inputs[0], key, value, *op.inputs[3:])), origin)
            for old, new in zip(op.inputs[1:3], (key, value), strict=True):
                if old != new:
                    self._release(old.buffer, new.buffer)

    def _heads_in_source(self, view: View, reader: int) -> View | None:
        if (found := self._in_source(view, reader)) is None:
            return None
        buffer, axes, offset = found
        if len(axes[1]) == 2 and axes[1][1][1] == 0:  # Attention shares each head among those that follow it.
            axes[1] = axes[1][:1]
        return None if any(len(parts) > 1 for parts in axes) else _joined(buffer, axes, offset)

    def _in_source(self, view: View, reader: int) -> tuple[int, list[Axes], int] | None:
        op = self._maker(view.buffer, reader)
        if op is None or not is_copy(op) or not self._is_needless(op, reader):
            return None
        (source,), (copy,) = op.inputs, op.outputs
        found = axes_in_source(view, source, copy)
        if found is None or not any(stride == 1 for parts in found[0][-2:] for _, stride in parts):
            return None
        return source.buffer, *found

    def _is_needless(self, op: Op, reader: int) -> bool:
        """Of a copy or a scaling. Others give an activation the layout that its reader wants, which may pay."""
        source = _largest_input(op)
        if source.distinct_elements < source.elements or self._lasts(source.buffer):
            return True
        earlier = self._maker(source.buffer, reader)
        is_passed_on = earlier and (is_copy(earlier) or earlier.attrs.get("scaling"))
        return bool(earlier and is_passed_on and self._is_needless(earlier, reader))

    def _lasts(self, buffer: int) -> bool:
        return self.buffers[buffer].role is not Role.ACTIVATION or self.buffers[buffer].is_output

    def _maker(self, buffer: int, reader: int) -> Op | None:
        """The one op that writes all of a temporary, if its inputs are still the same when that is read."""
        writers = self._writers[buffer]
        if self._lasts(buffer) or len(writers) != 1 or not self.nodes[writers[0]]:
            return None
        op = self.nodes[writers[0]][-1].op
        is_stale = any(between(self._writers[view.buffer], writers[0] + 1, reader + 1) for view in op.inputs)
        return None if is_stale or not covers(op.outputs[0], self.buffers[buffer]) else op

    def _release(self, buffer: int, source: int) -> None:
        """One reader of the buffer now reads its source. The last one takes its maker away."""
        self._unread[buffer] -= 1
        if self._unread[buffer]:
            self._unread[source] += 1
        else:
            self.nodes[self._writers[buffer][0]].pop()

    def _scale_the_smaller(self, index: int) -> bool:
        """q @ (k * c) is (q * c) @ k, which leaves a cache alone. Exporters write attention so."""
        op, origin = self.nodes[index][-1]
        small, large = op.inputs[:2]
        scaling = self._maker(large.buffer, index)
        if scaling is None or not scaling.attrs.get("scaling") or self._unread[large.buffer] != 1:
            return False
        source, result = _largest_input(scaling), scaling.outputs[0]
        found = axes_in_source(large, source, result)
        if found is None or any(len(parts) > 1 for parts in found[0][-2:]):
            return False
        if small.elements > large.elements or not self._is_needless(scaling, index):
            return False
        scaled = dense_view(len(self.buffers), small.shape)
        self.buffers.append(Buffer(scaled.elements, Role.ACTIVATION, dtype=self.buffers[small.buffer].dtype))
        zeros = (0,) * len(small.shape)
        factors = tuple(small if v == source else v._replace(shape=small.shape, strides=zeros) for v in scaling.inputs)
        work = Work(*(count * small.elements // result.elements for count in scaling.work))
        moved = self.nodes[self._writers[large.buffer][0]].pop()
        self.nodes[index][-1:] = [
            Node(replace(scaling, inputs=factors, outputs=(scaled,), work=work), moved.origin),
            Node(_reading(replace(op, inputs=(scaled, *op.inputs[1:])), 1, source.buffer, *found), origin),
        ]
        return True


def _largest_input(op: Op) -> View:
    return max(op.inputs, key=lambda view: view.distinct_elements)


def _reading(product: Op, position: int, buffer: int, axes: list[Axes], offset: int) -> Op:
    """With another view for one factor. Where that has more leading axes, so must all the others."""
    sizes = [[size for size, _ in parts] for parts in axes[:-2]]
    inputs = [_parted(view, sizes) for view in product.inputs]
    inputs[position] = _joined(buffer, axes, offset)
    return replace(product, inputs=tuple(inputs), outputs=(_parted(product.outputs[0], sizes),))


def _joined(buffer: int, axes: list[Axes], offset: int) -> View:
    shape, strides = zip(*(part for parts in axes for part in parts), strict=True)
    return View(buffer, shape, strides, offset)


def _parted(view: View, sizes: list[list[int]]) -> View:
    """With each leading axis parted into several, of the given sizes."""
    axes = [
        [(size, stride * math.prod(parts[at + 1 :])) for at, size in enumerate(parts)]
        for parts, stride in zip([*sizes, *([size] for size in view.shape[-2:])], view.strides, strict=True)
    ]
    return _joined(view.buffer, axes, view.offset)
