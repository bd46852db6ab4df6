"""How long a mapping will take, in closed form, so that only the most promising need be simulated.

A kernel is a software pipeline; `lowering/tiled.py` draws it. In steady state, the time from one tile to the next (the
initiation interval) is the largest of two kinds of bound:

    resource      the time for which a tile holds one unit
    recurrence    the length of a cycle of dependencies / the number of tiles that the cycle spans

A buffer makes a recurrence, as it is filled, read and filled again; with two buffers, that spans two tiles. Every
time here is in cycles and comes from the units' own functions. This file only puts them together.

An estimate is a cost: the cycles of the formulas below, plus TRAFFIC_WEIGHT times the cycles on the bus. Cycles below
the search's `enough_cycles` count as that many, so that traffic alone ranks the mappings that are fast enough.
"""

from typing import NamedTuple

from compiler.loop_nest.mapping import TRAFFIC_WEIGHT
from compiler.lowering.tiled import late_stores
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.dram import with_latency
from simulator.units.noc import with_noc_latency

TWO_BUFFERS = 2


class TileTimes(NamedTuple):
    """Of an average output tile."""

    steps: int  # Along the reduction.
    compute_cycles: float  # Of one step.
    latency_cycles: float  # Of the unit that computes.
    epilogue_cycles: float
    writeback_cycles: float  # On the bus, once for each tile: its store, and the loads of what its epilogue reads.


class NetworkTimes(NamedTuple):
    """For which all cores together hold the network, other than with the tiles that they share."""

    gather_cycles: float  # In an average step.
    scatter_cycles: float  # For an average output tile, as is the next.
    partial_cycles: float


class Loop(NamedTuple):
    """A loop over output tiles, and the operand that it changes."""

    trips: int
    load_cycles: float  # Of that operand, in one step.
    forward_cycles: float  # The same on the network.
    keeps: bool  # If so, it is loaded only in the first iteration of the other loop.


class Step(NamedTuple):
    """An average step, as the network meets it."""

    load_cycles: float
    first_forward_cycles: float  # Of the first step, which has nothing kept.
    forward_cycles: float
    compute_cycles: float  # With its latency.


class AttentionTimes(NamedTuple):
    """Of an average step of attention."""

    products_cycles: float  # Of both.
    latency_cycles: float  # Of one product.
    softmax_cycles: float
    key_load_cycles: float  # Keys and values, which may be kept.
    mask_load_cycles: float
    # These three are of one output tile.
    finishing_cycles: float  # On the vector unit.
    query_load_cycles: float
    store_cycles: float


@inlined
def nest_estimate(
    machine: Record, search: Record, times: TileTimes, network: NetworkTimes, groups: int, outer: Loop, inner: Loop
) -> float:
    """launch + the first tile alone + an interval for each later tile − what overlaps at the end.

    The later tiles are of four classes, by which operands they must load. In each group:

                          first inner iteration    later inner iterations
        first outer       both                     inner, and outer unless kept
        later outer       outer, and inner         only what is not kept
                          unless kept
    """
    both_loads = outer.load_cycles + inner.load_cycles
    outer_reload = 0.0 if outer.keeps else outer.load_cycles
    inner_reload = 0.0 if inner.keeps else inner.load_cycles
    cycles = _first_tile_cycles(machine, times, both_loads)
    bus_cycles = _bus_cycles(times, both_loads)
    last_load = 0.0
    # Where a tile is one step, the second tile has the other buffers to itself, so no recurrence holds it back.
    unhindered = 1 if times.steps == 1 and machine.buffer_depth > 1 else 0
    for tiles, load in (
        (groups - 1, both_loads),
        (groups * (inner.trips - 1), outer_reload + inner.load_cycles),
        (groups * (outer.trips - 1), outer.load_cycles + inner_reload),
        (groups * (outer.trips - 1) * (inner.trips - 1), outer_reload + inner_reload),
    ):
        if tiles > 0:
            cycles += (tiles - unhindered) * _tile_interval(machine, times, load)
            cycles += unhindered * max(times.compute_cycles, load, times.epilogue_cycles, times.writeback_cycles)
            unhindered, last_load = 0, load
            bus_cycles += tiles * _bus_cycles(times, load)
    if machine.buffer_depth > 1 and _bus_cycles(times, last_load) > times.steps * times.compute_cycles:
        cycles -= _hidden_by_late_stores(times, groups * outer.trips * inner.trips, cycles, outer, inner)
    # Cores take the bus in turn, so the first is storing while the last still computes.
    cycles -= min(both_loads, times.writeback_cycles) * (1 - 1 / machine.cores)
    if machine.noc_cycles_per_byte > 0:
        tiles = groups * outer.trips * inner.trips
        outer_share, inner_share = 1 / inner.trips if outer.keeps else 1.0, 1 / outer.trips if inner.keeps else 1.0
        both_forwards = outer.forward_cycles + inner.forward_cycles
        mean_forward = outer.forward_cycles * outer_share + inner.forward_cycles * inner_share
        mean_load = outer.load_cycles * outer_share + inner.load_cycles * inner_share
        step = Step(mean_load, both_forwards, mean_forward, times.compute_cycles + times.latency_cycles)
        cycles = with_network(machine, cycles, network, step, tiles, float(times.steps))
    cycles = machine.launch_cycles + max(cycles, with_latency(machine, bus_cycles))
    return max(cycles, search.enough_cycles) + TRAFFIC_WEIGHT * bus_cycles


@inlined
def attention_estimate(
    machine: Record, times: AttentionTimes, tiles: int, visits: float, key_loading_steps: float
) -> float:
    """launch + the first step alone + an interval for each later step − what overlaps at the end.

    An output tile has `visits` steps, which share out what it does once.
    """
    products, latency, softmax, key_load, mask_load, finishing, query_load, store = times
    softmax += finishing / visits
    other_bus, steps = mask_load + (query_load + store) / visits, tiles * visits
    latencies = 2 * (machine.dram_latency_cycles + latency)  # The first load, the last store, and two products.
    cycles = machine.launch_cycles + latencies + other_bus + key_load + products + softmax
    cycles += (key_loading_steps - 1) * _attention_interval(machine, times, softmax, other_bus + key_load)
    cycles += (steps - key_loading_steps) * _attention_interval(machine, times, softmax, other_bus)
    bus_cycles = steps * other_bus + key_loading_steps * key_load
    if other_bus + key_load > max(products, softmax):  # The bus still stores earlier tiles while the last is computed.
        last_step = products + softmax + 2 * latency + machine.dram_latency_cycles
        hidden = min(last_step, min(tiles - 1, TWO_BUFFERS) * store)
        cycles = max(cycles - hidden, machine.launch_cycles + bus_cycles)
    return cycles + TRAFFIC_WEIGHT * bus_cycles


@internal
def with_network(machine: Record, cycles: float, network: NetworkTimes, step: Step, tiles: int, steps: float) -> float:
    """The time of a kernel that would take `cycles` if the network took none. `steps` is of one output tile.

    The network is one more stage of the pipeline, between the bus and the arrays, and one more after them.
    """
    inward, outward = network.gather_cycles + step.forward_cycles, network.scatter_cycles + network.partial_cycles
    arrives = with_noc_latency(machine, inward)
    leaves = with_noc_latency(machine, network.partial_cycles) + with_noc_latency(machine, network.scatter_cycles)
    if machine.buffer_depth == 1:
        return cycles + tiles * (steps * arrives + leaves)
    cycles += with_noc_latency(machine, network.gather_cycles + step.first_forward_cycles) + leaves
    if network.partial_cycles > 0 and inward > 0:  # The next tile's operands queue behind the partial sums.
        cycles += (tiles - 1) * (network.partial_cycles + arrives)
    load = with_latency(machine, step.load_cycles) if step.forward_cycles > 0 else 0.0
    operand_recurrence = load + arrives / machine.cores + step.compute_cycles if inward > 0 else 0.0
    if network.gather_cycles == 0 and inward > 0:  # A tile that is kept is forwarded only in some steps.
        operand_recurrence *= step.forward_cycles / step.first_forward_cycles
    # The first two steps have fresh buffers, so only the network itself holds them back.
    later = (tiles * steps - TWO_BUFFERS) * operand_recurrence / TWO_BUFFERS
    busy = max(tiles * (steps * inward + outward), later)
    return max(cycles, load + busy + step.compute_cycles + machine.noc_latency_cycles)


@inlined
def _bus_cycles(times: TileTimes, load: float) -> float:
    """For which one tile holds the bus."""
    return times.steps * load + times.writeback_cycles


@inlined
def _first_tile_cycles(machine: Record, times: TileTimes, load: float) -> float:
    """A tile with nothing before or after it: its first load, its steps, its epilogue and its store, in turn."""
    first_step = with_latency(machine, load) + times.compute_cycles + times.latency_cycles
    later_steps = (times.steps - 1) * _step_interval(machine, times, load)
    if times.steps > 1 and machine.buffer_depth > 1:  # The second step has a fresh buffer, and waits for none.
        later_steps += max(times.compute_cycles, load) - _step_interval(machine, times, load)
    return first_step + later_steps + times.epilogue_cycles + with_latency(machine, times.writeback_cycles)


@inlined
def _step_interval(machine: Record, times: TileTimes, load: float) -> float:
    """From one step to the next. An operand's buffer is loaded, arrives, is computed on, and is free."""
    if load == 0:
        return times.compute_cycles
    operand_recurrence = load + machine.dram_latency_cycles + times.compute_cycles + times.latency_cycles
    if machine.buffer_depth == 1:
        return operand_recurrence
    return max(times.compute_cycles, load, operand_recurrence / TWO_BUFFERS)


@inlined
def _tile_interval(machine: Record, times: TileTimes, load: float) -> float:
    """From one output tile to the next, in steady state."""
    steps, compute, latency, epilogue, writeback = times
    step, store_arrives = _step_interval(machine, times, load), with_latency(machine, writeback)
    if machine.buffer_depth == 1:  # All in turn. Where steps load, they already hold both latencies.
        return steps * step + epilogue + (writeback if load > 0 else store_arrives + latency)

    interval = max(steps * step, _bus_cycles(times, load), epilogue)  # The array, the bus and the vector unit.
    if epilogue > 0:
        accumulator_recurrence = steps * compute + latency + epilogue
        output_recurrence = epilogue + store_arrives
        interval = max(interval, accumulator_recurrence / TWO_BUFFERS, output_recurrence / TWO_BUFFERS)
    elif writeback > 0:  # The last step writes the output buffer. If it is the only one, a load precedes the store.
        output_recurrence = compute + latency + (load if steps == 1 else 0.0) + store_arrives
        interval = max(interval, output_recurrence / TWO_BUFFERS)
    if load > 0 and writeback > 0:
        # The bus works in order: a tile's store waits for its epilogue, and a later tile's loads wait for the store.
        queue_recurrence = latency + epilogue + store_arrives + load + compute + (steps - 1) * step
        tiles_spanned = late_stores(steps) + 1
        interval = max(interval, queue_recurrence / tiles_spanned)
        if steps > TWO_BUFFERS:
            # A store falls between a tile's last load and the next tile's first, and both buffers may run dry. This
            # cycle leads from the step that frees the last load's buffer to the same step of the next tile.
            steps_between = steps - TWO_BUFFERS - 1
            gap_recurrence = steps_between * step + compute + latency + 2 * load + store_arrives
            interval = max(interval, gap_recurrence)
    return interval


@inlined
def _hidden_by_late_stores(times: TileTimes, tiles: int, cycles: float, outer: Loop, inner: Loop) -> float:
    """Where the bus is the limit, it is still storing earlier tiles while the last is computed.

    Even so, the kernel takes at least its computing, its first loads and its last store.
    """
    last_tile = times.compute_cycles + times.latency_cycles + times.epilogue_cycles
    stores_waiting = min(tiles - 1, late_stores(times.steps)) * times.writeback_cycles
    not_computing = cycles - tiles * max(times.steps * times.compute_cycles, times.epilogue_cycles)
    spare = not_computing - times.writeback_cycles - outer.load_cycles - inner.load_cycles
    return max(0.0, min(last_tile, stores_waiting, spare))


@inlined
def _attention_interval(machine: Record, times: AttentionTimes, softmax: float, load: float) -> float:
    """From one step to the next. A step's buffers serve the products, and wait for a softmax or for their loads."""
    products, latency = times.products_cycles, times.latency_cycles
    load_arrives = with_latency(machine, load)
    if machine.buffer_depth == 1:
        return load_arrives + products + softmax + 2 * latency
    buffer_recurrence = products + latency + max(softmax, load_arrives)
    return max(products, softmax, load, buffer_recurrence / TWO_BUFFERS)
