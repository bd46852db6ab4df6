"""Time on the DRAM bus, which all cores share."""

import numpy as np

from simulator.support.jit import inlined
from simulator.support.records import Record


@inlined
def least_dram_cycles(machine: Record, size_bytes: float) -> float:
    """No transfer of that many bytes holds the bus for less, however they lie."""
    return size_bytes * machine.dram_cycles_per_byte


@inlined
def dram_cycles(machine: Record, size_bytes: float, run_bytes: float, cores: float) -> float:
    """How long a transfer made of contiguous runs holds the bus. Short runs waste parts of bursts, and gaps.

    The DMA sets a run up during the last burst of the one before, and the bus waits for what that does not hide.
    Each core has a DMA and a port to its SRAM, so the `cores` that are at work share out the waits for those.
    """
    if size_bytes == 0:
        return 0.0
    runs = size_bytes / run_bytes
    bus_bytes_per_run = np.ceil(run_bytes / machine.burst_bytes) * machine.burst_bytes + machine.run_gap_bytes
    share = 1 / cores
    cycles_per_byte = max(machine.dram_cycles_per_byte, machine.sram_cycles_per_byte * share)
    wait = max(0.0, machine.run_setup_cycles * share - (machine.burst_bytes + machine.run_gap_bytes) * cycles_per_byte)
    return runs * bus_bytes_per_run * cycles_per_byte + runs * wait + machine.transfer_setup_cycles * share


@inlined
def least_byte_cycles(machine: Record, run_bytes: float) -> float:
    """No byte holds the bus for less in runs of that length or shorter, whatever the cores."""
    least_run_cycles = (machine.burst_bytes + machine.run_gap_bytes) * machine.dram_cycles_per_byte
    first_burst_cycles = max(least_run_cycles, machine.run_setup_cycles / machine.cores)
    return (first_burst_cycles + least_dram_cycles(machine, max(0.0, run_bytes - machine.burst_bytes))) / run_bytes


@inlined
def contiguous_cycles(machine: Record, size_bytes: int, cores: float) -> float:
    """Of a transfer that is one run."""
    return dram_cycles(machine, float(size_bytes), float(size_bytes), cores)


@inlined
def with_latency(machine: Record, bus_cycles: float) -> float:
    """From the start of a transfer to its last byte. Where there is nothing to move, nothing is waited for."""
    return bus_cycles + machine.dram_latency_cycles if bus_cycles > 0 else 0.0


@inlined
def cycles_with_background(machine: Record, cycles: float, dram_busy_cycles: float) -> float:
    """A kernel's length when background transfers take the bus whenever the kernel's own leave it idle.

    `dram_busy_cycles` counts both kinds.
    """
    return max(cycles, with_latency(machine, dram_busy_cycles))
