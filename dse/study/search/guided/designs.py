"""Many points of a space at once. A design is a row of indices, one for each axis in the order of their keys."""

import math
from collections.abc import Container, Iterator

import numpy as np

from dse.experiment import Experiment
from simulator.cost.area import area_mm2
from simulator.hardware import Hardware

MOST_LISTED = 1 << 15
FULL_SPAN = 16  # An axis whose values span at least this factor gets a coordinate from 0 to 1.
CATEGORY_DISTANCE = 0.6


class Designs:
    def __init__(self, experiment: Experiment) -> None:
        self.keys = sorted(experiment.space)
        self.axes = [experiment.space[key] for key in self.keys]
        self.lengths = np.array([len(axis) for axis in self.axes], np.int64)
        self.size = math.prod(map(len, self.axes))
        self.budget_mm2 = experiment.limits.get("area_mm2", math.inf)
        self._base = experiment.hardware
        self.values = [np.array(axis) for axis in self.axes]
        self.ordered = np.array([values.dtype.kind in "if" for values in self.values], bool)
        self._named = [axis for axis, values in enumerate(self.values) if values.dtype.kind not in "ifb"]
        self._coordinates = [_coordinates(values) for values in self.values]
        # Odd radices, so that in a space of more than 2^64 points the ids become a hash of all the axes.
        radices = [length | 1 for length in self.lengths.tolist()]
        self._strides = np.array([math.prod(radices[:axis]) % 2**64 for axis in range(len(radices))], np.uint64)
        self.smallest = np.zeros(len(self.keys), np.int64)
        self.takes_area = np.zeros(len(self.keys), bool)
        for axis in range(len(self.keys)):
            areas = self.area_mm2(self.along(self.smallest, axis))
            self.smallest[axis], self.takes_area[axis] = areas.argmin(), np.ptp(areas) > 0

    def ids(self, rows: np.ndarray) -> np.ndarray:
        return (rows.astype(np.uint64) * self._strides).sum(axis=1)

    def unseen(self, rows: np.ndarray, seen: Container[int] = ()) -> np.ndarray:
        """The first of each design that is not among the ids `seen`, in the order given."""
        ids = self.ids(rows)
        first = np.sort(np.unique(ids, return_index=True)[1])
        return rows[first[np.array([number not in seen for number in ids[first].tolist()], bool)]]

    def hardware(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Hardware]]:
        """The indices in `rows` that share their named choices, with a `Hardware` whose other axes are arrays."""
        choices = (rows[:, self._named] * self._strides[self._named].astype(np.int64)).sum(axis=1)
        for choice in np.unique(choices) if self._named else choices[:1]:
            indices = np.flatnonzero(choices == choice)
            fields = {key: self.values[axis][rows[indices, axis]] for axis, key in enumerate(self.keys)}
            fields |= {self.keys[axis]: self.axes[axis][rows[indices[0], axis]] for axis in self._named}
            if (side := fields.pop("array_size", None)) is not None:
                fields |= {"array_rows": side, "array_cols": side}
            hardware = self._base.replace()
            vars(hardware).update(fields)
            yield indices, hardware

    def area_mm2(self, rows: np.ndarray) -> np.ndarray:
        areas = np.empty(len(rows))
        for indices, hardware in self.hardware(rows):
            areas[indices] = area_mm2(hardware)
        return areas

    def fits(self, rows: np.ndarray) -> np.ndarray:
        return self.area_mm2(rows) <= self.budget_mm2 if self.budget_mm2 < math.inf else np.ones(len(rows), bool)

    def coordinates(self, rows: np.ndarray) -> list[np.ndarray]:
        """For each axis that has a choice, where each design lies along it."""
        return [table[rows[:, axis]] for axis, table in enumerate(self._coordinates) if len(table) > 1]

    def along(self, row: np.ndarray, axis: int) -> np.ndarray:
        """The design with each value of one axis."""
        rows = np.tile(row, (self.lengths[axis], 1))
        rows[:, axis] = np.arange(len(rows))
        return rows

    def everything(self) -> np.ndarray:
        return np.indices(self.lengths.tolist()).reshape(len(self.keys), self.size).T

    def at_random(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.integers(self.lengths, size=(count, len(self.keys)))

    def within_budget(self, random: np.random.Generator) -> np.ndarray:
        """All such designs where they are few, and else a sample, however small their share of the space.

        The axes are filled in one by one, the rest staying at their smallest, so a start that fits is never lost.
        """
        rows = self.smallest[None][self.fits(self.smallest[None])]
        for axis in np.argsort(self.ordered, kind="stable").tolist():
            counts = np.full(len(rows), self.lengths[axis])
            if self.ordered[axis] and self.takes_area[axis]:
                counts = self.last_that_fits(rows, np.full(len(rows), axis)) + 1
            ends, total = np.cumsum(counts), counts.sum()
            picks = np.arange(total) if total <= MOST_LISTED else random.choice(total, MOST_LISTED, replace=False)
            owners = np.searchsorted(ends, picks, side="right")
            rows = rows[owners]
            rows[:, axis] = picks - (ends - counts)[owners]
            rows = rows[self.fits(rows)]
        return rows

    def last_that_fits(self, rows: np.ndarray, axes: np.ndarray) -> np.ndarray:
        """For each design, the highest index of its own numeric axis that the budget allows; 0 if none."""
        rows, low, high = rows.copy(), np.zeros(len(rows), np.int64), self.lengths[axes] - 1
        while (low < high).any():
            rows[np.arange(len(rows)), axes] = middle = (low + high + 1) // 2
            fits = self.fits(rows)
            low, high = np.where(fits, middle, low), np.where(fits, high, middle - 1)
        return low


def _coordinates(values: np.ndarray) -> np.ndarray:
    """[value, dimension]. Numbers lie on a logarithmic scale, and choices at equal distances from each other."""
    if values.dtype.kind not in "if" or len(values) == 1:
        return np.eye(len(values)) * CATEGORY_DISTANCE / math.sqrt(2)
    logs = np.log(values if values.min() > 0 else values + values[values > 0].min())
    return (logs - logs.min())[:, None] / max(np.ptp(logs), math.log(FULL_SPAN))
