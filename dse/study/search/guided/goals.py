"""The question as the sampler sees it: trees over what is known beforehand and over figures that it has to learn."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dse.experiment import Experiment
from dse.expressions.margins import HUGE, TINY, margin_of
from dse.expressions.tree import Call, Constant, Name, Tree, evaluate, interval, names_in
from dse.metrics import METRICS

AREA = Name("area_mm2")
LOAD = Name("#load")  # The share of the chip's time that the requests would need if none were batched.
COUNTED = ("batch", "macs", "fits")  # The workload alone tells these.
# No design does better in these than its roofline, unless they are of a model that is served by token.
BOUNDED = ("latency_s", "cycles", "fps", "utilization", "p99_latency_s", "ttft_s", "tpot_s", "tokens_per_s")
WORST = 1e3  # On a warped scale.


@dataclass(frozen=True)
class Warp:
    """The scale on which a figure is learned or compared, and on which less is better.

    It is logarithmic. For a figure that may have either sign it is linear within `linear_within` of zero.
    """

    direction: int = 1
    sign: int = 1  # Of the figure.
    linear_within: float | None = None

    def __call__(self, values: Any) -> Any:
        if self.linear_within:
            return self.direction * np.arcsinh(np.clip(values / self.linear_within, -HUGE, HUGE))
        return self.direction * self.sign * np.log(np.minimum(np.maximum(self.sign * values, TINY), HUGE))

    def back(self, warped: Any) -> Any:
        warped = np.clip(self.direction * self.sign * warped, -600, 600)
        return self.linear_within * np.sinh(warped) if self.linear_within else self.sign * np.exp(warped)


class Goal(NamedTuple):
    """An objective, or the margin of a constraint."""

    tree: Tree
    warp: Callable[[Any], Any]

    def at(self, values: Mapping[Name, Any]) -> np.ndarray:
        """The worst where it has no value."""
        return np.maximum(np.fmin(self.warp(evaluate(self.tree, values.__getitem__)), WORST), -WORST)


class Goals:
    """`typical` gives a tree's rough values on some designs of the space."""

    def __init__(self, experiment: Experiment, typical: Callable[[Tree], np.ndarray]) -> None:
        self._question = question = experiment.question
        self.known: dict[Name, Tree] = {AREA: AREA}

        def warp_of(tree: Tree, direction: int) -> Warp:
            low, high = question.range_of(tree)
            if low >= 0 or high <= 0:
                return Warp(direction, 1 if low >= 0 else -1)
            sizes = np.abs(typical(tree))
            sizes = sizes[sizes > 0]
            return Warp(direction, 1, float(np.quantile(sizes, 0.25)) if len(sizes) else 1.0)

        trees = [(question.tree(metric), sign) for metric, sign in question.objectives]
        self.objectives = [Goal(self._split(tree), warp_of(tree, sign)) for tree, sign in trees]
        # No candidate breaks a constraint on hardware.
        simulated = [each.tree for each in question.constraints if not each.on_hardware]
        self.margins = [Goal(self._split(margin_of(tree)), np.asarray) for tree in simulated]
        names = names_in(*(goal.tree for goal in (*self.objectives, *self.margins)))
        self.learned = {LOAD: Warp()} if experiment.has_rates else {}
        for name in (name for name in names if name not in self.known):
            is_rate = name.name in METRICS and METRICS[name.name].more_is_better
            self.learned[name] = warp_of(name, -1 if is_rate else 1)
        self.trees: dict[Name, Tree] = self.known | {name: name for name in self.learned}
        self.is_steady = all(model.arrivals == "periodic" for model in experiment.models if model.stream_per_s)
        by_token = {model.name for model in experiment.models if model.is_served_by_token}
        estimated = {name for name in self.learned if name.owner in by_token or (by_token and not name.owner)}
        self.bounded = {LOAD, *(name for name in self.learned.keys() - estimated if name.name in BOUNDED)}
        self.tails = {name for name in self.bounded if name.name == "p99_latency_s"}  # Of streams, which queue.

    def least(self, goal: Goal, known: Mapping[Name, np.ndarray], floors: Mapping[Name, np.ndarray]) -> np.ndarray:
        """A goal's lower bound, from the warped lower bounds of the figures that are learned."""
        intervals = {name: (known[name], known[name]) for name in self.known}
        for name, floor in floors.items():
            best, worst = self.learned[name].back(floor), self.learned[name].back(WORST)
            intervals[name] = np.minimum(best, worst), np.maximum(best, worst)
        least = np.minimum(*map(goal.warp, interval(goal.tree, intervals.__getitem__))).clip(-WORST, WORST)
        return np.broadcast_to(least, len(known[AREA]))

    def at_best(self, priors: Mapping[Name, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """By the roofline alone: [design, objective] lower bounds, and whether each design may meet the constraints."""
        count = len(priors[AREA])
        floors = {
            name: np.nan_to_num(warp(priors[name])) if name in self.bounded else np.full(count, -WORST)
            for name, warp in self.learned.items()
        }
        may_be_feasible = np.ones(count, bool)
        for margin in self.margins:
            may_be_feasible &= self.least(margin, priors, floors) <= 0
        return np.column_stack([self.least(goal, priors, floors) for goal in self.objectives]), may_be_feasible

    def _split(self, tree: Tree) -> Tree:
        """With a name of its own for each largest part that needs no simulation."""
        names = self._question.names
        if isinstance(tree, Constant):
            return tree
        if not any(names.is_simulated(name) and name.name not in COUNTED for name in names_in(tree)):
            self.known[name := Name(f"#{len(self.known)}")] = tree
            return name
        return Call(tree.op, tuple(map(self._split, tree.args))) if isinstance(tree, Call) else tree
