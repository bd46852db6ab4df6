"""Finds the folded constants that a kernel can compute from positions, as it does a causal mask."""

from collections.abc import Iterator, Mapping

from compiler.frontends.pytorch.call import Step, writers_by_buffer
from compiler.workload import Kind, Work
from compiler.workload.views import moving_axes

_TRIANGLES = ("tril", "triu")


class MadeFromPositions(Mapping[int, Work]):
    """The buffers that are elementwise functions of vectors, with the work for an element.

    Comparisons are left out, since applying a mask is charged as one. A buffer is followed back only when it is asked
    for: few constants are masks, and each may have all the others behind it.
    """

    def __init__(self, folded: list[Step], buffer_by_number: dict[int, int]) -> None:
        self._writers, self._buffer_by_number = writers_by_buffer(folded), buffer_by_number

    def __getitem__(self, number: int) -> Work:
        steps, waiting = {}, [self._buffer_by_number[number]]
        seen = set(waiting)
        while waiting:
            writers = self._writers.get(waiting.pop())
            if not writers or not all(map(_is_pointwise, writers)):
                raise KeyError(number)
            steps.update({id(step): step for step in writers})
            matrices = {o.view.buffer for step in writers for o in step.inputs if len(moving_axes(o.view)) > 1}
            waiting += matrices - seen
            seen |= matrices
        works = [step for step in steps.values() if step.outputs[0].dtype.is_floating_point and step.name != "where"]
        each = [[count // step.outputs[0].elements for count in step.work] for step in works]
        return Work(*map(sum, zip(*each, strict=True)))

    def __iter__(self) -> Iterator[int]:
        return (number for number in self._buffer_by_number if number in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _is_pointwise(step: Step) -> bool:
    return step.kind is Kind.ELEMENTWISE or step.is_plain_copy or step.name in _TRIANGLES or not step.inputs
