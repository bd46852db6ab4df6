"""Time on the DRAM bus, which all cores share."""

import numpy as np

from simulator.support.jit import inlined
from simulator.support.records import Record


@inlined
def dram_cycles(machine: Record, size_bytes: float, run_bytes: float) -> float:
    """How long a transfer made of contiguous runs holds the bus. Short runs waste parts of bursts, and gaps."""
    if size_bytes == 0:
        return 0.0
    bus_bytes_a_run = np.ceil(run_bytes / machine.burst_bytes) * machine.burst_bytes + machine.run_gap_bytes
    return size_bytes / run_bytes * bus_bytes_a_run * machine.dram_cycles_per_byte


@inlined
def cycles_with_background(machine: Record, cycles: float, dram_busy_cycles: float) -> float:
    """A kernel's length when background transfers take the bus whenever the kernel's own leave it idle.

    `dram_busy_cycles` counts both kinds.
    """
    return max(cycles, dram_busy_cycles + machine.dram_latency_cycles)
