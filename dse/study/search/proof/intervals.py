"""Arrays of intervals that can stand in for a design's numbers, so that one formula also prices a box of designs."""

import functools
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

# These never fall as an argument rises. Truth is 1 and falsehood 0.
_RISING: dict[np.ufunc, np.ufunc] = {ufunc: ufunc for ufunc in (np.add, np.maximum, np.minimum, np.rint)}
_RISING |= {np.bitwise_and: np.minimum, np.bitwise_or: np.maximum}
# These have their extremes at the corners, as nothing here divides by a negative number or takes a power of one.
_AT_CORNERS = (np.subtract, np.multiply, np.divide, np.power, np.less, np.less_equal, np.greater, np.greater_equal)


class Interval(NDArrayOperatorsMixin):
    ndim = 1

    def __init__(self, low: Any, high: Any) -> None:
        self.low, self.high = low, high

    def __bool__(self) -> bool:
        raise TypeError("a formula branches on a key that varies within a box")

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **_: Any) -> "Interval":
        ends = list(map(ends_of, args))
        if ufunc in _RISING:
            return Interval(*(_RISING[ufunc](*(each[end] for each in ends)) for end in (0, 1)))
        if ufunc is np.negative:
            return Interval(-ends[0][1], -ends[0][0])
        if ufunc is np.equal:
            (low, high), (other_low, other_high) = ends
            return Interval(
                1.0 * ((low == other_high) & (high == other_low)), 1.0 * ((low <= other_high) & (high >= other_low))
            )
        if ufunc not in _AT_CORNERS:
            return NotImplemented
        firsts, seconds = (
            each if isinstance(arg, Interval) else each[:1] for arg, each in zip(args, ends, strict=True)
        )
        with np.errstate(all="ignore"):  # 0 × ∞ and 0 / 0 are left to the other corners.
            corners = [ufunc(first, second) + 0.0 for first in firsts for second in seconds]
        return Interval(functools.reduce(np.fmin, corners), functools.reduce(np.fmax, corners))


def ends_of(value: Any) -> tuple[Any, Any]:
    return (value.low, value.high) if isinstance(value, Interval) else (value, value)


def no_less_than(low: Any) -> Interval:
    return Interval(ends_of(low)[0], np.inf)
