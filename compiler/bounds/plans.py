"""The least cycles and traffic of a model on one chip: the least, over the plans that fit, of each plan's best path.

It follows `scheduling/plan_search.py`, with a bound in place of each mapped kernel, and it tries every plan.
"""

from typing import NamedTuple

import numpy as np

from compiler.bounds.kernels import SHAPE_TIMES, after_last_load_cycles, start_cycles, time_shape, without_bus_cycles
from compiler.bounds.tables import BoundTables, Shapes
from compiler.bounds.traffic import PLAIN_BYTES, column_of, row_of
from compiler.roofline import ROUNDING_CYCLES
from compiler.scheduling.cascade_time import bus_times, cascade_cycles, stripe_budget
from compiler.scheduling.prefetch import is_overfull, most_resident_bytes, prefetch_cycles, tile_budget
from compiler.scheduling.schedule_input import PREFETCHED, STREAMED, STRIPE_HEIGHTS, ScheduleInput
from simulator.program import NONE
from simulator.support.jit import compiled, inlined, internal
from simulator.support.records import Record, record_type
from simulator.units.dram import least_dram_cycles, with_latency

PLAN_BOUNDS = record_type([("cycles", "f8"), ("dram_bytes", "f8")])  # Infinite where nothing fits.
# Of a kernel, under the budget that was last asked about.
_KERNEL_TIMES = record_type(
    [("row", "i8"), ("computing_cycles", "f8"), ("cycles", "f8"), ("bus_cycles", "f8"), ("size_bytes", "f8")]
)
_UNKNOWN = -1


class _Known(NamedTuple):
    """On the machine in hand."""

    shapes: np.ndarray
    kernels: np.ndarray
    cascades: np.ndarray


def bound_plans(model: ScheduleInput, shapes: Shapes, tables: BoundTables, machines: np.ndarray) -> np.ndarray:
    """A PLAN_BOUNDS record for each machine."""
    bounds = np.zeros(len(machines), PLAN_BOUNDS)
    known = _Known(
        np.empty(len(shapes.kernels), SHAPE_TIMES),
        np.empty(len(model.kernels), _KERNEL_TIMES),
        np.empty(len(model.cascades), PLAN_BOUNDS),
    )
    _bound_plans(machines, model, shapes.kernels, tables, known, bounds)
    return bounds


@compiled
def _bound_plans(
    machines: np.ndarray,
    model: ScheduleInput,
    shapes: np.ndarray,
    tables: BoundTables,
    known: _Known,
    bounds: np.ndarray,
) -> None:
    layers = len(model.layer_stats)
    for design in range(len(machines) if layers else 0):
        machine, bound = machines[design], bounds[design]
        for shape in range(len(shapes)):
            time_shape(machine, shapes[shape], known.shapes[shape])
        for kernel in range(len(known.kernels)):
            known.kernels[kernel].row = _UNKNOWN
        for cascade in range(len(known.cascades)):
            known.cascades[cascade].cycles = _UNKNOWN
        bound.cycles = bound.dram_bytes = np.inf
        for plan in range(len(model.kernel_of) - 1, -1, -1):
            if tables.pool_bytes[plan] <= most_resident_bytes(machine):
                _lower_to_plan(machine, model, tables, known, plan, bound)
        bound.cycles += machine.start_cycles - ROUNDING_CYCLES * layers
        bound.dram_bytes /= machine.compression


@internal
def _lower_to_plan(
    machine: Record, model: ScheduleInput, tables: BoundTables, known: _Known, plan: int, bound: Record
) -> None:
    streamed, prefetched, size_bytes = 0.0, np.inf, 0.0  # The first two are the cycles to reach a layer in each state.
    for index in range(len(tables.layers)):
        layer, repeat = tables.layers[index], tables.repeats[index]
        number = model.cascade_of[plan, layer]
        if number != NONE:
            if stripe_budget(machine, model, plan, model.cascades[number]).weight_bytes < 0:
                return
            if model.cascades[number].first_layer == layer:
                cascade = _cascade(machine, model, tables, known, number)
                streamed, size_bytes = streamed + cascade.cycles, size_bytes + cascade.dram_bytes
            continue
        costs, least_bytes = (streamed, prefetched), np.inf
        streamed = prefetched = np.inf
        may_prefetch = layer + 1 < len(model.layer_stats) and model.kernel_of[plan, layer + 1, PREFETCHED] != NONE
        background = prefetch_cycles(machine, model.layer_stats[layer + 1]) if may_prefetch else 0.0
        for state in range(PREFETCHED + 1):
            for next_state in range(may_prefetch + 1 if costs[state] < np.inf else 0):
                budget = tile_budget(machine, model, plan, layer, state, next_state)
                if is_overfull(machine, budget):
                    continue
                kernel = model.kernel_of[plan, layer, state]
                times = _kernel(machine, model, tables, known, kernel, budget.total_bytes)
                start = costs[state] + repeat * start_cycles(machine, model.kernels[kernel])
                if next_state == STREAMED:
                    streamed = min(streamed, start + repeat * times.cycles)
                    least_bytes = min(least_bytes, times.size_bytes + state * model.layer_stats[layer].prefetch_bytes)
                else:
                    waiting = with_latency(machine, times.bus_cycles + background)
                    prefetched = min(prefetched, start + max(times.cycles, waiting))
        size_bytes += repeat * least_bytes
    bound.cycles, bound.dram_bytes = min(bound.cycles, streamed), min(bound.dram_bytes, size_bytes)


@inlined
def _kernel(
    machine: Record, model: ScheduleInput, tables: BoundTables, known: _Known, number: int, budget_bytes: int
) -> Record:
    facts, times = tables.facts[number], known.kernels[number]
    row = row_of(facts.roomy_bytes, float(budget_bytes) * machine.cores) if facts.table != NONE else 0
    if times.row != row:
        _time_kernel(machine, model.kernels[number], facts, tables.traffic, known.shapes[facts.shape], row, times)
    return times


@internal
def _time_kernel(
    machine: Record, kernel: Record, facts: Record, traffic: np.ndarray, shape: Record, row: int, times: Record
) -> None:
    if times.row == _UNKNOWN:
        times.computing_cycles = without_bus_cycles(machine, kernel, facts, shape)
    setup_bytes = machine.run_setup_cycles / machine.cores / machine.dram_cycles_per_byte
    run_cost_bytes = max(machine.run_gap_bytes, setup_bytes - machine.burst_bytes)
    times.row, times.size_bytes = row, facts.size_bytes
    times.bus_cycles = bus_chain = least_dram_cycles(machine, facts.padded_bytes + facts.runs * run_cost_bytes)
    if facts.table != NONE:
        costs, (column, share) = traffic[facts.table, row], column_of(run_cost_bytes)
        cost_bytes = costs[column] + share * (costs[column + 1] - costs[column]) if costs[column] < np.inf else np.inf
        tiles_cycles = least_dram_cycles(machine, cost_bytes)
        bus_chain = tiles_cycles + max(bus_chain, after_last_load_cycles(kernel, shape))
        times.bus_cycles += tiles_cycles
        times.size_bytes += costs[PLAIN_BYTES]
    times.cycles = machine.launch_cycles + max(times.computing_cycles, with_latency(machine, bus_chain))


@internal
def _cascade(machine: Record, model: ScheduleInput, tables: BoundTables, known: _Known, number: int) -> Record:
    cascade, bound = model.cascades[number], known.cascades[number]
    if bound.cycles == _UNKNOWN:
        cycles = bound.dram_bytes = 0.0
        for row in range(cascade.first_stripe, cascade.end_stripe):
            for height in range(STRIPE_HEIGHTS):
                stripe = model.stripes[row, height]
                if stripe.repeat > 0:
                    cycles += stripe.repeat * _kernel(machine, model, tables, known, stripe.kernel, 0).cycles
        for index in range(cascade.first_transfer, cascade.end_transfer):
            bound.dram_bytes += model.transfers[index].size_bytes
        bound.cycles = cascade_cycles(machine, cascade, bus_times(machine, model, cascade), cycles)
    return bound
