"""Writes a layer's row of the report from what the engine found."""

import numpy as np

from compiler.loop_nest.kernel import (
    ATTENTION,
    BATCH,
    CHANNEL,
    DEPTH,
    GROUP,
    HEIGHT,
    HOST_TRIP,
    MATRIX,
    SUM_BYTES,
    WIDTH,
)
from simulator.report import BOUNDS
from simulator.support.jit import inlined
from simulator.support.records import Record
from simulator.units.dataflow import K, M, N
from simulator.units.systolic_array import sharing

ARRAY_BOUND, VECTOR_BOUND, DRAM_BOUND, LATENCY_BOUND, HOST_BOUND = (
    BOUNDS.index(name) for name in ("array", "vector", "dram", "latency", "host")
)


@inlined
def cause_of(kernel: Record, outcome: Record, cycles: float, start_cycles: int) -> int:
    """`outcome` is of the layer's own work; `cycles` also waits for what it prefetches for the next."""
    if kernel.kind == HOST_TRIP:
        return HOST_BOUND
    if cycles > outcome.cycles:
        return DRAM_BOUND if cycles >= start_cycles else LATENCY_BOUND
    busiest = max(outcome.array_cycles, outcome.vector_cycles, outcome.dram_cycles)
    if outcome.array_cycles + outcome.vector_cycles + outcome.dram_cycles < (outcome.cycles + start_cycles) / 2:
        return LATENCY_BOUND
    if busiest == outcome.array_cycles:
        return ARRAY_BOUND
    return DRAM_BOUND if busiest == outcome.dram_cycles else VECTOR_BOUND


@inlined
def count_activity(machine: Record, kernel: Record, mapping: Record, facts: Record, row: Record) -> None:
    """The counts that energy is priced from."""
    size, tile = kernel.size, mapping.tile
    elements = (
        float(size[GROUP] * size[BATCH] * size[HEIGHT] * size[WIDTH])
        * size[DEPTH if kernel.kind == ATTENTION else CHANNEL]
    )
    taps = kernel.window[0] * kernel.window[1]
    row.vector_ops = elements * (
        kernel.simple_ops + kernel.special_ops * machine.special_op_cycles / machine.simple_op_cycles
    )
    row.sram_traffic_bytes = row.dram_bytes + facts.operand_bytes
    row.array_macs = 0.0
    if mapping.on_vector:
        row.vector_ops += elements * size[DEPTH] * taps if kernel.kind == MATRIX else 0.0
    elif kernel.kind != HOST_TRIP:
        row.array_macs = facts.macs
        positions = tile[BATCH] * tile[HEIGHT] * tile[WIDTH]
        operands = 1 / sharing(machine, M, positions) + 1 / sharing(machine, N, tile[CHANNEL])
        sums = 1 / sharing(machine, K, tile[DEPTH] * taps)
        row.sram_traffic_bytes += facts.macs * (operands * kernel.value_bytes + sums * 2 * SUM_BYTES)


@inlined
def whole_cycles(cycles: float) -> int:
    """Rounds up, but not for what ideal memory or floating-point sums add."""
    return int(np.ceil(cycles - 1e-3))
