"""One step up and one down on each axis from a design, each simulated."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import cast

from dse.reporting.recommended_design import AREA, RecommendedDesign
from dse.reporting.wording import change
from dse.study.evaluation import Outcome
from simulator.keys import KEYS, Value


@dataclass(frozen=True)
class Step:
    key: str
    start: Value
    value: Value
    direction: int  # 1 up, -1 down, 0 to another choice of an axis that has no order.
    in_space: bool
    before: Outcome
    outcome: Outcome

    @property
    def added_mm2(self) -> float:
        return self.outcome.value(AREA) - self.before.value(AREA)

    def change(self, metric: str) -> float:
        """As a share of the metric before the step; infinite if the design then does not run."""
        return change(self.outcome.value(metric), self.before.value(metric))

    def gain_per_mm2(self, metric: str) -> float | None:
        """The share of the metric saved for each mm² added, or lost for each mm² taken away."""
        if self.added_mm2 == 0 or not math.isfinite(self.change(metric)):
            return None
        return -self.change(metric) / self.added_mm2


def steps_from(design: RecommendedDesign) -> list[Step]:
    space, point = design.experiment.space, design.point
    directions = {
        (key, value): direction
        for key, axis in space.items()
        for direction, value in _neighbours(key, axis, point[key])
    }
    return [
        Step(key, point[key], value, directions[key, value], value in space[key], design.outcome, outcome)
        for (key, value), outcome in design.with_settings(directions).items()
    ]


def is_ordered(axis: Sequence[Value]) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in axis)


def _neighbours(key: str, axis: Sequence[Value], start: Value) -> Iterator[tuple[int, Value]]:
    if not is_ordered(axis):
        yield from ((0, value) for value in axis if value != start)
    elif len(axis) > 1:
        for direction in (1, -1):
            values = cast(Sequence[float], axis)[::direction]
            if start != values[-1]:
                yield direction, values[values.index(start) + 1]
            elif (value := beyond(key, values)) is not None:
                yield direction, value


def beyond(key: str, values: Sequence[float]) -> float | None:
    """The value that would follow the last of `values`, rising or falling, or None if the key can go no further."""
    before, last = values[-2:]
    evenly_spaced = len(values) > 2 and math.isclose(last - before, before - values[-3])
    value = 2 * last - before if evenly_spaced or before == 0 else last * last / before
    if value <= 0:
        value = last / 2
    value = min(max(float(f"{value:.12g}"), KEYS[key].low), KEYS[key].high)
    if KEYS[key].type is int:
        value = round(value)
    return None if value == last else value
