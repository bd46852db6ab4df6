"""Chooses a residency plan, which weights to prefetch, and a mapping for every layer.

Plans are tried from the largest pool down. Each is first costed as if its tiles had the whole SRAM: a smaller pool
can beat that only by what it keeps and this one does not, which rules most out unseen. Equal layers are mapped once.
"""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.mapping import TRAFFIC_WEIGHT
from compiler.mapper.search import CLOSE_ENOUGH, map_kernel
from compiler.mapper.workspace import Workspace
from simulator.program import NONE
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type
from simulator.units.dram import cycles_with_background, dram_cycles

# What is known of a layer before any choice is made.
FACTS = record_type(
    [
        ("macs", "i8"),
        ("operand_bytes", "i8"),
        ("prefetch_bytes", "i8"),  # Of its weights that could be loaded a layer early.
        ("prefetch_stripe_bytes", "i8"),  # The same on one core.
    ]
)
# The traffic that one plan saves and another does not. Halos and short runs make it cost more than its bytes.
LEAD = record_type([("size_bytes", "f8"), ("transfers", "f8")])
LEAD_ALLOWANCE = 1.5
ROUNDING = 1e-12  # Of sums that are equal but for their order.
CHOICE = record_type([("solution", "i8"), ("prefetched", "i8")])


class Problem(NamedTuple):
    kernels: np.ndarray  # Every distinct kernel, for every set of resident operands that occurs.
    kernel_of: np.ndarray  # [plan, layer, prefetched]; NONE where there is nothing to prefetch.
    stack_bytes: np.ndarray  # [plan, layer, end]
    carried_bytes: np.ndarray  # [plan, layer]
    leads: np.ndarray  # [plan, other plan]
    facts: np.ndarray


class Memo(NamedTuple):
    solutions: np.ndarray
    solution_count: np.ndarray  # Of one element, as compiled code cannot change a field.
    latest: np.ndarray  # For each kernel, the head of its chain of solutions.
    least_costs: np.ndarray  # For each plan.
    routes: np.ndarray  # [layer, next is prefetched]: the best CHOICE for the layer, given that.


@internal
def choose_plan(machine: Record, problem: Problem, memo: Memo, work: Workspace, choices: np.ndarray) -> int:
    """Fills `choices`, and gives the plan, or NONE where some layer fits under none."""
    for index in range(len(memo.latest)):
        memo.latest[index] = NONE
    memo.solution_count[0] = 0
    for plan in range(len(memo.least_costs)):
        memo.least_costs[plan] = 0.0
    best_plan, best_cost = NONE, np.inf
    for plan in range(len(problem.kernel_of) - 1, -1, -1):
        if memo.least_costs[plan] * CLOSE_ENOUGH >= best_cost or not _fits(machine, problem.stack_bytes[plan]):
            continue
        least_cost = _route(machine, problem, memo, work, plan, True)
        for smaller in range(plan):
            lead = problem.leads[smaller, plan]
            gain = LEAD_ALLOWANCE * (
                lead.size_bytes * machine.dram_cycles_per_byte + lead.transfers * machine.dram_latency_cycles
            )
            memo.least_costs[smaller] = max(memo.least_costs[smaller], least_cost - gain)
        if least_cost * CLOSE_ENOUGH >= best_cost:
            continue
        cost = _route(machine, problem, memo, work, plan, False)
        if cost < best_cost:
            best_plan, best_cost, prefetched = plan, cost, 0
            for layer in range(len(choices) - 1, -1, -1):
                choices[layer] = memo.routes[layer, prefetched]
                prefetched = choices[layer].prefetched
    return best_plan


@inlined
def stack_height(problem: Problem, plan: int, layer: int, end: int, prefetched: int, next_prefetched: int) -> int:
    """Prefetched weights lie on top of a stack, at the two ends in turn, in their own layer and the one before."""
    stacks = problem.stack_bytes[plan]
    owner = layer if layer % 2 == end else layer + 1
    if prefetched if owner == layer else next_prefetched:
        return max(stacks[owner - 1, end], stacks[owner, end]) + problem.facts[owner].prefetch_stripe_bytes
    return stacks[layer, end]


@inlined
def reserved_bytes(problem: Problem, plan: int, layer: int, prefetched: int, next_prefetched: int) -> int:
    bottom = stack_height(problem, plan, layer, 0, prefetched, next_prefetched)
    return bottom + stack_height(problem, plan, layer, 1, prefetched, next_prefetched)


@inlined
def prefetch_cycles(machine: Record, facts: Record) -> float:
    return dram_cycles(machine, float(facts.prefetch_bytes), float(facts.prefetch_bytes))


@inlined
def _fits(machine: Record, stacks: np.ndarray) -> bool:
    tallest = 0
    for layer in range(len(stacks)):
        tallest = max(tallest, stacks[layer, 0] + stacks[layer, 1])
    return tallest <= machine.resident_limit_bytes


@internal
def _route(machine: Record, problem: Problem, memo: Memo, work: Workspace, plan: int, relaxed: bool) -> float:
    """The least cost of a plan, over which layers are prefetched: a shortest path with two states a layer.

    `relaxed` gives every layer's tiles the whole SRAM.
    """
    layers = len(problem.facts)
    costs = (0.0, np.inf)  # Up to this layer, with its weights streamed and with them prefetched.
    for layer in range(layers):
        streamed = _cost_through(machine, problem, memo, work, plan, relaxed, layer, costs, 0)
        can_prefetch = layer + 1 < layers and problem.kernel_of[plan, layer + 1, 1] != NONE
        costs = (
            streamed,
            _cost_through(machine, problem, memo, work, plan, relaxed, layer, costs, 1) if can_prefetch else np.inf,
        )
    return costs[0]


@inlined
def _cost_through(
    machine: Record,
    problem: Problem,
    memo: Memo,
    work: Workspace,
    plan: int,
    relaxed: bool,
    layer: int,
    costs: tuple[float, float],
    next_prefetched: int,
) -> float:
    """The least cost up to the end of a layer. Notes in `memo.routes` how it is reached."""
    best, least_streamed = np.inf, 0.0
    background = prefetch_cycles(machine, problem.facts[layer + 1]) if next_prefetched else 0.0
    for prefetched in range(1, -1, -1):
        # Plan 0 keeps nothing, so it leaves the most room for prefetching.
        reserved = reserved_bytes(problem, 0 if relaxed else plan, layer, prefetched, next_prefetched)
        if costs[prefetched] + least_streamed >= best * (1 - ROUNDING) or reserved > machine.resident_limit_bytes:
            continue
        budget = machine.sram_bytes if relaxed else machine.sram_bytes - reserved
        index = _solve(machine, problem.kernels, problem.kernel_of[plan, layer, prefetched], budget, memo, work)
        outcome = memo.solutions[index].outcome
        cost = costs[prefetched] + _layer_cost(machine, outcome.cycles, outcome.dram_cycles, background)
        if cost <= best:
            best = cost
            memo.routes[layer, next_prefetched].solution = index
            memo.routes[layer, next_prefetched].prefetched = prefetched
        if prefetched and memo.solutions[index].budget_bytes == machine.sram_bytes:
            # More room would not have helped, so streaming the weights only adds their time on the bus. This
            # forgoes the odd streamed mapping that the mapper finds by luck, which is worth a fraction of a percent.
            bus_cycles = outcome.dram_cycles + prefetch_cycles(machine, problem.facts[layer])
            least_streamed = _layer_cost(machine, max(outcome.cycles, bus_cycles), bus_cycles, background)
    return best


@inlined
def _layer_cost(machine: Record, cycles: float, bus_cycles: float, background_cycles: float) -> float:
    if background_cycles > 0:
        cycles = cycles_with_background(machine, cycles, bus_cycles + background_cycles)
    return cycles + TRAFFIC_WEIGHT * (bus_cycles + background_cycles)


@inlined
def _solve(machine: Record, kernels: np.ndarray, kernel: int, budget_bytes: int, memo: Memo, work: Workspace) -> int:
    """The best mapping under one budget is also the best under any smaller one that it fits."""
    index = memo.latest[kernel]
    while index != NONE:
        known = memo.solutions[index]
        if known.mapping.footprint_bytes <= budget_bytes <= known.budget_bytes:
            return index
        index = known.next
    index = memo.solution_count[0]
    memo.solution_count[0] += 1
    map_kernel(machine, kernels[kernel], budget_bytes, work, memo.solutions[index])
    memo.solutions[index].next, memo.latest[kernel] = memo.latest[kernel], index
    return index
