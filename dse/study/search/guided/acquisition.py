"""The acquisition function: a candidate's expected improvement, times the probability that it is feasible.

Every metric is a logarithm of which less is better, and each objective is divided by its span on the roofline's front.
Notation:

    μ, σ   the forecast's mean and standard deviation of a metric
    b      its value on the roofline, which is taken as a lower bound
    I(f)   the improvement of the objectives f on the front; see `fronts.improvement`
    m, s   I(μ) and I(μ − σ) − I(μ). The improvement is taken to be normal, with this mean and deviation.
    u      max(I(b), 0), the most that the candidate can improve
    φ, Φ   the standard normal density and distribution function
    h(z)   φ(z) + z Φ(z), the expected improvement of a normal with mean z and deviation 1

    EI = E[min(max(I, 0), u)] = s (h(m / s) − h((m − u) / s))
    P(feasible) = P(the design runs) Π Φ(−μ / σ), over the margins of the constraints, such as log(value / limit)
    score = log EI + log P(feasible)
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx, log_ndtr

from dse.expressions.margins import TINY
from dse.study.search.guided.forecast import Estimate, Forecast
from dse.study.search.guided.fronts import improvement, non_dominated
from dse.study.search.guided.goals import LOAD, Goals

LEAST_DEVIATION = 1e-6
RUNNER_UP_WEIGHT = 10
# Where the limits are less likely than this to be met, a runner-up is the better use of a trial.
LEAST_LOG_PROBABILITY = math.log(1e-6)
MOST_ROUNDS = 32  # A larger batch takes several designs in each.
SHORTLIST, SHORTLISTED_EACH = 64, 4  # For a batch, and more for each of its trials.
RULED_OUT = -1e7  # Designs that cannot win score less than this, and are still ranked among themselves.


class _Judgement(NamedTuple):
    """For each candidate."""

    scores: np.ndarray
    can_win: np.ndarray
    seems_feasible: np.ndarray
    objectives: np.ndarray  # The expected ones.


class Acquisition:
    def __init__(self, goals: Goals, front: np.ndarray, scales: np.ndarray) -> None:
        self._goals, self._front, self._scales = goals, front / scales, scales

    def batch(self, forecast: Forecast, count: int) -> np.ndarray:
        """Indices of candidates. They are chosen in rounds, each as if those before had come out as expected."""
        front, taken = self._front, np.empty(0, np.int64)
        judged = self._judge(forecast, front)
        ranking = np.lexsort([forecast.area_mm2, -judged.scores])  # Among equals, the smaller design.
        shortlist = ranking[: SHORTLIST + SHORTLISTED_EACH * count]
        forecast, judged = forecast.subset(shortlist), _Judgement(*(each[shortlist] for each in judged))
        # A design that only an expected result rules out stays ahead of those that a real one does.
        handicaps, count = np.where(judged.can_win, 0, 2 * RULED_OUT), min(count, len(shortlist))
        while True:
            scores = judged.scores + handicaps
            scores[taken] = -np.inf
            chosen = np.argsort(-scores, kind="stable")[: math.ceil(count / MOST_ROUNDS)]
            if len(taken := np.concatenate([taken, chosen])) >= count:
                return shortlist[taken[:count]]
            front = np.vstack([front, judged.objectives[chosen[judged.seems_feasible[chosen]]]])
            front = front[non_dominated(front)]
            forecast.condition_on_mean(chosen)
            judged = self._judge(forecast, front)

    def _judge(self, forecast: Forecast, front: np.ndarray) -> _Judgement:
        """Until a feasible design is known, σ − μ stands in for log EI."""
        log_feasible, may_be_feasible = self._feasibility(forecast)
        mean, deviation, lower_bound = self._estimates(forecast)
        if len(front):
            at_mean, at_most = improvement(mean, front), improvement(lower_bound, front)
            spread = (improvement(mean - deviation, front) - at_mean).clip(LEAST_DEVIATION)
            has_chance = log_feasible - np.log(forecast.probability_of_running()) > LEAST_LOG_PROBABILITY
            can_win = may_be_feasible & has_chance & (at_most > 0)
            # Of those that cannot win, the likely runners-up are the most use.
            runner_up_scores = RUNNER_UP_WEIGHT * at_mean.clip(max=0)
            scores = np.where(can_win, log_capped_improvement(at_mean, spread, at_most.clip(0)), runner_up_scores)
        else:
            can_win, scores = may_be_feasible, (deviation - mean).mean(axis=1)
        # Rounded, so that a tie is not settled by the last bits of a sum.
        scores = np.round((scores + log_feasible).clip(RULED_OUT / 2), 6) + RULED_OUT * ~can_win
        return _Judgement(scores, can_win, may_be_feasible & (log_feasible > math.log(0.5)), mean)

    def _estimates(self, forecast: Forecast) -> Estimate:
        """Each field is [candidate, objective]."""
        by_objective = np.array([forecast.of_goal(goal) for goal in self._goals.objectives])
        return Estimate(*by_objective.transpose(1, 2, 0) / self._scales)

    def _feasibility(self, forecast: Forecast) -> tuple[np.ndarray, np.ndarray]:
        """log P(feasible), and whether every lower bound is within its limit."""
        count = len(forecast.area_mm2)
        log_feasible = np.zeros(count) + np.log(forecast.probability_of_running())
        may_be_feasible = np.ones(count, bool)
        limited = [(forecast.of_goal(goal), 0.0) for goal in self._goals.margins]
        if forecast.most_load < math.inf:
            limited.append((forecast.of_figure(LOAD), forecast.most_load))
        for (mean, deviation, lower_bound), limit in limited:
            log_feasible += log_ndtr((limit - mean) / deviation.clip(LEAST_DEVIATION))
            may_be_feasible &= lower_bound <= limit
        return log_feasible, may_be_feasible


def log_capped_improvement(mean: np.ndarray, deviation: np.ndarray, cap: np.ndarray) -> np.ndarray:
    """log EI from m, s and u, as log s + log h(m / s) + log(1 − h((m − u) / s) / h(m / s))."""
    uncapped = log_expected_improvement(mean / deviation)
    above_cap = log_expected_improvement((mean - cap) / deviation)
    return np.log(deviation) + uncapped + np.log(-np.expm1(np.minimum(above_cap - uncapped, -1e-12)))


def log_expected_improvement(mean: np.ndarray) -> np.ndarray:
    """log h(z), in a form that holds far into the tail, where h itself would round to 0.

    h(−|z|) = φ(z) (1 − |z| √(π/2) erfcx(|z| / √2))
    h(z) = z + h(−z)
    """
    size = np.abs(mean).clip(max=1e6)
    tail = np.maximum(1 - size * math.sqrt(math.pi / 2) * erfcx(size / math.sqrt(2)), 1e-12)
    of_negative = np.log(tail) - size**2 / 2 - math.log(2 * math.pi) / 2
    return np.where(mean > 0, np.log(mean.clip(TINY) + np.exp(of_negative)), of_negative)
