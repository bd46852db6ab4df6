"""Looks up positions in a run. A buffer that is updated in place has as many writers as the run has steps."""

from bisect import bisect_left


def between(positions: list[int], start: int, stop: int) -> list[int]:
    """Those of the sorted positions that lie in `range(start, stop)`."""
    return positions[bisect_left(positions, start) : bisect_left(positions, stop)]
