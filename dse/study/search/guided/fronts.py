"""Pareto fronts of logarithms. With one objective a front is the best value, and a gain is the improvement on it."""

import numpy as np


def undominated(points: np.ndarray) -> np.ndarray:
    """The places of the points that no other beats; of equal points, the first."""
    places, front = np.argsort(points.sum(axis=1), kind="stable"), list[int]()
    while len(places):
        front.append(places[0])
        places = places[(points[places] < points[places[0]]).any(axis=1)]
    return np.array(front, np.int64)


def gain(points: np.ndarray, front: np.ndarray) -> np.ndarray:
    """How much worse in every objective each point could be and still not be beaten; negative where it is beaten."""
    margins = front[:, :1] - points[:, 0]
    for objective in range(1, points.shape[1]):
        np.maximum(margins, front[:, objective, None] - points[:, objective], out=margins)
    return margins.min(axis=0)
