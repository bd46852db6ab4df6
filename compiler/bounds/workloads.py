"""The way into this stage: the bounds of a workload, with its tables kept for the next machines."""

from functools import cached_property

import numpy as np

from compiler.bounds.plans import PLAN_BOUNDS, bound_plans
from compiler.bounds.tables import BoundTables, Shapes, shapes_of, tabulate
from compiler.bounds.traffic import Rules, rules_of
from compiler.bounds.work import bound_work
from compiler.passes import Target
from compiler.preparation import summary_of
from compiler.scheduling.schedule_input import STREAMED
from compiler.workload import Workload


class Bounds:
    """Of a workload that is compiled with exactly one target's switches."""

    def __init__(self, workload: Workload, target: Target) -> None:
        self._model = summary_of(workload, target).schedule_input
        self._traffic = workload.compiler_cache.setdefault(Rules, {})
        self._tables: dict[Rules, BoundTables] = {}

    def of_plans(self, machines: np.ndarray) -> np.ndarray:
        """A PLAN_BOUNDS record for each machine, on one chip."""
        bounds, left = np.empty(len(machines), PLAN_BOUNDS), np.ones(len(machines), bool)
        every = rules_of(machines)
        while left.any():
            rules = Rules(*(column[left.argmax()].item() for column in every))
            if rules not in self._tables:
                self._tables[rules] = tabulate(self._model, self._shapes, rules, self._traffic.setdefault(rules, {}))
            alike = np.all([column == value for column, value in zip(every, rules, strict=True)], axis=0)
            bounds[alike] = bound_plans(self._model, self._shapes, self._tables[rules], machines[alike])
            left &= ~alike
        return bounds

    def of_work(self, machines: np.ndarray, repeats: np.ndarray | int = 1) -> np.ndarray:
        """A WORK_BOUNDS record for each machine. `repeats` is how often each layer runs."""
        return bound_work(self._model, self._shapes, machines, repeats)

    @cached_property
    def layer_bytes(self) -> np.ndarray:
        """What each layer moves under the plan without cascades that spares it the most."""
        model = self._model
        return model.least_bytes[model.kernel_of[: model.plain_plans, :, STREAMED]].min(axis=0)

    @cached_property
    def _shapes(self) -> Shapes:
        return shapes_of(self._model)


def bounds_of(workload: Workload, target: Target) -> Bounds:
    known, key = workload.compiler_cache, (Bounds, target)
    if key not in known:
        known[key] = Bounds(workload, target)
    return known[key]
