"""What the trials so far say of untried designs: each simulated figure is its prior times a factor that is learned.

log figure = log prior + f, where the prior comes from the roofline and f is a Gaussian process.

An expression is evaluated on those figures. Its deviation follows from moving each figure by its own deviation, as if
they were independent, and its bound from interval arithmetic on theirs.
"""

import math
from typing import NamedTuple

import numpy as np

from dse.designs import Designs
from dse.experiment import Experiment
from dse.expressions.margins import TINY
from dse.expressions.tree import Name, names_in
from dse.study.search.guided.gaussian_process import Features, Posterior, fit_posterior
from dse.study.search.guided.goals import AREA, LOAD, WORST, Goal, Goals
from dse.study.search.guided.history import History
from dse.study.search.guided.pool import Pool

FAILURE = Name("failure")
FULLEST_QUEUE = 0.98


class Estimate(NamedTuple):
    """For each candidate, on the scale on which less is better."""

    mean: np.ndarray
    deviation: np.ndarray
    lower_bound: np.ndarray


class Forecast:
    def __init__(
        self, goals: Goals, priors: dict[Name, np.ndarray], posteriors: dict[Name, Posterior], most_load: float
    ) -> None:
        """The priors of what is learned are warped, and the others are as they are."""
        self._goals, self._priors, self._posteriors, self.most_load = goals, priors, posteriors, most_load
        self._bounds: dict[int, np.ndarray] = {}

    @property
    def area_mm2(self) -> np.ndarray:
        return self._priors[AREA]

    def of_goal(self, goal: Goal) -> Estimate:
        warps, names = self._goals.learned, names_in(goal.tree)
        if isinstance(goal.tree, Name) and warps.get(goal.tree) == goal.warp:
            return self.of_figure(goal.tree)
        estimates = {name: self.of_figure(name) for name in names if name in warps}
        means = {
            name: warps[name].back(estimates[name].mean) if name in warps else self._priors[name] for name in names
        }
        mean, variance = goal.at(means), np.zeros(len(self.area_mm2))
        for name, (centre, deviation, _) in estimates.items():
            above, below = (
                goal.at(means | {name: warps[name].back(centre + step)}) for step in (deviation, -deviation)
            )
            variance += ((above - mean) ** 2 + (below - mean) ** 2) / 2
        if id(goal) not in self._bounds:
            floors = {name: estimate.lower_bound for name, estimate in estimates.items()}
            self._bounds[id(goal)] = self._goals.least(goal, self._priors, floors)
        return Estimate(*np.broadcast_arrays(mean, np.sqrt(variance), self._bounds[id(goal)]))

    def of_figure(self, name: Name) -> Estimate:
        prior, posterior = self._priors[name], self._posteriors[name]
        mean, deviation = prior + posterior.mean, posterior.deviation
        if name in self._goals.tails:
            load = self.of_figure(LOAD)
            queueing = _queueing(load.mean, self._priors[LOAD], self.most_load, self._goals.is_steady)
            lighter = _queueing(load.mean - load.deviation, self._priors[LOAD], self.most_load, self._goals.is_steady)
            mean, deviation = mean + queueing, np.hypot(deviation, queueing - lighter)
        if name in self._goals.bounded:
            return Estimate(np.maximum(mean, prior), deviation, prior)
        return Estimate(mean, deviation, np.full(len(prior), -WORST))

    def probability_of_running(self) -> np.ndarray | float:
        return (1 - self._posteriors[FAILURE].mean).clip(1e-3, 1) ** 4 if FAILURE in self._posteriors else 1.0

    def subset(self, indices: np.ndarray) -> "Forecast":
        priors = {name: values[indices] for name, values in self._priors.items()}
        posteriors = {name: posterior.subset(indices) for name, posterior in self._posteriors.items()}
        subset = Forecast(self._goals, priors, posteriors, self.most_load)
        subset._bounds = {key: each[indices] for key, each in self._bounds.items()}
        return subset

    def condition_on_mean(self, indices: np.ndarray) -> None:
        for posterior in self._posteriors.values():
            posterior.condition_on_mean(indices)


def fit_forecast(
    experiment: Experiment,
    goals: Goals,
    designs: Designs,
    pool: Pool,
    history: History,
    training_trials: np.ndarray,
    candidates: np.ndarray,
) -> Forecast:
    """`training_trials` are the indices in the history to learn from."""
    rows, untried = np.concatenate([history.rows[training_trials], candidates]), slice(len(training_trials), None)
    priors, shares = pool.priors(rows)
    features = Features.of([*designs.coordinates(rows), *shares.T[:, :, None]])
    failed, most_load, posteriors = np.isinf(history.violation[training_trials]), math.inf, {}
    if LOAD in goals.learned:
        most_load = _most_load(experiment, history)
        failed &= ~_is_overloaded(history)[training_trials]  # That is foreseen from the load.
    for name, warp in goals.learned.items():
        is_unguessed = np.all(priors[name] <= 2 * TINY) and not warp.linear_within
        priors[name] = np.nan_to_num(warp(priors[name]))
        known = np.flatnonzero(np.isfinite(history.warped(name)[training_trials]))
        factors = history.warped(name)[training_trials[known]] - priors[name][known]
        if name in goals.tails:
            loads = history.warped(LOAD)[training_trials[known]]
            factors -= _queueing(loads, priors[LOAD][known], most_load, goals.is_steady)
        elif len(known) and ((least := factors.min()) < 0 or is_unguessed):
            # A bound that a trial has gone under is lowered to it. Without a guess, the best trial sets the level.
            priors[name], factors = priors[name] + least, factors - least
        posteriors[name] = fit_posterior(features, known, factors, untried)
    if failed.any():
        posteriors[FAILURE] = fit_posterior(features, np.arange(len(training_trials)), failed.astype(float), untried)
    return Forecast(goals, {name: values[untried] for name, values in priors.items()}, posteriors, most_load)


def _is_overloaded(history: History) -> np.ndarray:
    loads = history.warped(LOAD)
    return np.isinf(history.violation) & np.isfinite(loads) & ~history.was_served


def _most_load(experiment: Experiment, history: History) -> float:
    """The logarithm of the load at which a design no longer keeps up. What batches add has to be found by trying."""
    loads, most = history.warped(LOAD), math.log(experiment.serving.max_batch)
    carried = loads[history.was_served].max(initial=0)
    return min(most, max(carried, loads[_is_overloaded(history)].min(initial=most)))


def _queueing(load: np.ndarray, load_bound: np.ndarray, most_load: float, is_steady: bool) -> np.ndarray:
    """log(p99 latency / one request's least latency), as in a queue with equal service times."""
    if is_steady:  # Periodic requests build no backlog.
        return load - load_bound
    busy = np.exp(load - most_load).clip(max=FULLEST_QUEUE)
    return load - load_bound + np.log1p(np.log(np.maximum(100 * busy, 1)) / 2 * np.sqrt(busy) / (1 - busy))
