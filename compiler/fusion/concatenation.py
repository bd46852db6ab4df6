"""Concatenation: a part that can live inside the result is never copied; the others are moved."""

from collections import Counter
from dataclasses import replace

from compiler.fusion.graph import Alias, Graph, Group, Node
from compiler.workload import Kind, Role, View
from compiler.workload.views import covers, run_elements, sliced

SHORTEST_RUN_ELEMENTS = 32  # Parts that interleave more finely would waste bursts, so they are joined in SRAM.


def place_concatenations(graph: Graph, in_place: bool) -> Graph:
    """Each concatenation keeps only the inputs that it must copy, and has an output slice for each.

    One with nothing to copy has no inputs. It stays in the graph to mark when its result is whole.
    """
    readers, writers = graph.accesses()
    ops = [op for group in graph.groups for op, _ in group]
    attended = {view.buffer for op in ops if op.kind is Kind.ATTENTION for view in op.inputs[1:3]}
    attended |= {op.inputs[1].buffer for op in ops if op.kind is Kind.MATMUL and len(op.inputs[1].shape) > 2}
    aliases: dict[int, Alias] = {}
    groups: list[Group] = []
    for index, group in enumerate(graph.groups):
        op, origin = group[0]
        if op.kind is not Kind.CONCAT:
            groups.append(group)
            continue
        (result,) = op.outputs
        parts = [part for part in op.inputs if part.elements]
        uses = Counter(part.buffer for part in parts)
        # An input may be laid out with room for what the model appends to it and then reads, as a KV cache is.
        adds_results = any(graph.buffers[part.buffer].role is Role.ACTIVATION for part in parts)
        is_read = bool(readers[result.buffer])
        # Where the new tokens are given too, only the past stays where it is.
        is_cache = is_read and (graph.buffers[result.buffer].is_output or result.buffer in attended)
        past = max(parts, key=lambda part: part.elements) if is_cache else None
        can_hold_parts = in_place and writers[result.buffer] == [index]
        can_hold_parts &= graph.buffers[result.buffer].role is Role.ACTIVATION
        copied: list[tuple[View, View]] = []
        axis, start = op.attrs["axis"] % len(result.shape), 0
        for part in parts:
            place = sliced(result, axis, start, part.shape[axis])
            start += part.shape[axis]
            buffer = graph.buffers[part.buffer]
            is_appended_to = (adds_results and is_read) or part is past
            if (
                can_hold_parts
                and covers(part, buffer)
                and (buffer.role is Role.ACTIVATION or (buffer.role is Role.INPUT and is_appended_to))
                and run_elements(place) >= min(place.elements, SHORTEST_RUN_ELEMENTS)
                and buffer.element_bytes == graph.buffers[result.buffer].element_bytes
                and buffer.dtype == graph.buffers[result.buffer].dtype
                and uses[part.buffer] == 1
                and part.buffer not in aliases
                and max(writers[part.buffer][-1:], default=-1) < index
            ):
                aliases[part.buffer] = Alias(part, place)
            else:
                copied.append((part, place))
        inputs, outputs = zip(*copied, strict=True) if copied else ((), (result,))
        groups.append((Node(replace(op, inputs=tuple(inputs), outputs=tuple(outputs)), origin),))
    return replace(graph, groups=tuple(groups), aliases=aliases)


def drop_free_concatenations(graph: Graph) -> Graph:
    return graph.with_groups(
        [group for group in graph.groups if group[0].op.kind is not Kind.CONCAT or group[0].op.inputs]
    )
