"""A cache is updated where it lies: a step writes its new tokens, and a window slides as a ring buffer does."""

import dataclasses
from collections import Counter

from compiler.workload.copies import is_copy, seen_through
from compiler.workload.deployment.draft import Draft, Place
from compiler.workload.ops import Kind, Op, Role, View, dense_view
from compiler.workload.views import covers

_SCATTERS = ("index_put", "index_copy", "scatter", "slice_scatter", "select_scatter")
_LEAST_RANK = 3  # Heads or sequences, tokens, and features.
_LEAST_PAST_TO_NEW = 4  # A product that reads fewer old tokens for each new one is no great waste.


def update_caches_in_place(draft: Draft) -> None:
    for place, op in draft.each(lambda op: op.kind is Kind.MOVE and op.name in ("roll", *_SCATTERS)):
        _overwrite_source(draft, place, op)
    for place, op in draft.each(is_copy):
        _drop_copy_of_cache(draft, place, op)
    for place, op in draft.each(lambda op: op.kind is Kind.CONCAT):
        _append_to_window(draft, place, op)


def _is_cache(draft: Draft, view: View) -> bool:
    return len(view.shape) >= _LEAST_RANK and draft.is_given(view.buffer)


def _overwrite_source(draft: Draft, place: Place, op: Op) -> None:
    """For a roll or a scatter that makes a new cache, where nothing needs the old one again."""
    old, new = op.inputs[0], op.outputs[0]
    if not (_is_cache(draft, old) and old[1:] == new[1:] and covers(old, draft.buffers[old.buffer])):
        return
    copies_back = [
        later
        for later in draft.readers(new.buffer)
        if is_copy(draft.ops[later]) and draft.ops[later].outputs[0].buffer == old.buffer
    ]
    end = min(copies_back, default=None)
    is_needed = any(place < later and (end is None or later < end) for later in draft.readers(old.buffer))
    lasts = copies_back or draft.buffers[new.buffer].is_output
    is_attended = draft.is_multiplied(new.buffer) or (copies_back and draft.is_multiplied(old.buffer))
    if draft.is_given(new.buffer) or is_needed or not (lasts and is_attended):
        return
    draft.redirect(new.buffer, lambda view: view._replace(buffer=old.buffer), after=place)
    draft.change(old.buffer, is_output=True)
    if op.name == "roll":
        draft.replace(place)
        return
    values = op.inputs[-1]
    run = min(values.elements, old.shape[-1])
    touched = [[0, run], *[None] * (len(op.inputs) - 1), [min(values.elements, old.elements), run]]
    draft.replace(place, dataclasses.replace(op, outputs=(old,), attrs={**op.attrs, "touched": touched}))


def _drop_copy_of_cache(draft: Draft, place: Place, op: Op) -> None:
    (source,), (target,) = op.inputs, op.outputs
    is_most = 2 * target.elements > draft.buffers[target.buffer].elements
    if not is_most or source.distinct_elements < source.elements:
        return
    if _is_cache(draft, target) and draft.before_copies(source.buffer) == target.buffer:
        if draft.is_multiplied(target.buffer):  # It is shifted along itself, perhaps by way of a clone.
            draft.replace(place)
            if draft.is_temporary(source.buffer) and not draft.reader_count(source.buffer):
                draft.replace(draft.writers(source.buffer)[0])
        return
    joining = draft.only_writer(source.buffer)
    if joining is None or joining.kind is not Kind.CONCAT or draft.only_writer(target.buffer) is None:
        return
    pasts = {part.buffer for part in joining.inputs if _is_cache(draft, part)}
    is_kept = target.buffer in pasts or (pasts and draft.buffers[target.buffer].is_output)
    later = [view for at in draft.readers(target.buffer) if at > place for view in draft.ops[at].inputs]
    moved = {view: seen_through(view, source, target) for view in later if view.buffer == target.buffer}
    is_attended = draft.is_multiplied(source.buffer) or draft.is_multiplied(target.buffer)
    if is_kept and is_attended and covers(target, draft.buffers[target.buffer]) and all(moved.values()):
        # What is kept is a window onto the joined tokens.
        draft.replace(place)
        draft.redirect(target.buffer, lambda view: moved[view] or view, after=place)
        draft.change(source.buffer, is_output=True)
        draft.change(target.buffer, is_output=False, role=Role.INPUT)


def _append_to_window(draft: Draft, place: Place, op: Op) -> None:
    """Makes the past an input of its own, which the compiler then lays out with room to grow."""
    result = op.outputs[0].buffer
    if not draft.is_multiplied(result) or all(draft.is_constant(part.buffer) for part in op.inputs):
        return
    uses = Counter(part.buffer for part in op.inputs)
    for part in op.inputs:
        buffer = draft.buffers[part.buffer]
        if not _is_cache(draft, part) or part.distinct_elements < part.elements or draft.is_written(part.buffer):
            continue
        if buffer.role is Role.WEIGHT and draft.buffers[result].is_output:  # A module keeps it for the next call.
            draft.change(part.buffer, role=Role.INPUT)
        is_window = not covers(part, buffer) and draft.reader_count(part.buffer) == uses[part.buffer] == 1
        if is_window and draft.buffers[part.buffer].role is Role.INPUT:
            draft.change(part.buffer, elements=part.elements)
            draft.redirect(part.buffer, lambda view: dense_view(view.buffer, view.shape))


def note_expanded_caches(draft: Draft) -> None:
    for _, op in draft.each(lambda op: op.kind is Kind.MATMUL):
        past, weight = op.inputs[:2]
        is_expanded = draft.is_constant(weight.buffer) and _holds_past_tokens(draft, past)
        if is_expanded and draft.is_multiplied(op.outputs[0].buffer):
            draft.notes.append(
                "The latent cache is expanded into keys and values at every step, as the model's code does. A runtime "
                "that absorbs those weights into the queries does less work and moves fewer bytes."
            )
            return


def _holds_past_tokens(draft: Draft, view: View) -> bool:
    buffer = draft.before_copies(view.buffer)
    while (op := draft.only_writer(buffer)) and op.kind is Kind.ROWWISE and not draft.is_given(buffer):
        buffer = draft.before_copies(op.inputs[0].buffer)  # Some models keep the latent from before its norm.
    if op is None:
        return False
    if draft.is_given(buffer):
        touched = op.attrs.get("touched")
        return (
            _LEAST_PAST_TO_NEW * (touched[-1][0] if touched and touched[-1] else op.outputs[0].elements) < view.elements
        )
    past = sum(part.elements for part in op.inputs if draft.buffers[part.buffer].role is Role.INPUT)
    return op.kind is Kind.CONCAT and draft.buffers[buffer].is_output and 0 < past < op.outputs[0].elements
