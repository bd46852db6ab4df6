"""What serving needs to know of a compiled model: a time, a DRAM demand and a cost of switching for each kernel."""

import numpy as np

from dse.serving.state import KERNEL_TIME
from simulator.hardware import Hardware


def kernel_times(layer_rows: np.ndarray, hardware: Hardware) -> np.ndarray:
    """KERNEL_TIME records, at least one, from the rows of a `Report`."""
    rows = layer_rows[layer_rows["cycles"] > 0]
    kernels = np.zeros(max(len(rows), 1), KERNEL_TIME)
    if len(rows):
        bytes_per_cycle = hardware.dram_gb_s * hardware.dram_efficiency * 1e3 / hardware.clock_mhz
        latency_cycles = hardware.dram_latency_ns * hardware.clock_mhz / 1e3
        carried = rows["carried_bytes"]
        kernels["end"] = np.cumsum(rows["cycles"])
        kernels["dram_share"] = np.minimum(rows["dram_cycles"] / rows["cycles"], 1.0)
        kernels["switch_cycles"] = np.where(carried > 0, carried / bytes_per_cycle + latency_cycles, 0.0)
    return kernels


def service_cycles(kernels: np.ndarray, *, switching: bool) -> float:
    """For how long a batch holds the chip: undisturbed, or with a switch after each of its kernels."""
    return float(kernels["end"][-1] + (2 * kernels["switch_cycles"][:-1].sum() if switching else 0))
