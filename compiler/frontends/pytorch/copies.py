"""Removes copies that move nothing: clones, casts between float types, and key heads repeated for attention."""

from collections import defaultdict

from compiler.frontends.pytorch.call import Operand, Step
from compiler.frontends.pytorch.memory import Block, Origin
from compiler.workload import Kind
from compiler.workload.positions import between

Read = tuple[Step, int]  # A step, and which of its inputs.


def remove_needless_copies(steps: list[Step], blocks: list[Block]) -> tuple[list[Step], dict[int, int]]:
    """The steps that stay, and for each buffer that went, the one that stands in for it."""
    if not any(step.is_plain_copy for step in steps):
        return steps, {}
    readers: dict[int, list[Read]] = defaultdict(list)
    writes: dict[int, list[int]] = defaultdict(list)
    for position, step in enumerate(steps):
        for index, operand in enumerate(step.inputs):
            readers[operand.view.buffer].append((step, index))
        for operand in step.outputs:
            writes[operand.view.buffer].append(position)

    kept, stand_ins = [], {}
    for position, step in enumerate(steps):
        if step.is_plain_copy:
            (source,), (copy,) = step.inputs, step.outputs
            old, new = source.view.buffer, copy.view.buffer
            is_whole = blocks[new].origin is Origin.MADE and copy.elements == blocks[new].elements
            is_stable = len(writes[new]) == 1 and max(writes[old][-1:], default=-1) < position
            if is_whole and is_stable and _redirect(source, copy, readers[new], blocks):
                readers[old] += readers[new]
                stand_ins[new] = old
                continue
        kept.append(step)
    return _without_repeated_heads(kept, blocks, readers, writes, steps), stand_ins


def _redirect(source: Operand, copy: Operand, readers: list[Read], blocks: list[Block]) -> bool:
    if any(size > 1 and stride != other for (size, stride), (_, other) in zip(source.axes, copy.axes, strict=True)):
        return False
    old, new = blocks[source.view.buffer], blocks[copy.view.buffer]
    if (new.is_output or not readers) and (old.origin is not Origin.MADE or old.elements != new.elements):
        return False  # Somebody has to write the result.
    old.format = old.format or new.format
    old.is_output |= new.is_output
    old.is_argument |= new.is_argument
    for reader, index in readers:
        reader.inputs[index] = _moved(reader.inputs[index], source)
    return True


def _moved(operand: Operand, source: Operand) -> Operand:
    view = operand.view._replace(buffer=source.view.buffer, offset=operand.view.offset + source.view.offset)
    return Operand(view, operand.dtype, operand.slot)


def _without_repeated_heads(
    steps: list[Step],
    blocks: list[Block],
    readers: dict[int, list[Read]],
    writes: dict[int, list[int]],
    all_steps: list[Step],
) -> list[Step]:
    """Grouped-query models often copy each key head for every query head; attention can read the originals."""
    position_of = {id(step): position for position, step in enumerate(all_steps)}
    copy_into = {step.outputs[0].view.buffer: step for step in steps if step.is_plain_copy}
    removed = set()

    def original(operand: Operand, attention: Step) -> Operand | None:
        buffer = operand.view.buffer
        if buffer not in copy_into or blocks[buffer].is_output or len(writes[buffer]) > 1:
            return None
        (source,), (copy,) = copy_into[buffer].inputs, copy_into[buffer].outputs
        if source.rank != 5 or source.view.strides[2] or any(reader is not attention for reader, _ in readers[buffer]):
            return None
        batch, heads, repeats, *rest = source.shape
        if operand.shape != (batch, heads * repeats, *rest) or not (_is_dense(operand) and _is_dense(copy)):
            return None
        is_stale = between(writes[source.view.buffer], writes[buffer][0], position_of[id(attention)])
        return None if is_stale else source.select(2, 0)

    for step in steps:
        if step.kind is Kind.ATTENTION:
            keys, values = (original(operand, step) for operand in step.inputs[1:3])
            if keys and values and keys.shape[1] == values.shape[1]:
                removed |= {id(copy_into[operand.view.buffer]) for operand in step.inputs[1:3]}
                step.inputs[1:3] = keys, values
    return [step for step in steps if id(step) not in removed]


def _is_dense(operand: Operand) -> bool:
    expected = 1
    for size, stride in reversed(operand.axes):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return operand.view.offset == 0
