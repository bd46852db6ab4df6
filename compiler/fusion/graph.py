"""The form that the fusion passes work on: a workload's ops, in groups that will each be one kernel."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from compiler.workload import Buffer, Op, View, Workload


class Node(NamedTuple):
    op: Op
    origin: int  # The index of the workload's op that this is, or was made from.


class Alias(NamedTuple):
    """A buffer that lives inside another: the elements of `own` are those of `place`."""

    own: View
    place: View


Group = tuple[Node, ...]


@dataclass(frozen=True)
class Graph:
    buffers: tuple[Buffer, ...]
    groups: tuple[Group, ...]
    aliases: Mapping[int, Alias] = field(default_factory=dict)

    @staticmethod
    def of(workload: Workload) -> "Graph":
        groups = tuple(
            (Node(op, origin),)
            for origin, op in enumerate(workload.ops)
            if any(view.elements for view in (*op.outputs, *op.inputs))
        )
        return Graph(workload.buffers, groups)

    def with_groups(self, groups: list[Group]) -> "Graph":
        return replace(self, groups=tuple(groups))

    def root(self, buffer: int) -> int:
        """The buffer that holds this one's memory."""
        return self._roots.get(buffer, buffer)

    @cached_property
    def _roots(self) -> dict[int, int]:
        """A cache that grows at each step is one long chain of aliases, so each link is followed only once."""
        roots: dict[int, int] = {}
        for buffer in self.aliases:
            chain = []
            while buffer in self.aliases and buffer not in roots:
                chain.append(buffer)
                buffer = self.aliases[buffer].place.buffer
            roots.update(dict.fromkeys(chain, roots.get(buffer, buffer)))
        return roots

    def accesses(self) -> tuple[dict[int, list[int]], dict[int, list[int]]]:
        """For each buffer, the groups that read it and those that write it, in order and once for each view."""
        readers, writers = defaultdict(list), defaultdict(list)
        for index, group in enumerate(self.groups):
            for node in group:
                for view in node.op.inputs:
                    readers[view.buffer].append(index)
                for view in node.op.outputs:
                    writers[view.buffer].append(index)
        return readers, writers
