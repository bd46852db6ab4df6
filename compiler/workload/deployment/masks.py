"""A mask that heads share is not fetched again for each of them."""

import dataclasses
from collections import defaultdict
from collections.abc import Callable

from compiler.workload.deployment.draft import Draft, Place
from compiler.workload.op_costs import work_of
from compiler.workload.ops import Kind, Op, Role, View, Work, dense_view
from compiler.workload.workload import Workload

PACKED_MASK = "int1"
_LEAST_SHARERS = 3  # Where the mask does not fit in SRAM, loading it costs two passes more.
_LEAST_CONSTANT_SCORES = 128 * 128  # A smaller constant is prefetched like any weight.


def share_masks(draft: Draft, from_positions: Callable[[int], Work | None]) -> None:
    uses: dict[int, list[tuple[Place, View]]] = defaultdict(list)
    for place, mask in _masks(draft):
        uses[mask.buffer].append((place, mask))
    for buffer, found in uses.items():
        is_large = min(mask.shape[-2] * mask.shape[-1] for _, mask in found) >= _LEAST_CONSTANT_SCORES
        is_shared = sum(mask.elements for _, mask in found) >= _LEAST_SHARERS * draft.buffers[buffer].elements
        each = from_positions(buffer)
        if each is not None or all(draft.ops[place].attrs.get("only_band") for place, _ in found):
            _compute_from_positions(draft, found, each or Work())
        elif is_shared and (is_large or not draft.is_constant(buffer)):
            _load_once(draft, buffer, found)


def constant_masks(workload: Workload) -> list[tuple[int, View]]:
    """Each with the position of the op that applies it."""
    if not any(op.attrs.get("softmax") or (op.kind is Kind.ATTENTION and op.inputs[3:]) for op in workload.ops):
        return []
    draft = Draft(workload)
    return [(place[0], mask) for place, mask in _masks(draft) if draft.is_constant(mask.buffer)]


def _masks(draft: Draft) -> list[tuple[Place, View]]:
    """What attention adds to its scores or selects them by, where that differs by query and by key."""
    found = [(place, op.inputs[3]) for place, op in draft.each(lambda op: op.kind is Kind.ATTENTION) if op.inputs[3:]]
    for _, softmax in draft.each(lambda op: bool(op.attrs.get("softmax"))):
        found += _sides_of_scores(draft, softmax.inputs[0].buffer, {}) or []
    return [
        (place, mask)
        for place, mask in dict.fromkeys(found)
        if len(mask.shape) > 1 and min(mask.shape[-2:]) > 1 and all(mask.strides[-2:])
    ]


def _sides_of_scores(
    draft: Draft, buffer: int, known: dict[int, list[tuple[Place, View]] | None]
) -> list[tuple[Place, View]] | None:
    """The other inputs of the elementwise ops between a product and this buffer; None if no product leads to it."""
    if buffer in known or len(known) > 64 or not draft.is_temporary(buffer):
        return known.get(buffer)
    (place,) = draft.writers(buffer)
    op, known[buffer] = draft.ops[place], None
    if op.kind is Kind.MATMUL and not any(draft.is_constant(view.buffer) for view in op.inputs[:2]):
        known[buffer] = [(place, view) for view in op.inputs[2:]]
    elif op.kind is Kind.ELEMENTWISE:
        earlier = {view: _sides_of_scores(draft, view.buffer, known) for view in op.inputs}
        if any(sides is not None for sides in earlier.values()):
            uses = (use for view, sides in earlier.items() for use in ([(place, view)] if sides is None else sides))
            known[buffer] = list(dict.fromkeys(uses))
    return known[buffer]


def _compute_from_positions(draft: Draft, uses: list[tuple[Place, View]], each: Work) -> None:
    """As a causal mask is: the kernel knows which query and key each score is of, and reads nothing."""
    for place, mask in uses:
        op = draft.ops[place]
        op = dataclasses.replace(op, inputs=tuple(view for view in op.inputs if view != mask))
        if op.kind is Kind.ATTENTION:
            draft.replace(place, dataclasses.replace(op, attrs={**op.attrs, "masked": True}))
        else:
            extra = work_of(each, mask.elements)
            work = Work(op.work.simple + extra.simple, op.work.special + extra.special)
            draft.replace(place, dataclasses.replace(op, work=work))


def _load_once(draft: Draft, buffer: int, uses: list[tuple[Place, View]]) -> None:
    """As an activation, it stays in SRAM where it fits. Booleans are packed to bits."""
    described = draft.buffers[buffer]
    is_boolean = described.element_bytes == 1
    is_ours = set(draft.readers(buffer)) == {place for place, _ in uses} and not described.is_output
    if is_boolean and is_ours and described.role is not Role.INPUT:
        draft.change(buffer, dtype=PACKED_MASK)
    if not draft.is_given(buffer) or draft.writers(buffer):
        return
    loaded = draft.new_like(buffer, (described.elements,))
    if is_boolean:
        draft.change(loaded.buffer, dtype=PACKED_MASK)
    for place, mask in uses:
        draft.replace(place, _reading(draft.ops[place], mask, mask._replace(buffer=loaded.buffer)))
    first = min(place for place, _ in uses)
    load = Op("load_mask", Kind.MOVE, (dense_view(buffer, loaded.shape),), (loaded,), draft.ops[first].module)
    draft.replace(first, load, draft.ops[first])


def _reading(op: Op, old: View, new: View) -> Op:
    return dataclasses.replace(op, inputs=tuple(new if view == old else view for view in op.inputs))
