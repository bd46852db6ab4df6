"""A small Gaussian process: linear trends, and a Matérn kernel that learns how much each axis matters."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dtrtri

TREND_VARIANCE = 0.3  # As are the next two, this is a share of the kernel's variance.
MEAN_VARIANCE = 4.0
NOISE_VARIANCE = 1e-4
PRIOR_DEVIATION = 0.15  # Of what is predicted, held as firmly as PRIOR_TRIALS trials would be.
PRIOR_TRIALS = 2
RELEVANCE_SPREAD = 2.0  # The deviation of the prior on the logarithm of an axis's relevance.
FITTING_STEPS = (1.5, 1.0, 0.7, 0.5)
MOST_FITTED = 48


class Belief:
    """The joint normal distribution of a figure over some designs."""

    def __init__(self, mean: np.ndarray, inputs: np.ndarray, explained: np.ndarray, scale: float) -> None:
        self.mean, self._inputs, self._explained, self._scale = mean, inputs, explained, scale
        self._variance = 1 + MEAN_VARIANCE + TREND_VARIANCE * (inputs**2).sum(axis=1) - (explained**2).sum(axis=0)

    @property
    def deviation(self) -> np.ndarray:
        return self._scale * np.sqrt(self._variance.clip(0) + NOISE_VARIANCE)

    def among(self, places: np.ndarray) -> "Belief":
        return Belief(self.mean[places], self._inputs[places], self._explained[:, places], self._scale)

    def assume_tried(self, place: int) -> None:
        """As if that design had come out as expected, so that the rest of a batch looks elsewhere."""
        covariance = _kernel(self._inputs[place : place + 1], self._inputs)[0][0]
        covariance -= self._explained[:, place] @ self._explained
        explained = covariance / np.sqrt(max(self._variance[place], 0) + NOISE_VARIANCE)
        self._explained = np.vstack([self._explained, explained])
        self._variance = self._variance - explained**2


class Features(NamedTuple):
    values: np.ndarray  # [design, dimension]
    groups: np.ndarray  # For each dimension, the number of its axis.

    @staticmethod
    def of(blocks: Sequence[np.ndarray]) -> "Features":
        return Features(np.hstack(blocks), np.repeat(np.arange(len(blocks)), [block.shape[1] for block in blocks]))


def regress(features: Features, known: np.ndarray, targets: np.ndarray, wanted: slice) -> Belief:
    """From the `targets` of the `known` designs, the most telling first, to a belief about the `wanted` ones."""
    if not len(known):
        inputs = features.values[wanted]
        return Belief(np.zeros(len(inputs)), inputs, np.empty((0, len(inputs))), PRIOR_DEVIATION)
    centred = features.values - features.values[known].mean(axis=0)
    inputs = centred * _fit_scales(centred[known[:MOST_FITTED]], features.groups, targets[:MOST_FITTED])
    whitening = _whitening(_kernel(inputs[known], inputs[known])[0])
    explained, whitened = whitening @ _kernel(inputs[known], inputs[wanted])[0], whitening @ targets
    return Belief(whitened @ explained, inputs[wanted], explained, np.sqrt(_variance(whitened)))


def _fit_scales(inputs: np.ndarray, groups: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A few steps up the marginal likelihood, always from the same start, so that nothing is kept between batches."""
    logs = np.zeros(groups[-1] + 1)
    for step in FITTING_STEPS:
        scaled = inputs * np.exp(logs / 2)[groups]
        kernel, decay = _kernel(scaled, scaled)
        whitening = _whitening(kernel)
        whitened = whitening @ targets
        weights = whitened @ whitening
        surprise = np.outer(weights, weights) / _variance(whitened) - whitening.T @ whitening
        pull = surprise * decay
        by_dimension = scaled * (
            TREND_VARIANCE * surprise @ scaled + 3 * (pull @ scaled - pull.sum(1)[:, None] * scaled)
        )
        slope = np.bincount(groups, by_dimension.sum(axis=0)) / 2 - logs / RELEVANCE_SPREAD**2
        logs += step * np.tanh(slope)
    return np.exp(logs / 2)[groups]


def _kernel(some: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The covariances, and the exponential in them, which their slopes need too."""
    products = some @ others.T
    squares = (some**2).sum(axis=1)[:, None] + (others**2).sum(axis=1) - 2 * products
    distances = np.sqrt(3 * np.maximum(squares, 0))
    decay = np.exp(-distances)
    return (1 + distances) * decay + TREND_VARIANCE * products + MEAN_VARIANCE, decay


def _whitening(kernel: np.ndarray) -> np.ndarray:
    """The inverse of the Cholesky factor, noise included."""
    factor = dpotrf(kernel + NOISE_VARIANCE * np.eye(len(kernel)), lower=True)[0]
    return dtrtri(factor, lower=True)[0]


def _variance(whitened: np.ndarray) -> float:
    return float((whitened @ whitened + PRIOR_TRIALS * PRIOR_DEVIATION**2) / (len(whitened) + PRIOR_TRIALS))
