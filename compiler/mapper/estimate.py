"""How long a mapping will take, in closed form, so that only the most promising need be simulated.

In steady state a pipeline turns at the pace of its slowest circle of dependencies: a unit waiting for itself, or a
buffer going round from being filled to being free again. Each term below is one such circle in the programs that
`lowering` writes, divided by the number of tiles that are on their way round it at once.
"""

from typing import NamedTuple

from compiler.loop_nest.mapping import TRAFFIC_WEIGHT
from simulator.support.jit import inlined
from simulator.support.records import Record


class TileTimes(NamedTuple):
    """Cycles for an average output tile."""

    steps: int  # Along the depth.
    compute: float  # Of one step.
    latency: float  # Of the unit that computes.
    epilogue: float
    closing: float  # On the bus, once for each tile: its store and what its epilogue reads.


class Loop(NamedTuple):
    """A loop over output tiles, and the operand that it changes."""

    trips: int
    load: float  # Of that operand, in a step.
    keeps: bool  # If so, it is loaded only in the first turn of the other loop.


@inlined
def nest_cycles(machine: Record, times: TileTimes, groups: int, outer: Loop, inner: Loop) -> float:
    outer_trips, outer_load, keeps_outer = outer
    inner_trips, inner_load, keeps_inner = inner
    outer_again = 0.0 if keeps_outer else outer_load
    inner_again = 0.0 if keeps_inner else inner_load
    cycles = _alone_cycles(machine, times, outer_load + inner_load)
    bus_cycles = times.steps * (outer_load + inner_load) + times.closing
    last_load = 0.0
    fresh_buffers = 1 if times.steps == 1 and machine.buffer_depth > 1 else 0  # The second tile waits for none.
    for tiles, load in (
        (groups - 1, outer_load + inner_load),
        (groups * (inner_trips - 1), outer_again + inner_load),
        (groups * (outer_trips - 1), outer_load + inner_again),
        (groups * (outer_trips - 1) * (inner_trips - 1), outer_again + inner_again),
    ):
        if tiles > 0:
            cycles += (tiles - fresh_buffers) * _steady_cycles(machine, times, load)
            cycles += fresh_buffers * max(times.compute, load, times.epilogue, times.closing)
            fresh_buffers, last_load = 0, load
            bus_cycles += tiles * (times.steps * load + times.closing)
    if machine.buffer_depth > 1 and times.steps * last_load + times.closing > times.steps * times.compute:
        # Where the bus is the limit, it is still storing earlier tiles while the last is computed.
        waiting_stores = min(groups * outer_trips * inner_trips - 1, 2 if times.steps == 1 else 1)
        hidden = min(times.compute + times.latency + times.epilogue, waiting_stores * times.closing)
        spare = cycles - groups * outer_trips * inner_trips * max(times.steps * times.compute, times.epilogue)
        cycles -= max(0.0, min(hidden, spare - times.closing - outer_load - inner_load))
    # Cores take the bus in turn, so the first is storing while the last still computes.
    cycles -= min(outer_load + inner_load, times.closing) * (1 - 1 / machine.cores)
    return machine.launch_cycles + max(cycles, _with_latency(machine, bus_cycles)) + TRAFFIC_WEIGHT * bus_cycles


@inlined
def attention_step_cycles(machine: Record, products: float, softmax: float, latency: float, load: float) -> float:
    wait = _with_latency(machine, load)
    if machine.buffer_depth == 1:
        return wait + products + softmax + 2 * latency
    return max(products, softmax, load, (products + latency + max(softmax, wait)) / 2)


@inlined
def _alone_cycles(machine: Record, times: TileTimes, load: float) -> float:
    """A tile with nothing before or after it."""
    first_step = _with_latency(machine, load) + times.compute + times.latency
    later_steps = (times.steps - 1) * _step_cycles(machine, times, load)
    if times.steps > 1 and machine.buffer_depth > 1:  # The second step has a fresh buffer, and waits for none.
        later_steps += max(times.compute, load) - _step_cycles(machine, times, load)
    return first_step + later_steps + times.epilogue + _with_latency(machine, times.closing)


@inlined
def _step_cycles(machine: Record, times: TileTimes, load: float) -> float:
    if load == 0:
        return times.compute
    buffer_circle = load + machine.dram_latency_cycles + times.compute + times.latency
    return buffer_circle if machine.buffer_depth == 1 else max(times.compute, load, buffer_circle / 2)


@inlined
def _steady_cycles(machine: Record, times: TileTimes, load: float) -> float:
    steps, compute, latency, epilogue, closing = times
    step = _step_cycles(machine, times, load)
    if machine.buffer_depth == 1:
        return steps * step + epilogue + (closing if load > 0 else _with_latency(machine, closing) + latency)
    cycles = max(steps * step, steps * load + closing, epilogue)
    round_trip = _with_latency(machine, closing)
    if epilogue > 0:  # The accumulators, and the output buffers.
        cycles = max(cycles, (steps * compute + latency + epilogue) / 2, (epilogue + round_trip) / 2)
    elif closing > 0:
        cycles = max(cycles, (compute + latency + (load if steps == 1 else 0.0) + round_trip) / 2)
    if load > 0 and closing > 0:  # Loads queue behind a store, which may itself be waiting for the epilogue.
        behind_store = latency + epilogue + round_trip + load + compute + (steps - 1) * step
        cycles = max(cycles, behind_store / (3 if steps == 1 else 2))
        if steps > 2:
            cycles = max(cycles, (steps - 3) * step + compute + latency + 2 * load + round_trip)
    return cycles


@inlined
def _with_latency(machine: Record, bus_cycles: float) -> float:
    return bus_cycles + machine.dram_latency_cycles if bus_cycles > 0 else 0.0
