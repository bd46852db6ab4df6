"""Elementwise and rowwise ops that run one after another on a tile, passing their values on in registers."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compiler.executor.arrays import offsets_of, pick, to_numpy, to_torch
from compiler.executor.operations import function_of, row_length
from compiler.executor.scratchpad import ProgramFault
from compiler.frontends.recording import Recording
from compiler.fusion.graph import Node
from compiler.workload import Kind, View


class Use(NamedTuple):
    view: View
    offsets: np.ndarray  # At each point of the kernel's loop.


class Chain:
    """Follows each point of a kernel's loop through the ops' views, taking nothing on trust from the fusion pass.

    `points` gives for each point the row-major index of its element: in `start`, the result of the op before the
    chain, or without one in the first op's shape.
    """

    def __init__(self, nodes: Sequence[Node], recording: Recording, points: np.ndarray, start: View | None) -> None:
        self._nodes, self._recording, self._start = nodes, recording, start
        self.sides: list[Use] = []  # The inputs that come from memory.
        self.results: dict[int, Use] = {start.buffer: _use(start, points)} if start else {}
        self.points_of: list[np.ndarray] = []  # For each op, as `points`.
        self._arguments: list[list[int | View]] = []  # An index into `sides`, or an earlier op's result.
        for op, _ in nodes:
            if passed := [view for view in op.inputs if view.buffer in self.results]:
                points = self._points_in(passed[0])
            self.points_of.append(points)
            self._arguments.append([self._argument(_use(view, points)) for view in op.inputs])
            self.results[op.outputs[0].buffer] = _use(op.outputs[0], points)

    def evaluate(
        self, shape: tuple[int, ...], start: np.ndarray | None, sides: Sequence[np.ndarray], first_point: int = 0
    ) -> Mapping[int, np.ndarray]:
        """A tile of every result, by buffer. The values of `sides` broadcast to `shape`."""
        values = {self._start.buffer: start} if self._start and start is not None else {}
        for node, arguments in zip(self._nodes, self._arguments, strict=True):
            inputs = [values[item.buffer] if isinstance(item, View) else sides[item] for item in arguments]
            length = row_length(node.op) if node.op.kind is Kind.ROWWISE else 1
            flat = (-1, length) if node.op.kind is Kind.ROWWISE else (-1,)
            function = function_of(node, self._recording, first_point // length)
            result = function(*(to_torch(tile).expand(shape).reshape(flat) for tile in inputs))[0]
            values[node.op.outputs[0].buffer] = to_numpy(result).reshape(shape)
        return values

    def _points_in(self, view: View) -> np.ndarray:
        offsets = offsets_of(view).ravel()
        index_at = np.zeros(offsets.max() + 1, np.int64)
        index_at[offsets] = np.arange(len(offsets))
        return pick(index_at, self.results[view.buffer].offsets)

    def _argument(self, use: Use) -> int | View:
        if passed := self.results.get(use.view.buffer):
            if not np.array_equal(passed.offsets, use.offsets):
                raise ProgramFault(f"a fused op reads {use.view} in another order than the kernel makes it")
            return use.view
        for index, side in enumerate(self.sides):
            if side.view == use.view and np.array_equal(side.offsets, use.offsets):
                return index
        self.sides.append(use)
        return len(self.sides) - 1


def _use(view: View, points: np.ndarray) -> Use:
    return Use(view, pick(offsets_of(view).ravel(), points))
