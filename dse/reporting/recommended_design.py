"""The design that a report is about, and the designs around it."""

import contextlib
import math
from collections.abc import Iterable
from functools import cached_property

from dse.experiment import Experiment
from dse.metrics import bare
from dse.study import StudyError
from dse.study.evaluation import Evaluator, Outcome, State
from dse.study.provenance import build
from dse.study.storage.results import Study
from simulator.keys import Value
from simulator.report import Report

AREA = "area_mm2"

Setting = tuple[str, Value]


def shown_metrics(experiment: Experiment) -> list[str]:
    """The objectives, the limited metrics, and those that every design has."""
    return list(dict.fromkeys([*experiment.minimize, *experiment.limits, "latency_s", "energy_j", "power_w", AREA]))


def benefit_metrics(experiment: Experiment) -> list[str]:
    """What area is spent for: the other objectives or, if area is the only one, the limited metrics."""
    for metrics in (experiment.minimize, experiment.limits):
        if others := [metric for metric in metrics if bare(metric) != AREA]:
            return others
    return ["latency_s"]


def broken_limits(outcome: Outcome, experiment: Experiment) -> list[str]:
    return [metric for metric, limit in experiment.limits.items() if outcome.value(metric) > limit]


class RecommendedDesign:
    """A trial's design, simulated again for its layers. It is the best or, if none is feasible, the closest."""

    def __init__(self, study: Study, trial: int, evaluate: Evaluator | None = None) -> None:
        """`evaluate` simulates the designs around it; by default in this process."""
        self.study, self.experiment, self.trial = study, study.experiment, trial
        self.hardware = study.hardware(trial)
        self.point = dict(study.records[trial].point)
        self.outcome = study.evaluate(self.hardware)
        self._evaluate = evaluate
        recorded = study.records[trial].outcome.metrics
        self.is_stale = not all(math.isclose(self.outcome.value(metric), recorded[metric]) for metric in recorded)
        # Numbers from another version of the simulator must not be set against today's.
        comparable = not self.is_stale and self.experiment.resolved["versions"]["npu-dse"] == build()
        self._known = {trial.point: trial.outcome for trial in study.records} if comparable else {}

    def with_settings(self, settings: Iterable[Setting]) -> dict[Setting, Outcome]:
        """The design with each one key changed, simulated now unless a trial has done so."""
        points = {(key, value): tuple(sorted((self.point | {key: value}).items())) for key, value in settings}
        new = [point for point in dict.fromkeys(points.values()) if point not in self._known]
        if self._evaluate:
            with contextlib.suppress(StudyError):  # Without the workers, the rest is done here.
                self._known.update(zip(new, self._evaluate(new), strict=True))
        new = [point for point in new if point not in self._known]
        self._known.update(zip(new, self.study.suite.evaluate_points(new), strict=True))
        return {setting: self._known[point] for setting, point in points.items()}

    @cached_property
    def reports(self) -> dict[str, Report]:
        from compiler.pipeline import simulate

        runs = {name for name, pair in self.outcome.pairs.items() if pair.state == State.COMPLETE}
        return {name: simulate(model, self.hardware) for name, model in self.study.workloads.items() if name in runs}
