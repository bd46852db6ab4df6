"""What one step of a loop nest costs. The estimate and the lowering both take it from here."""

import numpy as np

from compiler.loop_nest.kernel import ATTENTION, CHANNEL, DEPTH, INPUT, STREAM, WEIGHT, WIDTH
from simulator.support.jit import inlined
from simulator.support.records import Record
from simulator.units.systolic_array import array_cycles, product_latency_cycles
from simulator.units.vector_unit import vector_cycles


@inlined
def compute_cycles(
    machine: Record, kernel: Record, on_vector: bool, groups: int, positions: int, channels: int, depth: int
) -> float:
    """For one step of the loop nest. On the vector unit this includes the fused ops."""
    taps = kernel.window[0] * kernel.window[1]
    if on_vector:
        elements = groups * positions * channels
        reduced = 0 if kernel.kind == STREAM else depth * taps
        cycles = vector_cycles(machine, elements, reduced + kernel.simple_ops, kernel.special_ops)
        if kernel.may_use_array:  # The chip's peak rate of multiply-accumulates is that of its arrays.
            cycles = max(cycles, elements * reduced / (machine.rows * machine.cols * machine.arrays))
        return cycles
    if kernel.kind == ATTENTION:
        scoring = array_cycles(machine, groups, positions, kernel.row_elements, depth, False)
        return scoring + array_cycles(machine, groups, positions, depth, channels, False)
    if kernel.packs or machine.holds_sums:
        depth, taps = depth * taps, 1
    return array_cycles(machine, groups * taps, positions, depth, channels, kernel.packs)


@inlined
def compute_latency_cycles(machine: Record, kernel: Record, positions: int, channels: int, depth: int) -> float:
    """Of a matrix kernel's step on the arrays."""
    return product_latency_cycles(machine, positions, depth * kernel.window[0] * kernel.window[1], channels)


@inlined
def softmax_cycles(machine: Record, kernel: Record, queries: int, keys: int) -> float:
    """A tile's share of an online softmax. With more keys to come, the sums so far are rescaled too."""
    cycles = vector_cycles(machine, queries * keys, kernel.simple_ops, kernel.special_ops)
    return cycles + normalize_cycles(machine, kernel, queries) if keys < kernel.size[DEPTH] else cycles


@inlined
def normalize_cycles(machine: Record, kernel: Record, queries: int) -> float:
    return vector_cycles(machine, queries * kernel.size[CHANNEL], 1.0, 0.0)


@inlined
def stream_bytes(kernel: Record, mapping: Record, elements: int) -> tuple[int, int]:
    """What a stream's tile loads of its INPUT and its WEIGHT."""
    # A row that does not fit is read once for its statistics and once more for its results.
    passes = 2 if mapping.tile[WIDTH] < kernel.row_elements else 1
    broadcast = kernel.dram_bytes_each[WEIGHT] if mapping.keeps[WEIGHT] else elements * kernel.expanded_bytes
    return int(np.ceil(passes * elements * kernel.dram_bytes_each[INPUT])), int(np.ceil(broadcast))
