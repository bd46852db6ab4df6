"""Optuna: the samplers that learn from outcomes, and a finished study as an `optuna.Study`.

What a sampler sees:
- a parameter for each axis: the index of its value, as an integer where the values are numbers, else as a category;
- as values, the logarithms of the objectives, negated where they are maximized;
- for each constraint its violation, such as log(value / limit), so that at most 0 is feasible;
- infinity for the values of a trial that is infeasible or failed, and for a constraint that is unknown;
- the attribute "figures": the objectives and the simulated figures that the question is made of, where they are known,
  with "#load", the sum of rate times latency, and "#served", whether the design kept up with that.

A design that a constraint on hardware rules out is not tried: the nearest one that is allowed takes its place.

Each batch gets a new sampler, seeded from the experiment's seed and the number of the batch's first trial. So a
sampler carries no state but the trials, and a resumed study goes on exactly as an unbroken one without sampling again.
"""

import math
import warnings
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection

from dse.axes import Linked, Point, is_numeric
from dse.experiment import Experiment
from dse.expressions.margins import TINY
from dse.question import Constraint
from dse.study.evaluation import Outcome, State, Suite, Trial
from dse.study.provenance import batch_size_of
from dse.study.space import draw

SMALLEST_POPULATION = 24


def make_sampler(suite: Suite, seed: int) -> optuna.samplers.BaseSampler:
    """The sampler of one batch."""
    experiment = suite.experiment
    match experiment.sampler:
        case "auto":
            from dse.study.search.guided.sampler import GuidedSampler

            return GuidedSampler(suite, seed)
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
        self._suite, self._rates = suite, suite.rates
        self._batch_size = batch_size_of(experiment)
        self._axes = {key: _index_distribution(experiment.space[key]) for key in sorted(experiment.space)}
        self._index_of = {key: {value: i for i, value in enumerate(axis)} for key, axis in experiment.space.items()}
        self._asked: deque[optuna.Trial] = deque()
        self._proposed: list[Point] = []
        self._told = len(done) - len(done) % self._batch_size
        self._untold = list(done[self._told :])
        with _quietly():
            self._study = optuna.create_study(directions=["minimize"] * len(experiment.question.objectives))
            self._renew_sampler()
            for start in range(0, self._told, self._batch_size):
                batch = done[start : start + self._batch_size]
                for asked, trial in zip([self._ask_for(each.point) for each in batch], batch, strict=True):
                    self._tell(asked, trial.outcome)

    def ask(self, wanted: Sequence[Point] = ()) -> list[Point]:
        """The batch starts with the untried points `wanted`, which must be the same when it is asked again."""
        self._renew_sampler()
        space, count = self._experiment.space, min(self._batch_size, self._experiment.trials - self._told)
        with _quietly(), _one_torch_thread() if self._experiment.sampler == "gp" else nullcontext():
            # A batch that was cut short is asked from its start: later points depend on the earlier ones.
            self._asked.extend(map(self._ask_for, wanted[:count]))
            self._asked.extend(self._study.ask(self._axes) for _ in range(count - len(self._asked)))
        params = [asked.params for asked in self._asked]  # Each reading makes a copy.
        points = [tuple((key, space[key][indices[key]]) for key in self._axes) for indices in params]
        self._proposed = points
        if (designs := self._experiment.designs).exclusions:
            rows = designs.rows(points)
            breaches = zip(points, rows, designs.exclusion(rows), strict=True)
            points = [
                designs.point(designs.nearest_allowed(row)) if breach else point for point, row, breach in breaches
            ]
        return points[len(self._untold) :]

    def tell(self, trial: Trial) -> None:
        self._untold.append(trial)
        if len(self._untold) == self._batch_size:
            with _quietly():
                # Where a design was replaced, or the batch was begun under another version of a library, the whole
                # batch is entered again, in the order in which a resumed study enters it.
                is_as_asked = self._proposed == [untold.point for untold in self._untold]
                asked = list(self._asked)
                self._asked.clear()
                if not is_as_asked:
                    for unused in asked:
                        self._study.tell(unused, state=optuna.trial.TrialState.FAIL)
                    asked = [self._ask_for(untold.point) for untold in self._untold]
                for each, untold in zip(asked, self._untold, strict=True):
                    self._tell(each, untold.outcome)
            self._told += self._batch_size
            self._untold.clear()

    def _renew_sampler(self) -> None:
        seed = draw(self._experiment.seed, self._told, 2**32)
        self._study.sampler = make_sampler(self._suite, seed)

    def _ask_for(self, point: Point) -> optuna.Trial:
        """Enters a point without sampling."""
        self._study.enqueue_trial({key: self._index_of[key][value] for key, value in point})
        asked = self._study.ask(self._axes)
        if isinstance(sampler := self._study.sampler, optuna.samplers.BaseGASampler):
            # A genetic sampler notes in the study which generation a trial is of, and who its parents are.
            running = self._study.get_trials(deepcopy=False)[-1]
            sampler.get_parent_population(self._study, sampler.get_trial_generation(self._study, running))
        return asked

    def _tell(self, asked: optuna.Trial, outcome: Outcome) -> None:
        experiment, question = self._experiment, self._experiment.question
        for number, constraint in enumerate(question.constraints):
            asked.set_constraint(str(number), constraint.violation(outcome))
        if experiment.sampler == "auto":
            figures = {metric: outcome.value(metric, math.nan) for metric in ("area_mm2", *question.trees)}
            own = {name: outcome.pairs[name].figures for name in self._rates}
            load = sum(
                self._rates[name] * each["batch"] / each["fps"] if each else math.nan for name, each in own.items()
            )
            served = bool(outcome.served and outcome.served.figures)
            asked.set_user_attr("figures", figures | {"#load": load, "#served": served})
        values = [sign * _log(outcome.value(metric)) for metric, sign in question.objectives]
        self._study.tell(asked, values if outcome.state == State.COMPLETE else [math.inf] * len(values))


def to_optuna(experiment: Experiment, trials: Sequence[Trial]) -> optuna.Study:
    """A study in memory with the real parameters and metrics, for Optuna's plots and importances."""
    axes = {key: _value_distribution(values) for key, values in experiment.space.items()}
    objectives = experiment.question.objectives
    with _quietly():
        directions = [StudyDirection.MAXIMIZE if each.maximized else StudyDirection.MINIMIZE for each in objectives]
        study = optuna.create_study(study_name=experiment.name, directions=directions)
        study.set_metric_names([each.metric for each in objectives])
        for trial in trials:
            outcome = trial.outcome
            complete = outcome.state == State.COMPLETE
            frozen = optuna.trial.create_trial(
                state=optuna.trial.TrialState.COMPLETE if complete else optuna.trial.TrialState.FAIL,
                values=[outcome.value(each.metric) for each in objectives] if complete else None,
                params={key: _choice(value) for key, value in trial.point},
                distributions=axes,
                user_attrs={"state": str(outcome.state), "reason": outcome.reason, **outcome.metrics},
                constraints=dict(_shown(each, outcome) for each in experiment.question.constraints),
            )
            study.add_trial(frozen)
    return study


def _shown(constraint: Constraint, outcome: Outcome) -> tuple[str, float]:
    if constraint.origin[0] == "limits":
        return constraint.metric, outcome.value(constraint.metric) - constraint.limit_at(outcome)
    return constraint.text, constraint.violation(outcome)


def _index_distribution(axis: Sequence[Any]) -> BaseDistribution:
    return IntDistribution(0, len(axis) - 1) if is_numeric(axis) else CategoricalDistribution(range(len(axis)))


def _value_distribution(axis: Sequence[Any]) -> BaseDistribution:
    if not is_numeric(axis):
        return CategoricalDistribution(list(map(_choice, axis)))
    low, high, is_whole = min(axis), max(axis), all(isinstance(value, int) for value in axis)
    return (IntDistribution if is_whole else FloatDistribution)(low, high, log=0 < low * 8 <= high)


def _choice(value: Any) -> Any:
    return str(value) if isinstance(value, Linked) else value


def _log(value: float) -> float:
    """Of a positive value. It goes on rising through the negative ones, which an expression may have."""
    size = math.log(max(abs(value), TINY))
    return size if value >= 0 else 2 * math.log(TINY) - size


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
