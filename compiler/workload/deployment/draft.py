"""A workload that is being rewritten."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from compiler.workload.copies import is_copy
from compiler.workload.ops import Kind, Op, Role, View, dense_view
from compiler.workload.routing import Routing
from compiler.workload.workload import Workload

Place = tuple[int, ...]  # Of an op. Those that replace one extend its place, so places sort in the order of the run.


class Draft:
    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        self.buffers, self.notes, self.routing = list(workload.buffers), list(workload.notes), Routing()
        self.ops: dict[Place, Op] = {}
        self._readers: dict[int, set[Place]] = defaultdict(set)
        self._writers: dict[int, set[Place]] = defaultdict(set)
        for position, op in enumerate(workload.ops):
            self._add((position,), op)
        self._were_used = {*self._readers, *self._writers}
        self._is_changed = False
        self._multiplied: dict[tuple[int, int], bool] = {}  # By buffer and depth, since an op was last replaced.

    def each(self, wanted: Callable[[Op], bool]) -> Iterator[tuple[Place, Op]]:
        """In order, and each as it is when its turn comes."""
        for place in sorted(place for place, op in self.ops.items() if wanted(op)):
            if place in self.ops:
                yield place, self.ops[place]

    def readers(self, buffer: int) -> list[Place]:
        return sorted(self._readers[buffer])

    def writers(self, buffer: int) -> list[Place]:
        return sorted(self._writers[buffer])

    def reader_count(self, buffer: int) -> int:
        return len(self._readers[buffer])

    def is_written(self, buffer: int) -> bool:
        return bool(self._writers[buffer])

    def only_writer(self, buffer: int) -> Op | None:
        places = self._writers[buffer]
        return self.ops[min(places)] if len(places) == 1 else None

    def is_given(self, buffer: int) -> bool:
        return self.buffers[buffer].role is not Role.ACTIVATION

    def is_constant(self, buffer: int) -> bool:
        return self.buffers[buffer].role is Role.WEIGHT and not self._writers[buffer]

    def is_temporary(self, buffer: int) -> bool:
        return not (self.is_given(buffer) or self.buffers[buffer].is_output) and len(self._writers[buffer]) == 1

    def is_multiplied(self, buffer: int, depth: int = 4) -> bool:
        """Whether a product or attention reads it as a matrix, perhaps after it is moved or scaled."""
        if (buffer, depth) not in self._multiplied:
            self._multiplied[buffer, depth] = self._reaches_product(buffer, depth)
        return self._multiplied[buffer, depth]

    def _reaches_product(self, buffer: int, depth: int) -> bool:
        for op in (self.ops[place] for place in self._readers[buffer]):
            if op.kind in (Kind.MATMUL, Kind.ATTENTION):
                if any(view.buffer == buffer for view in op.inputs[: 2 + (op.kind is Kind.ATTENTION)]):
                    return True
            elif depth and op.outputs and (op.kind in (Kind.MOVE, Kind.CONCAT) or op.attrs.get("scaling")):
                result = op.outputs[0].buffer
                if result != buffer and self.is_multiplied(result, depth - 1):
                    return True
        return False

    def before_copies(self, buffer: int) -> int:
        while (op := self.only_writer(buffer)) and is_copy(op) and not self.is_given(buffer):
            buffer = op.inputs[0].buffer
        return buffer

    def new_like(self, buffer: int, shape: tuple[int, ...]) -> View:
        view = dense_view(len(self.buffers), shape)
        self.buffers.append(
            self.buffers[buffer]._replace(elements=view.elements, role=Role.ACTIVATION, is_output=False)
        )
        return view

    def change(self, buffer: int, **fields: object) -> None:
        self.buffers[buffer] = self.buffers[buffer]._replace(**fields)  # type: ignore[arg-type]
        self._is_changed = True

    def hold(self, buffers: Iterable[int]) -> None:
        """They take up memory, even if no op is left that reads them."""
        self._were_used -= set(buffers)

    def replace(self, place: Place, *ops: Op) -> None:
        old = self.ops.pop(place)
        self._multiplied.clear()
        for views, places in ((old.inputs, self._readers), (old.outputs, self._writers)):
            for view in views:
                places[view.buffer].discard(place)
        for index, op in enumerate(ops):
            self._add(place if len(ops) == 1 else (*place, index), op)
        self._is_changed = True

    def redirect(self, buffer: int, moved: Callable[[View], View], after: Place = ()) -> None:
        """Changes every view of the buffer in the ops after a place."""
        for place in self._readers[buffer] | self._writers[buffer]:
            if place > after:
                op = self.ops[place]
                inputs, outputs = (
                    tuple(moved(view) if view.buffer == buffer else view for view in views)
                    for views in (op.inputs, op.outputs)
                )
                self.replace(place, dataclasses.replace(op, inputs=inputs, outputs=outputs))

    def finished(self) -> Workload:
        """Without the buffers that have lost their last use."""
        notes = tuple(dict.fromkeys(self.notes))
        if not self._is_changed:
            return dataclasses.replace(self._workload, notes=notes)
        kept = [
            buffer
            for buffer in range(len(self.buffers))
            if self._readers[buffer] or self._writers[buffer] or buffer not in self._were_used
        ]
        number_of = {buffer: number for number, buffer in enumerate(kept)}

        def renumbered(views: tuple[View, ...]) -> tuple[View, ...]:
            return tuple(view._replace(buffer=number_of[view.buffer]) for view in views)

        ops = tuple(
            dataclasses.replace(op, inputs=renumbered(op.inputs), outputs=renumbered(op.outputs))
            for _, op in sorted(self.ops.items())
        )
        return dataclasses.replace(self._workload, buffers=tuple(self.buffers[b] for b in kept), ops=ops, notes=notes)

    def _add(self, place: Place, op: Op) -> None:
        self.ops[place] = op
        for views, places in ((op.inputs, self._readers), (op.outputs, self._writers)):
            for view in views:
                places[view.buffer].add(place)
