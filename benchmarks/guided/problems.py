"""Questions about the enumerated spaces, and one timed search for an answer."""

import dataclasses
import functools
import gc
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchmarks.enumerated_spaces import CORES, EXPERIMENTS, FINE_STEPS, SMALL_SRAM, EnumeratedSpace, enumerate_space
from benchmarks.questions.cases import CASES
from compiler.roofline import Roofline
from dse.experiment import Experiment
from dse.study.evaluation import Suite
from dse.study.objectives import pareto_front
from dse.study.search.loop import search

TOLERANCE = 0.01
WITH_AREA, WITH_ENERGY = ("latency_s", "area_mm2"), ("latency_s", "energy_j")

Goal = Callable[[Sequence[float]], bool]  # Told the objectives of each feasible trial; true once the mark is reached.


class Run(NamedTuple):
    needed: float  # The trials up to the first that reached the mark; infinite if none did.
    trials: int
    proposing_s: float  # CPU time, from the roofline's tables to Optuna's last `tell`.
    simulating_s: float  # What the new designs took when the space was enumerated.


@dataclasses.dataclass
class Problem:
    name: str
    space: EnumeratedSpace
    changes: dict[str, Any] = dataclasses.field(default_factory=dict)  # To the space's own question.

    @functools.cached_property
    def feasible(self) -> np.ndarray:
        """[design, objective], signed so that less is better."""
        question = self._experiment().question
        return np.array([question.scores(each) for each in self.space.outcomes.values() if question.is_met(each)])

    @functools.cached_property
    def front(self) -> np.ndarray:
        return self.feasible[pareto_front(self.feasible.tolist())]

    def goal(self, scale: Callable[[np.ndarray], np.ndarray] = np.log) -> Goal:
        """Within 1% of the optimum, or of the hypervolume of the front on this scale."""
        if self.front.shape[1] > 1:
            return _near_front(self.front, scale)
        return lambda values: values[0] <= self.front.item() + TOLERANCE * abs(self.front.item())

    def run(self, goal: Goal, least_trials: int = 0, patience_s: float = math.inf, **changes: Any) -> Run:
        """A search through the loop that `dse run` uses, until the goal is reached or the patience is spent."""
        experiment, space = self._experiment(**changes), self.space
        for workload, *_ in space.suite.workloads.values():  # Each run pays for its own roofline.
            for key in [key for key, value in workload.compiler_cache.items() if isinstance(value, Roofline)]:
                del workload.compiler_cache[key]
        question, needed = experiment.question, math.inf
        space.charged_s, space.spent_s, searching_s, start = 0.0, 0.0, 0.0, time.process_time()
        for trial in search(Suite(experiment, space.suite.workloads), space.evaluate):
            searching_s += time.process_time() - start
            if needed == math.inf and question.is_met(trial.outcome) and goal(question.scores(trial.outcome)):
                needed = trial.number + 1
            if trial.number + 1 >= max(needed, least_trials) or searching_s - space.spent_s > patience_s:
                break
            start = time.process_time()
        return Run(needed, trial.number + 1, searching_s - space.spent_s, space.charged_s)

    def _experiment(self, **changes: Any) -> Experiment:
        changes = {"batch_size": None, **self.changes, **changes}
        return dataclasses.replace(self.space.suite.experiment, **changes)


def problems(names: Sequence[str] = ()) -> Iterator[Problem]:
    """Those of the spaces and cases that are named, or all."""
    edge, shape, datacenter = EXPERIMENTS
    asked = [(edge, 0.8), (shape, 0.4), (datacenter, 40.0), (CORES, 0.6), (SMALL_SRAM, 0.3), (FINE_STEPS, 0.5)]
    for experiment, power_w in [*asked, *((case.experiment(), None) for case in CASES)]:
        if names and experiment.name not in names:
            continue
        name, space = experiment.name, enumerate_space(experiment)
        gc.freeze()  # No study holds so many outcomes, so the collector's time on them is not the sampler's.
        yield Problem(name, space)
        if power_w:
            yield Problem(f"{name}, {power_w:g} W", space, {"limits": {**experiment.limits, "power_w": power_w}})
            yield Problem(f"{name}, front with area", space, {"minimize": WITH_AREA})
            yield Problem(f"{name}, front with energy", space, {"minimize": WITH_ENERGY})


def _hypervolume(points: np.ndarray) -> float:
    """The area between points of two objectives and (1.1, 1.1)."""
    first, second = points[np.argsort(points[:, 0])].clip(max=1.1).T
    return float((np.diff(first, append=1.1) * (1.1 - np.minimum.accumulate(second))).sum())


def _near_front(front: np.ndarray, scale: Callable[[np.ndarray], np.ndarray]) -> Goal:
    """Each objective is put on the scale, and then from 0 to 1 over the true front."""
    low, span, found = scale(front).min(axis=0), np.ptp(scale(front), axis=0).clip(1e-30), list[Sequence[float]]()
    mark = (1 - TOLERANCE) * _hypervolume((scale(front) - low) / span)

    def goal(values: Sequence[float]) -> bool:
        found.append(values)
        return _hypervolume((scale(np.array(found)) - low) / span) >= mark

    return goal
