"""What the trials so far say of untried designs: each metric is its prior times a factor that is learned."""

import math
from typing import NamedTuple

import numpy as np

from dse.experiment import Experiment
from dse.metrics import bare, kind_of
from dse.study.search.guided.designs import Designs
from dse.study.search.guided.gaussian_process import Belief, Features, regress
from dse.study.search.guided.history import History
from dse.study.search.guided.priors import LOAD, PriorModel

FAILURE = "failure"
FULLEST_QUEUE = 0.98


class Estimate(NamedTuple):
    """Of the logarithm of a metric, for each candidate."""

    mean: np.ndarray
    deviation: np.ndarray
    floor: np.ndarray


class Forecast:
    def __init__(self, priors: dict[str, np.ndarray], beliefs: dict[str, Belief], most_load: float) -> None:
        self._priors, self._beliefs, self.most_load = priors, beliefs, most_load

    def estimate(self, metric: str) -> Estimate:
        prior = self._priors[metric]
        if metric not in self._beliefs:
            return Estimate(prior, np.zeros(len(prior)), prior)
        belief = self._beliefs[metric]
        mean, deviation = prior + belief.mean, belief.deviation
        if _is_tail(metric):
            load = self.estimate(LOAD)
            queueing = _queueing(load.mean, self._priors[LOAD], self.most_load)
            lighter = _queueing(load.mean - load.deviation, self._priors[LOAD], self.most_load)
            mean, deviation = mean + queueing, np.hypot(deviation, queueing - lighter)
        if bare(metric) in ("latency_s", "p99_latency_s", LOAD):
            return Estimate(np.maximum(mean, prior), deviation, prior)
        return Estimate(mean, deviation, np.full(len(prior), -1e3))

    def chance_to_run(self) -> np.ndarray | float:
        return (1 - self._beliefs[FAILURE].mean).clip(1e-3, 1) ** 4 if FAILURE in self._beliefs else 1.0

    def among(self, places: np.ndarray) -> "Forecast":
        priors = {metric: logs[places] for metric, logs in self._priors.items()}
        beliefs = {metric: belief.among(places) for metric, belief in self._beliefs.items()}
        return Forecast(priors, beliefs, self.most_load)

    def assume_tried(self, place: int) -> None:
        for belief in self._beliefs.values():
            belief.assume_tried(place)


def metrics_of(experiment: Experiment) -> list[str]:
    """Those that the sampler follows."""
    served = [LOAD] if experiment.has_rates else []
    return list(dict.fromkeys(["area_mm2", *served, *experiment.minimize, *experiment.limits]))


def forecast(
    experiment: Experiment,
    designs: Designs,
    model: PriorModel,
    history: History,
    teachers: np.ndarray,
    candidates: np.ndarray,
) -> Forecast:
    """`teachers` are the places in the history to learn from."""
    metrics = metrics_of(experiment)
    rows, wanted = np.concatenate([history.rows[teachers], candidates]), slice(len(teachers), None)
    logs, shares = model.of(rows, metrics)
    features = Features.of([*designs.coordinates(rows), *shares.T[:, :, None]])
    failed, most_load, beliefs = np.isinf(history.excess[teachers]), math.inf, {}
    if LOAD in metrics:
        most_load = _most_load(experiment, history)
        failed &= np.isinf(history.logs(LOAD)[teachers])  # An overload is foreseen from the load.
    for metric in metrics[1:]:
        known = np.flatnonzero(np.isfinite(history.logs(metric)[teachers]))
        factors = history.logs(metric)[teachers[known]] - logs[metric][known]
        if _is_tail(metric):
            factors -= _queueing(history.logs(LOAD)[teachers[known]], logs[LOAD][known], most_load)
        elif len(known) and ((least := factors.min()) < 0 or _is_unguessed(metric)):
            # A floor that a trial has gone under is lowered to it. Without a guess, the best trial sets the level.
            logs[metric], factors = logs[metric] + least, factors - least
        beliefs[metric] = regress(features, known, factors, wanted)
    if failed.any():
        beliefs[FAILURE] = regress(features, np.arange(len(teachers)), failed.astype(float), wanted)
    return Forecast({metric: values[wanted] for metric, values in logs.items()}, beliefs, most_load)


def _is_tail(metric: str) -> bool:
    return bare(metric) == "p99_latency_s"


def _is_unguessed(metric: str) -> bool:
    return metric != LOAD and kind_of(metric).guess is None


def _most_load(experiment: Experiment, history: History) -> float:
    """The logarithm of the load at which a design no longer keeps up. What batches add has to be found by trying."""
    loads, most = history.logs(LOAD), math.log(experiment.serving.max_batch)
    carried = loads[np.isfinite(history.excess)].max(initial=0)
    return min(most, max(carried, loads[np.isinf(history.excess)].min(initial=most)))


def _queueing(load: np.ndarray, load_floor: np.ndarray, most_load: float) -> np.ndarray:
    """The logarithm of a 99th percentile over the floor of one request, as in a queue with equal service times."""
    busy = np.exp(load - most_load).clip(max=FULLEST_QUEUE)
    return load - load_floor + np.log1p(np.log(np.maximum(100 * busy, 1)) / 2 * np.sqrt(busy) / (1 - busy))
