"""From a finished trace to a workload, and to a recording of its numbers."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache

import torch
from torch import Tensor

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.call import Operand, Step, writers_by_buffer
from compiler.frontends.pytorch.copies import remove_needless_copies
from compiler.frontends.pytorch.folding import fold
from compiler.frontends.pytorch.masks.bands import BandFinder
from compiler.frontends.pytorch.masks.positions import work_from_positions
from compiler.frontends.pytorch.memory import Origin
from compiler.frontends.pytorch.quantized.formats import declared_formats
from compiler.frontends.pytorch.quantized.rounding import fold_rounding, mark_widened_codes
from compiler.frontends.pytorch.trace import Trace
from compiler.frontends.recording import Recording
from compiler.workload import Buffer, Kind, Op, Role, View, Work, Workload
from compiler.workload.deployment import deployed
from compiler.workload.deployment.masks import constant_masks
from simulator.support.gc_control import without_collecting

_AS_WRITTEN = "To be verified, the model runs as its code is written. Otherwise its experts or attention may cost less."


class Assembly:
    @without_collecting()
    def __init__(self, trace: Trace) -> None:
        self._trace, self._blocks = trace, trace.memory.blocks
        self._unfolded, self._stand_ins = remove_needless_copies(trace.steps, self._blocks)
        self._steps, self._inputs = fold(self._unfolded, self._blocks)
        live = {id(step) for step in self._steps}
        self._folded = [step for step in self._unfolded if id(step) not in live]
        mark_widened_codes(self._steps, self._blocks)
        self._rounds = any(step.changes_format for step in self._steps)
        if self._rounds:
            self._steps = fold_rounding(self._steps, self._blocks)
        self._drop_unread_outputs()
        self._formats = declared_formats(self._steps, self._folded, self._blocks, trace.usual_format)
        # Numbered by first use, so that nothing but the ops decides the digest.
        used = dict.fromkeys(o.view.buffer for step in self._steps for o in (*step.inputs, *_kept_outputs(step)))
        read = {operand.view.buffer for step in trace.steps for operand in step.inputs}
        used |= dict.fromkeys(b for b, block in enumerate(self._blocks) if block.is_expert and b not in read)
        self._number_of = {buffer: number for number, buffer in enumerate(used)}
        self._written = {operand.view.buffer for step in self._steps for operand in _kept_outputs(step)}
        ops = tuple(self._op(step) for step in self._steps)
        self._as_written = Workload(tuple(map(self._buffer, used)), ops, tuple(self._notes()), trace.batch or 1)

    @cached_property
    def workload(self) -> Workload:
        writers, buffers = writers_by_buffer(self._folded), list(self._number_of)

        def from_positions(number: int) -> Work | None:
            is_constant = number < len(buffers) and buffers[number] not in self._written  # A rewrite may add buffers.
            return work_from_positions(buffers[number], writers) if is_constant else None

        with_bands = self._with_bands  # It computes on tensors, which garbage should not keep alive.
        with without_collecting():
            return deployed(with_bands, from_positions)

    @cached_property
    def _with_bands(self) -> Workload:
        finder, ops = BandFinder(self._folded, self._blocks), list(self._as_written.ops)
        for position, mask in constant_masks(self._as_written):
            op = ops[position]
            if attrs := finder.attrs_of(self._steps[position], op.inputs.index(mask)):
                ops[position] = dataclasses.replace(op, attrs={**op.attrs, **attrs})
        return dataclasses.replace(self._as_written, ops=tuple(ops))

    def recording(self) -> Recording:
        sources, expected, activations = {}, {}, {}
        for buffer, number in self._number_of.items():
            block, described = self._blocks[buffer], self._as_written.buffers[number]
            if described.role is not Role.ACTIVATION:
                sources[number] = self._numbers(buffer) if block.before is None else block.before
            elif block.after is not None:
                activations[number] = self._numbers(buffer)
            if described.is_output:
                expected[number] = self._numbers(buffer)
        if self._rounds:  # The workload leaves rounding out, so it is compared with PyTorch's ops without it.
            expected, activations = {}, {}
        workload = self.workload
        if (workload.ops, workload.buffers) != (self._with_bands.ops, self._with_bands.buffers):
            workload = dataclasses.replace(self._with_bands, notes=(*self._as_written.notes, _AS_WRITTEN))
        return Recording(workload, sources, expected, [_reference(step) for step in self._steps], activations)

    def _numbers(self, buffer: int) -> Tensor:
        """What the run left in a buffer. Values between the steps of one call were never seen, so are computed."""
        block = self._blocks[buffer]
        if (seen := block.before if block.after is None else block.after) is not None:
            return seen[: block.elements]
        for step in self._unfolded:
            if [operand.view.buffer for operand in step.outputs] == [buffer]:
                inputs = [self._numbers(o.view.buffer).as_strided(*o.view[1:]) for o in step.inputs]
                return private.tree_leaves(step.reference(*inputs))[0].flatten().to(block.dtype)
        return torch.zeros(block.elements, dtype=block.dtype)

    def _drop_unread_outputs(self) -> None:
        read = {operand.view.buffer for step in self._steps for operand in step.inputs}
        for step in self._steps:
            blocks = [self._blocks[operand.view.buffer] for operand in step.outputs]
            is_used = [
                operand.view.buffer in read or block.is_output or block.origin is not Origin.MADE
                for operand, block in zip(step.outputs, blocks, strict=True)
            ]
            if not any(is_used):
                blocks[0].is_output = True  # A result that the caller threw away was still made.
            step.kept_outputs = [index for index, used in enumerate(is_used) if used or index < step.needed_outputs]

    def _buffer(self, buffer: int) -> Buffer:
        block, is_written = self._blocks[buffer], buffer in self._written
        if buffer in self._inputs:
            role = Role.INPUT
        else:
            role = Role.ACTIVATION if is_written and block.origin is Origin.MADE else Role.WEIGHT
        is_output = is_written and (block.is_output or role is not Role.ACTIVATION)
        declared = self._formats.get(buffer, block.format)
        element_bytes = 0 if declared or block.dtype.is_floating_point else block.dtype.itemsize
        return Buffer(block.elements, role, element_bytes, is_output, declared)

    def _op(self, step: Step) -> Op:
        attrs = dict(step.attrs)
        if touched := attrs.get("touched"):
            reads = len(step.inputs)
            attrs["touched"] = touched[:reads] + [touched[reads + index] for index in step.kept_outputs]
        inputs, outputs = tuple(map(self._view, step.inputs)), tuple(map(self._view, _kept_outputs(step)))
        return Op(step.name, step.kind, inputs, outputs, step.module, step.work, attrs)

    def _view(self, operand: Operand) -> View:
        buffer, shape, strides, offset = operand.view
        return View(self._number_of[buffer], shape, _usual_strides(shape, strides), offset)

    def _notes(self) -> list[str]:
        notes, live = list(dict.fromkeys(self._trace.notes)), {id(step) for step in self._steps}
        if names := sorted({step.name for step in self._trace.sized_by_data if id(step) in live}):
            notes.append(f"Sizes after {', '.join(names)} depend on the data; they are those of the sample input.")
        last = max((position for position, step in enumerate(self._trace.steps) if id(step) in live), default=0)
        varying = self._from_inputs() if self._trace.host_reads else set()
        if any(self._stand_ins.get(buffer, buffer) in varying and at <= last for buffer, at in self._trace.host_reads):
            notes.append(
                "Python read values during the run; its own work is not costed, and its choices are those for the "
                "sample input."
            )
        if macs := sum(_macs(step) for step in self._folded if step.kind in _MATRIX_KINDS):
            notes.append(f"{macs:,} MACs depend only on weights and constants, and are folded away.")
        return notes

    def _from_inputs(self) -> set[int]:
        reached = set(self._inputs)
        for step in self._steps:
            if any(operand.view.buffer in reached for operand in step.inputs):
                reached.update(operand.view.buffer for operand in step.outputs)
        return reached


_MATRIX_KINDS = (Kind.CONV, Kind.CONV_WEIGHT_GRAD, Kind.MATMUL, Kind.ATTENTION)


@lru_cache(maxsize=1024)
def _usual_strides(shape: tuple[int, ...], strides: tuple[int, ...]) -> tuple[int, ...]:
    """Devices differ in the stride that they give an axis of size 1; here it is the row-major one."""
    usual, dense = [], 1
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        usual.append(stride if size > 1 else dense)
        dense = max(dense, size * stride) if size > 1 else dense
    return tuple(reversed(usual))


def _kept_outputs(step: Step) -> list[Operand]:
    return [step.outputs[index] for index in step.kept_outputs]


def _macs(step: Step) -> int:
    inputs, outputs = (tuple(operand.view for operand in side) for side in (step.inputs, step.outputs))
    return Op(step.name, step.kind, inputs, outputs, attrs=step.attrs).macs


def _reference(step: Step) -> Callable[..., Sequence[Tensor]]:
    def reference(*tensors: Tensor) -> list[Tensor]:
        with torch.no_grad():
            typed = [tensor.to(operand.dtype) for tensor, operand in zip(tensors, step.inputs, strict=True)]
            results = private.tree_leaves(step.reference(*typed))
        if step.kind in (Kind.ELEMENTWISE, Kind.ROWWISE):
            return [results[index].to(step.outputs[index].dtype) for index in step.kept_outputs]
        return [
            results[index].to(step.outputs[index].dtype).reshape(step.outputs[index].shape)
            for index in step.kept_outputs
        ]

    return reference
