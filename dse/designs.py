"""Many points of a space at once, and which of them the hardware alone rules out.

A design is a row of indices, one for each axis in the order of their names.
"""

import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dse.axes import Design, Point, hardware_keys, is_model_option, is_numeric, models_with, settings_of
from dse.expressions.margins import margin_of
from dse.expressions.tree import Name, names_in
from dse.figures import Figures
from dse.question import Constraint, QuestionError

if TYPE_CHECKING:
    from dse.experiment import Experiment

MOST_LISTED = 1 << 15
MOST_ENUMERATED = 1 << 18  # At a time.
FULL_SPAN = 16  # An axis whose values span at least this factor gets a coordinate from 0 to 1.
CATEGORY_DISTANCE = 0.6
ENOUGH_FOUND, WALKERS, STEPS_TRIED, MOST_STEPS = 2048, 64, 32, 48
LEAST_BREACH, UNBUILDABLE = 1e-9, 1.0

# For each of some designs, 0 where it passes a check, and else more the further it is from passing.
Breach = Callable[[np.ndarray], np.ndarray]


class Designs:
    def __init__(self, experiment: "Experiment") -> None:
        self._experiment, question = experiment, experiment.question
        self.keys = sorted(experiment.space)
        self.axes = [experiment.space[key] for key in self.keys]
        self.lengths = np.array([len(axis) for axis in self.axes], np.int64)
        self.size = math.prod(map(len, self.axes))
        self.ordered = np.array([is_numeric(axis) for axis in self.axes], bool)
        is_plain = [all(isinstance(value, int | float) for value in axis) for axis in self.axes]
        self.values = [
            np.array(axis if plain else range(len(axis))) for axis, plain in zip(self.axes, is_plain, strict=True)
        ]
        # Designs that differ in these axes cannot share one `Hardware` of arrays.
        self._named = [axis for axis, key in enumerate(self.keys) if not is_plain[axis] or is_model_option(key)]
        self._of_chip = [axis for axis in self._named if not is_model_option(self.keys[axis])]
        # Odd radices, so that in a space of more than 2^64 points the ids become a hash of all the axes.
        radices = [length | 1 for length in self.lengths.tolist()]
        self._strides = np.array([math.prod(radices[:axis]) % 2**64 for axis in range(len(radices))], np.uint64)

        self.budgets = [each for each in question.constraints if each.on_hardware]
        self.exclusions = [each for each in self.budgets if each.excludes]
        self.ceilings = [each for each in self.budgets if each.op[0] == "<"]
        areas = [each.limit for each in self.ceilings if each.metric == "area_mm2"]
        self.budget_mm2 = min((limit for limit in areas if limit is not None), default=math.inf)
        trees = [question.tree(each) for each in question.metrics if not question.needs_simulation(each)]
        self._of_hardware = [tree for tree in trees if tree != Name("area_mm2")]  # Any other may have no value.
        names = names_in(*self._of_hardware, *(each.tree for each in self.budgets))
        self._asks_models = any(name.owner or name.name == "batch" for name in names)
        self.shortfall: Breach | None = None  # Of memory, which a sampler that has the workloads can foresee.

    def ids(self, rows: np.ndarray) -> np.ndarray:
        return (rows.astype(np.uint64) * self._strides).sum(axis=1)

    def unseen(self, rows: np.ndarray, seen: Container[int] = ()) -> np.ndarray:
        """The first of each design that is not among the ids `seen`, in the order given."""
        ids = self.ids(rows)
        first = np.sort(np.unique(ids, return_index=True)[1])
        return rows[first[np.array([number not in seen for number in ids[first].tolist()], bool)]]

    def point(self, row: Iterable[int]) -> Point:
        return tuple((key, axis[index]) for key, axis, index in zip(self.keys, self.axes, row, strict=True))

    def rows(self, points: Sequence[Point]) -> np.ndarray:
        indices = [[at[value] for at, (_, value) in zip(self._index_of, point, strict=True)] for point in points]
        return np.array(indices, np.int64).reshape(len(points), len(self.keys))

    def groups(
        self, rows: np.ndarray, with_models: bool = True, named: Sequence[int] = ()
    ) -> Iterator[tuple[np.ndarray, Design]]:
        """The indices in `rows` that share their named choices, with a design whose other axes are arrays.

        The axes in `named` count as such choices too.
        """
        named, experiment = sorted({*named, *(self._named if with_models else self._of_chip)}), self._experiment
        choices = (rows[:, named] * self._strides[named].astype(np.int64)).sum(axis=1)
        for choice in np.unique(choices) if named else choices[:1]:
            indices = np.flatnonzero(choices == choice)
            settings = settings_of((self.keys[axis], self.axes[axis][rows[indices[0], axis]]) for axis in named)
            others = (axis for axis in range(len(self.keys)) if axis not in self._named and axis not in named)
            arrays = {self.keys[axis]: self.values[axis][rows[indices, axis]] for axis in others}
            hardware = experiment.hardware.with_arrays(**hardware_keys(settings), **arrays)
            yield indices, Design(hardware, models_with(experiment.models, settings))

    def area_mm2(self, rows: np.ndarray) -> np.ndarray:
        return self._each(rows, lambda figures: figures.named(Name("area_mm2")), with_models=False)

    def exclusion(self, rows: np.ndarray, constraints: Sequence[Constraint] | None = None) -> np.ndarray:
        """A `Breach` of the constraints that keep a design from being a trial. An undefined one keeps none away."""
        if not (chosen := self.exclusions if constraints is None else constraints):
            return np.zeros(len(rows))
        return self._each(rows, lambda figures: sum(_breach(figures, each, 0.0) for each in chosen), self._asks_models)

    def breach(self, rows: np.ndarray) -> np.ndarray:
        """A `Breach` of all that is known before a trial to make a design infeasible."""

        def of_group(figures: Figures) -> Any:
            is_sound = figures.is_buildable()
            for tree in self._of_hardware:
                is_sound = is_sound & ~np.isnan(figures.of(tree))
            return np.where(is_sound, 0.0, UNBUILDABLE) + sum(_breach(figures, each, 1.0) for each in self.budgets)

        return self._each(rows, of_group, self._asks_models) + (self.shortfall(rows) if self.shortfall else 0.0)

    def fits(self, rows: np.ndarray) -> np.ndarray:
        return self.breach(rows) == 0

    def is_under_ceilings(self, rows: np.ndarray) -> np.ndarray:
        if all(each.metric == "area_mm2" and each.limit is not None for each in self.ceilings):  # The usual case.
            return self.area_mm2(rows) <= self.budget_mm2

        def of_group(figures: Figures) -> Any:
            return math.prod(figures.of(each.tree) for each in self.ceilings)

        return self._each(rows, of_group, self._asks_models) == 1

    @cached_property
    def allowed(self) -> np.ndarray:
        """The designs that may be trials: all of them in a space that can be enumerated, and else a sample."""
        if self.size <= MOST_ENUMERATED:
            return (rows := self.everything())[self.exclusion(rows) == 0]
        random = np.random.default_rng(0)
        return self._passing(self.exclusion, self.at_random(MOST_LISTED, random), random)

    @cached_property
    def allowed_count(self) -> int:
        """It looks at every design, so it is for a space that a grid could cover."""
        if not self.exclusions:
            return self.size
        parts = (self.everything(start, start + MOST_ENUMERATED) for start in range(0, self.size, MOST_ENUMERATED))
        return sum(int((self.exclusion(rows) == 0).sum()) for rows in parts)

    def check_some_are_allowed(self) -> None:
        random = np.random.default_rng(0)
        if not self.exclusions or (self.exclusion(self.at_random(256, random)) == 0).any() or len(self.allowed):
            return
        is_whole = self.size <= MOST_ENUMERATED
        rows = self.everything() if is_whole else self.at_random(MOST_LISTED, random)
        none = f"none of the space's {self.size:,} designs meets" if is_whole else "no design was found that meets"
        for count, each in enumerate(self.exclusions):
            if not len(self._passing(lambda rows, each=each: self.exclusion(rows, [each]), rows, random, is_whole)):  # type: ignore[misc]
                raise QuestionError(*each.origin, f"{none} '{each.text:.200}'{self._nearest(each, rows)}")
            if count == len(self.exclusions) - 1 or (
                is_whole and self.exclusion(rows, self.exclusions[: count + 1]).all()
            ):
                others = ", ".join(f"'{other.text:.80}'" for other in self.exclusions[:count][-5:])
                raise QuestionError(*each.origin, f"{none} '{each.text:.200}' together with {others}")

    def nearest_allowed(self, row: np.ndarray) -> np.ndarray:
        steps = np.abs(self.allowed - row)
        return self.allowed[np.where(self.ordered, steps / self.lengths, np.sign(steps) / 2).sum(axis=1).argmin()]

    @property
    def smallest(self) -> np.ndarray:
        return self._area_by_axis[0]

    @property
    def takes_area(self) -> np.ndarray:
        return self._area_by_axis[1]

    def coordinates(self, rows: np.ndarray) -> list[np.ndarray]:
        """For each axis that has a choice, where each design lies along it."""
        return [table[rows[:, axis]] for axis, table in enumerate(self._coordinates) if len(table) > 1]

    def along(self, row: np.ndarray, axis: int) -> np.ndarray:
        """The design with each value of one axis."""
        rows = np.tile(row, (self.lengths[axis], 1))
        rows[:, axis] = np.arange(len(rows))
        return rows

    def everything(self, start: int = 0, stop: int | None = None) -> np.ndarray:
        numbers = np.arange(start, min(stop or self.size, self.size))
        return np.column_stack(np.unravel_index(numbers, self.lengths)) if self.keys else np.zeros((1, 0), np.int64)

    def at_random(self, count: int, random: np.random.Generator) -> np.ndarray:
        return random.integers(self.lengths, size=(count, len(self.keys)))

    def within_budget(self, random: np.random.Generator) -> np.ndarray:
        """All designs that fit where they are few, and else a sample, however small their share of the space.

        The axes are filled in one by one, the rest staying at their smallest, so a start within the area is never lost.
        """

        def is_small(rows: np.ndarray) -> np.ndarray:
            return self.area_mm2(rows) <= self.budget_mm2 if self.budget_mm2 < math.inf else np.ones(len(rows), bool)

        rows, is_whole = self.smallest[None][is_small(self.smallest[None])], True
        for axis in np.argsort(self.ordered, kind="stable").tolist():
            counts = np.full(len(rows), self.lengths[axis])
            if self.ordered[axis] and self.takes_area[axis] and self.smallest[axis] == 0:
                counts = self.last_that_fits(rows, np.full(len(rows), axis), is_small) + 1
            ends, total = np.cumsum(counts), counts.sum()
            picks = np.arange(total) if total <= MOST_LISTED else random.choice(total, MOST_LISTED, replace=False)
            owners, is_whole = np.searchsorted(ends, picks, side="right"), is_whole and total <= MOST_LISTED
            rows = rows[owners]
            rows[:, axis] = picks - (ends - counts)[owners]
            rows = rows[is_small(rows)]
        return self._passing(self.breach, rows, random, is_whole)

    def last_that_fits(self, rows: np.ndarray, axes: np.ndarray, fits: Callable[[np.ndarray], Any]) -> np.ndarray:
        """For each design, the highest index of its own numeric axis that fits; 0 if none."""
        rows, low, high = rows.copy(), np.zeros(len(rows), np.int64), self.lengths[axes] - 1
        while (low < high).any():
            rows[np.arange(len(rows)), axes] = middle = (low + high + 1) // 2
            passes = fits(rows)
            low, high = np.where(passes, middle, low), np.where(passes, high, middle - 1)
        return low

    def _passing(
        self, breach: Breach, rows: np.ndarray, random: np.random.Generator, is_whole: bool = False
    ) -> np.ndarray:
        """Those of `rows` with no breach. If they are few and only a sample, the nearest walk downhill to find more."""
        breaches = breach(rows)
        found = rows[breaches == 0]
        for _ in range(0 if is_whole or not len(rows) else MOST_STEPS):
            if len(found) >= ENOUGH_FOUND:
                break
            nearest = np.lexsort([random.random(len(rows)), breaches])[:WALKERS]
            tries = np.repeat(rows[nearest], STEPS_TRIED, axis=0)
            steps = np.rint(self.lengths ** random.random(tries.shape)) * random.choice((-1, 1), tries.shape)
            moves = random.random(tries.shape) < 2 / max(len(self.keys), 3)
            rows = self.unseen(
                np.vstack([rows[nearest], (tries + steps * moves).clip(0, self.lengths - 1)]).astype(int)
            )
            breaches = breach(rows)
            found = self.unseen(np.vstack([found, rows[breaches == 0]]))
        return found

    def _each(self, rows: np.ndarray, of_group: Callable[[Figures], Any], with_models: bool) -> np.ndarray:
        values = np.empty(len(rows))
        for indices, design in self.groups(rows, with_models):
            values[indices] = of_group(Figures(self._experiment, design, {}))
        return values

    def _nearest(self, constraint: Constraint, rows: np.ndarray) -> str:
        if constraint.is_condition:
            return ""
        values = self._each(rows, lambda figures: figures[constraint.metric], self._asks_models)
        low, high = np.nanmin(values), np.nanmax(values)
        span = f"is {low:,.6g}" if low == high else f"runs from {low:,.6g} to {high:,.6g}"
        return f"; {constraint.metric:.200} {span} there, so widen the space or the constraint"

    @cached_property
    def _index_of(self) -> list[dict[Any, int]]:
        return [{value: index for index, value in enumerate(axis)} for axis in self.axes]

    @cached_property
    def _coordinates(self) -> list[np.ndarray]:
        return list(map(_coordinates, self.values, self.ordered))

    @cached_property
    def _area_by_axis(self) -> tuple[np.ndarray, np.ndarray]:
        smallest, takes_area = np.zeros(len(self.keys), np.int64), np.zeros(len(self.keys), bool)
        for axis in range(len(self.keys)):
            areas = self.area_mm2(self.along(smallest, axis))
            smallest[axis], takes_area[axis] = areas.argmin(), np.ptp(areas) > 0
        return smallest, takes_area


def _breach(figures: Figures, constraint: Constraint, if_undefined: float) -> Any:
    truth = figures.of(constraint.tree)
    margin = np.fmax(figures.of(margin_of(constraint.tree)), LEAST_BREACH) if np.any(truth == 0) else 0.0
    return np.where(truth == 0, margin, np.where(np.isnan(truth), if_undefined, 0.0))


def _coordinates(values: np.ndarray, is_ordered: bool) -> np.ndarray:
    """[value, dimension]. Numbers lie on a logarithmic scale, and choices at equal distances from each other."""
    if not is_ordered or len(values) == 1:
        return np.eye(len(values)) * CATEGORY_DISTANCE / math.sqrt(2)
    logs = np.log(values if values.min() > 0 else values + values[values > 0].min())
    return (logs - logs.min())[:, None] / max(np.ptp(logs), math.log(FULL_SPAN))
