"""Tile sizes for streams and for attention, whose loop orders are fixed."""

import numpy as np

from compiler.loop_nest.kernel import (
    CHANNEL,
    INPUT,
    OUTPUT,
    PER_CHANNEL,
    PROBABILITIES,
    SCORES,
    SIDE,
    STATISTICS,
    SUM_BYTES,
    SUMS,
    UNBROKEN,
    WEIGHT,
    WIDTH,
    tile_bytes,
    transfer_cycles,
)
from compiler.loop_nest.mapping import TRAFFIC_WEIGHT
from compiler.loop_nest.step_costs import compute_cycles, normalize_cycles, softmax_cycles, stream_bytes
from compiler.mapper.estimate import Loop, TileTimes, attention_step_cycles, nest_cycles
from compiler.mapper.shortlist import candidate_of, enter, reserve
from simulator.support.jit import internal
from simulator.support.records import Record
from simulator.units.systolic_array import product_latency_cycles

STATISTICS_A_QUERY = 2  # The running maximum and sum. Each tile of weights also carries the factor that rescales.


@internal
def try_stream_tile(
    machine: Record, kernel: Record, search: Record, shortlist: np.ndarray, positions: Record, channels: Record
) -> None:
    candidate = candidate_of(shortlist)
    elements, buffers = positions.inner, min(machine.buffer_depth, positions.trips)
    candidate.tile[WIDTH] = elements
    output_bytes = tile_bytes(kernel, OUTPUT, elements)
    store = transfer_cycles(machine, kernel, OUTPUT, output_bytes, UNBROKEN) * positions.fill
    compute = compute_cycles(machine, kernel, True, 1, elements, 1, 1) * positions.work_fill
    for holds_broadcasts in (True, False):
        candidate.keeps[WEIGHT] = holds_broadcasts
        input_bytes, broadcast_bytes = stream_bytes(kernel, candidate, elements)
        footprint = reserve(candidate, OUTPUT, buffers, output_bytes) + reserve(candidate, INPUT, buffers, input_bytes)
        footprint += reserve(candidate, WEIGHT, 1 if holds_broadcasts else buffers, broadcast_bytes)
        load = transfer_cycles(machine, kernel, INPUT, input_bytes, UNBROKEN) * positions.fill
        broadcast = transfer_cycles(machine, kernel, WEIGHT, broadcast_bytes, UNBROKEN) * positions.copies
        times = TileTimes(1, compute, 0.0, 0.0, store)
        estimate = nest_cycles(
            machine, times, 1, Loop(1, broadcast, holds_broadcasts), Loop(positions.trips, load, False)
        )
        if footprint <= search.budget_bytes and estimate < search.cutoff:
            enter(machine, search, shortlist, estimate, positions, channels, 1)
        if broadcast_bytes == 0:
            break


@internal
def try_attention_tile(
    machine: Record,
    kernel: Record,
    search: Record,
    shortlist: np.ndarray,
    positions: Record,
    heads: Record,
    depths: np.ndarray,
) -> None:
    candidate = candidate_of(shortlist)
    queries, tiles = heads.outer * positions.inner, heads.trips * positions.trips
    fill, work_fill = heads.fill * positions.fill, heads.work_fill * positions.work_fill
    buffers = min(machine.buffer_depth, tiles)
    query_bytes, output_bytes = tile_bytes(kernel, INPUT, queries), tile_bytes(kernel, OUTPUT, queries)
    room = (
        search.budget_bytes
        - reserve(candidate, INPUT, buffers, query_bytes)
        - reserve(candidate, OUTPUT, buffers, output_bytes)
    )
    sums_bytes = reserve(candidate, SUMS, buffers, queries * kernel.size[CHANNEL] * SUM_BYTES)
    room -= sums_bytes
    room -= reserve(candidate, STATISTICS, buffers, queries * STATISTICS_A_QUERY * SUM_BYTES)
    store = transfer_cycles(machine, kernel, OUTPUT, output_bytes, UNBROKEN)
    ends = transfer_cycles(machine, kernel, INPUT, query_bytes, UNBROKEN) + store
    candidate.keeps[INPUT] = True
    for index in range(len(depths) if room > 0 else 0):
        depth = depths[index]
        keys, steps = depth.inner, tiles * depth.trips
        # Keys, values and masks are in use for a step longer than scores, as the two products are staggered.
        score_slots, load_slots = min(machine.buffer_depth, steps), min(2 * machine.buffer_depth - 1, steps)
        key_bytes, shared_mask_bytes = (
            tile_bytes(kernel, WEIGHT, heads.outer * keys),
            tile_bytes(kernel, PER_CHANNEL, heads.outer * keys),
        )
        mask_bytes = tile_bytes(kernel, SIDE, queries * keys)
        free = room - reserve(candidate, SCORES, score_slots, queries * keys * SUM_BYTES)
        free -= reserve(candidate, PROBABILITIES, score_slots, queries * (keys * kernel.value_bytes + SUM_BYTES))
        free -= reserve(candidate, PER_CHANNEL, load_slots, shared_mask_bytes) + reserve(
            candidate, SIDE, load_slots, mask_bytes
        )
        if sums_bytes + score_slots * queries * keys * SUM_BYTES > machine.accumulator_bytes:
            break
        all_keys = depth.trips + (2 * machine.buffer_depth - 2 if heads.trips > 1 else 0)
        keeps_keys = machine.reuses_tiles and positions.trips > 1 and all_keys * key_bytes <= free
        if reserve(candidate, WEIGHT, all_keys if keeps_keys else load_slots, key_bytes) > free:
            continue
        candidate.keeps[WEIGHT] = keeps_keys

        latency = product_latency_cycles(machine, positions.inner, keys, heads.inner)
        key_share = heads.fill * positions.copies * depth.fill
        key_load = transfer_cycles(machine, kernel, WEIGHT, key_bytes, UNBROKEN) * key_share
        load = transfer_cycles(machine, kernel, PER_CHANNEL, shared_mask_bytes, keys) * key_share
        load += (transfer_cycles(machine, kernel, SIDE, mask_bytes, keys) * depth.fill + ends / depth.trips) * fill
        products = (
            compute_cycles(machine, kernel, False, heads.outer, positions.inner, heads.inner, keys)
            * work_fill
            * depth.work_fill
        )
        softmax = (
            softmax_cycles(machine, kernel, queries, keys) * depth.fill
            + normalize_cycles(machine, kernel, queries) / depth.trips
        )
        softmax *= fill / (heads.copies * positions.copies)
        loading_steps = heads.trips * depth.trips if keeps_keys else steps
        estimate = (
            machine.launch_cycles + 2 * (machine.dram_latency_cycles + latency) + load + key_load + products + softmax
        )
        estimate += (loading_steps - 1) * attention_step_cycles(machine, products, softmax, latency, load + key_load)
        estimate += (steps - loading_steps) * attention_step_cycles(machine, products, softmax, latency, load)
        bus_cycles = steps * load + loading_steps * key_load
        if load + key_load > max(products, softmax):  # Earlier tiles are still being stored while the last is computed.
            hidden = min(
                products + softmax + 2 * latency + machine.dram_latency_cycles, min(tiles - 1, 2) * store * fill
            )
            estimate = max(estimate - hidden, machine.launch_cycles + bus_cycles)
        estimate += TRAFFIC_WEIGHT * bus_cycles
        if estimate < search.cutoff:
            enter(machine, search, shortlist, estimate, positions, heads, keys)
