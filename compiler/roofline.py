"""Lower bounds on a workload's cycles and traffic, from the work of each unit alone and with no search for mappings.

The numbers and switches of the hardware may be arrays of one length, to bound many designs at once. A figure of a
layer is a column, so that such a result has a row for each layer and a column for each design.
"""

from typing import Any, NamedTuple

import numpy as np

from compiler.loop_nest import kernel as k
from compiler.scheduling.preparation import summary_of, switches_of
from compiler.scheduling.schedule import Problem
from compiler.workload import Workload
from simulator.hardware import DTYPE_BYTES, Hardware
from simulator.program import NONE
from simulator.units.dataflow import DATAFLOWS, K

ROUNDING_CYCLES = 0.01  # A layer's cycles may be rounded down by less than this.


class Bounds(NamedTuple):
    """An entry for each design."""

    cycles: np.ndarray
    # Of each unit on its own.
    array_cycles: np.ndarray
    vector_cycles: np.ndarray
    dram_cycles: np.ndarray
    dram_bytes: np.ndarray


class Roofline:
    """For all designs that have the dtype and the compiler switches with which the workload was prepared."""

    def __init__(self, problem: Problem, cores: int) -> None:
        facts = problem.facts
        streamed, prefetched = problem.kernel_of[:, :, 0], problem.kernel_of[:, :, 1]
        least_bytes = _least_bytes(problem.kernels)
        own = least_bytes[np.where(prefetched == NONE, streamed, prefetched)]
        movable = np.minimum(least_bytes[streamed] - own, facts["prefetch_bytes"])
        # A design takes any plan that fits, so each rung of the ladder gets the least of itself and all below it.
        heights = problem.stack_bytes.sum(axis=2).max(axis=1, initial=0)
        rungs = np.argsort(heights, kind="stable")
        own, movable = np.minimum.accumulate(own[rungs]).T, movable.min(axis=0)
        self._rung_bytes = heights[rungs] * cores

        # Layers that are equal, and follow equal layers, are bounded once.
        alike = np.column_stack([streamed[0], movable, own])
        _, layers, kinds = np.unique(alike, axis=0, return_index=True, return_inverse=True)
        pairs, repeats = np.unique([kinds, np.roll(kinds, 1)], axis=1, return_counts=True)
        self._later, self._earlier = pairs
        self._pair_repeats = repeats[:, None]
        self._repeats = np.bincount(kinds, minlength=len(layers))[:, None]
        self._own_bytes, self._movable_bytes = own[layers], movable[layers, None]
        self._work = _Work.of(problem.kernels[streamed[0, layers]])

        self._macs, self._operand_bytes = (float(facts[name].sum()) for name in ("macs", "operand_bytes"))
        self.simple_ops = float((self._repeats * self._work.simple_ops).sum())
        self.special_ops = float((self._repeats * self._work.special_ops).sum())

    def bounds(self, hardware: Hardware) -> Bounds:
        """Layers run in turn, each no faster than its busiest unit. Weights may use the bus a layer early."""
        cycles_per_ns = hardware.clock_mhz / 1000
        room_bytes = np.atleast_1d(hardware.sram_kib * 1024 * hardware.resident_share * hardware.cores)
        own_bytes = self._own_bytes[:, np.searchsorted(self._rung_bytes, room_bytes, side="right") - 1]
        cycles_per_byte = cycles_per_ns / (hardware.dram_gb_s * hardware.dram_efficiency)
        bus, movable = own_bytes * cycles_per_byte, self._movable_bytes * cycles_per_byte
        array, vector = _busy_cycles(self._work, hardware)
        cycles = np.maximum(np.maximum(array, vector), bus + (own_bytes > 0) * hardware.dram_latency_ns * cycles_per_ns)
        if (host := self._work.on_host).any():
            trip = np.maximum(bus, own_bytes * cycles_per_ns / hardware.host_gb_s)
            cycles = np.where(host, trip + hardware.host_latency_ns * cycles_per_ns, cycles)
        cycles = cycles + (hardware.launch_ns * cycles_per_ns - ROUNDING_CYCLES)

        idle_bus = cycles - bus
        early = idle_bus[self._earlier] * (self._movable_bytes[self._later] <= room_bytes)
        waits = np.maximum(movable[self._later] - np.maximum(idle_bus[self._later], early), 0)
        in_turn = self._total(cycles) + (waits * self._pair_repeats).sum(axis=0)
        dram_bytes = self._total(own_bytes) + self._total(self._movable_bytes)
        dram = dram_bytes * cycles_per_byte
        least = np.maximum(in_turn, dram - ROUNDING_CYCLES * self._repeats.sum())
        if len(self._repeats):
            least = least + np.floor(hardware.start_ns * cycles_per_ns)
        return Bounds(least, self._total(array), self._total(vector), dram, dram_bytes)

    def least_sram_bytes(self, hardware: Hardware) -> float:
        """Every operand once, and what the arrays read and write: a value is shared by the cells that it passes."""
        dataflow = DATAFLOWS[hardware.dataflow]
        down_bytes, across_bytes = (
            2 * k.SUM_BYTES if dimension == K else DTYPE_BYTES[hardware.dtype]
            for dimension in (dataflow.along_rows, dataflow.along_cols)
        )
        return self._operand_bytes + self._macs * (
            across_bytes / hardware.array_cols + down_bytes / hardware.array_rows
        )

    def _total(self, by_layer: np.ndarray) -> np.ndarray:
        return (by_layer * self._repeats).sum(axis=0)


def roofline_of(workload: Workload, hardware: Hardware) -> Roofline:
    known, key = workload.compiler_cache, (Roofline, switches_of(hardware))
    if key not in known:
        known[key] = Roofline(summary_of(workload, hardware).problem, hardware.cores)
    return known[key]


def least_cycles(workload: Workload, hardware: Hardware) -> float:
    """Of one design, compiled with exactly its switches."""
    return float(roofline_of(workload, hardware).bounds(hardware).cycles[0])


class _Work(NamedTuple):
    """What each layer asks of the arrays and the vector unit."""

    groups: np.ndarray  # 0 where there is no product.
    positions: np.ndarray
    depth: np.ndarray
    channels: np.ndarray
    taps: np.ndarray
    key_size: np.ndarray  # Attention's first product sums over it; 0 for other layers.
    packs: np.ndarray
    simple_ops: np.ndarray
    special_ops: np.ndarray
    product_ops: np.ndarray  # What the product takes on the vector unit; infinite where it cannot run there.
    on_host: np.ndarray

    @staticmethod
    def of(kernels: np.ndarray) -> "_Work":
        groups, positions, channels, depth, taps = _sizes(kernels)
        matrix, attention = kernels["kind"] == k.MATRIX, kernels["kind"] == k.ATTENTION
        on_array = kernels["may_use_array"]
        elements = groups * positions * np.where(attention, depth, channels) * (kernels["kind"] != k.HOST_TRIP)
        product_ops = matrix * elements * depth * taps
        work = _Work(
            groups * on_array,
            positions,
            depth,
            channels,
            taps,
            kernels["row_elements"] * attention,
            kernels["packs"],
            elements * kernels["simple_ops"] + product_ops * ~on_array,
            elements * kernels["special_ops"],
            np.where(on_array & kernels["may_use_vector"], product_ops, np.inf),
            kernels["kind"] == k.HOST_TRIP,
        )
        return _Work(*(figure[:, None] for figure in work))


def _busy_cycles(work: _Work, hardware: Hardware) -> tuple[np.ndarray, np.ndarray]:
    """Of the arrays and of the vector unit. A layer that may run on either takes the faster way."""
    packs = work.packs | DATAFLOWS[hardware.dataflow].holds_sums
    products, depth = work.groups * np.where(packs, 1, work.taps), work.depth * np.where(packs, work.taps, 1)
    array = _array_cycles(hardware, products, work.positions, depth, work.channels, work.packs & (products > 1))
    if work.key_size.any():
        heads = work.groups * (work.key_size > 0)
        array = array + _array_cycles(hardware, heads, work.positions, work.key_size, depth, np.False_)
    lanes = hardware.vector_lanes * hardware.cores * hardware.vector_efficiency
    vector = (work.simple_ops + work.special_ops * hardware.special_op_cycles) / lanes
    if np.isfinite(work.product_ops).any():
        alone = np.maximum(vector + work.product_ops / lanes, work.product_ops / hardware.peak_macs_per_cycle)
        array, vector = np.where(alone < array, 0, array), np.where(alone < array, alone, vector)
    return array, vector


def _array_cycles(hardware: Hardware, products: Any, m: Any, depth: Any, n: Any, side_by_side: Any) -> np.ndarray:
    """Of whole products, shared evenly among all arrays. Tiles only add to the folds, and shorten their streams."""
    rows, cols = hardware.array_rows, hardware.array_cols
    dataflow, sizes = DATAFLOWS[hardware.dataflow], (m, depth, n)
    along_rows, along_cols, stream = sizes[dataflow.along_rows], sizes[dataflow.along_cols], sizes[dataflow.streamed]
    down, across = along_rows / rows, along_cols / cols
    folds = np.ceil(down) * np.ceil(across)
    if side_by_side.any():
        folds = np.where(side_by_side, np.maximum(down * np.ceil(across), np.ceil(down) * across), folds)
    load = np.where(hardware.overlap_weight_load | dataflow.holds_sums, 0, rows / hardware.weight_rows_per_cycle)
    drain = np.where(hardware.overlap_drain, 0, rows + cols - 2)
    arrays = hardware.arrays_per_core * hardware.cores * hardware.array_efficiency
    shifting = along_rows * np.ceil(across) / hardware.weight_rows_per_cycle
    return products * np.maximum(folds * (stream + (load + drain)), shifting) / arrays


def _sizes(kernels: np.ndarray) -> tuple[np.ndarray, ...]:
    groups, batch, height, width, channels, depth = kernels["size"].astype(float).T
    return groups, batch * height * width, channels, depth, kernels["window"].prod(axis=1)


def _least_bytes(kernels: np.ndarray) -> np.ndarray:
    """What each kernel moves if every operand that is not resident crosses the bus once."""
    groups, positions, channels, depth, taps = _sizes(kernels)
    window, stride = kernels["window"], kernels["stride"]
    sides = kernels["size"][:, k.HEIGHT : k.WIDTH + 1] * np.minimum(window, stride) + np.maximum(window - stride, 0)
    image = np.clip(sides - 2 * kernels["padding"], 0, kernels["input_size"]).prod(axis=1, dtype=float)
    outputs = positions * channels
    # The elements of one group, for each operand part in turn.
    matrix = [kernels["size"][:, k.BATCH] * image * depth, channels * depth * taps, channels, outputs, outputs]
    attention = [positions, depth, depth, positions * depth, positions]
    stream = [positions, *np.zeros((3, len(kernels))), positions]
    elements = np.select([kernels["kind"] == k.MATRIX, kernels["kind"] == k.ATTENTION], [matrix, attention], stream)
    return groups * (elements * kernels["dram_bytes_each"].T).sum(axis=0)
