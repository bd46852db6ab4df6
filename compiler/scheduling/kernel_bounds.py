"""The least that each kernel can take under any budget. The bounds start as formulas, and rise as kernels are mapped.

A kernel that is mapped with the whole SRAM also bounds its heavier variants, which are those that have the same shape
and move at least the same operands. On several cores a resident tensor takes time on the network, which a heavier
variant may not need, so the bounds leave the network out.
"""

import numpy as np

from compiler.loop_nest.kernel import DRAM_SLOT_COUNT, HOST_TRIP
from compiler.loop_nest.step_costs import least_compute_cycles, least_kernel_cycles
from compiler.scheduling.schedule_input import ScheduleInput
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type
from simulator.units.dram import least_dram_cycles, with_latency
from simulator.units.table import ARRAY_UNIT, DRAM_UNIT, NOC_UNIT, VECTOR_UNIT

KERNEL_BOUND = record_type([("cycles", "f8"), ("bus_cycles", "f8")])

NOC_TRIPS = 2  # Operands come, and results go.
NOC_BOUND_SHARE = 0.25  # With the network busier than this, the mapper may have spared it at the other units' cost.


@internal
def start_bounds(machine: Record, model: ScheduleInput, bounds: np.ndarray) -> None:
    for number in range(len(model.kernels)):
        bounds[number].cycles, bounds[number].bus_cycles = first_bounds(machine, model, number)


@inlined
def first_bounds(machine: Record, model: ScheduleInput, number: int) -> tuple[float, float]:
    """A kernel's cycles and those on the bus, by formula. Unlike the raised ones, they hold on any network."""
    kernel = model.kernels[number]
    if kernel.kind == HOST_TRIP:
        return machine.launch_cycles, 0.0
    bus_cycles = least_dram_cycles(machine, model.least_bytes[number])
    on_the_bus = machine.launch_cycles + with_latency(machine, bus_cycles)
    return max(least_kernel_cycles(machine, kernel), on_the_bus), bus_cycles


@inlined
def raise_bounds(machine: Record, model: ScheduleInput, mapped: int, outcome: Record, bounds: np.ndarray) -> None:
    """`outcome` is that of kernel number `mapped` with the whole SRAM."""
    kernel, variant = model.kernels[mapped], mapped
    cycles = _without_network(machine, kernel, outcome)
    if _is_noc_bound(outcome) or kernel.kind == HOST_TRIP:  # Its time on the bus says nothing of the others'.
        bounds[mapped].cycles = max(bounds[mapped].cycles, cycles)
        return
    while True:
        if _moves_all_of(model.kernels[variant], kernel):
            further_cycles = least_dram_cycles(machine, model.least_bytes[variant] - model.least_bytes[mapped])
            bound = bounds[variant]
            bound.bus_cycles = max(bound.bus_cycles, outcome.busy_cycles[DRAM_UNIT] + further_cycles)
            bound.cycles = max(bound.cycles, cycles, machine.launch_cycles + with_latency(machine, bound.bus_cycles))
        variant = model.kernel_facts[variant].next_variant
        if variant == mapped:
            break
    bounds[mapped].cycles, bounds[mapped].bus_cycles = cycles, outcome.busy_cycles[DRAM_UNIT]


@inlined
def _moves_all_of(kernel: Record, lighter: Record) -> bool:
    moves_all = kernel.expanded_bytes >= lighter.expanded_bytes
    for slot in range(DRAM_SLOT_COUNT):
        moves_all &= kernel.dram_bytes_each[slot] >= lighter.dram_bytes_each[slot]
    return moves_all


@inlined
def _is_noc_bound(outcome: Record) -> bool:
    return outcome.busy_cycles[NOC_UNIT] > NOC_BOUND_SHARE * outcome.cycles


@inlined
def _without_network(machine: Record, kernel: Record, outcome: Record) -> float:
    """About the least that a kernel would take if its operands did not cross the network."""
    busy = outcome.busy_cycles
    if busy[NOC_UNIT] == 0 or outcome.cycles == np.inf:
        return outcome.cycles
    if _is_noc_bound(outcome):
        on_array, on_vector = least_compute_cycles(machine, kernel)
        return min(outcome.cycles, machine.launch_cycles + max(on_array, on_vector))
    others = machine.launch_cycles + max(busy[ARRAY_UNIT], busy[VECTOR_UNIT], busy[DRAM_UNIT])
    return min(outcome.cycles, max(others, outcome.cycles - busy[NOC_UNIT] - NOC_TRIPS * machine.noc_latency_cycles))
