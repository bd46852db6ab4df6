"""Lower bounds on the cost of a matrix kernel's mappings, which rule most of them out before they are estimated.

Each is tighter and dearer than the one before, and knows one more of the tile's sizes:

    a choice of positions, or of channels    its `least_cost`: folds, halos and short runs
    an output tile, which is one of each     also what must be loaded again, the pipeline's ends, and its round trips
    a step, which adds the reduction         the same, with the step's buffers, its runs and its number

Times are of the whole kernel. Those of a tile and of a step take no account of layouts, which makes them quick.
"""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import (
    BATCH,
    CHANNEL,
    ELEMENTWISE_INPUT,
    GROUP,
    HEIGHT,
    INPUT,
    OUTPUT,
    PER_CHANNEL,
    REDUCTION,
    WEIGHT,
    WIDTH,
    has_epilogue,
    input_tile,
    least_transfer_cycles,
    output_tile,
    taps_of,
    weight_tile,
)
from compiler.loop_nest.mapping import TRAFFIC_WEIGHT
from compiler.loop_nest.step_costs import dram_latencies, least_epilogue_cycles, vector_elements
from compiler.mapper.tile_sizes import CHANNEL_FAMILY, POSITION_FAMILY
from simulator.data_types import ACCUMULATOR_BYTES
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type
from simulator.units.dram import least_dram_cycles, with_latency
from simulator.units.systolic_array import array_latency_cycles, least_latency_cycles

# A bound cannot know the gaps and the bursts that each tile adds. Without this it would rule out no tile that ties.
TRAFFIC_ALLOWANCE = 1.02

# What no tiling of a kernel on one unit changes.
TOTALS = record_type(
    [
        ("dram_latencies", "f8"),
        ("array_latency_cycles", "f8"),
        ("epilogue_cycles", "f8"),  # These two are of one core.
        ("store_cycles", "f8"),
        ("per_channel_cycles", "f8"),
        ("spill_cycles", "f8"),  # Of all sums, out and back once.
        ("weight_byte_cycles", "f8"),
        # The least intervals between steps and between output tiles, for the round trips that hold their buffers.
        ("step_interval", "f8"),
        ("tile_interval", "f8"),
        # What an output takes of SRAM in each buffer, and once whatever the buffers.
        ("buffered_bytes_each", "f8"),
        ("single_bytes_each", "f8"),
        ("least_depth", "f8"),  # The smallest tile of the reduction.
        ("per_buffer", "f8"),  # These two spare a division.
        ("per_core", "f8"),
        ("ends_computing", "?"),  # After the last load, the bus has nothing to do.
    ],
    align=True,
)


class TileWork(NamedTuple):
    """Of the mappings that have one output tile. The bytes of inputs and weights are for one term of the reduction."""

    room_bytes: float  # For inputs and weights.
    input_bytes: float  # Of one buffer, as is the next.
    weight_bytes: float
    all_input_bytes: float  # On the bus, if each tile is loaded once, as is the next.
    all_weight_bytes: float
    input_byte_cycles: float
    writeback_cycles: float
    tiles: float
    share: float  # Of one tile.


class Steps(NamedTuple):
    """Along the reduction."""

    trips: int
    depth: float  # Of one.
    input_byte_cycles: float
    compute_cycles: float  # Of all, in all output tiles.
    latency_cycles: float  # Of one.


@inlined
def bound_runs(machine: Record, kernel: Record, family: int, choice: Record) -> None:
    """Fills in what a byte takes on the bus. Cutting the other families too can only shorten the runs."""
    groups, batch, height, width, channels, depth = _whole(kernel)
    input_height, input_width = kernel.input_size[0], kernel.input_size[1]
    if family == POSITION_FAMILY:
        batch, height, width = choice.outer, choice.middle, choice.inner
        input_height, input_width = choice.input_height, choice.input_width
    elif family == CHANNEL_FAMILY:
        groups, channels = choice.outer, choice.inner
    else:
        depth = choice.inner
    _, input_run = input_tile(kernel, groups, batch, input_height, input_width, depth)
    _, output_run = output_tile(kernel, OUTPUT, groups, batch, height, width, channels)
    choice.input_byte_cycles = least_transfer_cycles(machine, kernel, INPUT, input_run)
    choice.output_byte_cycles = least_transfer_cycles(machine, kernel, OUTPUT, output_run)
    choice.residual_byte_cycles = least_transfer_cycles(machine, kernel, ELEMENTWISE_INPUT, output_run)


@internal
def add_up(machine: Record, kernel: Record, on_vector: bool, least_depth: int, totals: Record) -> None:
    each, size, outputs = kernel.dram_bytes_each, kernel.size, vector_elements(kernel)
    loads, stores = each[INPUT] + each[WEIGHT] > 0, each[OUTPUT] > 0
    has_own_epilogue = has_epilogue(kernel) and not on_vector
    totals.least_depth, totals.per_buffer, totals.per_core = least_depth, 1 / machine.buffer_depth, 1 / machine.cores
    totals.dram_latencies = dram_latencies(machine, kernel)
    totals.array_latency_cycles = 0.0 if on_vector else least_latency_cycles(machine)
    totals.ends_computing = loads and not stores and each[ELEMENTWISE_INPUT] == 0

    totals.epilogue_cycles = least_epilogue_cycles(machine, kernel) if has_own_epilogue else 0.0
    totals.store_cycles = least_dram_cycles(machine, outputs * each[OUTPUT]) * totals.per_core
    totals.per_channel_cycles = least_dram_cycles(machine, size[GROUP] * size[CHANNEL] * each[PER_CHANNEL])
    totals.spill_cycles = least_dram_cycles(machine, 2 * ACCUMULATOR_BYTES * outputs)
    _, weight_run = weight_tile(kernel, size[GROUP], size[CHANNEL], size[REDUCTION])
    totals.weight_byte_cycles = least_transfer_cycles(machine, kernel, WEIGHT, weight_run)

    through_array, through_dram = 0.0 if on_vector else array_latency_cycles(machine), machine.dram_latency_cycles
    totals.step_interval = (through_dram + through_array) * totals.per_buffer if loads else 0.0
    tile_trip = max(through_array if has_own_epilogue else 0.0, through_dram if stores else 0.0)
    totals.tile_interval = tile_trip * totals.per_buffer

    results = 0.0 if machine.results_in_place and not on_vector else each[OUTPUT] + each[ELEMENTWISE_INPUT]
    totals.buffered_bytes_each = results + (ACCUMULATOR_BYTES if has_own_epilogue else 0)
    totals.single_bytes_each = 0 if on_vector or has_own_epilogue else ACCUMULATOR_BYTES


@internal
def bound_choices(
    machine: Record, kernel: Record, search: Record, positions: np.ndarray, channels: np.ndarray, reductions: np.ndarray
) -> None:
    """Fills in what each choice costs at least, however the other families are tiled."""
    totals, each = search.totals, kernel.dram_bytes_each
    groups, _, _, _, channel_count, terms = _whole(kernel)
    outputs, pixel_bytes = vector_elements(kernel), each[INPUT] * groups * terms
    weight_bytes = each[WEIGHT] * groups * terms * channel_count * taps_of(kernel)
    weight_cycles = weight_bytes * totals.weight_byte_cycles + totals.per_channel_cycles
    output_bytes, residual_bytes = outputs * each[OUTPUT], outputs * each[ELEMENTWISE_INPUT]
    latencies, least_pixels = totals.dram_latencies + totals.array_latency_cycles, np.inf
    for choices, compute_share, interval, has_halos in (
        (positions, search.packing_factor, totals.tile_interval, True),
        (channels, search.packing_factor * search.position_factor, totals.tile_interval, False),
        (reductions, totals.per_core * search.position_factor, totals.step_interval, False),
    ):
        for index in range(len(choices)):
            choice, pixels = choices[index], least_pixels
            if has_halos:
                pixels = _pixels(choice) * choice.input_scale * choice.trips
                least_pixels = min(least_pixels, pixels)
            writeback = output_bytes * choice.output_byte_cycles + residual_bytes * choice.residual_byte_cycles
            bus = writeback + weight_cycles + (pixels * pixel_bytes * choice.input_byte_cycles if pixel_bytes else 0.0)
            cycles = max(latencies + choice.least_cycles * compute_share, choice.trips * interval)
            choice.writeback_cycles = writeback
            choice.least_cost = _cost(machine, search, max(cycles, with_latency(machine, bus)), bus)


@inlined
def tile_work(
    machine: Record, kernel: Record, search: Record, positions: Record, channels: Record, shares: bool
) -> TileWork:
    totals, tiles = search.totals, positions.trips * channels.trips
    channel_count = float(channels.outer * channels.inner)
    bytes_each = min(machine.buffer_depth, tiles) * totals.buffered_bytes_each + totals.single_bytes_each
    outputs = channel_count * (positions.outer * positions.middle * positions.inner)
    input_bytes = channels.outer * _pixels(positions) * kernel.dram_bytes_each[INPUT]
    weight_bytes = channel_count * taps_of(kernel) * kernel.dram_bytes_each[WEIGHT]
    input_scale, weight_scale = loaded_tiles(positions, channels, shares)
    return TileWork(
        room_bytes=search.budget_bytes - outputs * bytes_each,
        input_bytes=input_bytes,
        weight_bytes=weight_bytes,
        all_input_bytes=input_bytes * input_scale * (positions.trips * channels.outer_trips),
        all_weight_bytes=weight_bytes * weight_scale * channels.trips,
        input_byte_cycles=max(positions.input_byte_cycles, channels.input_byte_cycles),
        writeback_cycles=max(positions.writeback_cycles, channels.writeback_cycles),
        tiles=float(tiles),
        share=1 / tiles,
    )


@inlined
def loaded_tiles(positions: Record, channels: Record, shares: bool) -> tuple[float, float]:
    """How many tiles of inputs and of weights the bus brings for a step of all cores."""
    inputs = positions.input_scale * channels.input_scale
    if not shares:
        return inputs, positions.active_cores * channels.data_scale
    return inputs / channels.active_cores if channels.split_axis == CHANNEL else inputs, channels.data_scale


@inlined
def has_room(machine: Record, positions: Record, channels: Record, work: TileWork, depth: float, steps: int) -> bool:
    input_ring, weight_ring = _ring_bytes(machine, positions, channels, work, depth, steps)
    return input_ring + weight_ring <= work.room_bytes


@inlined
def least_tile_cost(
    machine: Record,
    kernel: Record,
    search: Record,
    positions: Record,
    channels: Record,
    work: TileWork,
    compute: float,
    cutoff: float,
) -> float:
    """With any tiling of the reduction. `compute` is the least time of the unit that multiplies."""
    totals = search.totals
    if not has_room(machine, positions, channels, work, totals.least_depth, 1):
        return np.inf
    steps = Steps(1, totals.least_depth, work.input_byte_cycles, compute, totals.array_latency_cycles)
    return _least_cost(machine, kernel, search, positions, channels, work, steps, cutoff)


@inlined
def least_step_cost(
    machine: Record,
    kernel: Record,
    search: Record,
    positions: Record,
    channels: Record,
    reduction: Record,
    work: TileWork,
    compute: float,
    latency: float,
) -> float:
    """`compute` and `latency` are the cycles of an average step."""
    input_byte_cycles = max(work.input_byte_cycles, reduction.input_byte_cycles)
    steps = Steps(
        reduction.trips, float(reduction.inner), input_byte_cycles, compute * reduction.trips * work.tiles, latency
    )
    return _least_cost(machine, kernel, search, positions, channels, work, steps, search.cutoff)


@inlined
def _least_cost(
    machine: Record,
    kernel: Record,
    search: Record,
    positions: Record,
    channels: Record,
    work: TileWork,
    steps: Steps,
    cutoff: float,
) -> float:
    """It may be infinite if it reaches the cutoff."""
    totals, compute, latency = search.totals, steps.compute_cycles, steps.latency_cycles
    epilogue, store = totals.epilogue_cycles, totals.store_cycles
    # The slower of the two units takes every tile, and the other adds its first or its last.
    cycles = max(compute, epilogue) + (min(compute, epilogue) + store) * work.share + latency + totals.dram_latencies
    cycles += least_dram_cycles(machine, steps.depth * (work.input_bytes + work.weight_bytes))
    # The recurrences of `estimate.py`, through the accumulators and through the outputs' buffers.
    recurrence = compute + epilogue + work.tiles * latency if epilogue > 0 else 0.0
    if store > 0:
        finishing = epilogue if epilogue > 0 else compute / steps.trips + work.tiles * latency
        recurrence = max(recurrence, finishing + store + work.tiles * machine.dram_latency_cycles)
    cycles = max(cycles, recurrence * totals.per_buffer)
    if machine.launch_cycles + cycles >= cutoff:
        return np.inf

    loads, loading_tiles = _least_loads(machine, kernel, search, positions, channels, work, steps)
    bus = loads + work.writeback_cycles + totals.per_channel_cycles
    round_trips = steps.trips * (machine.dram_latency_cycles + latency)
    recurrence = loads * totals.per_core + loading_tiles * (compute * work.share + round_trips)
    moving = with_latency(machine, bus)
    if totals.ends_computing:
        moving += latency + epilogue * work.share
    return _cost(machine, search, max(cycles, recurrence * totals.per_buffer, moving), bus)


@inlined
def _least_loads(
    machine: Record, kernel: Record, search: Record, positions: Record, channels: Record, work: TileWork, steps: Steps
) -> tuple[float, float]:
    """Their time on the bus in the best of the ways of `loop_orders.py`, and how many output tiles wait for some."""
    terms, parts = float(kernel.size[REDUCTION]), search.reduction_split
    inputs_once = terms * work.all_input_bytes * steps.input_byte_cycles
    weights_once = terms * work.all_weight_bytes * search.totals.weight_byte_cycles
    # An operand that is not kept comes again for each tile of the other.
    inputs, weights = inputs_once * channels.inner_trips, weights_once * positions.trips
    loads = inputs + weights
    if machine.reuses_tiles:
        loads = min(loads, inputs + weights_once + max(1, steps.trips - 1) * search.totals.spill_cycles)
        input_ring, weight_ring = _ring_bytes(machine, positions, channels, work, steps.depth, steps.trips)
        room = work.room_bytes * parts  # Each core holds only its part of what is kept.
        input_panel, weight_panel = work.input_bytes * terms, work.weight_bytes * terms
        if input_panel + weight_ring * parts <= room:  # Positions outermost.
            all_fit = input_panel + channels.inner_trips * weight_panel <= room
            loads = min(loads, inputs_once + (weights_once if all_fit else weights))
        if weight_panel + input_ring * parts <= room:  # Channels outermost.
            all_fit = weight_panel + positions.trips * input_panel <= room
            loads = min(loads, weights_once + (inputs_once if all_fit else inputs))
    if loads > inputs_once + weights_once:
        return loads, work.tiles
    input_tiles = positions.trips * channels.outer_trips if inputs_once > 0 else 0
    return loads, float(max(input_tiles, channels.trips if weights_once > 0 else 0))


@inlined
def _ring_bytes(
    machine: Record, positions: Record, channels: Record, work: TileWork, depth: float, steps: int
) -> tuple[float, float]:
    """The least of the inputs and of the weights."""
    inputs = min(machine.buffer_depth, positions.trips * channels.outer_trips * steps) * work.input_bytes * depth
    return inputs, min(machine.buffer_depth, channels.trips * steps) * work.weight_bytes * depth


@inlined
def _cost(machine: Record, search: Record, cycles: float, bus_cycles: float) -> float:
    """As the estimate has it."""
    return max(machine.launch_cycles + cycles, search.enough_cycles) + TRAFFIC_WEIGHT * TRAFFIC_ALLOWANCE * bus_cycles


@inlined
def _whole(kernel: Record) -> tuple[int, int, int, int, int, int]:
    size = kernel.size
    return size[GROUP], size[BATCH], size[HEIGHT], size[WIDTH], size[CHANNEL], size[REDUCTION]


@inlined
def _pixels(positions: Record) -> float:
    """Of the input's tile."""
    return float(positions.outer * positions.input_height * positions.input_width)
