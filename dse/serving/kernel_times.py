"""What serving needs to know of a compiled model: a time, a DRAM demand and a cost of switching for each kernel."""

import numpy as np

from dse.serving.state import KERNEL_TIME
from simulator.hardware import Hardware
from simulator.machine import machine_of
from simulator.support.jit import compiled
from simulator.support.records import Record
from simulator.units.dram import least_dram_cycles, with_latency


def kernel_times(layer_rows: np.ndarray, hardware: Hardware) -> np.ndarray:
    """KERNEL_TIME records, at least one, from the rows of a `Report`."""
    rows = layer_rows[layer_rows["cycles"] > 0]
    kernels = np.zeros(max(len(rows), 1), KERNEL_TIME)
    if len(rows):
        kernels["end"] = np.cumsum(rows["cycles"])
        kernels["dram_share"] = np.minimum(rows["dram_cycles"] / rows["cycles"], 1.0)
        _time_switches(machine_of(hardware), rows, kernels)
    return kernels


def service_cycles(kernels: np.ndarray, *, switching: bool) -> float:
    """For how long a batch holds the chip: undisturbed, or with a switch after each of its kernels."""
    return float(kernels["end"][-1] + (2 * kernels["switch_cycles"][:-1].sum() if switching else 0))


@compiled
def _time_switches(machine: Record, rows: np.ndarray, kernels: np.ndarray) -> None:
    """What a kernel leaves in SRAM crosses the bus as one long transfer."""
    for index in range(len(rows)):
        kernels[index].switch_cycles = with_latency(machine, least_dram_cycles(machine, rows[index].carried_bytes))
