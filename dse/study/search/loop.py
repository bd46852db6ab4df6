"""The search loop. It knows neither how points are proposed nor where they are evaluated."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import compress, count, islice, tee
from typing import TYPE_CHECKING, Protocol

from dse.axes import Point
from dse.experiment import Experiment
from dse.study import StudyError
from dse.study.evaluation import Evaluator, Outcome, State, Suite, Trial
from dse.study.space import draw, grid_points, random_points

if TYPE_CHECKING:
    from dse.study.search.proof.prover import Prover

SWEEPS = {"random": random_points, "grid": grid_points}
EARLY_TRIALS = 8
SAMPLERS_FIRST_TRIALS = 16
SIFTED_AT_ONCE, FEWEST_KEPT = 1024, 16


class Proposer(Protocol):
    def ask(self, wanted: Sequence[Point] = ()) -> Iterable[Point]:
        """The next points, as many as can be proposed without knowing their outcomes. Those `wanted` come first."""

    def tell(self, trial: Trial) -> None:
        """The outcome of the oldest point that has none yet."""


def search(
    suite: Suite, evaluate: Evaluator, done: Sequence[Trial] = (), prover: "Prover | None" = None
) -> Iterator[Trial]:
    """The trials that follow those `done`, in order. They depend on nothing but the experiment and the outcomes.

    A `prover` must have been told those `done`, and is told the rest. Without one, a `stop_at_gap` gets its own.
    """
    number, goal = len(done), planned_trials(suite.experiment)
    known = {trial.point: trial.outcome for trial in done}
    proposer = _proposer_of(suite, done)
    if prover is None and suite.experiment.stop_at_gap is not None:
        from dse.study.search.proof.prover import Prover

        prover = Prover(suite, done)
    while number < goal and not (prover and prover.has_stopped):
        most, wanted = goal - number, []
        if prover and suite.experiment.stop_at_gap is not None:
            most = min(most, prover.batch_size - number % prover.batch_size)
            if suite.experiment.sampler == "auto" and not _is_samplers_turn(
                number // prover.batch_size, prover.batch_size
            ):
                wanted = prover.open_points
        for point, outcome in _evaluate_once(islice(proposer.ask(wanted), most), evaluate, known):
            trial = Trial(number, point, outcome, time.time_ns() // 1_000_000)
            proposer.tell(trial)
            yield trial
            if prover:
                prover.tell(trial)
            number += 1
            if number == min(EARLY_TRIALS, goal) and all(seen.state == State.FAILED for seen in known.values()):
                raise StudyError(f"every trial failed, so the study stopped after {number}: {outcome.reason}")


def planned_trials(experiment: Experiment) -> int:
    return (
        min(experiment.trials, experiment.designs.allowed_count) if experiment.sampler == "grid" else experiment.trials
    )


def _is_samplers_turn(batch: int, batch_size: int) -> bool:
    """The first batches look for a good design, and ever fewer of the later ones. The rest serve the proof."""
    return batch * batch_size < SAMPLERS_FIRST_TRIALS or math.isqrt(batch) ** 2 == batch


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
        if experiment.designs.exclusions:
            return _Sweep(islice(_allowed_points(experiment), len(done), None))
        return _Sweep(SWEEPS[experiment.sampler](experiment.space, experiment.seed, len(done)))
    from dse.study.search.optuna_samplers import OptunaProposer

    return OptunaProposer(suite, done)


def _allowed_points(experiment: Experiment) -> Iterator[Point]:
    """A sweep without the designs that the constraints on hardware rule out."""
    designs, points = experiment.designs, SWEEPS[experiment.sampler](experiment.space, experiment.seed, 0)
    for number in count():
        if not (chunk := list(islice(points, SIFTED_AT_ONCE))):
            return
        kept = list(compress(chunk, designs.exclusion(designs.rows(chunk)) == 0))
        yield from kept
        if experiment.sampler == "random" and len(kept) < FEWEST_KEPT:  # Drawing blindly could take for ever.
            places = (draw(experiment.seed, -1 - at, len(designs.allowed)) for at in count(number * SIFTED_AT_ONCE))
            yield from map(designs.point, designs.allowed[list(islice(places, SIFTED_AT_ONCE))])


class _Sweep:
    """Points that do not depend on outcomes, so that the workers never wait at the end of a batch."""

    def __init__(self, points: Iterator[Point]) -> None:
        self._points = points

    def ask(self, wanted: Sequence[Point] = ()) -> Iterable[Point]:
        return self._points

    def tell(self, trial: Trial) -> None:
        pass
