"""What the strides of a view say."""

from compiler.workload.ops import Buffer, View


def moving_axes(view: View) -> list[tuple[int, int]]:
    """Stride and size of the axes along which the view really moves, innermost first."""
    return sorted(
        (abs(stride), size) for size, stride in zip(view.shape, view.strides, strict=True) if size > 1 and stride
    )


def run_elements(view: View) -> int:
    """The length of the view's contiguous stretches, with its axes taken in the best order."""
    run = 1
    for stride, size in moving_axes(view):
        if stride > run:
            break
        run += stride * (size - 1)
    return run


def covers(view: View, buffer: Buffer) -> bool:
    """Whether the view holds each element of the buffer exactly once."""
    return view.elements == buffer.elements == run_elements(view)


def is_row_major(view: View) -> bool:
    expected = 1
    for size, stride in zip(reversed(view.shape), reversed(view.strides), strict=True):
        if size > 1 and stride != expected:
            return False
        expected *= size
    return True


def same_order(first: View, second: View) -> bool:
    """Whether two views of one shape put every element at the same offset."""
    axes = zip(first.shape, first.strides, second.strides, strict=True)
    return first.offset == second.offset and all(size == 1 or one == other for size, one, other in axes)


def is_cut_along(view: View, axis: int) -> bool:
    """Whether the view takes only a part of an axis: the next stride out leaves room for more of it."""
    outer_strides = [stride for stride in view.strides if stride > view.strides[axis]]
    return view.shape[axis] > 1 and min(outer_strides, default=0) > view.strides[axis] * view.shape[axis]


def sliced(view: View, axis: int, start: int, length: int) -> View:
    shape = (*view.shape[:axis], length, *view.shape[axis + 1 :])
    return View(view.buffer, shape, view.strides, view.offset + start * view.strides[axis])
