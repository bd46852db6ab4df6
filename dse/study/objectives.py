"""From numbers to a choice: combining models, the Pareto front and its knee. All objectives are minimized."""

import math
from collections.abc import Sequence

import numpy as np


def combine(values: Sequence[float], weights: Sequence[float], how: str) -> float:
    """One figure for a suite. A suite of one model gives that model's figure exactly."""
    total = math.fsum(weights)
    shares = [(value, weight / total) for value, weight in zip(values, weights, strict=True) if weight]
    match how:
        case "mean":
            return math.fsum(value * share for value, share in shares)
        case "geomean":
            return math.prod(value**share for value, share in shares)
        case "worst":
            return max(value for value, _ in shares)
    raise ValueError(f"unknown way to combine: {how!r}")


def pareto_front(points: Sequence[Sequence[float]]) -> list[int]:
    """The positions of the points that no other beats, by rising first objective. Of equal points, the first."""
    front: list[int] = []
    kept = np.empty(np.shape(points))
    for position in sorted(range(len(points)), key=lambda position: tuple(points[position])):
        if not (kept[: len(front)] <= points[position]).all(axis=1).any():
            kept[len(front)] = points[position]
            front.append(position)
    return front


def knee(front: Sequence[Sequence[float]]) -> int:
    """The position of the point nearest to the best of every objective at once.

    Each objective is taken as its logarithm and scaled to the front's range. On a linear scale one tiny, slow design
    would stretch the latency axis until every useful design looked equally fast. Of equally near points, as the
    two of a two-point front are, the one with the lower geometric mean wins, and then the first.
    """
    logs = np.log(np.maximum(front, np.finfo(float).tiny))
    spans = np.ptp(logs, axis=0)
    scaled = (logs - logs.min(axis=0)) / np.where(spans > 0, spans, 1)
    return int(np.lexsort((logs.sum(axis=1).round(12), (scaled**2).sum(axis=1).round(12)))[0])
