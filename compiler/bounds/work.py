"""The least work of a model, whatever its plan and however chips share it: its computing, and what energy is paid for.

These are the counts of `scheduling/accounting.py` for uncut tiles, since cutting a tile only adds to each.
"""

import numpy as np

from compiler.bounds.tables import Shapes
from compiler.loop_nest.band import visible_share
from compiler.loop_nest.kernel import CHANNEL, HOST_TRIP, MATRIX, REDUCTION, kept_terms, positions_of, taps_of
from compiler.loop_nest.step_costs import array_activity, least_compute_cycles, vector_elements
from compiler.scheduling.schedule_input import ScheduleInput
from simulator.support.jit import compiled, inlined
from simulator.support.records import Record, record_type
from simulator.units.systolic_array import sum_bytes_per_mac
from simulator.units.vector_unit import lane_operations

WORK_BOUNDS = record_type(
    [
        ("computing_cycles", "f8"),  # With each layer's launch.
        ("array_macs", "f8"),
        ("vector_ops", "f8"),
        ("sram_traffic_bytes", "f8"),  # Less what comes from DRAM or goes to it.
        ("sum_traffic_bytes", "f8"),
        # Of the layers that may run on either unit, which are in none of the three above.
        ("either_macs", "f8"),
    ]
)


def bound_work(model: ScheduleInput, shapes: Shapes, machines: np.ndarray, repeats: np.ndarray | int = 1) -> np.ndarray:
    """A WORK_BOUNDS record for each machine. `repeats` is how often each layer runs."""
    stats, bounds = model.layer_stats, np.zeros(len(machines), WORK_BOUNDS)
    layers, macs = (
        np.bincount(shapes.of_layer, np.ones(len(stats)) * repeats * each, len(shapes.kernels)).astype(float)
        for each in (1, stats["macs"])
    )
    bounds["sram_traffic_bytes"] = (stats["operand_bytes"].astype(float) * repeats).sum()
    _bound_work(machines, shapes.kernels, layers, macs, bounds)
    return bounds


@compiled
def _bound_work(
    machines: np.ndarray, kernels: np.ndarray, layers: np.ndarray, macs: np.ndarray, bounds: np.ndarray
) -> None:
    for design in range(len(machines)):
        for shape in range(len(kernels)):
            if layers[shape] > 0 and kernels[shape].kind != HOST_TRIP:
                _add_layers(machines[design], kernels[shape], layers[shape], macs[shape], bounds[design])


@inlined
def _add_layers(machine: Record, kernel: Record, layers: float, macs: float, bound: Record) -> None:
    array_cycles, vector_cycles = least_compute_cycles(machine, kernel)
    bound.computing_cycles += layers * (machine.launch_cycles + max(array_cycles, vector_cycles))
    terms = kernel.size[REDUCTION] * taps_of(kernel)
    pooled = terms if kernel.kind == MATRIX and not kernel.may_use_array else 0
    elements = layers * vector_elements(kernel)
    bound.vector_ops += lane_operations(machine, elements, kernel.simple_ops + pooled, kernel.special_ops)
    if not kernel.may_use_array:
        return
    m, n = positions_of(kernel.size), kernel.size[CHANNEL]
    array_macs, conversions, sram_bytes = array_activity(machine, kernel, macs * visible_share(kernel), m, n)
    if kernel.may_use_vector:
        bound.either_macs += min(array_macs, elements * terms)
        return
    bound.array_macs += array_macs
    bound.vector_ops += conversions
    bound.sram_traffic_bytes += sram_bytes
    bound.sum_traffic_bytes += array_macs * sum_bytes_per_mac(machine, max(kept_terms(kernel, terms), 1))
