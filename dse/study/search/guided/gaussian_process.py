"""Gaussian process regression with a linear trend and a Matérn 3/2 kernel that has a length scale for each axis.

Notation, where X stands for the n training designs and * for the candidates:

    x    a design's features, centred on the training designs
    θ    for each axis, the logarithm of its relevance, which is 1 / length scale²
    z    x · exp(θ / 2), the scaled features; `inputs` in the code
    y    the targets of the training designs
    k    the kernel: k(z, z') = (1 + r) exp(−r) + TREND_VARIANCE z·z' + MEAN_VARIANCE, with r = √3 |z − z'|
    K    k(X, X) + NOISE_VARIANCE I
    L    the Cholesky factor of K, so that K = L Lᵀ
    V    L⁻¹ k(X, *); `whitened_covariance` in the code
    σ²   the signal variance, which multiplies every covariance
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtrtri

# These three are in units of σ².
TREND_VARIANCE = 0.3
MEAN_VARIANCE = 4.0
NOISE_VARIANCE = 1e-4

PRIOR_DEVIATION = 0.15  # σ before any trial. It weighs as much as PRIOR_TRIALS trials do.
PRIOR_TRIALS = 2
LOG_RELEVANCE_DEVIATION = 2.0  # Of the normal prior on θ, whose mean is 0.
STEP_SIZES = (1.5, 1.0, 0.7, 0.5)  # Of the gradient ascent on θ.
MOST_FITTED = 48  # θ is fitted to at most this many of the training designs.


class Posterior:
    """The joint normal distribution of the target over the candidates.

    mean = Vᵀ L⁻¹ y
    covariance = σ² (k(*, *) − Vᵀ V)
    """

    def __init__(
        self, mean: np.ndarray, inputs: np.ndarray, whitened_covariance: np.ndarray, signal_deviation: float
    ) -> None:
        self.mean, self._inputs = mean, inputs
        self._whitened_covariance, self._signal_deviation = whitened_covariance, signal_deviation
        prior_variance = 1 + MEAN_VARIANCE + TREND_VARIANCE * (inputs**2).sum(axis=1)  # k(z, z)
        self._variance = prior_variance - (whitened_covariance**2).sum(axis=0)

    @property
    def deviation(self) -> np.ndarray:
        """Of an observation of each candidate, so with the noise."""
        return self._signal_deviation * np.sqrt(self._variance.clip(0) + NOISE_VARIANCE)

    def subset(self, indices: np.ndarray) -> "Posterior":
        whitened_covariance = self._whitened_covariance[:, indices]
        return Posterior(self.mean[indices], self._inputs[indices], whitened_covariance, self._signal_deviation)

    def condition_on_mean(self, indices: np.ndarray) -> None:
        """As if those candidates, C, had come out at their means ("kriging believer"), so that a batch spreads out.

        The means stay. V gains the rows M⁻¹ S(C, *), where S is the covariance for σ = 1 and M Mᵀ = S(C, C) + noise.
        """
        covariance = _kernel(self._inputs[indices], self._inputs)[0]
        covariance -= self._whitened_covariance[:, indices].T @ self._whitened_covariance
        rows = _inverse_cholesky(covariance[:, indices]) @ covariance
        self._whitened_covariance = np.vstack([self._whitened_covariance, rows])
        self._variance = self._variance - (rows**2).sum(axis=0)


class Features(NamedTuple):
    values: np.ndarray  # [design, dimension]
    axes: np.ndarray  # For each dimension, the number of its axis. An axis of named choices has several dimensions.

    @staticmethod
    def of(blocks: Sequence[np.ndarray]) -> "Features":
        return Features(np.hstack(blocks), np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks]))


def fit_posterior(features: Features, training: np.ndarray, targets: np.ndarray, candidates: slice) -> Posterior:
    """`training` and `candidates` pick rows of the features. The most important training designs come first."""
    if not len(training):
        inputs = features.values[candidates]
        return Posterior(np.zeros(len(inputs)), inputs, np.empty((0, len(inputs))), PRIOR_DEVIATION)
    centred = features.values - features.values[training].mean(axis=0)
    inputs = centred * _fit_inverse_length_scales(centred[training[:MOST_FITTED]], features.axes, targets[:MOST_FITTED])
    inverse_factor = _inverse_cholesky(_kernel(inputs[training], inputs[training])[0])
    whitened_covariance = inverse_factor @ _kernel(inputs[training], inputs[candidates])[0]
    whitened_targets = inverse_factor @ targets
    mean, signal_deviation = whitened_targets @ whitened_covariance, np.sqrt(_signal_variance(whitened_targets))
    return Posterior(mean, inputs[candidates], whitened_covariance, signal_deviation)


def _fit_inverse_length_scales(centred: np.ndarray, axes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """exp(θ / 2) for each dimension, after a few steps up log p(y | θ) + log p(θ).

    The ascent always starts from θ = 0, so that nothing is kept between batches. `tanh` bounds each step.
    """
    log_relevance = np.zeros(axes[-1] + 1)
    for step_size in STEP_SIZES:
        by_dimension = _log_likelihood_gradient(centred * np.exp(log_relevance / 2)[axes], targets)
        gradient = np.bincount(axes, by_dimension) - log_relevance / LOG_RELEVANCE_DEVIATION**2
        log_relevance += step_size * np.tanh(gradient)
    return np.exp(log_relevance / 2)[axes]


def _log_likelihood_gradient(inputs: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Of the marginal likelihood, for each dimension d. The sum runs over all pairs of training designs.

    ∂ log p(y | θ) / ∂θ_d = ½ Σ W ∂K/∂θ_d, where W = α αᵀ / σ² − K⁻¹ and α = K⁻¹ y
    ∂k/∂θ_d = TREND_VARIANCE z_d z'_d − 3/2 exp(−r) (z_d − z'_d)²
    """
    kernel, decay = _kernel(inputs, inputs)
    inverse_factor = _inverse_cholesky(kernel)
    whitened_targets = inverse_factor @ targets
    alpha = whitened_targets @ inverse_factor
    weights = np.outer(alpha, alpha) / _signal_variance(whitened_targets) - inverse_factor.T @ inverse_factor
    decayed = weights * decay
    trend_term = TREND_VARIANCE * weights @ inputs
    matern_term = 3 * (decayed @ inputs - decayed.sum(1)[:, None] * inputs)  # The square, multiplied out.
    return (inputs * (trend_term + matern_term)).sum(axis=0) / 2


def _kernel(some: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """k for every pair, and exp(−r), which the gradient needs too."""
    products = some @ others.T
    squares = (some**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * products
    distances = np.sqrt(3 * np.maximum(squares, 0))
    decay = np.exp(-distances)
    return (1 + distances) * decay + TREND_VARIANCE * products + MEAN_VARIANCE, decay


def _inverse_cholesky(kernel: np.ndarray) -> np.ndarray:
    """L⁻¹, from k(X, X). Raises `LinAlgError` unless K is positive definite."""
    factor = np.linalg.cholesky(kernel + NOISE_VARIANCE * np.eye(len(kernel)))
    return dtrtri(factor, lower=True)[0]  # This fails only on a zero in the diagonal, which L cannot have.


def _signal_variance(whitened_targets: np.ndarray) -> float:
    """σ² = (yᵀ K⁻¹ y + PRIOR_TRIALS PRIOR_DEVIATION²) / (n + PRIOR_TRIALS), from L⁻¹ y."""
    squares = whitened_targets @ whitened_targets + PRIOR_TRIALS * PRIOR_DEVIATION**2
    return float(squares / (len(whitened_targets) + PRIOR_TRIALS))
