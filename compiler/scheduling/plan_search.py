r"""Chooses a residency plan, which weights to prefetch, and a mapping for every layer.

Under one plan, prefetching is a shortest path. Each layer has two states, and an edge costs the layer that it leaves,
with the room and the bus that the next layer's weights take from it:

    layer             0       1       2      end
    streamed          o ----- o ----- o ----- o
                        \       \ /       /
                          \     / \     /
    prefetched              - o ----- o

A cost is cycles plus TRAFFIC_WEIGHT times the time on the bus.

Kernels are mapped only when they may matter. An edge whose kernel is not mapped costs its lower bound. The kernels on
the shortest path are mapped, which raises their bounds, and the path is found again, until all of it is mapped. Plans
are tried in the order of their promise, and each is dropped as soon as its path cannot beat the best. A smaller pool
can beat a larger one only by the traffic that it saves and the other does not, which rules most out unseen.
"""

import numpy as np

from compiler.loop_nest.mapping import TRAFFIC_WEIGHT
from compiler.mapper.workspace import Workspace, start_design
from compiler.scheduling.cascade_time import cascade_cost, map_stripes_further
from compiler.scheduling.kernel_bounds import start_bounds
from compiler.scheduling.memo import Memo, look_up, map_further
from compiler.scheduling.prefetch import is_overfull, most_resident_bytes, prefetch_cycles, tile_budget
from compiler.scheduling.residency import BOTTOM, TOP
from compiler.scheduling.schedule_input import PREFETCHED, STREAMED, ScheduleInput
from simulator.program import NONE
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.dram import cycles_with_background, least_dram_cycles

SMALLEST_PLAN = 0  # It keeps in SRAM only what has nowhere else to be.
IN_STRIPES = -2  # In place of a layer's solution.
SAVING_ALLOWANCE = 1.5  # Halos and short runs make traffic cost more than its bytes.
WORTH_TRYING = 1.001  # A plan that cannot win by this factor is mapped no further.
UNMAPPED_TOLL = 1.0005  # So that an edge that is mapped wins a near tie with a bound.
FAR_BEHIND = 1.1  # A plan that falls so far behind another's promise waits until that one has been tried.
ROUNDING = 1e-12  # Of sums that are equal but for their order.


@internal
def choose_plan(machine: Record, model: ScheduleInput, memo: Memo, work: Workspace, choices: np.ndarray) -> int:
    """Fills `choices`, and gives the plan, or NONE where some layer fits under none."""
    for layer in range(len(choices)):
        memo.prefetch_cycles[layer] = prefetch_cycles(machine, model.layer_stats[layer])
    start_bounds(machine, model, memo.bounds)
    for plan in range(len(memo.promises)):
        may_run = memo.least_costs[plan] < np.inf and _fits(machine, model.stack_bytes[plan])
        memo.promises[plan] = _promise(machine, model, memo, plan) if may_run else np.inf
    start_design(work, _least(memo.promises))
    best_plan, best_cost = NONE, np.inf
    while True:
        plan = _take_most_promising(model, memo.promises)
        if plan == NONE:
            return best_plan
        if best_plan != NONE and _is_ruled_out(machine, model, memo, plan, best_cost / WORTH_TRYING):
            continue
        cost = _map_plan(machine, model, memo, work, plan, best_cost)
        if cost < best_cost:
            best_plan, best_cost = plan, cost
            for layer in range(len(choices)):
                choices[layer] = memo.path[layer]


@inlined
def _is_ruled_out(machine: Record, model: ScheduleInput, memo: Memo, plan: int, limit: float) -> bool:
    """By its bound with the whole SRAM for tiles, which then bounds the smaller pools too."""
    if plan < model.plain_plans and memo.least_costs[plan] < limit:
        memo.least_costs[plan] = cost = _shortest_path(machine, model, memo, plan, True)
        for smaller in range(plan):
            gain = _most_gain(machine, model.savings[smaller, plan])
            memo.least_costs[smaller] = max(memo.least_costs[smaller], cost - gain)
    return memo.least_costs[plan] >= limit


@inlined
def _map_plan(machine: Record, model: ScheduleInput, memo: Memo, work: Workspace, plan: int, best_cost: float) -> float:
    """Its cost, with its choices in the memo's path. Infinite if it cannot win, or is put back to wait."""
    limit, rival = best_cost / WORTH_TRYING, _least(memo.promises)
    while True:
        cost = _shortest_path(machine, model, memo, plan, False)
        if cost < best_cost and _trace_back(memo):
            return cost
        if cost >= limit:
            return np.inf
        if cost > rival * FAR_BEHIND:
            memo.promises[plan] = cost
            return np.inf
        _map_path_further(machine, model, memo, work, plan, limit - cost)


@inlined
def _map_path_further(
    machine: Record, model: ScheduleInput, memo: Memo, work: Workspace, plan: int, lead: float
) -> None:
    """Takes a step for each kernel on the path, or stops where the plan may have lost its `lead` on the best."""
    path, first_new, rise = memo.path, memo.solution_count[0], 0.0
    for layer in range(len(path)):
        number, state = model.cascade_of[plan, layer], path[layer].prefetched
        if path[layer].solution != NONE:
            continue
        if number == NONE:
            next_state = path[layer + 1].prefetched if layer + 1 < len(path) else STREAMED
            budget = tile_budget(machine, model, plan, layer, state, next_state)
            rise += map_further(machine, model, model.kernel_of[plan, layer, state], budget, first_new, memo, work)
        else:
            rise += map_stripes_further(machine, model, memo, work, plan, first_new, model.cascades[number])
        if rise >= lead:
            return


@inlined
def _least(values: np.ndarray) -> float:
    least = np.inf
    for index in range(len(values)):
        least = min(least, values[index])
    return least


@inlined
def _promise(machine: Record, model: ScheduleInput, memo: Memo, plan: int) -> float:
    """The plan's cost if every kernel met its bound, and no weights were prefetched."""
    cost = 0.0
    for layer in range(len(model.layer_stats)):
        number = model.cascade_of[plan, layer]
        if number == NONE:
            bound = memo.bounds[model.kernel_of[plan, layer, STREAMED]]
            cost += _layer_cost(machine, bound.cycles, bound.bus_cycles, 0.0)
        elif model.cascades[number].first_layer == layer:
            cost += cascade_cost(machine, model, memo, plan, model.cascades[number])[0]
    return cost


@inlined
def _take_most_promising(model: ScheduleInput, promises: np.ndarray) -> int:
    """Of equals, the largest pool without cascades. NONE once all are taken."""
    best, least = NONE, np.inf
    for plan in range(len(promises)):
        if promises[plan] < least or (promises[plan] == least < np.inf and plan < model.plain_plans):
            best, least = plan, promises[plan]
    if best != NONE:
        promises[best] = np.inf
    return best


@inlined
def _fits(machine: Record, stacks: np.ndarray) -> bool:
    tallest = 0
    for layer in range(len(stacks)):
        tallest = max(tallest, stacks[layer, BOTTOM] + stacks[layer, TOP])
    return tallest <= most_resident_bytes(machine)


@inlined
def _most_gain(machine: Record, saving: Record) -> float:
    slowdown = max(machine.input_slowdown, machine.weight_slowdown, machine.output_slowdown)
    cycles = least_dram_cycles(machine, saving.size_bytes) * slowdown + saving.transfers * machine.dram_latency_cycles
    return SAVING_ALLOWANCE * cycles


@inlined
def _trace_back(memo: Memo) -> bool:
    """Fills the memo's path, and says whether all of it is mapped."""
    state, is_mapped = STREAMED, True
    for layer in range(len(memo.path) - 1, -1, -1):
        memo.path[layer] = memo.backpointers[layer, state]
        state = memo.path[layer].prefetched
        is_mapped &= memo.path[layer].solution != NONE
    return is_mapped


@internal
def _shortest_path(machine: Record, model: ScheduleInput, memo: Memo, plan: int, relaxed: bool) -> float:
    """The least cost of a plan, with bounds for what is not mapped. `relaxed` takes only those of the whole SRAM."""
    layers = len(model.layer_stats)
    streamed, prefetched = 0.0, np.inf  # The costs of reaching this layer in each state.
    for layer in range(layers):
        number, costs = model.cascade_of[plan, layer], (streamed, prefetched)
        prefetched = np.inf
        if number == NONE:
            streamed = _best_edge(machine, model, memo, plan, relaxed, layer, costs, STREAMED)
            if layer + 1 < layers and model.kernel_of[plan, layer + 1, PREFETCHED] != NONE:
                prefetched = _best_edge(machine, model, memo, plan, relaxed, layer, costs, PREFETCHED)
        else:
            choice = memo.backpointers[layer, STREAMED]
            choice.prefetched, choice.solution = STREAMED, IN_STRIPES
            if model.cascades[number].first_layer == layer:
                cost, is_mapped = cascade_cost(machine, model, memo, plan, model.cascades[number])
                streamed, choice.solution = streamed + cost, IN_STRIPES if is_mapped else NONE
    return streamed


@inlined
def _best_edge(
    machine: Record,
    model: ScheduleInput,
    memo: Memo,
    plan: int,
    relaxed: bool,
    layer: int,
    costs: tuple[float, float],
    next_state: int,
) -> float:
    """The least cost of reaching the next layer in `next_state`. The backpointers note from which state."""
    background = memo.prefetch_cycles[layer + 1] if next_state == PREFETCHED else 0.0
    best = np.inf
    for state in range(PREFETCHED, STREAMED - 1, -1):
        if costs[state] == np.inf:
            continue
        budget = tile_budget(machine, model, SMALLEST_PLAN if relaxed else plan, layer, state, next_state)
        if is_overfull(machine, budget):
            continue
        kernel = model.kernel_of[plan, layer, state]
        index, cycles, bus_cycles = NONE, memo.bounds[kernel].cycles, memo.bounds[kernel].bus_cycles
        if not relaxed:
            index, cycles, bus_cycles = look_up(memo, kernel, budget)
        toll = UNMAPPED_TOLL if index == NONE and not relaxed else 1.0
        cost = costs[state] + toll * _layer_cost(machine, cycles, bus_cycles, background)
        if cost < best * (1 - ROUNDING):
            best = cost
            memo.backpointers[layer, next_state].solution = index
            memo.backpointers[layer, next_state].prefetched = state
    return best


@inlined
def _layer_cost(machine: Record, cycles: float, bus_cycles: float, background_cycles: float) -> float:
    if background_cycles > 0:
        cycles = cycles_with_background(machine, cycles, bus_cycles + background_cycles)
    return cycles + TRAFFIC_WEIGHT * (bus_cycles + background_cycles)
