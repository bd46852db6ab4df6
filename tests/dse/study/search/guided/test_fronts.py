import numpy as np

from dse.study.search.guided.fronts import improvement, non_dominated


def test_fronts_and_improvements():
    points = np.array([[1.0, 4], [3, 3], [2, 2], [4, 1], [2, 2], [1, 5]])
    front = non_dominated(points)
    assert sorted(front) == [0, 2, 3]
    assert improvement(np.array([[1.5, 2.5], [2, 2], [3, 3], [0, 0]]), points[front]).tolist() == [0.5, 0, -1, 2]
