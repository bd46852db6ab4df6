"""The way into this stage: the estimate ranks a kernel's mappings, and the engine picks among the best few.

The first pass lists only the mappings whose estimates are the best or within a doubt of it, which lets the bounds rule
out nearly all others. If the engine finds those slower than the cutoff, a second pass lists what may still beat them.
"""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import DRAM_SLOT_COUNT, INPUT, MATRIX, PER_CHANNEL, WEIGHT
from compiler.loop_nest.mapping import MAPPING, TRAFFIC_WEIGHT
from compiler.lowering.lower import lower
from compiler.mapper.output_tiles import fill_shortlist
from compiler.mapper.shortlist import is_full, operands_fit, reserve
from compiler.mapper.staging import add_rings, set_aside
from compiler.mapper.workspace import Workspace
from simulator.engine import OUTCOME, run_commands
from simulator.program import NONE
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type
from simulator.units.systolic_array import array_latency_cycles
from simulator.units.table import DRAM_UNIT

CLOSE_ENOUGH = 1.002  # A mapping that cannot win by this factor is not tried.
FAST_ENOUGH = 1.001  # Mappings within this factor of the kernel's bound are ranked by their traffic alone.
TIE = 1.00001  # Of two mappings within this factor the smaller wins, as it fits more budgets.
# Where the best estimate is too low by more than this share, others may be too high, by this much of the excess.
FAR_OUT_SHARE, FAR_OUT_DOUBT = 0.05, 0.25
SHORT_KERNEL_TRIPS = 24  # A kernel no longer than this many round trips gets its whole allowance of simulation.

SOLUTION = record_type(
    [
        ("mapping", MAPPING),
        ("outcome", OUTCOME),  # Its cycles are infinite where nothing fits.
        ("budget_bytes", "i8"),  # These three are the `Budget` under which it was found.
        ("input_budget_bytes", "i8"),
        ("weight_budget_bytes", "i8"),
        ("next", "i8"),  # The scheduler chains the solutions of one kernel.
    ],
    align=True,
)


class Budget(NamedTuple):
    """The SRAM that a kernel's tiles may take, and how much of that its INPUT and its WEIGHT."""

    total_bytes: int
    input_bytes: int
    weight_bytes: int


@inlined
def budget_beside(machine: Record, reserved_bytes: int, input_bytes: int, weight_bytes: int) -> Budget:
    """What is left when so much is reserved, with so much of it for inputs and for weights."""
    total_bytes = machine.sram_bytes - reserved_bytes
    return Budget(
        total_bytes,
        min(total_bytes, machine.input_buffer_bytes - input_bytes),
        min(total_bytes, machine.weight_buffer_bytes - weight_bytes),
    )


@inlined
def had_room_of(solution: Record, budget: Budget) -> bool:
    """If so, no mapping under that budget is better. The solution is then its best too, if it fits."""
    return (
        budget.total_bytes <= solution.budget_bytes
        and budget.input_bytes <= solution.input_budget_bytes
        and budget.weight_bytes <= solution.weight_budget_bytes
    )


@inlined
def fits_in(solution: Record, budget: Budget) -> bool:
    mapping = solution.mapping
    return mapping.footprint_bytes <= budget.total_bytes and operands_fit(
        mapping, budget.input_bytes, budget.weight_bytes
    )


@internal
def map_kernel(
    machine: Record,
    kernel: Record,
    shape: int,
    budget: Budget,
    least_cycles: float,
    least_bus_cycles: float,
    work: Workspace,
    solution: Record,
) -> None:
    """`shape` is as `tiles_of` takes it. No mapping takes less than `least_cycles`, or holds the bus for less."""
    search = work.search[0]
    search.share_of_model = min(1.0, least_cycles / (search.model_cycles + 1))
    solution.budget_bytes, solution.input_budget_bytes, solution.weight_budget_bytes = budget
    solution.outcome.cycles, solution.outcome.busy_cycles[DRAM_UNIT] = np.inf, 0.0
    solution.mapping.footprint_bytes = reserve(solution.mapping, INPUT, 0, 0) + reserve(solution.mapping, WEIGHT, 0, 0)
    search.shape, search.round_trip_cycles = shape, _round_trip_cycles(machine, kernel)
    search.input_budget_bytes, search.weight_budget_bytes = budget.input_bytes, budget.weight_bytes
    search.loads_inputs = kernel.dram_bytes_each[INPUT] > 0
    search.loads_weights = kernel.dram_bytes_each[WEIGHT] + kernel.dram_bytes_each[PER_CHANNEL] > 0
    stages = kernel.kind == MATRIX and machine.staging_share > 0 and not machine.ping_pong
    for attempt in range(2 if stages else 1):  # Staged operands may leave no room for a tile.
        work.kernel[0] = kernel
        staged_bytes = 0
        if stages and attempt == 0:
            staged_bytes = set_aside(work.kernel[0], search, int(budget.total_bytes * machine.staging_share))
        search.budget_bytes, search.is_staged = budget.total_bytes - staged_bytes, staged_bytes > 0
        search.enough_cycles = search.least_cost = 0.0
        if not (search.is_staged or search.is_exhaustive):  # The estimates leave out what is staged, unlike the bounds.
            search.enough_cycles = least_cycles * FAST_ENOUGH
            search.least_cost = search.enough_cycles + TRAFFIC_WEIGHT * least_bus_cycles
        _search(machine, kernel, work, solution)
        if solution.outcome.cycles < np.inf:
            return


@inlined
def _round_trip_cycles(machine: Record, kernel: Record) -> float:
    """Through DRAM and the array, where the kernel uses them."""
    moves_data = machine.noc_cycles_per_byte > 0
    for slot in range(DRAM_SLOT_COUNT):
        moves_data |= kernel.dram_bytes_each[slot] > 0
    through_array = array_latency_cycles(machine) if kernel.may_use_array else 0.0
    return through_array + (machine.dram_latency_cycles if moves_data else 0.0)


@inlined
def _search(machine: Record, kernel: Record, work: Workspace, solution: Record) -> None:
    search = work.search[0]
    search.is_second_pass, search.count, search.cutoff = False, 0, np.inf
    while True:
        fill_shortlist(machine, work.kernel[0], search, work.tile_lists, work.shortlist)
        if search.count == 0:
            return
        _simulate_shortlist(machine, kernel, work, solution)
        promising = _promising_estimate(work.shortlist, _cost(solution.outcome))
        if search.is_second_pass or search.is_staged or promising <= search.cutoff or is_full(search, work.shortlist):
            return
        search.is_second_pass, search.cutoff = True, promising


@inlined
def _promising_estimate(shortlist: np.ndarray, best_cost: float) -> float:
    """Below which a mapping promises to beat the best that has been simulated."""
    excess = best_cost * (1 - FAR_OUT_SHARE) - shortlist[0].estimate
    return best_cost / CLOSE_ENOUGH + FAR_OUT_DOUBT * max(0.0, excess)


@inlined
def _simulate_shortlist(machine: Record, kernel: Record, work: Workspace, solution: Record) -> None:
    search, outcome, best = work.search[0], work.outcome[0], _cost(solution.outcome)
    simulated = 0
    for index in range(search.count):
        mapping = work.shortlist[index]
        if mapping.is_timed:
            continue
        if mapping.estimate > _promising_estimate(work.shortlist, best) and not search.is_exhaustive:
            # The estimate errs by a few round trips, so the longer the kernel, the less there is to find out.
            allowance = search.most_commands * min(1.0, SHORT_KERNEL_TRIPS * (search.round_trip_cycles + 1) / best)
            if simulated > allowance or best <= search.least_cost or search.is_second_pass:
                break
        mapping.is_timed = True
        if search.is_staged:
            add_rings(kernel, work.kernel[0], mapping)
            fits = operands_fit(mapping, search.input_budget_bytes, search.weight_budget_bytes)
            if mapping.footprint_bytes > solution.budget_bytes or not fits:
                continue
        count = lower(machine, kernel, mapping, NONE, True, work.program)
        run_commands(machine, work.program.commands, count, work.spans, work.units, outcome)
        simulated += count
        is_smaller = mapping.footprint_bytes < solution.mapping.footprint_bytes
        if _cost(outcome) < (best * TIE if is_smaller else best / TIE):
            best = _cost(outcome)
            solution.mapping = mapping
            solution.outcome = outcome


@inlined
def _cost(outcome: Record) -> float:
    return outcome.cycles + TRAFFIC_WEIGHT * outcome.busy_cycles[DRAM_UNIT]
