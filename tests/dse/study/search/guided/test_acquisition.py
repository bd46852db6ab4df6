import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from dse.study.search.guided.acquisition import log_capped_improvement, log_expected_improvement


@pytest.mark.parametrize("mean", [-20.0, -3.0, 0.0, 0.5, 6.0])
def test_the_expected_improvement_is_its_integral(mean):
    integral = quad(lambda x: x * norm.pdf(x - mean), 0, max(mean, 0) + 10, epsabs=0)[0]
    assert log_expected_improvement(np.array([mean]))[0] == pytest.approx(np.log(integral), abs=1e-6)


@pytest.mark.parametrize(("mean", "deviation", "cap"), [(0.1, 0.2, 0.15), (-0.5, 0.1, 0.3), (2.0, 0.5, 0.25)])
def test_the_capped_improvement_is_its_integral(mean, deviation, cap):
    below_cap = quad(lambda x: x * norm.pdf(x, mean, deviation), 0, cap, epsabs=0)[0]
    expected = np.log(below_cap + cap * norm.sf(cap, mean, deviation))
    assert log_capped_improvement(*np.array([[mean], [deviation], [cap]]))[0] == pytest.approx(expected, abs=1e-6)
