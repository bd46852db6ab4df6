"""Boxes of designs. A box has a range of values on each axis, and is two rows of indices: its lowest and its highest.

Numbers may range. A *choice* may not: it is an axis of names or switches, or one on which the compiler's tables depend.
A box in which a choice still ranges has no bounds, and is cut along that axis first.
"""

from collections.abc import Iterator

import numpy as np

from dse.axes import Design, is_model_option
from dse.designs import Designs
from dse.study.search.proof.intervals import Interval, ends_of
from simulator.hardware import Hardware
from simulator.machine import MACHINE, machine_fields

_NUMBERS_THAT_ARE_CHOICES = (
    *("cores", "process_nm", "dram_burst_bytes", "weight_compression"),
    *("chips", "tensor_parallel", "pipeline_parallel", "expert_parallel"),
)
# Doubling one of these changes less than doubling the array does, so its side of a box is left longer.
_SWAY = {"sram_kib": 0.4, "vector_lanes": 0.4}
# Of a MACHINE. In every other field that can range, less is better.
_MORE_IS_BETTER = (
    *("rows", "cols", "arrays", "lanes", "staging_share"),
    *("sram_bytes", "input_buffer_bytes", "weight_buffer_bytes", "accumulator_bytes", "resident_limit_bytes"),
)


class Boxes:
    def __init__(self, designs: Designs) -> None:
        self._designs = designs
        is_choice = [key in _NUMBERS_THAT_ARE_CHOICES or is_model_option(key) for key in designs.keys]
        self._is_choice = np.array(is_choice, bool) | ~designs.ordered
        # [axis, index]. Numbers lie on a logarithmic scale, and choices so far apart that they are cut first.
        self._places = np.zeros((len(designs.keys), designs.lengths.max(initial=1)))
        for axis, values in enumerate(designs.values):
            if self._is_choice[axis]:
                self._places[axis] = 1e6 * np.arange(self._places.shape[1])
            elif len(values) > 1:
                logs = np.log(values if values[0] > 0 else values + values[1])
                self._places[axis, : len(values)] = logs * _SWAY.get(designs.keys[axis], 1.0)

    def whole(self) -> np.ndarray:
        """[box, end, axis], as all boxes are: the one that is the space."""
        return np.array([[0 * self._designs.lengths, self._designs.lengths - 1]], np.int32)

    def has_bounds(self, boxes: np.ndarray) -> np.ndarray:
        return (boxes[:, 0] == boxes[:, 1])[:, self._is_choice].all(axis=1)

    def count_groups(self, boxes: np.ndarray) -> int:
        return len(np.unique(self._designs.ids(boxes[self.has_bounds(boxes), 0] * self._is_choice)))

    def halves(self, boxes: np.ndarray) -> np.ndarray:
        """Each box of several designs is cut in the middle of its longest side."""
        is_single = is_one_design(boxes)
        singles, boxes = boxes[is_single], boxes[~is_single]
        if not len(boxes):
            return singles
        places = self._places[np.arange(boxes.shape[2]), boxes]
        widths = np.where(boxes[:, 0] < boxes[:, 1], places[:, 1] - places[:, 0], -1)
        lower, upper, axes = boxes.copy(), boxes.copy(), widths.argmax(axis=1)
        for axis in np.unique(axes):
            own = axes == axis
            along = self._places[axis, : self._designs.lengths[axis]]
            cut = np.searchsorted(along, places[own, :, axis].mean(axis=1), side="right")
            upper[own, 0, axis] = cut = cut.clip(boxes[own, 0, axis] + 1, boxes[own, 1, axis])
            lower[own, 1, axis] = cut - 1
        return np.concatenate([singles, lower, upper])

    def groups(self, boxes: np.ndarray) -> Iterator[tuple[np.ndarray, Design]]:
        """The boxes that share their choices, with a design whose other axes are intervals. All must have bounds."""
        choices = np.flatnonzero(self._is_choice).tolist()
        corners = (self._designs.groups(boxes[:, end].astype(np.int64), named=choices) for end in (0, 1))
        for (indices, lowest), (_, highest) in zip(*corners, strict=True):
            yield indices, lowest._replace(hardware=_spanning(lowest.hardware, highest.hardware))


def is_one_design(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 0] == boxes[:, 1]).all(axis=1)


def best_machines(hardware: Hardware, count: int) -> np.ndarray:
    """For each box a machine that is as good as any of its own in every field, and that has its highest clock."""
    slowest_mhz, fastest_mhz = ends_of(hardware.clock_mhz)
    machines = np.zeros(count, MACHINE)
    for name, value in machine_fields(hardware.with_arrays(clock_mhz=fastest_mhz)).items():
        machines[name] = ends_of(value)[name in _MORE_IS_BETTER]
    for name in ("start_cycles", "attention_start_cycles"):  # At a slower clock these may be rounded further down.
        machines[name] -= np.minimum(
            machines[name], np.ceil(fastest_mhz / slowest_mhz) * (fastest_mhz > slowest_mhz)
        ).astype(int)
    return machines


def _spanning(lowest: Hardware, highest: Hardware) -> Hardware:
    """A key that follows from another, as bandwidth does from channels, rises with it."""
    spanning = object.__new__(Hardware)
    for (key, low), high in zip(vars(lowest).items(), vars(highest).values(), strict=True):
        is_known = low is not None and high is not None
        vars(spanning)[key] = (Interval(low, high) if isinstance(low, np.ndarray) else low) if is_known else None
    return spanning
