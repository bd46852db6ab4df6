"""Tile sizes for convolutions, matrix products and pooling."""

import numpy as np

from compiler.loop_nest.kernel import (
    DEPTH,
    INPUT,
    OUTPUT,
    PER_CHANNEL,
    SIDE,
    SUM_BYTES,
    UNBROKEN,
    WEIGHT,
    has_epilogue,
    input_tile,
    output_tile,
    tile_bytes,
    transfer_cycles,
    weight_tile,
)
from compiler.loop_nest.mapping import TRAFFIC_WEIGHT
from compiler.loop_nest.step_costs import compute_cycles, compute_latency_cycles
from compiler.mapper.estimate import TileTimes
from compiler.mapper.loop_orders import Tiling, channels_outermost, positions_outermost, spilling
from compiler.mapper.shortlist import candidate_of, enter, reserve
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.vector_unit import vector_cycles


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
    candidate = candidate_of(shortlist)
    on_vector, tiles = candidate.on_vector, positions.trips * channels.trips
    groups, position_count, channel_count = (
        channels.outer,
        positions.outer * positions.middle * positions.inner,
        channels.inner,
    )
    separate_epilogue = has_epilogue(kernel) and not on_vector
    buffers = min(machine.buffer_depth, tiles)

    elements, run = output_tile(
        kernel, OUTPUT, groups, positions.outer, positions.middle, positions.inner, channel_count
    )
    output_bytes, side_bytes = tile_bytes(kernel, OUTPUT, elements), tile_bytes(kernel, SIDE, elements)
    sums_bytes, sums_slots = 0 if on_vector else elements * SUM_BYTES, buffers if separate_epilogue else 1
    room = search.budget_bytes - reserve(candidate, OUTPUT, buffers, output_bytes)
    room -= reserve(candidate, SIDE, buffers, side_bytes)
    if sums_slots * sums_bytes > min(room, machine.accumulator_bytes):
        return

    fill, work_fill = positions.fill * channels.fill, positions.work_fill * channels.work_fill
    store = transfer_cycles(machine, kernel, OUTPUT, output_bytes, run) * fill
    closing = store + transfer_cycles(machine, kernel, SIDE, side_bytes, run) * fill
    epilogue = vector_cycles(machine, elements, kernel.simple_ops, kernel.special_ops) if separate_epilogue else 0.0
    epilogue *= fill / (positions.copies * channels.copies)

    least_bus = tiles * closing + _least_load_cycles(
        machine, kernel, positions, channels, room - sums_slots * sums_bytes
    )
    whole_depth = compute_cycles(machine, kernel, on_vector, groups, position_count, channel_count, kernel.size[DEPTH])
    least_compute = tiles * work_fill * whole_depth * search.packing_gain
    least = max(least_compute + epilogue + store, tiles * epilogue + store, least_bus)
    if machine.launch_cycles + least + TRAFFIC_WEIGHT * least_bus >= search.cutoff:
        return

    input_share, weight_share = positions.input_fill * channels.input_fill, positions.copies * channels.fill
    per_channel_bytes = tile_bytes(kernel, PER_CHANNEL, groups * channel_count)
    per_channel = transfer_cycles(machine, kernel, PER_CHANNEL, per_channel_bytes, UNBROKEN) * weight_share
    group_trips, channel_trips = channels.outer_trips, channels.trips // channels.outer_trips
    height, width = positions.input_height, positions.input_width
    for index in range(len(depths) - 1, -1, -1):
        depth = depths[index]
        if depth.least_cycles >= search.cutoff * machine.cores:
            continue
        inputs, input_run = input_tile(kernel, groups, positions.outer, height, width, depth.inner)
        weights, weight_run = weight_tile(kernel, groups, channel_count, depth.inner)
        input_bytes, weight_bytes = tile_bytes(kernel, INPUT, inputs), tile_bytes(kernel, WEIGHT, weights)
        if input_bytes + weight_bytes + sums_slots * sums_bytes > room:
            continue
        compute = compute_cycles(machine, kernel, on_vector, groups, position_count, channel_count, depth.inner)
        latency = (
            0.0 if on_vector else compute_latency_cycles(machine, kernel, position_count, channel_count, depth.inner)
        )
        input_load = transfer_cycles(machine, kernel, INPUT, input_bytes, input_run) * input_share * depth.fill
        weight_load = transfer_cycles(machine, kernel, WEIGHT, weight_bytes, weight_run) * weight_share * depth.fill
        weight_load += per_channel / depth.trips
        times = TileTimes(depth.trips, compute * work_fill * depth.work_fill, latency, epilogue, closing)
        tiling = Tiling(
            group_trips,
            channel_trips,
            positions.trips,
            input_bytes,
            weight_bytes,
            per_channel_bytes,
            sums_bytes,
            sums_slots,
            room,
            input_load,
            weight_load,
            fill,
            times,
        )
        estimate = channels_outermost(machine, tiling, candidate)
        if estimate < search.cutoff:
            enter(machine, search, shortlist, estimate, positions, channels, depth.inner)
        estimate = positions_outermost(machine, tiling, candidate)
        if estimate < search.cutoff:
            enter(machine, search, shortlist, estimate, positions, channels, depth.inner)
        estimate = spilling(machine, tiling, candidate)
        if estimate < search.cutoff:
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
        * kernel.dram_bytes_each[INPUT]
    )
    weight_bytes = (
        channels.outer * channels.inner * depth * kernel.window[0] * kernel.window[1] * kernel.dram_bytes_each[WEIGHT]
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
