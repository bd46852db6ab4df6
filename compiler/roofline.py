"""A lower bound on a workload's cycles, from the work of each unit alone."""

import numpy as np

from compiler.kernel import ATTENTION, CHANNEL, DEPTH, WIDTH
from compiler.preparation import Prepared
from simulator.hardware import Hardware


def least_cycles(prepared: Prepared, hardware: Hardware) -> float:
    """Layers run in turn, each no faster than its busiest unit; and DRAM must deliver whatever cannot be resident."""
    problem, cycles_per_ns = prepared.problem, hardware.clock_mhz / 1000
    kernels = problem.kernels[problem.kernel_of[0, :, 0]]
    size = kernels["size"].astype(float)
    elements = size[:, : WIDTH + 1].prod(axis=1) * np.where(
        kernels["kind"] == ATTENTION, size[:, DEPTH], size[:, CHANNEL]
    )
    lane_cycles = elements * (kernels["simple_ops"] + kernels["special_ops"] * hardware.special_op_cycles)
    vector = lane_cycles / (hardware.vector_lanes * hardware.cores * hardware.vector_efficiency)
    array = problem.facts["macs"] / hardware.peak_macs_per_cycle
    computing = np.maximum(array, vector).sum() + len(kernels) * hardware.launch_ns * cycles_per_ns
    moving = problem.facts["prefetch_bytes"].sum() * cycles_per_ns / (hardware.dram_gb_s * hardware.dram_efficiency)
    return float(max(computing, moving))
