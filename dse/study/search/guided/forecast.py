"""What the trials so far say of untried designs: each metric is its prior times a factor that is learned.

log metric = log prior + f, where the prior comes from the roofline and f is a Gaussian process.
"""

import math
from typing import NamedTuple

import numpy as np

from dse.experiment import Experiment
from dse.metrics import bare, kind_of
from dse.study.search.guided.designs import Designs
from dse.study.search.guided.gaussian_process import Features, Posterior, fit_posterior
from dse.study.search.guided.history import History
from dse.study.search.guided.priors import LOAD, PriorModel

FAILURE = "failure"
FULLEST_QUEUE = 0.98


class Estimate(NamedTuple):
    """Of the logarithm of a metric, for each candidate."""

    mean: np.ndarray
    deviation: np.ndarray
    lower_bound: np.ndarray


class Forecast:
    def __init__(self, priors: dict[str, np.ndarray], posteriors: dict[str, Posterior], most_load: float) -> None:
        self._priors, self._posteriors, self.most_load = priors, posteriors, most_load

    def estimate(self, metric: str) -> Estimate:
        prior = self._priors[metric]
        if metric not in self._posteriors:
            return Estimate(prior, np.zeros(len(prior)), prior)
        posterior = self._posteriors[metric]
        mean, deviation = prior + posterior.mean, posterior.deviation
        if _is_tail(metric):
            load = self.estimate(LOAD)
            queueing = _queueing(load.mean, self._priors[LOAD], self.most_load)
            lighter = _queueing(load.mean - load.deviation, self._priors[LOAD], self.most_load)
            mean, deviation = mean + queueing, np.hypot(deviation, queueing - lighter)
        if bare(metric) in ("latency_s", "p99_latency_s", LOAD):
            return Estimate(np.maximum(mean, prior), deviation, prior)
        return Estimate(mean, deviation, np.full(len(prior), -1e3))

    def probability_of_running(self) -> np.ndarray | float:
        return (1 - self._posteriors[FAILURE].mean).clip(1e-3, 1) ** 4 if FAILURE in self._posteriors else 1.0

    def subset(self, indices: np.ndarray) -> "Forecast":
        priors = {metric: logs[indices] for metric, logs in self._priors.items()}
        posteriors = {metric: posterior.subset(indices) for metric, posterior in self._posteriors.items()}
        return Forecast(priors, posteriors, self.most_load)

    def condition_on_mean(self, index: int) -> None:
        for posterior in self._posteriors.values():
            posterior.condition_on_mean(index)


def metrics_of(experiment: Experiment) -> list[str]:
    """Those that the sampler follows."""
    served = [LOAD] if experiment.has_rates else []
    return list(dict.fromkeys(["area_mm2", *served, *experiment.minimize, *experiment.limits]))


def fit_forecast(
    experiment: Experiment,
    designs: Designs,
    model: PriorModel,
    history: History,
    training_trials: np.ndarray,
    candidates: np.ndarray,
) -> Forecast:
    """`training_trials` are the indices in the history to learn from."""
    metrics = metrics_of(experiment)
    rows, untried = np.concatenate([history.rows[training_trials], candidates]), slice(len(training_trials), None)
    logs, shares = model.of(rows, metrics)
    features = Features.of([*designs.coordinates(rows), *shares.T[:, :, None]])
    failed, most_load, posteriors = np.isinf(history.violation[training_trials]), math.inf, {}
    if LOAD in metrics:
        most_load = _most_load(experiment, history)
        failed &= np.isinf(history.logs(LOAD)[training_trials])  # An overload is foreseen from the load.
    for metric in metrics[1:]:
        known = np.flatnonzero(np.isfinite(history.logs(metric)[training_trials]))
        factors = history.logs(metric)[training_trials[known]] - logs[metric][known]
        if _is_tail(metric):
            factors -= _queueing(history.logs(LOAD)[training_trials[known]], logs[LOAD][known], most_load)
        elif len(known) and ((least := factors.min()) < 0 or _is_unguessed(metric)):
            # A bound that a trial has gone under is lowered to it. Without a guess, the best trial sets the level.
            logs[metric], factors = logs[metric] + least, factors - least
        posteriors[metric] = fit_posterior(features, known, factors, untried)
    if failed.any():
        posteriors[FAILURE] = fit_posterior(features, np.arange(len(training_trials)), failed.astype(float), untried)
    return Forecast({metric: values[untried] for metric, values in logs.items()}, posteriors, most_load)


def _is_tail(metric: str) -> bool:
    return bare(metric) == "p99_latency_s"


def _is_unguessed(metric: str) -> bool:
    return metric != LOAD and kind_of(metric).guess is None


def _most_load(experiment: Experiment, history: History) -> float:
    """The logarithm of the load at which a design no longer keeps up. What batches add has to be found by trying."""
    loads, most = history.logs(LOAD), math.log(experiment.serving.max_batch)
    carried = loads[np.isfinite(history.violation)].max(initial=0)
    return min(most, max(carried, loads[np.isinf(history.violation)].min(initial=most)))


def _queueing(load: np.ndarray, load_bound: np.ndarray, most_load: float) -> np.ndarray:
    """log(p99 latency / one request's least latency), as in a queue with equal service times."""
    busy = np.exp(load - most_load).clip(max=FULLEST_QUEUE)
    return load - load_bound + np.log1p(np.log(np.maximum(100 * busy, 1)) / 2 * np.sqrt(busy) / (1 - busy))
