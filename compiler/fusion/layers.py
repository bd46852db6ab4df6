"""Turns each group of fused ops into a layer: a kernel's loop nest and its operands."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from compiler.fusion.attention import (
    Band,
    band_of,
    is_attention,
    is_constant_scale,
    key_groups,
    online,
    score_work,
    work_on_scores,
)
from compiler.fusion.geometry import geometry_of, is_tiled_by_channel, matmul_axes
from compiler.fusion.graph import Graph, Group
from compiler.fusion.operand_types import Storage
from compiler.loop_nest import kernel as k
from compiler.workload import Kind, Op, Role, View, Work
from compiler.workload.views import is_cut_along, moving_axes, run_elements
from simulator.data_types import DataType
from simulator.keys import IMAGE_LAYOUTS, GraphOptions
from simulator.units.link import COLLECTIVES

_CASTS = ("convert", "cast")


class Operand(NamedTuple):
    slot: int
    view: View
    dtype: DataType
    elements: int  # What the kernel needs of it, read or written once.
    size_bytes: int  # Of those.
    slot_element_bytes: float  # What it adds to `dram_bytes_each` of its slot.
    run_bytes: float
    whole: bool  # The kernel touches every element of the buffer.
    indexed: bool  # Which elements it touches depends on data.


@dataclass(frozen=True)
class Layer:
    group: Group
    operands: tuple[Operand, ...]
    fields: dict[str, Any]  # Of its KERNEL record, but for those that depend on what is resident.

    @property
    def name(self) -> str:
        return self.group[0].op.module or self.group[0].op.name

    @property
    def macs(self) -> int:
        return sum(op.macs for op, _ in self.group)

    @property
    def formats(self) -> str:
        """Such as "float16 × int4 → float16": what is multiplied, or else all that is read, and what is written."""
        read, weights, written = (
            ", ".join(dict.fromkeys(operand.dtype.name for operand in self.operands if operand.slot == slot))
            for slot in (k.INPUT, k.WEIGHT, k.OUTPUT)
        )
        multiplies = self.fields.get("may_use_array")
        return f"{read} × {weights} → {written}" if multiplies else f"{read or weights} → {written}".strip()

    def kernel(self, resident: Iterable[int] = ()) -> np.ndarray:
        """The record, given the positions in `operands` of those that lie in SRAM."""
        resident = set(resident)  # A concatenation may have thousands of operands.
        is_on_host = self.fields["kind"] == k.HOST_TRIP  # Its operands cross the link wherever they lie.
        streamed = [operand for at, operand in enumerate(self.operands) if is_on_host or at not in resident]
        dram_bytes, resident_bytes = [0.0] * k.DRAM_SLOT_COUNT, [0.0] * k.DRAM_SLOT_COUNT
        for at, operand in enumerate(self.operands):
            (dram_bytes if is_on_host or at not in resident else resident_bytes)[operand.slot] += (
                operand.slot_element_bytes
            )
        record = np.frombuffer(bytearray(self._record), k.KERNEL)
        record["dram_bytes_each"], record["resident_bytes_each"] = dram_bytes, resident_bytes
        if self.fields["kind"] == k.STREAM:
            broadcasts = (operand for operand in streamed if operand.slot == k.WEIGHT)
            record["expanded_bytes"] = sum(operand.dtype.element_bytes for operand in broadcasts)
        return record

    @cached_property
    def _record(self) -> bytes:
        """As bytes, since a copy of an array would leave its padding unset, and equal kernels are found by theirs."""
        record = np.zeros(1, k.KERNEL)
        for name, value in self.fields.items():
            record[name] = value
        return record.tobytes()


def layers_of(graph: Graph, options: GraphOptions, storage: Sequence[Storage]) -> list[Layer]:
    readers, _ = graph.accesses()
    has_images = any(group[0].op.kind is Kind.CONV for group in graph.groups)  # Then tensors with four axes are.
    layers = []
    for index, group in enumerate(graph.groups):
        passed = {view.buffer for op, _ in group for view in op.outputs}
        stays_inside = {
            buffer
            for buffer in passed
            if readers[buffer]
            and readers[buffer][0] == readers[buffer][-1] == index
            and graph.buffers[buffer].role is Role.ACTIVATION
            and not (graph.buffers[buffer].is_output or buffer in graph.aliases)
        }
        layers.append(_LayerBuilder(graph, options, storage, group, stays_inside, has_images).build())
    return layers


class _LayerBuilder:
    def __init__(
        self,
        graph: Graph,
        options: GraphOptions,
        storage: Sequence[Storage],
        group: Group,
        stays_inside: set[int],
        has_images: bool,
    ) -> None:
        self.has_images = has_images
        self.graph, self.options, self.storage, self.group = graph, options, storage, group
        self.ops = [op for op, _ in group]
        self.results = [view for op in self.ops for view in op.outputs if view.buffer not in stays_inside]
        self.operands: list[Operand] = []
        self.fields: dict[str, Any] = dict.fromkeys(("size", "input_size", "window", "stride", "dilation"), 1)
        self.fields |= {"reads_halos": True, "row_elements": 1, "passes": 1, "sparsity": 1}
        self.layout = [k.PACKED] * k.DRAM_SLOT_COUNT

    def build(self) -> Layer:
        if is_attention(self.group):
            self._attention()
        elif is_tiled_by_channel(self.ops[0]):
            self._matrix()
        else:
            self._stream()
        element_bytes, run_bytes = [1.0] * k.DRAM_SLOT_COUNT, [1.0] * k.DRAM_SLOT_COUNT
        for slot in {operand.slot for operand in self.operands}:
            members = [operand for operand in self.operands if operand.slot == slot]
            element_bytes[slot] = max(operand.slot_element_bytes for operand in members)
            run_bytes[slot] = sum(op.size_bytes for op in members) / sum(op.size_bytes / op.run_bytes for op in members)
        self.fields["lane_bytes"] = self._lane_bytes()
        self.fields |= {"element_bytes": element_bytes, "longest_run_bytes": run_bytes, "layout": self.layout}
        return Layer(self.group, tuple(self.operands), self.fields)

    def _matrix(self) -> None:
        anchor = self.ops[0]
        geometry = geometry_of(anchor)
        sides = geometry.height, geometry.width
        self.fields |= {"kind": k.MATRIX, "size": geometry.size, "input_size": [side.inputs for side in sides]}
        for name in ("window", "stride", "dilation", "padding"):
            self.fields[name] = [getattr(side, name) for side in sides]
        depthwise = anchor.kind is Kind.CONV and anchor.inputs[1].shape[1] == 1 and geometry.groups > 1
        self.fields["may_use_array"] = anchor.kind is not Kind.POOL
        self.fields["may_use_vector"] = anchor.kind is Kind.POOL or (depthwise and self.options.vector_depthwise)
        self.fields["packs"] = anchor.kind is not Kind.MATMUL and self.options.pack_thin_layers
        self.fields["reads_halos"] = anchor.kind is not Kind.CONV or self.options.halo_reads
        self.fields["reads_gaps"] = not self.options.strided_reads

        if anchor.kind is Kind.MATMUL:
            self._matmul_operands(anchor)
        else:
            self._image_operands(anchor)
        if anchor.kind is not Kind.POOL:
            self._set_factors(*(operand.view for operand in self.operands[:2]))
        for side in self._outside_inputs(self.ops[1:]):
            self._add(k.PER_CHANNEL if side.distinct_elements < side.elements else k.ELEMENTWISE_INPUT, side)
        for result in self.results:
            self._add(k.OUTPUT, result)
        self.fields["adds_to_sums"] = self._adds_to_sums()
        own_ops = (anchor.kind is not Kind.POOL and len(anchor.inputs) > 2) + (anchor.attrs.get("alpha", 1) != 1)
        self._set_work(
            [Work(own_ops * anchor.outputs[0].elements), *(op.work for op in self.ops[1:])], anchor.outputs[0].elements
        )

    def _adds_to_sums(self) -> bool:
        """Whether the sums could start from the one input that is as large as the result. Casts may come first."""
        anchor, *fused = self.ops
        addends = [operand.view for operand in self.operands if operand.slot == k.ELEMENTWISE_INPUT]
        if len(addends) != 1 or anchor.attrs.get("alpha", 1) != 1 or anchor.attrs.get("beta", 1) != 1:
            return False
        uses = [op for op in self.ops for view in op.inputs if view == addends[0]]
        first = next((op for op in fused if op.name.lower() not in _CASTS), anchor)
        is_plain_add = first.name.lower() == "add" and first.work == Work(first.outputs[0].elements)
        return uses == [anchor] or (uses == [first] and is_plain_add)

    def _lane_bytes(self) -> float:
        if self.fields["kind"] == k.ATTENTION:  # Each score becomes a probability.
            return self.fields["input_bits"] / 8
        slots = (k.OUTPUT, k.ELEMENTWISE_INPUT if self.fields["kind"] == k.MATRIX else k.INPUT)
        return sum(operand.slot_element_bytes for operand in self.operands if operand.slot in slots)

    def _matmul_operands(self, op: Op) -> None:
        a, b, *addend = op.inputs
        for slot, view in ((k.INPUT, a), (k.WEIGHT, b)):
            self._add(slot, view)
            self.layout[slot] = k.PACKED if self._is_constant(view) else _matrix_layout(view)
        self.layout[k.ELEMENTWISE_INPUT] = self.layout[k.OUTPUT] = _matrix_layout(op.outputs[0])
        for view in addend:
            by_row = any(view.strides[axis] and view.shape[axis] > 1 for axis in matmul_axes(op).rows)
            self._add(k.ELEMENTWISE_INPUT if by_row else k.PER_CHANNEL, view)

    def _image_operands(self, op: Op) -> None:
        image = op.inputs[0]
        if op.kind is Kind.CONV_WEIGHT_GRAD:
            windows, plain = op.inputs[::-1] if op.attrs.get("transposed") else op.inputs
            # A tile of windows needs only the pixels under it, so the matrix weighs as much as the image.
            geometry = geometry_of(op)
            share = min(1, windows.distinct_elements / (geometry.groups * geometry.width.outputs * geometry.reduction))
            self._add(k.INPUT, windows, per_element=share, whole=False)
            self._add(k.WEIGHT, plain)
            self.layout[k.WEIGHT] = k.ROW_MAJOR
            return
        geometry = geometry_of(op)
        layout = k.CHANNELS_LAST + IMAGE_LAYOUTS.index(self.options.image_layout)
        channels_first, channels = layout == k.CHANNELS_FIRST, image.shape[1]
        skips_columns = self.options.strided_reads and geometry.width.stride > geometry.width.window
        run = (1 if channels_first else channels) * geometry.width.window if skips_columns else image.elements
        if is_cut_along(image, axis=1):
            run = min(run, math.prod(image.shape[1:]) if channels_first else channels)
        reads_all = not op.attrs.get("transposed") and all(
            step == 1 for step in (*op.attrs["stride"], *op.attrs.get("dilation", ()))
        )
        self._add(k.INPUT, image, run=run, whole=reads_all)
        for slot, view in zip((k.WEIGHT, k.PER_CHANNEL), op.inputs[1:], strict=False):
            self._add(slot, view, run=view.elements)
        self.layout[k.INPUT] = self.layout[k.ELEMENTWISE_INPUT] = self.layout[k.OUTPUT] = layout

    def _attention(self) -> None:
        first, last = self.ops[0], self.ops[-1]
        if first.kind is Kind.ATTENTION:
            query, key, value, *masks = first.inputs
            keys = key.shape[2]
        else:
            query, key, *masks = first.inputs
            value, keys = last.inputs[1], key.shape[-1]
            masks += self._outside_inputs(self.ops[1:-1], written={first.outputs[0].buffer})
        key_size, value_size = query.shape[-1], value.shape[-1]
        groups = key_groups(key, value)
        queries = query.elements // (groups * key_size)
        self.fields |= {
            "kind": k.ATTENTION,
            "size": (groups, 1, 1, queries, value_size, keys),
            "row_elements": key_size,
        }
        self.fields["may_use_array"] = True
        self._set_factors(query, key)
        self._add(k.INPUT, query, per_element=key_size)
        band, masking = (band_of(self.group) if self.options.skip_masked_tiles else None) or (None, None)
        if band and queries % band.tokens:
            band = masking = None
        self._set_band(band, queries, keys)
        reads_all_keys = self.fields["visible_keys"] == keys
        self._add(k.WEIGHT, key, per_element=key_size, whole=reads_all_keys)
        self._add(k.WEIGHT, value, per_element=value_size, whole=reads_all_keys)
        for mask in masks:
            slot = k.ELEMENTWISE_INPUT if _varies_within(mask, queries * keys, keys) else k.PER_CHANNEL
            self._add(slot, mask, whole=band is None or (slot == k.PER_CHANNEL and reads_all_keys))
        self._add(k.OUTPUT, last.outputs[0], per_element=value_size)
        if first.kind is Kind.ATTENTION:
            self._set_work([online(score_work(first, band is not None), 1)], 1)
        else:
            scores, free = first.outputs[0].elements, masking if masking and masking.attrs.get("only_band") else None
            works = [work_on_scores(op) for op in self.ops[1:-1] if op is not free]
            self._set_work([Work(len(first.inputs[2:]) * scores * (first is not free)), *works], scores)

    def _set_band(self, band: Band | None, queries: int, keys: int) -> None:
        self.fields |= {"visible_scores": queries * keys, "visible_keys": keys}
        if band:
            rows = queries // band.tokens
            self.fields |= {"skips": True, "rows_per_token": rows, "past": band.past, "span": band.span}
            self.fields |= {"visible_scores": rows * band.scores(keys), "visible_keys": band.keys(keys)}

    def _stream(self) -> None:
        anchor = self.ops[0]
        # By slot too: an update in place has one view as its input and its output, and touches each differently.
        own = [*((k.INPUT, view) for view in anchor.inputs), *((k.OUTPUT, view) for view in anchor.outputs)]
        touched = {use: entry for use, entry in zip(own, anchor.attrs.get("touched", ()), strict=False) if entry}
        inputs = self._outside_inputs(self.ops, written=set())
        uses = [*((k.INPUT, view) for view in inputs), *((k.OUTPUT, view) for view in self.results)]
        sizes = {(slot, view): touched.get((slot, view), [view.distinct_elements])[0] for slot, view in uses}
        pointwise = anchor.kind in (Kind.ELEMENTWISE, Kind.ROWWISE)
        elements = max(1, anchor.outputs[0].elements if pointwise else max(sizes.values(), default=1))
        self.fields |= {
            "kind": k.HOST_TRIP if anchor.kind in (Kind.HOST, Kind.COLLECTIVE) else k.STREAM,
            "size": (1, 1, 1, elements, 1, 1),
        }
        self.fields |= {"may_use_vector": True, "input_size": (1, elements)}
        for op in self.ops:
            if op.kind is Kind.ROWWISE:
                self.fields["row_elements"] = math.prod(op.outputs[0].shape[axis] for axis in op.attrs["axes"])
        # A concatenation that copies all its parts joins them in SRAM, and writes its result in one run.
        joined = sum(view.elements for view in anchor.outputs)
        joins_all = anchor.kind is Kind.CONCAT and joined == self.graph.buffers[anchor.outputs[0].buffer].elements
        moves_images = self.has_images and self.fields["kind"] == k.STREAM
        layout = k.CHANNELS_LAST + IMAGE_LAYOUTS.index(self.options.image_layout)
        for (slot, view), size in sizes.items():
            held = pointwise and slot == k.INPUT and size < view.elements
            share = size if held else size / elements
            run = joined if joins_all and slot == k.OUTPUT else 0
            if moves_images and len(view.shape) == 4 and not (held or self._is_constant(view)):
                self.layout[slot] = layout
                run = min(run or run_elements(view), view.shape[1]) if layout == k.BY_PIXEL else run
            self._add(k.WEIGHT if held else slot, view, per_element=share, run=run, touched=touched.get((slot, view)))
        # Data that is only moved still passes through the lanes.
        only_moves = not any(anchor.work) and self.fields["kind"] != k.HOST_TRIP
        moved = sum(sizes[k.OUTPUT, view] for view in self.results) if only_moves else 0
        works = [
            Work() if following and following.attrs.get("softmax") and is_constant_scale(op) else op.work
            for op, following in zip(self.ops, [*self.ops[1:], None], strict=True)
        ]
        self._set_work([Work(moved), *works], elements)
        if anchor.kind is Kind.COLLECTIVE:
            self.fields |= {"peers": anchor.attrs["peers"], "spacing": anchor.attrs.get("spacing", 1)}
            self.fields["collective"] = COLLECTIVES.index(anchor.name)
            self.fields["exchanged_bytes"] = max(operand.size_bytes for operand in self.operands)

    def _outside_inputs(self, ops: Iterable[Op], written: set[int] | None = None) -> list[View]:
        """The distinct inputs of `ops` that come from outside the kernel."""
        written = {view.buffer for view in self.ops[0].outputs} if written is None else written
        sides: dict[View, None] = {}
        for op in ops:
            sides |= dict.fromkeys(view for view in op.inputs if view.buffer not in written)
            written |= {view.buffer for view in op.outputs}
        return list(sides)

    def _add(
        self,
        slot: int,
        view: View,
        *,
        per_element: float = 1,
        run: int = 0,
        whole: bool = True,
        touched: list[int] | None = None,
    ) -> None:
        buffer = self.graph.buffers[view.buffer]
        dtype, longest_run = self.storage[view.buffer].dtype, run_elements(view)
        elements, run = touched or (view.distinct_elements, run or longest_run)
        if self._is_constant(view) and not touched and slot != k.INPUT:
            run = elements
        if elements:
            whole &= not touched and longest_run == buffer.elements
            share_bytes, run_bytes = per_element * dtype.element_bytes, max(run, 1) * dtype.element_bytes
            size_bytes = dtype.size_bytes(elements)
            self.operands.append(
                Operand(slot, view, dtype, elements, size_bytes, share_bytes, run_bytes, whole, bool(touched))
            )

    def _set_factors(self, *views: View) -> None:
        """Of the array's input and its weight."""
        factors = [self.storage[view.buffer] for view in views]
        self.fields["input_bits"] = factors[0].dtype.bits
        self.fields["sparsity"] = factors[1].dtype.sparsity
        self.fields["passes"] = [factor.passes for factor in factors]
        self.fields["fed_bytes"] = [factor.dtype.element_bytes / factor.passes for factor in factors]
        self.fields["conversion_ops"] = [factor.conversion_ops / factor.passes for factor in factors]

    def _set_work(self, works: list[Work], elements: int) -> None:
        self.fields["simple_ops"] = sum(work.simple for work in works) / elements
        self.fields["special_ops"] = sum(work.special for work in works) / elements

    def _is_constant(self, view: View) -> bool:
        return self.graph.buffers[view.buffer].role is Role.WEIGHT


def _matrix_layout(view: View) -> int:
    innermost = moving_axes(view)[:1]
    by_column = view.shape[-1] > 1 and innermost and innermost[0][0] != abs(view.strides[-1])
    return k.COLUMN_MAJOR if by_column else k.ROW_MAJOR


def _varies_within(mask: View, group_scores: int, keys: int) -> bool:
    """Whether a view in the row-major order of the scores differs between the queries of one group."""
    inner = 1
    for size, stride in zip(reversed(mask.shape), reversed(mask.strides), strict=True):
        if size > 1 and stride and keys <= inner < group_scores:
            return True
        inner *= size
    return False
