"""What the search for a plan remembers during one design. Equal kernels are mapped once."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from compiler.mapper.search import SOLUTION, Budget, budget_beside, fits_in, had_room_of, map_kernel
from compiler.mapper.workspace import Workspace
from compiler.scheduling.kernel_bounds import KERNEL_BOUND, first_bounds, raise_bounds
from compiler.scheduling.schedule_input import STRIPE_HEIGHTS, ScheduleInput
from simulator.program import NONE
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type
from simulator.units.table import DRAM_UNIT

CHOICE = record_type([("solution", "i8"), ("prefetched", "i8")])  # The solution is NONE until it is mapped.
NEARLY_WHOLE = 0.85  # Of the SRAM. A mapping for the whole of it then mostly fits.


class Memo(NamedTuple):
    solutions: np.ndarray
    solution_count: np.ndarray  # Of one element, as compiled code cannot change a field.
    latest: np.ndarray  # For each kernel, the head of its chain of solutions.
    bounds: np.ndarray  # For each kernel.
    least_costs: np.ndarray  # For each plan, as is the next.
    promises: np.ndarray  # What it may cost; infinite once it has been tried.
    prefetch_cycles: np.ndarray  # For each layer, of its own weights.
    path: np.ndarray  # For each layer, its CHOICE on the shortest path that was last found.
    backpointers: np.ndarray  # [layer, state of the next layer]: the best CHOICE for the layer, given that.


def new_memo(model: ScheduleInput) -> Memo:
    layers, most_solutions = len(model.layer_stats), len(model.kernels) + STRIPE_HEIGHTS * model.kernel_of.size
    return Memo(
        solutions=_solutions(most_solutions.bit_length()),
        solution_count=np.zeros(1, np.int64),
        latest=np.full(len(model.kernels), NONE, np.int64),
        bounds=np.empty(len(model.kernels), KERNEL_BOUND),
        least_costs=np.zeros(len(model.kernel_of)),
        promises=np.empty(len(model.kernel_of)),
        prefetch_cycles=np.empty(layers),
        path=np.empty(layers, CHOICE),
        backpointers=np.empty((layers, 2), CHOICE),
    )


@lru_cache(maxsize=32)
def _solutions(log2_count: int) -> np.ndarray:
    return np.empty(1 << log2_count, SOLUTION)


@inlined
def look_up(memo: Memo, kernel: int, budget: Budget) -> tuple[int, float, float]:
    """The kernel's best solution under that budget, its cycles, and those on the bus; or NONE and their bounds."""
    index, cycles, bus_cycles = memo.latest[kernel], memo.bounds[kernel].cycles, memo.bounds[kernel].bus_cycles
    while index != NONE:
        known = memo.solutions[index]
        if had_room_of(known, budget):
            if fits_in(known, budget):
                return index, known.outcome.cycles, known.outcome.busy_cycles[DRAM_UNIT]
            cycles = max(cycles, known.outcome.cycles)
        index = known.next
    return NONE, cycles, bus_cycles


@internal
def map_further(
    machine: Record, model: ScheduleInput, kernel: int, budget: Budget, first_new: int, memo: Memo, work: Workspace
) -> float:
    """Takes a step towards the kernel's solution under that budget, and gives the cycles that this adds to its bound.

    It takes none if the kernel has a solution from number `first_new` on, which the plan has yet to be costed with.
    """
    index, cycles, _ = look_up(memo, kernel, budget)
    if index != NONE or cycles == np.inf or memo.latest[kernel] >= first_new:
        return 0.0
    facts, index = model.kernel_facts[kernel], memo.solution_count[0]
    memo.solution_count[0] += 1
    room = _most_room(machine, facts) if memo.latest[kernel] == NONE else budget
    solution, least = memo.solutions[index], (cycles, memo.bounds[kernel].bus_cycles)
    if machine.noc_cycles_per_byte > 0:  # The mapper stops at its bound, so that must be a true one.
        least = first_bounds(machine, model, kernel)
    map_kernel(machine, model.kernels[kernel], facts.shape, room, least[0], least[1], work, solution)
    solution.next, memo.latest[kernel] = memo.latest[kernel], index
    if room.total_bytes == machine.sram_bytes:
        raise_bounds(machine, model, kernel, solution.outcome, memo.bounds)
    return look_up(memo, kernel, budget)[1] - cycles


@inlined
def _most_room(machine: Record, facts: Record) -> Budget:
    """For a kernel's first solution, which then serves every budget that it fits, and bounds the others.

    With the whole SRAM it bounds the kernel's variants too. What is staged also follows from the whole SRAM.
    """
    is_tight = machine.sram_bytes - facts.least_reserved_bytes < NEARLY_WHOLE * machine.sram_bytes
    return budget_beside(machine, facts.least_reserved_bytes if is_tight and machine.staging_share == 0 else 0, 0, 0)
