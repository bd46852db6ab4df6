"""Models given as plain kernel times, so that expected values can be worked out by hand."""

import numpy as np

from dse.serving.kernel_times import kernel_times
from dse.serving.rules import Rules
from dse.serving.streams import serve_compiled
from simulator.hardware import Hardware
from simulator.report import LAYER

# A cycle is a millisecond, in which DRAM moves 1,000 bytes.
CHIP = Hardware(cores=4, clock_mhz=1e-3, dram_gb_s=1e-3, dram_efficiency=1, dram_latency_ns=0)


def model(cycles, dram_share=0.0, carried_bytes=0, hardware=CHIP):
    rows = np.zeros(len(cycles), LAYER)
    rows["cycles"], rows["carried_bytes"] = cycles, carried_bytes
    rows["dram_cycles"] = rows["cycles"] * np.asarray(dram_share)
    return kernel_times(rows, hardware)


def compiler(models):
    """Each model is its kernels, or a function from the batch size to them."""
    return lambda name, size, cores: models[name](size) if callable(models[name]) else models[name]


def run(models, arrivals, cores_per_queue=(4,), **rules):
    return serve_compiled(compiler(models), arrivals, CHIP, Rules(**rules), cores_per_queue)


def in_ms(report, column):
    return (report.requests[column].to_numpy() * 1e3).round(6).tolist()


def listed(arrivals):
    names = [arrivals.model_names[index] for index in arrivals.model]
    return list(zip(arrivals.time_s.tolist(), names, arrivals.queue.tolist(), strict=True))
