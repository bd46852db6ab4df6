"""Tile sizes and loop orders for convolutions, matrix products and pooling."""

import numpy as np

from compiler.estimate import TileTimes, nest_cycles
from compiler.kernel import (
    DEPTH,
    INPUT,
    OUTPUT,
    PARTIAL,
    PER_CHANNEL,
    SIDE,
    SUM_BYTES,
    SUMS,
    UNBROKEN,
    WEIGHT,
    has_epilogue,
    input_tile,
    output_tile,
    tile_bytes,
    transfer_cycles,
    weight_tile,
)
from compiler.mapping import CHANNELS_OUTER, POSITIONS_OUTER, SPILLING, TRAFFIC_WEIGHT, compute_cycles
from compiler.shortlist import enter, reserve
from simulator.dram import dram_cycles
from simulator.jit import Record, inlined, internal
from simulator.systolic_array import array_latency_cycles
from simulator.vector_unit import vector_cycles

LEAST_SPILL_TRIPS = 3  # A tile's partial sums are stored two steps late, and must be before they are read back.


@internal
def try_matrix_tile(
    machine: Record,
    kernel: Record,
    search: Record,
    shortlist: np.ndarray,
    positions: Record,
    channels: Record,
    depths: np.ndarray,
) -> None:
    """Lists the promising mappings that have this output tile."""
    candidate = shortlist[len(shortlist) - 1]
    on_vector, tiles = candidate.on_vector, positions.trips * channels.trips
    groups, rows, columns = channels.outer, positions.outer * positions.middle * positions.inner, channels.inner
    separate_epilogue = has_epilogue(kernel) and not on_vector
    buffers = min(machine.buffer_depth, tiles)

    elements, run = output_tile(kernel, OUTPUT, groups, positions.outer, positions.middle, positions.inner, columns)
    output_bytes, side_bytes = tile_bytes(kernel, OUTPUT, elements), tile_bytes(kernel, SIDE, elements)
    sums_bytes, channel_bytes = (
        0 if on_vector else elements * SUM_BYTES,
        tile_bytes(kernel, PER_CHANNEL, groups * columns),
    )
    sums_slots, channel_slots = buffers if separate_epilogue else 1, min(machine.buffer_depth, channels.trips)
    room = search.budget_bytes - buffers * (output_bytes + side_bytes) - sums_slots * sums_bytes
    if room < 0 or sums_slots * sums_bytes > machine.accumulator_bytes:
        return

    fill, work_fill = positions.fill * channels.fill, positions.work_fill * channels.work_fill
    store = transfer_cycles(machine, kernel, OUTPUT, output_bytes, run) * fill
    side = transfer_cycles(machine, kernel, SIDE, side_bytes, run) * fill
    epilogue = 0.0
    if separate_epilogue:
        epilogue = (
            vector_cycles(machine, elements, kernel.simple_ops, kernel.special_ops)
            * fill
            / (positions.copies * channels.copies)
        )
    input_share, weight_share = positions.input_fill * channels.input_fill, positions.copies * channels.fill
    least_bus = tiles * (store + side) + _least_load_cycles(machine, kernel, positions, channels, room)
    least_compute = (
        tiles * work_fill * compute_cycles(machine, kernel, on_vector, groups, rows, columns, kernel.size[DEPTH])
    )
    least = max(least_compute * search.packing_gain + epilogue + store, tiles * epilogue + store, least_bus)
    if machine.launch_cycles + least + TRAFFIC_WEIGHT * least_bus >= search.cutoff:
        return

    reserve(candidate, OUTPUT, buffers, output_bytes)
    reserve(candidate, SIDE, buffers, side_bytes)
    per_channel = transfer_cycles(machine, kernel, PER_CHANNEL, channel_bytes, UNBROKEN) * weight_share
    latency = 0.0 if on_vector else array_latency_cycles(machine)
    group_trips, channel_trips = channels.outer_trips, channels.trips // channels.outer_trips
    for index in range(len(depths) - 1, -1, -1):
        depth = depths[index]
        if depth.least_cycles >= search.cutoff * machine.cores:
            continue
        inputs, input_run = input_tile(
            kernel, groups, positions.outer, positions.input_height, positions.input_width, depth.inner
        )
        weights, weight_run = weight_tile(kernel, groups, columns, depth.inner)
        input_bytes, weight_bytes = tile_bytes(kernel, INPUT, inputs), tile_bytes(kernel, WEIGHT, weights)
        streaming = min(machine.buffer_depth, tiles * depth.trips)
        if input_bytes + weight_bytes > room:
            continue
        input_load = transfer_cycles(machine, kernel, INPUT, input_bytes, input_run) * input_share * depth.fill
        weight_load = transfer_cycles(machine, kernel, WEIGHT, weight_bytes, weight_run) * weight_share * depth.fill
        weight_load += per_channel / depth.trips
        compute = (
            compute_cycles(machine, kernel, on_vector, groups, rows, columns, depth.inner) * work_fill * depth.work_fill
        )
        times = TileTimes(depth.trips, compute, latency, epilogue, store + side)
        reserve(candidate, SUMS, sums_slots, sums_bytes)
        reserve(candidate, PARTIAL, 0, 0)

        # Channels outermost: keep this turn's weights if they fit, and then all of the group's input.
        free = room - reserve(candidate, PER_CHANNEL, channel_slots, channel_bytes)
        panel = _ring(machine, depth.trips, channels.trips)
        keeps_weight = (
            machine.reuses_tiles and positions.trips > 1 and panel * weight_bytes + streaming * input_bytes <= free
        )
        free -= reserve(candidate, WEIGHT, panel if keeps_weight else streaming, weight_bytes)
        everything = _ring(machine, positions.trips * depth.trips, group_trips)
        keeps_input = machine.reuses_tiles and channel_trips > 1 and everything * input_bytes <= free
        free -= reserve(candidate, INPUT, everything if keeps_input else streaming, input_bytes)
        if free >= 0:
            estimate = nest_cycles(
                machine,
                times,
                group_trips,
                channel_trips,
                positions.trips,
                weight_load,
                input_load,
                keeps_weight,
                keeps_input,
            )
            if estimate < search.cutoff:
                _set_order(candidate, CHANNELS_OUTER, keeps_input, keeps_weight, True)
                enter(machine, search, shortlist, estimate, positions, channels, depth.inner)
        could_spill = free >= 0 and not keeps_weight and depth.trips > 1 and positions.trips >= LEAST_SPILL_TRIPS

        # Positions outermost: keep this turn's input, and all of the group's weights if they fit.
        free = room - reserve(candidate, INPUT, _ring(machine, depth.trips, group_trips * positions.trips), input_bytes)
        if machine.reuses_tiles and input_bytes > 0 and channel_trips > 1 and positions.trips > 1 and free >= 0:
            everything, all_channels = (
                _ring(machine, channel_trips * depth.trips, group_trips),
                _ring(machine, channel_trips, group_trips),
            )
            keeps_weight = everything * weight_bytes + all_channels * channel_bytes <= free
            free -= reserve(candidate, WEIGHT, everything if keeps_weight else streaming, weight_bytes)
            free -= reserve(candidate, PER_CHANNEL, all_channels if keeps_weight else buffers, channel_bytes)
            if free >= 0:
                estimate = nest_cycles(
                    machine,
                    times,
                    group_trips,
                    positions.trips,
                    channel_trips,
                    input_load,
                    weight_load,
                    True,
                    keeps_weight,
                )
                if estimate < search.cutoff:
                    _set_order(candidate, POSITIONS_OUTER, True, keeps_weight, keeps_weight)
                    enter(machine, search, shortlist, estimate, positions, channels, depth.inner)

        # Depth outside the positions: each weight tile is loaded once, and the sums go to DRAM and back.
        if (
            machine.reuses_tiles
            and could_spill
            and buffers * sums_bytes <= machine.accumulator_bytes
            and room - (2 * buffers - sums_slots) * sums_bytes >= 0
        ):
            free = (
                room
                + sums_slots * sums_bytes
                - streaming * (input_bytes + weight_bytes)
                - channel_slots * channel_bytes
            )
            free -= reserve(candidate, SUMS, buffers, sums_bytes) + reserve(candidate, PARTIAL, buffers, sums_bytes)
            spill = dram_cycles(machine, float(sums_bytes), float(sums_bytes)) * fill * (1 - 1 / depth.trips)
            times = TileTimes(1, compute, latency, epilogue / depth.trips, spill + (store + side) / depth.trips)
            estimate = nest_cycles(
                machine,
                times,
                channels.trips,
                depth.trips,
                positions.trips,
                weight_load,
                input_load + spill,
                True,
                False,
            )
            if free >= 0 and estimate < search.cutoff:
                reserve(candidate, INPUT, streaming, input_bytes)
                reserve(candidate, WEIGHT, streaming, weight_bytes)
                reserve(candidate, PER_CHANNEL, channel_slots, channel_bytes)
                _set_order(candidate, SPILLING, False, True, True)
                enter(machine, search, shortlist, estimate, positions, channels, depth.inner)


@inlined
def _least_load_cycles(machine: Record, kernel: Record, positions: Record, channels: Record, room: int) -> float:
    """No depth and no order loads the inputs and weights of this output tile in less."""
    depth, channel_trips = kernel.size[DEPTH], channels.trips // channels.outer_trips
    input_bytes = (
        channels.outer
        * positions.outer
        * positions.input_height
        * positions.input_width
        * depth
        * kernel.dram_bytes[INPUT]
    )
    weight_bytes = (
        channels.outer * channels.inner * depth * kernel.window[0] * kernel.window[1] * kernel.dram_bytes[WEIGHT]
    )
    inputs = input_bytes * positions.input_fill * channels.input_fill
    weights = weight_bytes * positions.copies * channels.fill
    inputs_once, weights_once = inputs / channel_trips, weights / positions.trips
    sums = 2 * SUM_BYTES * channels.outer * channels.inner * positions.outer * positions.middle * positions.inner
    least = inputs + min(weights, weights_once + sums * positions.fill * channels.fill)
    if input_bytes <= room:
        least = min(
            least, inputs_once + (weights_once if input_bytes + channel_trips * weight_bytes <= room else weights)
        )
    if weight_bytes <= room:
        least = min(
            least, weights_once + (inputs_once if weight_bytes + positions.trips * input_bytes <= room else inputs)
        )
    return least * positions.trips * channels.trips * machine.dram_cycles_per_byte


@inlined
def _ring(machine: Record, kept_tiles: int, refills: int) -> int:
    """Slots for tiles that are kept together. One more lets the next set begin to arrive."""
    return kept_tiles + (machine.buffer_depth - 1 if refills > 1 else 0)


@inlined
def _set_order(candidate: Record, order: int, keeps_input: bool, keeps_weight: bool, keeps_per_channel: bool) -> None:
    candidate.order = order
    candidate.keeps[INPUT] = keeps_input
    candidate.keeps[WEIGHT] = keeps_weight
    candidate.keeps[PER_CHANNEL] = keeps_per_channel
