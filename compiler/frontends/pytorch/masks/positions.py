"""Finds the folded constants that a kernel can compute from positions, as it does a causal mask."""

from compiler.frontends.pytorch.call import Step
from compiler.workload import Kind, Work
from compiler.workload.views import moving_axes

_TRIANGLES = ("tril", "triu")


def work_from_positions(buffer: int, writers: dict[int, list[Step]]) -> Work | None:
    """The work for an element, if the folded steps make the buffer as an elementwise function of vectors.

    Comparisons are left out, since applying a mask is charged as one.
    """
    steps, waiting, seen = {}, [buffer], {buffer}
    while waiting:
        found = writers.get(waiting.pop())
        if not found or not all(map(_is_pointwise, found)):
            return None
        steps.update({id(step): step for step in found})
        matrices = {o.view.buffer for step in found for o in step.inputs if len(moving_axes(o.view)) > 1}
        waiting += matrices - seen
        seen |= matrices
    works = [step for step in steps.values() if step.outputs[0].dtype.is_floating_point and step.name != "where"]
    each = [[count // step.outputs[0].elements for count in step.work] for step in works]
    return Work(*map(sum, zip(*each, strict=True)))


def _is_pointwise(step: Step) -> bool:
    return step.kind is Kind.ELEMENTWISE or step.is_plain_copy or step.name in _TRIANGLES or not step.inputs
