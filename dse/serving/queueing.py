"""Tails of the latency from queueing theory, for loads at which no short run shows them.

Both results are for Poisson arrivals, and become exact as the load nears 1.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Tails(NamedTuple):
    """For each model, P(latency > t) = exp(-(t - shift_s) / scale_s)."""

    shift_s: np.ndarray
    scale_s: np.ndarray

    def p99_by_model_s(self) -> np.ndarray:
        return self.shift_s + self.scale_s * math.log(100)

    def p99_s(self, rates: np.ndarray) -> float:
        """Of all requests together."""

        def is_past_p99(time_s: float) -> bool:
            beyond = np.exp(-np.maximum(time_s - self.shift_s, 0) / np.maximum(self.scale_s, 1e-30))
            return bool(rates @ beyond <= 0.01 * rates.sum())

        return _first_true(is_past_p99, float(self.p99_by_model_s().max()))


def fifo_tails(rates: np.ndarray, work_s: np.ndarray, alone_s: np.ndarray) -> Tails:
    """Kingman's bound on the wait in an M/G/1 queue: P(wait > t) <= exp(-θt), where Σ rate·(exp(θ·work) − 1) = θ."""
    second_moment = float(rates @ work_s**2)
    if not second_moment:
        return Tails(alone_s, np.zeros(len(rates)))

    def is_past_root(theta: float) -> bool:
        return bool(rates @ np.expm1(np.minimum(theta * work_s, 500)) >= theta)

    # The series of exp, cut after its square, gives a θ that is too large.
    theta = _first_true(is_past_root, 2 * (1 - float(rates @ work_s)) / second_moment)
    return Tails(alone_s, np.full(len(rates), 1 / theta))


def round_robin_tails(rates: np.ndarray, work_s: np.ndarray, alone_s: np.ndarray) -> Tails:
    """Processor sharing: a request is slowed by the number in flight, near exponential with mean 1 / (1 − load).

    That holds for the share of requests that meet another, as only they pay for switches.
    """
    spare, load_alone = 1 - float(rates @ work_s), float(rates @ alone_s)
    meeting = max(load_alone / (load_alone + spare), 0.01)
    return Tails(work_s / spare * math.log(meeting), work_s / spare)


def _first_true(holds: Callable[[float], bool], high: float) -> float:
    """Bisection from 0 to `high`. Importing SciPy's would cost a worker more than hundreds of designs do."""
    low = 0.0
    while high - low > 1e-6 * high:
        middle = (low + high) / 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
