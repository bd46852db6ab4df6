"""The best that any feasible design of a box could score."""

from collections.abc import Hashable

import numpy as np

from compiler.preparation import target_of
from dse.axes import Design
from dse.expressions.tree import names_in
from dse.study.evaluation import Suite
from dse.study.languages import request_of
from dse.study.search.proof.boxes import Boxes, best_machines
from dse.study.search.proof.figures import BoxFigures
from dse.study.search.proof.intervals import Interval
from dse.study.search.proof.models import COUNTS, Least, may_fit, of_language, of_workload
from simulator.errors import InputError

# A design that is slow enough draws as little power as one likes. So where power counts, the latency's range is cut
# at these multiples of its bound, and each slice has a score of its own.
SLOWDOWNS = np.concatenate([1.01 ** np.arange(20), 1.22 * 1.03 ** np.arange(17), 2 * 1.15 ** np.arange(12), [np.inf]])
MOST_SLICED_MODELS = 4
_POWERS = ("power_w", "peak_power_w")
_NOTHING_KNOWN = Least(0.0, dict.fromkeys(COUNTS, 0.0), 0.0, {})


class Scorer:
    def __init__(self, suite: Suite, boxes: Boxes, most_variants: int) -> None:
        """Preparing a model takes as long as many trials. Past `most_variants` of each, nothing is known of it."""
        self._suite, self._boxes, self._most_variants = suite, boxes, most_variants
        self._variants: dict[str, set[Hashable]] = {model.name: set() for model in suite.experiment.models}
        self.ran_out_of_variants = False
        question, models = suite.experiment.question, len(self._variants)
        self._objectives = [(question.tree(metric), sign) for metric, sign in question.objectives]
        names = names_in(*(tree for tree, _ in self._objectives), *(each.tree for each in question.constraints))
        self._slowdowns = [Interval(1.0, np.inf)] * models
        if models <= MOST_SLICED_MODELS and any(name.name in _POWERS for name in names):
            # [slice, 1]. In each, one model is the furthest from its bound, and the others are anywhere up to as far.
            low, high = (np.tile(ends, models)[:, None] for ends in (SLOWDOWNS[:-1], SLOWDOWNS[1:]))
            furthest = np.repeat(np.arange(models), len(SLOWDOWNS) - 1)[:, None]
            self._slowdowns = [Interval(np.where(furthest == index, low, 1.0), high) for index in range(models)]

    def scores(self, boxes: np.ndarray) -> np.ndarray:
        """[box, objective], signed so that less is better. Infinite for a box that has no feasible design."""
        scores = np.full((len(boxes), len(self._objectives)), -np.inf)
        bounded = np.flatnonzero(self._boxes.has_bounds(boxes))
        for indices, design in self._boxes.groups(boxes[bounded]):
            scores[bounded[indices]] = self._of_group(design, len(indices)).T
        return scores

    def figures(self, design: Design, count: int) -> tuple[BoxFigures, np.ndarray]:
        """Of `count` boxes, and whether each may hold a design that can be built and that its models fit."""
        figures = BoxFigures(self._suite.experiment, design)
        may_run = np.ones(count, bool) & figures.may_be_met()
        if not may_run.any():
            return figures, may_run
        machines = best_machines(design.hardware, count)
        machines["sram_bytes"][~may_run] = machines["resident_limit_bytes"][~may_run] = -1  # No plan is then tried.
        for model, slowdown in zip(design.models, self._slowdowns, strict=True):
            least, exact = self._of_model(design, model.name, machines)
            figures.add_model(model.name, least, exact, slowdown)
            may_run &= (least.cycles < np.inf) & may_fit(least.stored_bytes, design.hardware)
        if len(self._suite.rates) > 1:
            may_run &= may_fit(figures.shared_stored_bytes(), design.hardware)
        return figures, may_run

    def _of_group(self, design: Design, count: int) -> np.ndarray:
        figures, may_run = self.figures(design, count)
        if not may_run.any():
            return np.full((len(self._objectives), count), np.inf)
        may_be_met, scores = may_run & figures.may_be_met(), []
        for tree, sign in self._objectives:
            value = figures.of(tree)
            least = np.where(may_be_met, value.low if sign > 0 else -value.high, np.inf)
            scores.append(np.where(np.isnan(least), -np.inf, least).reshape(-1, count).min(axis=0))
        return np.array(scores)

    def _of_model(self, design: Design, name: str, machines: np.ndarray) -> tuple[Least, dict[str, float]]:
        """With the figures that are the same on every design."""
        suite, model, hardware = self._suite, design.model(name), design.hardware_for(name)
        if model.generates:
            request = request_of(suite.experiment, model)
            language = suite.languages_of(design)[name].model
            variant: Hashable = (id(language), *(() if request.batching else request[:3]))
            exact = {} if request.batching else {"batch": float(request.batch)}
        else:
            workload = suite.workloads[variant := suite.workload_names(design)[name]][0]
            exact = {"batch": float(workload.batch), "macs": float(workload.macs)}
        prepared, variant = self._variants[name], (variant, target_of(hardware))
        if variant not in prepared and len(prepared) >= self._most_variants:
            self.ran_out_of_variants = True
            return _NOTHING_KNOWN, exact
        prepared.add(variant)
        try:
            if model.generates:
                return of_language(language, request, hardware, machines), exact
            return of_workload(workload, hardware, machines), exact
        except InputError:  # The compiler refuses this model, and its trials will say why.
            return _NOTHING_KNOWN, exact
