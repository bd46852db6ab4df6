"""An Optuna study's finished trials as arrays. Reading them anew for each batch would take longer than the batch."""

import math
from collections.abc import Sequence

import numpy as np
from optuna.trial import FrozenTrial, TrialState

from dse.designs import Designs
from dse.experiment import Experiment
from dse.expressions.tree import Name
from dse.study.search.guided.goals import Goals


class History:
    """It depends on the trials alone, and not on how many were read at a time."""

    def __init__(self, experiment: Experiment, designs: Designs, goals: Goals) -> None:
        self._designs, self._learned = designs, list(goals.learned)
        # The columns of `_warped`: the figures that are learned, and then the objectives.
        self._columns = [(str(name), warp) for name, warp in goals.learned.items()] + [
            (metric, goal.warp)
            for (metric, _), goal in zip(experiment.question.objectives, goals.objectives, strict=True)
        ]
        self._read = 0
        self.seen: set[int] = set()  # The designs' ids.
        self._rows = np.empty((64, len(designs.keys)), np.int64)
        self._warped = np.empty((64, len(self._columns)))
        self._violation, self._areas_mm2, self._was_served = np.empty(64), np.empty(64), np.empty(64, bool)
        self.front = np.empty(0, np.int64)  # Indices of feasible designs; among equals, that of the smallest.

    @property
    def rows(self) -> np.ndarray:
        """Each design once, in the order tried."""
        return self._rows[: len(self.seen)]

    @property
    def violation(self) -> np.ndarray:
        """The logarithms of the factors by which each design breaks constraints, summed; infinite if it cannot run."""
        return self._violation[: len(self.seen)]

    @property
    def was_served(self) -> np.ndarray:
        return self._was_served[: len(self.seen)]

    def objectives(self, indices: np.ndarray) -> np.ndarray:
        return self._warped[indices, len(self._learned) :]

    def warped(self, name: Name) -> np.ndarray:
        """Of a figure that is learned; NaN where unknown."""
        return self._warped[: len(self.seen), self._learned.index(name)]

    def read(self, trials: Sequence[FrozenTrial]) -> np.ndarray:
        """Takes in the new trials up to the first that has not finished. Gives the designs from there on."""
        start = self._read
        while self._read < len(trials) and trials[self._read].state.is_finished():
            self._read += 1
        self._add([trial for trial in trials[start : self._read] if trial.state == TrialState.COMPLETE])
        return self._rows_of([trial for trial in trials[self._read :] if len(trial.params) == len(self._designs.keys)])

    def _rows_of(self, trials: Sequence[FrozenTrial]) -> np.ndarray:
        keys = self._designs.keys
        return np.array([[trial.params[key] for key in keys] for trial in trials], np.int64).reshape(
            len(trials), len(keys)
        )

    def _add(self, trials: Sequence[FrozenTrial]) -> None:
        start, new = len(self.seen), []
        for trial, number in zip(trials, self._designs.ids(self._rows_of(trials)).tolist(), strict=True):
            if number not in self.seen:
                self.seen.add(number)
                new.append(trial)
        while len(self.seen) > len(self._rows):
            tables = (self._rows, self._warped, self._violation, self._areas_mm2, self._was_served)
            self._rows, self._warped, self._violation, self._areas_mm2, self._was_served = map(_doubled, tables)
        places, figures = slice(start, len(self.seen)), [trial.user_attrs["figures"] for trial in new]
        self._rows[places], self._violation[places] = self._rows_of(new), list(map(_violation_of, new))
        for column, (metric, warp) in enumerate(self._columns):
            self._warped[places, column] = warp(np.array([each[metric] for each in figures], float))
        self._areas_mm2[places] = [each["area_mm2"] for each in figures]
        self._was_served[places] = [each["#served"] for each in figures]
        for index in (start + np.flatnonzero(self._violation[places] == 0)).tolist():
            self._offer_to_front(index)

    def _offer_to_front(self, index: int) -> None:
        front, new = self.objectives(self.front), self._warped[index, len(self._learned) :]
        areas = self._areas_mm2
        as_good, no_better = (front <= new).all(axis=1), (front >= new).all(axis=1)
        if not (as_good & (~no_better | (areas[self.front] <= areas[index]))).any():
            self.front = np.append(self.front[~no_better], index)


def _violation_of(trial: FrozenTrial) -> float:
    return sum(max(value, 0) for value in trial.constraints.values()) if math.isfinite(trial.values[0]) else math.inf


def _doubled(table: np.ndarray) -> np.ndarray:
    return np.concatenate([table, table])
