"""A softmax over attention's scores that is written in several ops, or with sinks, becomes the one op that fuses."""

import dataclasses

from compiler.workload.deployment.draft import Draft, Place
from compiler.workload.op_costs import PER_ELEMENT, work_of
from compiler.workload.ops import Kind, Op, View, dense_view

_MOST_SINKS = 4


def simplify_softmaxes(draft: Draft) -> None:
    for place, op in draft.each(lambda op: op.name.lower() == "div" and op.kind is Kind.ELEMENTWISE):
        _join_steps(draft, place, op)
    for place, op in draft.each(lambda op: bool(op.attrs.get("softmax"))):
        rank = len(op.outputs[0].shape)
        if [axis % max(rank, 1) for axis in op.attrs["axes"]] == [rank - 1] and draft.is_multiplied(
            op.outputs[0].buffer
        ):
            _drop_subtracted_maximum(draft, place)
            _drop_sinks(draft, place)


def _maker(draft: Draft, view: View, names: tuple[str, ...], readers: int = 1) -> tuple[Place, Op] | None:
    """The op of one of those names that makes the view's buffer, if so many ops read that."""
    if not draft.is_temporary(view.buffer) or draft.reader_count(view.buffer) != readers:
        return None
    (place,) = draft.writers(view.buffer)
    return (place, draft.ops[place]) if draft.ops[place].name.lower() in names else None


def _row_statistic(draft: Draft, op: Op, names: tuple[str, ...]) -> Place | None:
    """Where the op's second input is made, if that is such a reduction of each row of its first."""
    if len(op.inputs) != 2 or not (rows := op.inputs[0]).shape or op.inputs[1].strides[-1]:
        return None
    found = _maker(draft, op.inputs[1], names)
    is_by_row = op.inputs[1].distinct_elements * rows.shape[-1] == rows.elements
    return found[0] if found and is_by_row and found[1].inputs[0] == rows and len(found[1].outputs) == 1 else None


def _join_steps(draft: Draft, place: Place, division: Op) -> None:
    total = _row_statistic(draft, division, ("sum", "reducesum"))
    powers = total and _maker(draft, division.inputs[0], ("exp",), readers=2)
    if total and powers and powers[1].outputs[0] == division.inputs[0]:
        (result,) = division.outputs
        if draft.is_multiplied(result.buffer):
            work = work_of(PER_ELEMENT["softmax"], result.elements)
            attrs = {"axes": [len(result.shape) - 1], "softmax": True}
            draft.replace(place, Op("softmax", Kind.ROWWISE, powers[1].inputs, (result,), division.module, work, attrs))
            draft.replace(total)
            draft.replace(powers[0])


def _drop_subtracted_maximum(draft: Draft, place: Place) -> None:
    """A softmax does that itself."""
    softmax = draft.ops[place]
    found = _maker(draft, softmax.inputs[0], ("sub",))
    maximum = found and _row_statistic(draft, found[1], ("max", "amax", "reducemax"))
    if found and maximum and found[1].outputs[0] == softmax.inputs[0]:
        draft.replace(place, dataclasses.replace(softmax, inputs=found[1].inputs[:1]))
        draft.replace(found[0])
        draft.replace(maximum)


def _drop_sinks(draft: Draft, place: Place) -> None:
    """A sink is a further score in each row that weighs no value. It only starts the row's running sum."""
    softmax = draft.ops[place]
    found, weights = _maker(draft, softmax.inputs[0], ("cat", "concat")), softmax.outputs[0]
    if not (found and draft.is_temporary(weights.buffer) and weights == dense_view(weights.buffer, weights.shape)):
        return
    scores = max(found[1].inputs, key=lambda part: part.elements)
    keys, pitch = scores.shape[-1], weights.shape[-1]
    reads = [v for at in draft.readers(weights.buffer) for v in draft.ops[at].inputs if v.buffer == weights.buffer]
    if scores.shape[:-1] != weights.shape[:-1] or pitch - keys > _MOST_SINKS or any(v.shape[-1] != keys for v in reads):
        return
    draft.replace(found[0])
    draft.change(weights.buffer, elements=scores.elements)
    draft.redirect(weights.buffer, lambda view: dense_view(view.buffer, (*view.shape[:-1], keys)))
    work = work_of(PER_ELEMENT["softmax"], scores.elements)
    draft.replace(place, dataclasses.replace(draft.ops[place], inputs=(scores,), work=work))
