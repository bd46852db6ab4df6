"""The search loop. It knows neither how points are proposed nor where they are evaluated."""

import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice, tee
from typing import Protocol

from dse.experiment import Experiment
from dse.study import StudyError
from dse.study.evaluation import Evaluator, Outcome, State, Suite, Trial
from dse.study.space import Point, grid_points, random_points, size_of

SWEEPS = {"random": random_points, "grid": grid_points}
EARLY_TRIALS = 8


class Proposer(Protocol):
    def ask(self) -> Iterable[Point]:
        """The next points, as many as can be proposed without knowing their outcomes."""

    def tell(self, trial: Trial) -> None:
        """The outcome of the oldest point that has none yet."""


def search(suite: Suite, evaluate: Evaluator, done: Sequence[Trial] = ()) -> Iterator[Trial]:
    """The trials that follow those `done`, in order. They depend on nothing but the experiment and the outcomes."""
    number, goal = len(done), planned_trials(suite.experiment)
    known = {trial.point: trial.outcome for trial in done}
    proposer = _proposer_of(suite, done)
    while number < goal:
        for point, outcome in _evaluate_once(islice(proposer.ask(), goal - number), evaluate, known):
            trial = Trial(number, point, outcome, time.time_ns() // 1_000_000)
            proposer.tell(trial)
            yield trial
            number += 1
            if number == min(EARLY_TRIALS, goal) and all(seen.state == State.FAILED for seen in known.values()):
                raise StudyError(f"every trial failed, so the study stopped after {number}: {outcome.reason}")


def planned_trials(experiment: Experiment) -> int:
    return min(experiment.trials, size_of(experiment.space)) if experiment.sampler == "grid" else experiment.trials


def _evaluate_once(
    points: Iterable[Point], evaluate: Evaluator, known: dict[Point, Outcome]
) -> Iterator[tuple[Point, Outcome]]:
    """Each point with its outcome. The evaluator, which may read ahead, sees a point only the first time."""
    points, ahead = tee(points)
    sent: set[Point] = set()

    def new_points() -> Iterator[Point]:
        for point in ahead:
            if point not in known and point not in sent:
                sent.add(point)
                yield point

    outcomes = evaluate(new_points())
    for point in points:
        if point not in known:
            known[point] = next(outcomes)
        yield point, known[point]


def _proposer_of(suite: Suite, done: Sequence[Trial]) -> Proposer:
    experiment = suite.experiment
    if experiment.sampler in SWEEPS:
        return _Sweep(SWEEPS[experiment.sampler](experiment.space, experiment.seed, len(done)))
    from dse.study.search.optuna_samplers import OptunaProposer

    return OptunaProposer(suite, done)


class _Sweep:
    """Points that do not depend on outcomes, so that the workers never wait at the end of a batch."""

    def __init__(self, points: Iterator[Point]) -> None:
        self._points = points

    def ask(self) -> Iterable[Point]:
        return self._points

    def tell(self, trial: Trial) -> None:
        pass
