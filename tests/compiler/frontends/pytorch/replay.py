"""Runs a recording op by op through its views, to show that buffers, strides and references say what PyTorch did."""

import math

import torch
from torch.testing import assert_close

from compiler.workload import Kind, Role


def check_recording(recording, **tolerances):
    workload = recording.workload
    memory = {buffer: numbers.clone() for buffer, numbers in recording.sources.items()}
    assert set(memory) == {n for n, buffer in enumerate(workload.buffers) if buffer.role is not Role.ACTIVATION}

    def window(view):
        return memory[view.buffer].as_strided(view.shape, view.strides, view.offset)

    for op, reference in zip(workload.ops, recording.references, strict=True):
        check_contract(op)
        inputs = [window(view) for view in op.inputs]
        if op.kind is Kind.ELEMENTWISE:
            results = [reference(*(x.flatten() for x in inputs))[0].view(op.outputs[0].shape)]
        elif op.kind is Kind.ROWWISE:
            results = by_rows(reference, inputs, op.attrs["axes"])
        else:
            results = reference(*inputs)
        for view, result in zip(op.outputs, results, strict=True):
            if view.buffer not in memory:
                memory[view.buffer] = torch.zeros(workload.buffers[view.buffer].elements, dtype=result.dtype)
            window(view).copy_(result.reshape(view.shape))
    assert recording.expected or not workload.ops
    for buffer, expected in recording.expected.items():
        assert_close(memory[buffer], expected, check_dtype=False, equal_nan=True, **tolerances)


def by_rows(reference, inputs, axes):
    last = list(range(-len(axes), 0))
    moved = [x.movedim(axes, last) for x in inputs]
    rows = [x.reshape(-1, math.prod(moved[0].shape[-len(axes) :])) for x in moved]
    first, *statistics = reference(*rows)
    return [first.reshape(moved[0].shape).movedim(last, axes), *statistics]


def check_contract(op):
    """The shapes that `Kind` promises the compiler."""
    shapes, output = [view.shape for view in op.inputs], op.outputs[0].shape
    assert all(view.elements for view in (*op.inputs, *op.outputs))
    if op.kind in (Kind.ELEMENTWISE, Kind.ROWWISE):
        assert set(shapes) == {output}
    if op.kind is Kind.MATMUL:
        depth = shapes[0][-1]
        assert shapes == [(*output[:-1], depth), (*output[:-2], depth, output[-1]), output][: len(shapes)]
    if op.kind is Kind.ATTENTION:
        assert {len(shape) for shape in (*shapes, output)} == {4}
    if "touched" in op.attrs:
        assert len(op.attrs["touched"]) == len(op.inputs) + len(op.outputs)
