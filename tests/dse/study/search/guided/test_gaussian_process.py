import numpy as np
import pytest

from dse.study.search.guided.gaussian_process import Features, _inverse_cholesky, fit_posterior


def test_the_process_learns_a_curve_among_axes_that_do_not_matter():
    points = np.random.default_rng(0).random((240, 8))
    truth = 0.3 * np.sin(5 * points[:, 0])
    posterior = fit_posterior(Features.of(list(points.T[:, :, None])), np.arange(40), truth[:40], slice(40, None))
    errors = np.abs(posterior.mean - truth[40:])
    assert errors.mean() < 0.02
    assert (errors < 3 * posterior.deviation).mean() > 0.95
    before = posterior.deviation
    posterior.condition_on_mean(np.array([7]))
    assert posterior.deviation[7] < before[7] / 2
    assert (posterior.deviation <= before).all()


def test_believing_several_designs_at_once_is_believing_each_in_turn():
    points = np.random.default_rng(0).random((60, 3))
    features, chosen = Features.of(list(points.T[:, :, None])), np.array([3, 11, 30])
    at_once, in_turn = (fit_posterior(features, np.arange(10), points[:10, 0], slice(10, None)) for _ in range(2))
    at_once.condition_on_mean(chosen)
    for index in chosen:
        in_turn.condition_on_mean(np.array([index]))
    assert at_once.deviation == pytest.approx(in_turn.deviation)


def test_a_kernel_that_is_not_positive_definite_is_an_error():
    with pytest.raises(np.linalg.LinAlgError):
        _inverse_cholesky(np.array([[1.0, 2.0], [2.0, 1.0]]))
