"""How long a cascade takes. The engine times a stripe of each height, and the bus works beside the stripes:

    bus        weights  in 0   in 1     in 2  out 0   in 3  out 1   ...   out n
    stripes                    step 0   step 1        step 2        ...

So it takes the loads before the first step, then the longer of all stripes and all other transfers, and then the last
store. Without double buffering nothing overlaps.
"""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import OUTPUT, transfer_cycles
from compiler.loop_nest.mapping import TRAFFIC_WEIGHT
from compiler.mapper.search import Budget, budget_beside
from compiler.mapper.workspace import Workspace
from compiler.scheduling.memo import Memo, look_up, map_further
from compiler.scheduling.prefetch import weight_cycles
from compiler.scheduling.residency import BOTTOM, TOP
from compiler.scheduling.schedule_input import STRIPE_HEIGHTS, ScheduleInput
from simulator.program import NONE
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.dram import with_latency


class BusTimes(NamedTuple):
    first_cycles: float  # Before the first step.
    beside_cycles: float
    last_cycles: float  # After the last.


@internal
def bus_times(machine: Record, model: ScheduleInput, cascade: Record) -> BusTimes:
    first = beside = last = 0.0
    cores = float(machine.cores)  # Each holds a part of every rolling buffer.
    for index in range(cascade.first_transfer, cascade.end_transfer):
        transfer = model.transfers[index]
        kernel = model.kernels[transfer.kernel]
        if transfer.slot == NONE:
            cycles = weight_cycles(machine, transfer.size_bytes)
        else:
            cycles = transfer_cycles(machine, kernel, transfer.slot, transfer.step_bytes, transfer.run_elements, cores)
        beside += cycles * (transfer.size_bytes / transfer.step_bytes - 1)
        if transfer.slot == OUTPUT:
            last += cycles
        else:
            first += cycles
    return BusTimes(first, beside, last)


@inlined
def cascade_cycles(machine: Record, cascade: Record, bus: BusTimes, stripe_cycles: float) -> float:
    """`stripe_cycles` is of all stripes of all its layers. A step ends when its transfers have arrived."""
    beside = bus.beside_cycles + (cascade.steps - 1) * machine.dram_latency_cycles if bus.beside_cycles > 0 else 0.0
    steps = max(stripe_cycles, beside) if machine.buffer_depth > 1 else stripe_cycles + beside
    return with_latency(machine, bus.first_cycles) + steps + with_latency(machine, bus.last_cycles)


@inlined
def busy_bus_cycles(bus: BusTimes) -> float:
    return bus.first_cycles + bus.beside_cycles + bus.last_cycles


@inlined
def stripe_budget(machine: Record, model: ScheduleInput, plan: int, cascade: Record) -> Budget:
    """The stacks are of one height throughout a cascade. What it holds whole counts as weights."""
    stacks = model.stack_bytes[plan, cascade.first_layer]
    reserved_bytes = stacks[BOTTOM] + stacks[TOP]
    return budget_beside(machine, reserved_bytes, reserved_bytes - cascade.held_bytes, cascade.held_bytes)


@internal
def cascade_cost(machine: Record, model: ScheduleInput, memo: Memo, plan: int, cascade: Record) -> tuple[float, bool]:
    """And whether all its stripes are mapped. Until then, the cost is a bound."""
    stripe_cycles, is_mapped, budget = 0.0, True, stripe_budget(machine, model, plan, cascade)
    if budget.weight_bytes < 0:
        return np.inf, True
    for row in range(cascade.first_stripe, cascade.end_stripe):
        for height in range(STRIPE_HEIGHTS):
            stripe = model.stripes[row, height]
            if stripe.repeat > 0:
                solution, cycles, _ = look_up(memo, stripe.kernel, budget)
                stripe_cycles += stripe.repeat * cycles
                is_mapped &= solution != NONE
    bus = bus_times(machine, model, cascade)
    return cascade_cycles(machine, cascade, bus, stripe_cycles) + TRAFFIC_WEIGHT * busy_bus_cycles(bus), is_mapped


@inlined
def map_stripes_further(
    machine: Record, model: ScheduleInput, memo: Memo, work: Workspace, plan: int, first_new: int, cascade: Record
) -> float:
    """As `map_further`, for all its stripes."""
    rise, budget = 0.0, stripe_budget(machine, model, plan, cascade)
    for row in range(cascade.first_stripe, cascade.end_stripe):
        for height in range(STRIPE_HEIGHTS):
            stripe = model.stripes[row, height]
            if stripe.repeat > 0:
                rise += stripe.repeat * map_further(machine, model, stripe.kernel, budget, first_new, memo, work)
    return rise
