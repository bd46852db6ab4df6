import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from dse.study.search.guided.acquisition import log_excess
from dse.study.search.guided.fronts import gain, undominated
from dse.study.search.guided.gaussian_process import Features, regress


def test_the_process_learns_a_curve_among_axes_that_do_not_matter():
    points = np.random.default_rng(0).random((240, 8))
    truth = 0.3 * np.sin(5 * points[:, 0])
    belief = regress(Features.of(list(points.T[:, :, None])), np.arange(40), truth[:40], slice(40, None))
    errors = np.abs(belief.mean - truth[40:])
    assert errors.mean() < 0.02
    assert (errors < 3 * belief.deviation).mean() > 0.95
    before = belief.deviation
    belief.assume_tried(7)
    assert belief.deviation[7] < before[7] / 2
    assert (belief.deviation <= before).all()


@pytest.mark.parametrize("mean", [-20.0, -3.0, 0.0, 0.5, 6.0])
def test_the_expected_excess_is_its_integral(mean):
    integral = quad(lambda x: x * norm.pdf(x - mean), 0, max(mean, 0) + 10, epsabs=0)[0]
    assert log_excess(np.array([mean]))[0] == pytest.approx(np.log(integral), abs=1e-6)


def test_fronts_and_gains():
    points = np.array([[1.0, 4], [3, 3], [2, 2], [4, 1], [2, 2], [1, 5]])
    front = undominated(points)
    assert sorted(front) == [0, 2, 3]
    assert gain(np.array([[1.5, 2.5], [2, 2], [3, 3], [0, 0]]), points[front]).tolist() == [0.5, 0, -1, 2]
