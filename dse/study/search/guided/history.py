"""An Optuna study's finished trials as arrays. Reading them anew for each batch would take longer than the batch."""

import math
from collections.abc import Sequence

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from dse.experiment import Experiment
from dse.study.search.guided.designs import Designs
from dse.study.search.guided.priors import LOAD, TINY


class History:
    """It depends on the trials alone, and not on how many were read at a time."""

    def __init__(self, experiment: Experiment, designs: Designs, metrics: list[str]) -> None:
        self._experiment, self._designs, self._metrics = experiment, designs, metrics
        self._read = 0
        self.seen: set[int] = set()  # The designs' ids.
        self._rows = np.empty((64, len(designs.keys)), np.int64)
        self._logs = np.empty((64, len(metrics)))
        self._violation = np.empty(64)
        self._objectives = [metrics.index(metric) for metric in experiment.minimize]
        self.front = np.empty(0, np.int64)  # Indices of feasible designs; among equals, that of the smallest.

    @property
    def rows(self) -> np.ndarray:
        """Each design once, in the order tried."""
        return self._rows[: len(self.seen)]

    @property
    def violation(self) -> np.ndarray:
        """The logarithms of the factors by which each design breaks limits, summed; infinite if it cannot run."""
        return self._violation[: len(self.seen)]

    def objectives(self, indices: np.ndarray) -> np.ndarray:
        return self._logs[indices][:, self._objectives]

    def logs(self, metric: str) -> np.ndarray:
        """Infinite where unknown."""
        return self._logs[: len(self.seen), self._metrics.index(metric)]

    def read(self, trials: Sequence[FrozenTrial]) -> np.ndarray:
        """Takes in the new trials up to the first that has not finished. Gives the designs from there on."""
        while self._read < len(trials) and trials[self._read].state.is_finished():
            if trials[self._read].state == TrialState.COMPLETE:
                self._add(trials[self._read])
            self._read += 1
        later = [self._row(trial) for trial in trials[self._read :] if len(trial.params) == len(self._designs.keys)]
        return np.array(later, np.int64).reshape(len(later), len(self._designs.keys))

    def _row(self, trial: FrozenTrial) -> list[int]:
        return [trial.params[key] for key in self._designs.keys]

    def _add(self, trial: FrozenTrial) -> None:
        index, row = len(self.seen), np.array([self._row(trial)], np.int64)
        self.seen.add(self._designs.ids(row).item())
        if len(self.seen) == index:
            return
        if index == len(self._rows):
            self._rows, self._logs, self._violation = map(_doubled, (self._rows, self._logs, self._violation))
        constraints, limits = trial.constraints, self._experiment.limits
        logs = {metric: constraints[metric] + math.log(max(limit, TINY)) for metric, limit in limits.items()}
        logs |= zip(self._experiment.minimize, trial.values, strict=True)
        logs[LOAD] = trial.user_attrs.get(LOAD, math.inf)
        logs["area_mm2"] = math.log(max(self._designs.area_mm2(row).item(), TINY))
        self._rows[index], self._logs[index] = row, [max(logs[metric], math.log(TINY)) for metric in self._metrics]
        ran = math.isfinite(trial.values[0])
        self._violation[index] = sum(max(value, 0) for value in constraints.values()) if ran else math.inf
        if self._violation[index] == 0:
            self._offer_to_front(index)

    def _offer_to_front(self, index: int) -> None:
        front, new = self.objectives(self.front), self._logs[index, self._objectives]
        areas = self.logs("area_mm2")
        as_good, no_better = (front <= new).all(axis=1), (front >= new).all(axis=1)
        if not (as_good & (~no_better | (areas[self.front] <= areas[index]))).any():
            self.front = np.append(self.front[~no_better], index)


def _doubled(table: np.ndarray) -> np.ndarray:
    return np.concatenate([table, table])
