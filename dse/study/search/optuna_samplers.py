"""Optuna: the samplers that learn from outcomes, and a finished study as an `optuna.Study`.

What a sampler sees:
- a parameter for each axis: the index of its value, as an integer where the values are numbers, else as a category;
- as values, the logarithms of the objectives;
- a constraint for each limit, log(value / limit), so that at most 0 is feasible;
- infinity for the values of a trial that is infeasible or failed, and for a constraint that is unknown;
- where requests are served, the attribute "load": the logarithm of the sum of rate times latency, overloaded or not.

Each batch gets a new sampler, seeded from the experiment's seed and the number of the batch's first trial. So a
sampler carries no state but the trials, and a resumed study goes on exactly as an unbroken one without sampling again.
"""

import math
import sys
import warnings
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution

from compiler.workload import Workload
from dse.experiment import Experiment
from dse.study.evaluation import Outcome, State, Suite, Trial
from dse.study.provenance import batch_size_of
from dse.study.space import Point, draw
from simulator.keys import KEYS

SMALLEST_POPULATION = 24


def make_sampler(experiment: Experiment, workloads: Mapping[str, Workload], seed: int) -> optuna.samplers.BaseSampler:
    """The sampler of one batch."""
    match experiment.sampler:
        case "auto":
            from dse.study.search.guided import GuidedSampler

            return GuidedSampler(experiment, workloads, batch_size_of(experiment), seed)
        case "tpe":
            return optuna.samplers.TPESampler(seed=seed)
        case "gp":
            return optuna.samplers.GPSampler(seed=seed)
        case "nsga2":
            population = max(SMALLEST_POPULATION, batch_size_of(experiment))
            return optuna.samplers.NSGAIISampler(population_size=population, seed=seed)
    raise ValueError(f"no Optuna sampler is called {experiment.sampler!r}")


class OptunaProposer:
    """Asks a batch at a time, and tells a batch only when all of it is known."""

    def __init__(self, suite: Suite, done: Sequence[Trial]) -> None:
        self._experiment = experiment = suite.experiment
        self._workloads = {name: batches[0] for name, batches in suite.workloads.items()}
        self._batch_size = batch_size_of(experiment)
        self._axes = {key: _index_distribution(key, len(experiment.space[key])) for key in sorted(experiment.space)}
        self._index_of = {key: {value: i for i, value in enumerate(axis)} for key, axis in experiment.space.items()}
        self._asked: deque[optuna.Trial] = deque()
        self._proposed: list[Point] = []
        self._told = len(done) - len(done) % self._batch_size
        self._untold = list(done[self._told :])
        with _quietly():
            self._study = optuna.create_study(directions=["minimize"] * len(experiment.minimize))
            self._renew_sampler()
            for start in range(0, self._told, self._batch_size):
                batch = done[start : start + self._batch_size]
                for asked, trial in zip(list(map(self._ask_again, batch)), batch, strict=True):
                    self._tell(asked, trial.outcome)

    def ask(self) -> list[Point]:
        self._renew_sampler()
        space = self._experiment.space
        with _quietly(), _one_torch_thread() if self._experiment.sampler == "gp" else nullcontext():
            # A batch that was cut short is asked from its start: later points depend on the earlier ones.
            for _ in range(min(self._batch_size, self._experiment.trials - self._told)):
                self._asked.append(self._study.ask(self._axes))
        points = [tuple((key, space[key][asked.params[key]]) for key in self._axes) for asked in self._asked]
        self._proposed = points
        return points[len(self._untold) :]

    def tell(self, trial: Trial) -> None:
        self._untold.append(trial)
        if len(self._untold) == self._batch_size:
            with _quietly():
                for untold, proposed in zip(self._untold, self._proposed, strict=True):
                    asked = self._asked.popleft()
                    if proposed != untold.point:  # The batch was begun under another version of a library.
                        self._study.tell(asked, state=optuna.trial.TrialState.FAIL)
                        asked = self._ask_again(untold)
                    self._tell(asked, untold.outcome)
            self._told += self._batch_size
            self._untold.clear()

    def _renew_sampler(self) -> None:
        seed = draw(self._experiment.seed, self._told, 2**32)
        self._study.sampler = make_sampler(self._experiment, self._workloads, seed)

    def _ask_again(self, trial: Trial) -> optuna.Trial:
        """Enters a recorded trial's point, without sampling."""
        self._study.enqueue_trial({key: self._index_of[key][value] for key, value in trial.point})
        asked = self._study.ask(self._axes)
        if isinstance(sampler := self._study.sampler, optuna.samplers.BaseGASampler):
            # A genetic sampler notes in the study which generation a trial is of, and who its parents are.
            running = self._study.get_trials(deepcopy=False)[-1]
            sampler.get_parent_population(self._study, sampler.get_trial_generation(self._study, running))
        return asked

    def _tell(self, asked: optuna.Trial, outcome: Outcome) -> None:
        for metric, limit in self._experiment.limits.items():
            asked.set_constraint(metric, _log(outcome.value(metric)) - _log(limit))
        if served := [model for model in self._experiment.models if model.requests_per_s]:
            load = sum((model.requests_per_s or 0) * outcome.value(f"{model.name}.latency_s") for model in served)
            asked.set_user_attr("load", _log(load))
        values = [_log(outcome.value(metric)) for metric in self._experiment.minimize]
        self._study.tell(asked, values if outcome.state == State.COMPLETE else [math.inf] * len(values))


def to_optuna(experiment: Experiment, trials: Sequence[Trial]) -> optuna.Study:
    """A study in memory with the real parameters and metrics, for Optuna's plots and importances."""
    axes = {key: _value_distribution(key, values) for key, values in experiment.space.items()}
    with _quietly():
        study = optuna.create_study(study_name=experiment.name, directions=["minimize"] * len(experiment.minimize))
        study.set_metric_names(list(experiment.minimize))
        for trial in trials:
            outcome = trial.outcome
            complete = outcome.state == State.COMPLETE
            frozen = optuna.trial.create_trial(
                state=optuna.trial.TrialState.COMPLETE if complete else optuna.trial.TrialState.FAIL,
                values=[outcome.value(metric) for metric in experiment.minimize] if complete else None,
                params=dict(trial.point),
                distributions=axes,
                user_attrs={"state": str(outcome.state), "reason": outcome.reason, **outcome.metrics},
                constraints={metric: outcome.value(metric) - limit for metric, limit in experiment.limits.items()},
            )
            study.add_trial(frozen)
    return study


def _index_distribution(key: str, values: int) -> BaseDistribution:
    ordered = KEYS[key].type in (int, float)
    return IntDistribution(0, values - 1) if ordered else CategoricalDistribution(range(values))


def _value_distribution(key: str, values: Sequence[Any]) -> BaseDistribution:
    if KEYS[key].type not in (int, float) or None in values:
        return CategoricalDistribution(values)
    low, high = min(values), max(values)
    return (IntDistribution if KEYS[key].type is int else FloatDistribution)(low, high, log=0 < low * 8 <= high)


def _log(value: float) -> float:
    return math.log(max(value, sys.float_info.min))


@contextmanager
def _quietly() -> Iterator[None]:
    """Optuna logs every trial, and warns of the infinities that it is told on purpose."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        optuna.logging.set_verbosity(verbosity)


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """The Gaussian process runs on torch, whose sums round differently with the number of threads."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
