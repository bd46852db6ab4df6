"""How much trying each candidate promises: its expected gain on the front, times its chance of being feasible."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import erfcx, log_ndtr

from dse.study.search.guided.forecast import Estimate, Forecast
from dse.study.search.guided.fronts import gain
from dse.study.search.guided.priors import LOAD, TINY

LEAST_DEVIATION = 1e-6
RUNNER_UP_WEIGHT = 10
HOPELESS = math.log(1e-6)  # A chance of meeting the limits below which a runner-up is the better use of a trial.
RULED_OUT = -1e9  # Such a design scores less than this, and is still ranked among its like.


class Promise:
    def __init__(
        self, objectives: Sequence[str], limits: Mapping[str, float], front: np.ndarray, scales: np.ndarray
    ) -> None:
        self._objectives, self._front, self._scales = objectives, front / scales, scales
        self._limits = {name: math.log(max(limit, TINY)) for name, limit in limits.items() if name != "area_mm2"}

    def of(self, forecast: Forecast) -> np.ndarray:
        """As a logarithm."""
        chance, possible = self._feasibility(forecast)
        mean, deviation, floor = self._estimates(forecast)
        if len(self._front):
            expected, most = gain(mean, self._front), gain(floor, self._front)
            spread = (gain(mean - deviation, self._front) - expected).clip(LEAST_DEVIATION)
            hoped, beyond_floor = log_excess(expected / spread), log_excess((expected - most.clip(0)) / spread)
            # No design gains more than its floor allows.
            allowed = np.log(-np.expm1(np.minimum(beyond_floor - hoped, -1e-12)))
            scores, possible = np.log(spread) + hoped + allowed, possible & (most > 0)
            possible &= chance - np.log(forecast.chance_to_run()) > HOPELESS
            # Of those that cannot win, the likely runners-up are the most use.
            scores = np.where(possible, scores, RUNNER_UP_WEIGHT * expected.clip(max=0))
        else:
            scores = (deviation - mean).mean(axis=1)
        # Rounded, so that a tie is not settled by the last bits of a sum.
        return np.round((scores + chance).clip(RULED_OUT / 2), 6) + 2 * RULED_OUT * ~possible

    def assume_tried(self, forecast: Forecast, place: int) -> None:
        chance, possible = self._feasibility(forecast)
        if possible[place] and chance[place] > math.log(0.5):
            self._front = np.vstack([self._front, self._estimates(forecast).mean[place]])
        forecast.assume_tried(place)

    def _estimates(self, forecast: Forecast) -> Estimate:
        """Each field is [candidate, objective]."""
        by_objective = np.array([forecast.estimate(metric) for metric in self._objectives])
        return Estimate(*by_objective.transpose(1, 2, 0) / self._scales)

    def _feasibility(self, forecast: Forecast) -> tuple[np.ndarray, np.ndarray]:
        """The logarithm of the chance, and whether the floors allow it at all."""
        count = len(forecast.estimate("area_mm2").mean)
        chance, possible = np.zeros(count) + np.log(forecast.chance_to_run()), np.ones(count, bool)
        for metric, limit in (self._limits | {LOAD: forecast.most_load}).items():
            if limit < math.inf:
                mean, deviation, floor = forecast.estimate(metric)
                chance += log_ndtr((limit - mean) / deviation)
                possible &= floor <= limit
        return chance, possible


def log_excess(mean: np.ndarray) -> np.ndarray:
    """log E[max(x, 0)] for a normal x of deviation 1, in a form that holds far into the tail."""
    size = np.abs(mean).clip(max=1e6)
    tail = np.maximum(1 - size * math.sqrt(math.pi / 2) * erfcx(size / math.sqrt(2)), 1e-12)
    below = np.log(tail) - size**2 / 2 - math.log(2 * math.pi) / 2
    return np.where(mean > 0, np.log(mean.clip(TINY) + np.exp(below)), below)
