"""Lower bounds on a workload's cycles and traffic, from the work of each unit alone and with no search for mappings.

    a layer    ≥ launch + the largest of its units' bounds, which are the `least_` functions beside each unit's cost
    a model    ≥ start + the sum of its layers + the time that the bus needs for weights beyond its idle time

A layer's weights may cross the bus during the layer itself or, if they can be prefetched, during the one before.
In a cascade the bus works beside all the layers, so it takes at least the longer of their computing and its transfers.
Several chips at best share the work evenly, keep every activation in SRAM, and lose no time on their links.
"""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.band import visible_share
from compiler.loop_nest.kernel import HOST_TRIP, MATRIX, REDUCTION, UNBROKEN, density_of, taps_of
from compiler.loop_nest.step_costs import array_activity, least_compute_cycles, vector_elements
from compiler.passes import Target
from compiler.preparation import summary_of
from compiler.scheduling.schedule_input import PREFETCHED, STREAMED, ScheduleInput
from compiler.workload import Workload
from simulator.program import NONE
from simulator.support.jit import compiled, inlined
from simulator.support.records import Record, record_type
from simulator.units.dram import least_dram_cycles, with_latency
from simulator.units.host_link import host_cycles
from simulator.units.link import collective_cycles
from simulator.units.systolic_array import sum_bytes_per_mac
from simulator.units.table import ARRAY_UNIT, DRAM_UNIT, UNIT_COUNT, VECTOR_UNIT
from simulator.units.vector_unit import lane_operations

ROUNDING_CYCLES = 0.01  # A layer's cycles may be rounded down by less than this.

# Of a whole model on one design. The counts for energy have the names that they have in a report's rows.
MODEL_BOUNDS = record_type(
    [
        ("cycles", "f8"),
        ("dram_bytes", "f8"),
        # The rest are close guesses and no bounds, since the mapper may give a layer to the other unit.
        ("busy_cycles", "f8", (UNIT_COUNT,)),
        ("array_macs", "f8"),
        ("vector_ops", "f8"),
        ("sram_traffic_bytes", "f8"),
        ("sum_traffic_bytes", "f8"),
        ("noc_bytes", "f8"),
        ("executed_macs", "f8"),
    ]
)

# Of a layer under a plan with cascades. A cascade's last layer stands for all its transfers and further kernels.
PLANNED_LAYER = record_type([("size_bytes", "f8"), ("kernels", "i8"), ("is_striped", "?")], align=True)
CLASS_TIMES = record_type([("computing", "f8"), ("idle_bus", "f8")])  # Of one layer, in cycles.


class Roofline(NamedTuple):
    """Tables for all designs of one `Target`. Equal layers form a class, which is bounded once."""

    # For each class.
    kernels: np.ndarray
    layer_stats: np.ndarray
    layer_counts: np.ndarray
    own_bytes: np.ndarray  # [rung, class]: the least that must move during the layer itself.
    movable_bytes: np.ndarray  # The weights that may move a layer early.
    # For each rung of the ladder of residency plans, rising: the SRAM of all cores that it needs.
    rung_bytes: np.ndarray
    # For each two classes that follow one another: the later, the earlier, and how often.
    neighbours: np.ndarray
    # Plans with cascades are bounded one by one.
    classes: np.ndarray  # For each layer.
    planned_layers: np.ndarray  # [plan, layer]
    planned_bytes: np.ndarray  # For each plan, the SRAM of all cores that it needs.

    def bounds(self, machines: np.ndarray, on_one_chip: bool = False) -> np.ndarray:
        """A MODEL_BOUNDS record for each machine, however its chips share the workload, or else on just one of them."""
        bounds = np.zeros(len(machines), MODEL_BOUNDS)
        _bound_designs(self, machines, on_one_chip, np.empty(len(self.kernels), CLASS_TIMES), bounds)
        return bounds


def roofline_of(workload: Workload, target: Target) -> Roofline:
    known, key = workload.compiler_cache, (Roofline, target)
    if key not in known:
        known[key] = _tabulate(summary_of(workload, target).schedule_input, target.cores)
    return known[key]


def least_cycles(workload: Workload, target: Target, machine: Record) -> float:
    """On one chip of one design, compiled with exactly the target's switches."""
    return float(roofline_of(workload, target).bounds(np.array([machine]), on_one_chip=True)["cycles"][0])


@compiled
def _bound_designs(
    roofline: Roofline, machines: np.ndarray, on_one_chip: bool, times: np.ndarray, bounds: np.ndarray
) -> None:
    for design in range(len(machines)):
        machine, bound = machines[design], bounds[design]
        chips, rung, layers = 1 if on_one_chip else machine.chips, 0, 0
        room_bytes = machine.resident_limit_bytes * machine.cores if chips == 1 else roofline.rung_bytes[-1]
        while rung + 1 < len(roofline.rung_bytes) and roofline.rung_bytes[rung + 1] <= room_bytes:
            rung += 1
        for index in range(len(roofline.kernels)):
            _add_layers(machine, roofline, index, roofline.own_bytes[rung, index], times[index], bound)
            layers += roofline.layer_counts[index]
        bound.cycles += _waits_for_weights(machine, roofline, room_bytes, times) if chips == 1 else 0.0
        bound.cycles = max(bound.cycles, bound.busy_cycles[DRAM_UNIT] - ROUNDING_CYCLES * layers)
        for plan in range(len(roofline.planned_bytes)):
            if chips > 1 or roofline.planned_bytes[plan] <= room_bytes:
                _allow_cascades(machine, roofline, plan, chips > 1, times, bound)
        bound.cycles /= chips
        for kind in range(UNIT_COUNT):
            bound.busy_cycles[kind] /= chips
        bound.cycles += machine.start_cycles if layers > 0 else 0


@inlined
def _add_layers(
    machine: Record, roofline: Roofline, index: int, own_bytes: float, times: Record, bound: Record
) -> None:
    """Adds the layers of one class to the totals, and fills in its times."""
    kernel, stats, count = roofline.kernels[index], roofline.layer_stats[index], roofline.layer_counts[index]
    bus_cycles = least_dram_cycles(machine, own_bytes)
    if kernel.kind == HOST_TRIP:
        array_cycles = vector_cycles = 0.0
        cycles = host_cycles(machine, own_bytes) + machine.host_latency_cycles
        if kernel.peers > 0:
            busy, wait = collective_cycles(
                machine, kernel.collective, kernel.peers, kernel.spacing, kernel.exchanged_bytes
            )
            cycles = max(busy + wait, bus_cycles)
    else:
        array_cycles, vector_cycles = least_compute_cycles(machine, kernel)
        cycles = max(array_cycles, vector_cycles, with_latency(machine, bus_cycles))
    cycles += machine.launch_cycles - ROUNDING_CYCLES
    dram_bytes = own_bytes + roofline.movable_bytes[index]
    bound.cycles += count * cycles
    bound.busy_cycles[ARRAY_UNIT] += count * array_cycles
    bound.busy_cycles[VECTOR_UNIT] += count * vector_cycles
    bound.busy_cycles[DRAM_UNIT] += count * least_dram_cycles(machine, dram_bytes)
    bound.dram_bytes += count * dram_bytes / machine.compression

    pooled = kernel.size[REDUCTION] * taps_of(kernel) if kernel.kind == MATRIX and not kernel.may_use_array else 0
    # As if every dimension filled the array, and its stream never ended.
    visible_macs = stats.macs * visible_share(kernel)
    macs, conversions, sram_bytes = array_activity(machine, kernel, visible_macs, UNBROKEN, UNBROKEN)
    operations = lane_operations(machine, vector_elements(kernel), kernel.simple_ops + pooled, kernel.special_ops)
    bound.array_macs += count * macs
    bound.sum_traffic_bytes += count * macs * sum_bytes_per_mac(machine, UNBROKEN)
    bound.executed_macs += count * visible_macs * density_of(kernel)
    bound.noc_bytes += count * stats.operand_bytes * machine.remote_share
    bound.vector_ops += count * (operations + conversions)
    bound.sram_traffic_bytes += count * (dram_bytes + stats.operand_bytes + sram_bytes)
    times.computing, times.idle_bus = max(array_cycles, vector_cycles), cycles - bus_cycles


@inlined
def _waits_for_weights(machine: Record, roofline: Roofline, room_bytes: int, times: np.ndarray) -> float:
    """Weights move whole, in the idle time of their own layer or, if there is room for them, of the one before."""
    cycles = 0.0
    for index in range(len(roofline.neighbours)):
        later, earlier = roofline.neighbours[index, 0], roofline.neighbours[index, 1]
        size_bytes, idle = roofline.movable_bytes[later], times[later].idle_bus
        idle = max(idle, times[earlier].idle_bus if size_bytes <= room_bytes else 0.0)
        cycles += roofline.neighbours[index, 2] * max(least_dram_cycles(machine, size_bytes) - idle, 0.0)
    return cycles


@inlined
def _allow_cascades(
    machine: Record, roofline: Roofline, plan: int, anywhere: bool, times: np.ndarray, bound: Record
) -> None:
    """Lowers the totals to those of one plan. With `anywhere`, all layers may overlap as in one cascade."""
    cycles = computing = all_computing = size_bytes = idle_before = 0.0
    for index in range(len(roofline.classes)):
        layer, kind = roofline.planned_layers[plan, index], roofline.classes[index]
        launch_cycles, bus_cycles = (
            machine.launch_cycles - ROUNDING_CYCLES,
            least_dram_cycles(machine, layer.size_bytes),
        )
        all_computing += times[kind].computing + launch_cycles
        size_bytes += layer.size_bytes
        if layer.is_striped:
            computing, idle_before = computing + times[kind].computing + launch_cycles, 0.0
            if layer.kernels > 0:
                cycles += max(computing + layer.kernels * launch_cycles, bus_cycles - ROUNDING_CYCLES * layer.kernels)
                computing = 0.0
            continue
        is_on_chip = roofline.kernels[kind].kind != HOST_TRIP
        weight_cycles = least_dram_cycles(machine, roofline.movable_bytes[kind])
        own_cycles = max(bus_cycles - weight_cycles, 0.0) * is_on_chip
        layer_cycles = launch_cycles + max(times[kind].computing, with_latency(machine, own_cycles))
        cycles += layer_cycles + max(weight_cycles - max(layer_cycles - own_cycles, idle_before), 0.0)
        idle_before = layer_cycles - own_cycles if is_on_chip else np.inf
    saved_bytes = max(bound.dram_bytes * machine.compression - size_bytes, 0.0)
    bound.dram_bytes -= saved_bytes / machine.compression
    bound.sram_traffic_bytes -= saved_bytes
    bound.busy_cycles[DRAM_UNIT] -= least_dram_cycles(machine, saved_bytes)
    bus_cycles = bound.busy_cycles[DRAM_UNIT] - ROUNDING_CYCLES * len(roofline.classes)
    bound.cycles = min(bound.cycles, max(all_computing if anywhere else cycles, bus_cycles))


def _planned_layers(model: ScheduleInput) -> np.ndarray:
    cascade_of = model.cascade_of[model.plain_plans :]
    layers = np.zeros(cascade_of.shape, PLANNED_LAYER)
    layers["size_bytes"] = model.least_bytes[model.kernel_of[model.plain_plans :, :, STREAMED]]
    layers["is_striped"] = cascade_of != NONE
    for number, cascade in enumerate(model.cascades):
        stripes = model.stripes[cascade["first_stripe"] : cascade["end_stripe"]]
        last = cascade["first_layer"] + len(stripes) - 1
        moved_bytes = model.transfers["size_bytes"][cascade["first_transfer"] : cascade["end_transfer"]].sum()
        layers[cascade_of[:, last] == number, last] = moved_bytes, stripes["repeat"].sum() - len(stripes), True
    return layers


def _tabulate(model: ScheduleInput, cores: int) -> Roofline:
    streamed, prefetched = (model.kernel_of[: model.plain_plans, :, state] for state in (STREAMED, PREFETCHED))
    least_bytes = model.least_bytes
    own = least_bytes[np.where(prefetched == NONE, streamed, prefetched)]
    movable = np.minimum(least_bytes[streamed] - own, model.layer_stats["prefetch_bytes"]).min(axis=0)
    # A design takes any plan that fits, so each rung of the ladder gets the least of itself and all below it.
    heights = model.peak_stack_bytes()
    rungs = np.argsort(heights[: model.plain_plans], kind="stable")
    own = np.minimum.accumulate(own[rungs])

    traits = np.column_stack([streamed[0], movable, own.T])
    _, examples, classes, counts = np.unique(traits, axis=0, return_index=True, return_inverse=True, return_counts=True)
    pairs, repeats = np.unique([classes, np.roll(classes, 1)], axis=1, return_counts=True)
    return Roofline(
        kernels=model.kernels[streamed[0, examples]],
        layer_stats=model.layer_stats[examples],
        layer_counts=counts,
        own_bytes=np.ascontiguousarray(own[:, examples]),
        movable_bytes=movable[examples],
        rung_bytes=heights[rungs] * cores,
        neighbours=np.ascontiguousarray(np.column_stack([*pairs, repeats])),
        classes=classes,
        planned_layers=_planned_layers(model),
        planned_bytes=heights[model.plain_plans :] * cores,
    )
