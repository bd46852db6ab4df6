"""Pareto fronts of logarithms. With one objective a front is the best value, and the improvement is the usual one."""

import numpy as np


def non_dominated(points: np.ndarray) -> np.ndarray:
    """The indices of the points that no other beats; of equal points, the first."""
    indices, front = np.argsort(points.sum(axis=1), kind="stable"), list[int]()
    while len(indices):
        front.append(indices[0])
        indices = indices[(points[indices] < points[indices[0]]).any(axis=1)]
    return np.array(front, np.int64)


def improvement(points: np.ndarray, front: np.ndarray) -> np.ndarray:
    """How much worse in every objective each point could be and still not be beaten; negative where it is beaten.

    This is the additive ε-indicator: the least, over the front's points p, of max(p − point) over the objectives.
    """
    margins = front[:, :1] - points[:, 0]
    for objective in range(1, points.shape[1]):
        np.maximum(margins, front[:, objective, None] - points[:, objective], out=margins)
    return margins.min(axis=0)
