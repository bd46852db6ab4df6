"""The way into this stage for one design: every layer is mapped, lowered and timed in one call of compiled code."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import ATTENTION
from compiler.loop_nest.mapping import MAPPING
from compiler.mapper.workspace import Workspace
from compiler.scheduling.accounting import count_activity, limit_of, whole_cycles
from compiler.scheduling.cascade_time import bus_times, busy_bus_cycles, cascade_cycles, stripe_budget
from compiler.scheduling.memo import CHOICE, Memo, look_up, new_memo
from compiler.scheduling.plan_search import choose_plan
from compiler.scheduling.prefetch import prefetch_cycles, reserved_bytes
from compiler.scheduling.schedule_input import STREAMED, STRIPE_HEIGHTS, ScheduleInput
from simulator.errors import InfeasibleError
from simulator.program import NONE
from simulator.report import BUSY_COLUMNS, LAYER
from simulator.support.jit import compiled, inlined, internal
from simulator.support.records import Record
from simulator.units.dram import cycles_with_background
from simulator.units.table import DRAM_UNIT, UNIT_COUNT

MOST_CYCLES = 1 << 62


class LayerResults(NamedTuple):
    """An entry for each layer."""

    choices: np.ndarray
    mappings: np.ndarray  # [layer, height of stripe]. A layer that runs whole has only the first.
    rows: np.ndarray  # Of the report.
    busy_cycles: np.ndarray  # [layer, kind of unit]


def schedule_layers(
    model: ScheduleInput, machine: Record, work: Workspace, barred_plans: Sequence[int] = ()
) -> tuple[int, LayerResults]:
    """The number of the best plan, and the layers under it. The number is NONE where some layer fits under no plan."""
    layers, memo = len(model.layer_stats), new_memo(model)
    for plan in barred_plans:
        memo.least_costs[plan] = np.inf
    results = LayerResults(
        np.empty(layers, CHOICE),
        np.empty((layers, STRIPE_HEIGHTS), MAPPING),
        np.zeros(layers, LAYER),
        np.zeros((layers, UNIT_COUNT)),
    )
    plan, cycles = _schedule(machine, model, memo, work, results)
    if cycles > MOST_CYCLES:
        raise InfeasibleError(
            f"the model would take {cycles:.3g} cycles and the limit is {MOST_CYCLES:.3g}; use faster hardware"
        )
    for kind, column in enumerate(BUSY_COLUMNS):
        results.rows[column] = results.busy_cycles[:, kind]
    return plan, results


@compiled
def _schedule(
    machine: Record, model: ScheduleInput, memo: Memo, work: Workspace, out: LayerResults
) -> tuple[int, float]:
    """Gives the plan, and about the cycles."""
    plan = choose_plan(machine, model, memo, work, out.choices)
    cycles = 0.0
    for layer in range(len(out.choices) if plan != NONE else 0):
        number = model.cascade_of[plan, layer]
        if number == NONE:
            cycles += _write_layer(machine, model, plan, layer, memo.solutions[out.choices[layer].solution], out)
        elif model.cascades[number].first_layer == layer:
            cycles += _write_cascade(machine, model, memo, plan, model.cascades[number], work.outcome[0], out)
        if machine.compression > 1:  # Weights are expanded on their way from the bus to SRAM.
            out.rows[layer].dram_bytes = int(np.ceil(out.rows[layer].dram_bytes / machine.compression))
    return plan, cycles


@inlined
def _write_layer(
    machine: Record, model: ScheduleInput, plan: int, layer: int, solution: Record, out: LayerResults
) -> float:
    """Adds to the engine's outcome what lies between layers: the next one's prefetch, and the model's start."""
    prefetched = out.choices[layer].prefetched
    next_prefetched = out.choices[layer + 1].prefetched if layer + 1 < len(out.choices) else STREAMED
    kernel, stats = model.kernels[model.kernel_of[plan, layer, prefetched]], model.layer_stats[layer]
    outcome, row, busy_cycles = solution.outcome, out.rows[layer], out.busy_cycles[layer]
    out.mappings[layer, 0] = solution.mapping
    cycles, row.macs, row.dram_bytes = outcome.cycles, stats.macs, outcome.dram_bytes
    row.noc_bytes = outcome.noc_bytes
    for kind in range(UNIT_COUNT):
        busy_cycles[kind] = outcome.busy_cycles[kind]
    row.carried_bytes = model.carried_bytes[plan, layer] * machine.cores
    if next_prefetched:
        following = model.layer_stats[layer + 1]
        row.dram_bytes += following.prefetch_bytes
        row.carried_bytes += following.prefetch_bytes
        busy_cycles[DRAM_UNIT] += prefetch_cycles(machine, following)
        cycles = cycles_with_background(machine, cycles, busy_cycles[DRAM_UNIT])
    start_cycles = machine.start_cycles if layer == 0 else 0
    start_cycles += machine.attention_start_cycles if kernel.kind == ATTENTION else 0
    row.cycles = max(1, whole_cycles(cycles)) + start_cycles
    row.bound = limit_of(kernel, outcome, cycles, start_cycles)
    row.sram_bytes = reserved_bytes(model, plan, layer, prefetched, next_prefetched) + solution.mapping.footprint_bytes
    count_activity(machine, kernel, solution.mapping, stats, row)
    return cycles


@internal
def _write_cascade(
    machine: Record, model: ScheduleInput, memo: Memo, plan: int, cascade: Record, outcome: Record, out: LayerResults
) -> float:
    """The bus works beside all its layers, so they share its bytes, its time and any wait for it by their own times."""
    layers = range(cascade.first_layer, cascade.first_layer + cascade.end_stripe - cascade.first_stripe)
    stripe_cycles, size_bytes = 0.0, 0
    for layer in layers:
        stripe_cycles += _write_stripes(machine, model, memo, plan, cascade, layer, out)
    for index in range(cascade.first_transfer, cascade.end_transfer):
        size_bytes += model.transfers[index].size_bytes
    bus = bus_times(machine, model, cascade)
    cycles = cascade_cycles(machine, cascade, bus, stripe_cycles)
    done, shared_bytes = 0.0, 0
    for layer in layers:
        row, stats, busy_cycles = out.rows[layer], model.layer_stats[layer], out.busy_cycles[layer]
        kernel, share = model.kernels[model.kernel_of[plan, layer, STREAMED]], busy_cycles[DRAM_UNIT] / stripe_cycles
        done += share
        row.dram_bytes = round(done * size_bytes) - shared_bytes
        shared_bytes += row.dram_bytes
        busy_cycles[DRAM_UNIT], outcome.cycles = share * busy_bus_cycles(bus), share * cycles
        for kind in range(UNIT_COUNT):
            outcome.busy_cycles[kind] = busy_cycles[kind]
        start_cycles = machine.start_cycles if layer == 0 else 0
        row.cycles, row.macs = max(1, whole_cycles(outcome.cycles)) + start_cycles, stats.macs
        row.bound = limit_of(kernel, outcome, outcome.cycles, start_cycles)
        row.carried_bytes = model.carried_bytes[plan, layer] * machine.cores
        count_activity(machine, kernel, out.mappings[layer, 0], stats, row)
    return cycles


@inlined
def _write_stripes(
    machine: Record,
    model: ScheduleInput,
    memo: Memo,
    plan: int,
    cascade: Record,
    layer: int,
    out: LayerResults,
) -> float:
    """Gives their time. They never use the bus, so until the cascade is shared out, its column holds that time too."""
    budget, busy_cycles, row = stripe_budget(machine, model, plan, cascade), out.busy_cycles[layer], out.rows[layer]
    for height in range(STRIPE_HEIGHTS):
        stripe = model.stripes[cascade.first_stripe + layer - cascade.first_layer, height]
        if stripe.repeat > 0:
            solution = memo.solutions[look_up(memo, stripe.kernel, budget)[0]]
            out.mappings[layer, height] = solution.mapping
            row.noc_bytes += stripe.repeat * solution.outcome.noc_bytes
            for kind in range(UNIT_COUNT):
                busy_cycles[kind] += stripe.repeat * solution.outcome.busy_cycles[kind]
            busy_cycles[DRAM_UNIT] += stripe.repeat * max(solution.outcome.cycles, 1e-9)
            row.sram_bytes = max(
                row.sram_bytes, machine.sram_bytes - budget.total_bytes + solution.mapping.footprint_bytes
            )
    return busy_cycles[DRAM_UNIT]
