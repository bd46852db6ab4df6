"""The ops that a model ran, with shapes, strides and who feeds whom. No tensor data, no hardware, no torch.

A `Buffer` is a block of memory and a `View` is a strided window onto one, so reshapes, transposes, slices and
broadcasts are not ops: the op that reads through a view pays for its strides. Ops stand in the order that they ran.
An op that overwrites a whole activation gets a new buffer; one that updates a part writes to the same buffer.
"""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property
from typing import Any, NamedTuple

from simulator.errors import InputError
from simulator.files.limits import MAX_ACTIVATION_ELEMENTS, MAX_MACS


class Role(StrEnum):
    INPUT = "input"  # Given by the caller, in DRAM.
    WEIGHT = "weight"  # Known at compile time, in DRAM: parameters, constants and what was folded from them.
    ACTIVATION = "activation"  # Written by an op.


class Buffer(NamedTuple):
    elements: int
    role: Role
    element_bytes: int = 0  # 0 for floating-point data, whose width is the hardware's `dtype`.
    is_output: bool = False  # The caller or the host reads it, so it must reach DRAM.


class View(NamedTuple):
    buffer: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # In elements; 0 along a broadcast axis.
    offset: int = 0

    @property
    def elements(self) -> int:
        return math.prod(self.shape)

    @property
    def distinct_elements(self) -> int:
        """Elements of the buffer that the view touches: broadcasts and overlapping windows count once."""
        elements = span = 1
        for size, stride in zip(self.shape, self.strides, strict=True):
            if stride:
                elements *= size
                span += (size - 1) * abs(stride)
        return 0 if 0 in self.shape else min(elements, span)

    def __str__(self) -> str:
        return f"%{self.buffer}[{'x'.join(map(str, self.shape))}]"


class Kind(StrEnum):
    """How an op is compiled. Each kind fixes the meaning of the op's `inputs`, `outputs` and `attrs`."""

    # x [N, C, *sides], weight as in PyTorch, optional bias [C_out] -> [N, C_out, *sides]; one to three sides.
    # attrs: stride, padding (before each side; the output's shape implies the rest), dilation, groups, transposed.
    CONV = "conv"
    # x, gradient of the output -> gradient of the weight. attrs: those of the forward convolution.
    CONV_WEIGHT_GRAD = "conv_weight_grad"
    # a [*batch, m, k], b [*batch, k, n], optional addend [*batch, m, n] -> [*batch, m, n]; broadcasts are spelt out
    # as strides of 0. attrs: alpha and beta, where they are not 1.
    MATMUL = "matmul"
    # q [B, H, queries, d], k [B, H_kv, keys, d], v [B, H_kv, keys, d_v], optional mask [B, H, queries, keys]
    # -> [B, H, queries, d_v]. attrs: scale, causal.
    ATTENTION = "attention"
    # Every input is broadcast to the shape of the one output. Batch norm in `eval()` is of this kind.
    # attrs["scaling"] is true where one tensor is multiplied or divided by a single number: x * c, x / c.
    ELEMENTWISE = "elementwise"
    # As ELEMENTWISE, but an output element depends on the whole row of inputs[0] along attrs["axes"]: softmax, layer
    # norm, cumulative sum. attrs["softmax"] is true for a plain softmax. Further outputs may hold row statistics.
    ROWWISE = "rowwise"
    # x [N, C, *sides] -> [N, C, *sides]. attrs: window, stride, padding, dilation, and reduce ("max" or "mean");
    # a mean may have count_padding (default true) and divisor. A further output may hold indices.
    POOL = "pool"
    # Any other work of the vector unit: it reads each input once, does `work` and writes each output once.
    # attrs["touched"], where given, has an entry for each input and then each output: None for the whole view, or
    # [elements, elements in a contiguous run] for one that is indexed, such as an embedding table.
    VECTOR = "vector"
    # As VECTOR, with no arithmetic: copy, pad, gather, scatter, fill.
    MOVE = "move"
    # The inputs, joined along attrs["axis"].
    CONCAT = "concat"
    # An op with no cost model: its operands travel to the host and back.
    HOST = "host"


class Work(NamedTuple):
    """Operations of the vector unit, for the whole op."""

    simple: int = 0  # Add, multiply, multiply-add, compare, select, convert.
    special: int = 0  # Divide, root, exponential, logarithm, erf, trigonometry.


@dataclass(frozen=True)
class Op:
    name: str  # What the source called it: "convolution", "relu", "Gemm".
    kind: Kind
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    module: str = ""  # The model's own name for the layer: "layer1.0.conv1".
    work: Work = field(default_factory=Work)  # Unused by the matrix kinds, whose shapes say it all.
    attrs: Mapping[str, Any] = field(default_factory=dict)  # JSON values only.

    @property
    def macs(self) -> int:
        """Useful multiply-accumulates: none for filling the array, none for the bias."""
        match self.kind:
            case Kind.CONV:
                positions = self.inputs[0] if self.attrs.get("transposed") else self.outputs[0]
                return positions.elements * math.prod(self.inputs[1].shape[1:])
            case Kind.CONV_WEIGHT_GRAD:
                positions = self.inputs[0 if self.attrs.get("transposed") else 1]
                return positions.elements * math.prod(self.outputs[0].shape[1:])
            case Kind.MATMUL:
                return self.outputs[0].elements * self.inputs[0].shape[-1]
            case Kind.ATTENTION:
                return (self.inputs[0].elements + self.outputs[0].elements) * self.inputs[1].shape[-2]
        return 0

    @property
    def label(self) -> str:
        return f"{self.name} in {self.module}" if self.module else self.name

    def __str__(self) -> str:
        outputs, inputs = (", ".join(map(str, views)) for views in (self.outputs, self.inputs))
        return f"{outputs} = {self.name}({inputs})  # {self.kind} {self.module}".rstrip()


@dataclass(frozen=True, eq=False, repr=False)
class Workload:
    buffers: tuple[Buffer, ...]
    ops: tuple[Op, ...]
    notes: tuple[str, ...] = ()  # What a reader of the report should know, such as data-dependent sizes.

    @cached_property
    def digest(self) -> str:
        """A hash of the content."""
        ops = [(op.name, op.kind, op.inputs, op.outputs, op.module, op.work, dict(op.attrs)) for op in self.ops]
        return hashlib.sha256(json.dumps([self.buffers, ops, self.notes], sort_keys=True).encode()).hexdigest()

    @cached_property
    def macs(self) -> int:
        return sum(op.macs for op in self.ops)

    @cached_property
    def compiler_cache(self) -> dict[Any, Any]:
        """What the compiler has worked out from this workload alone. It is not saved, sent or compared."""
        return {}

    @property
    def host_ops(self) -> list[str]:
        return list(self._host_ops)

    @cached_property
    def _host_ops(self) -> tuple[str, ...]:
        return tuple(op.label for op in self.ops if op.kind is Kind.HOST)

    def check_sizes(self) -> None:
        """Refuses a model whose counts would overflow."""
        if self.macs > MAX_MACS:
            raise InputError(f"the model has {self.macs:.3g} MACs and the limit is {MAX_MACS:.3g}; use a smaller input")
        for op in self.ops:
            elements = max((view.elements for view in (*op.inputs, *op.outputs)), default=0)
            if elements > MAX_ACTIVATION_ELEMENTS:
                raise InputError(
                    f"{op.label} has a tensor of {elements:.3g} elements and the limit is "
                    f"{MAX_ACTIVATION_ELEMENTS:.3g}; use a smaller input"
                )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes an Arrow file, which can be named wherever a model can."""
        from compiler.workload_file import save_workload

        save_workload(self, path)

    @staticmethod
    def load(path: str | os.PathLike[str]) -> "Workload":
        from compiler.workload_file import load_workload

        return load_workload(path)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return Workload, (self.buffers, self.ops, self.notes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Workload) and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<Workload of {len(self.ops):,} ops, {self.macs:,} MACs>"

    def __str__(self) -> str:
        return "\n".join([repr(self), *map(str, self.ops)])


def dense_view(buffer: int, shape: tuple[int, ...]) -> View:
    """A row-major view from the start of a buffer."""
    return View(buffer, shape, tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))
