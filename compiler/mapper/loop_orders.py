"""The loop orders of a matrix kernel. Each keeps in SRAM as much as it can of what its inner loops reuse."""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import ACCUMULATOR, INPUT, OUTPUT, PER_CHANNEL, SPILLED_SUMS, WEIGHT, spill_cycles
from compiler.loop_nest.mapping import CHANNELS_OUTER, POSITIONS_OUTER, SPILLING, lies_in_accumulators
from compiler.lowering.tiled import late_stores
from compiler.mapper.estimate import Loop, NetworkTimes, TileTimes, nest_estimate
from compiler.mapper.shortlist import operands_fit, reserve
from simulator.support.jit import inlined
from simulator.support.records import Record


class Tiling(NamedTuple):
    """Tile sizes for all axes, before an order is chosen. Trips are those of one core; loads are of one step."""

    group_trips: int
    channel_trips: int
    position_trips: int
    # Of one buffer each.
    input_bytes: int
    weight_bytes: int
    per_channel_bytes: int
    accumulator_bytes: int
    accumulator_count: int
    room_bytes: int  # For those four slots.
    input_load_cycles: float
    weight_load_cycles: float
    input_forward_cycles: float
    weight_forward_cycles: float
    partial_buffers: int  # For the shares of other cores, if they split the sums.
    output_scale: float  # The `data_scale` of an output tile.
    times: TileTimes
    network: NetworkTimes


# Each of these lays out the candidate's SRAM and gives its estimate: infinite where it does not fit, or adds nothing.


@inlined
def channels_outermost(machine: Record, search: Record, tiling: Tiling, candidate: Record) -> float:
    """Keeps the weights of these channels if they fit, and then all of the group's input."""
    steps, channel_tiles = tiling.times.steps, tiling.group_trips * tiling.channel_trips
    streaming = min(machine.buffer_depth, channel_tiles * tiling.position_trips * steps)
    free = tiling.room_bytes - _reserve_sums(candidate, tiling, tiling.accumulator_count, tiling.partial_buffers)
    free -= reserve(candidate, PER_CHANNEL, min(machine.buffer_depth, channel_tiles), tiling.per_channel_bytes)
    panel = _ring_length(machine, steps, channel_tiles)
    fits = panel * tiling.weight_bytes <= min(free - streaming * tiling.input_bytes, search.weight_budget_bytes)
    keeps_weight = _can_keep(machine, steps) and tiling.position_trips > 1 and fits
    free -= reserve(candidate, WEIGHT, panel if keeps_weight else streaming, tiling.weight_bytes)
    all_inputs = _ring_length(machine, tiling.position_trips * steps, tiling.group_trips)
    fits = all_inputs * tiling.input_bytes <= min(free, search.input_budget_bytes)
    keeps_input = _can_keep(machine, tiling.position_trips * steps) and tiling.channel_trips > 1 and fits
    free -= reserve(candidate, INPUT, all_inputs if keeps_input else streaming, tiling.input_bytes)
    if not _fits(search, candidate, free):
        return np.inf
    _set_order(candidate, CHANNELS_OUTER, keeps_input, keeps_weight, True)
    channels = Loop(tiling.channel_trips, tiling.weight_load_cycles, tiling.weight_forward_cycles, keeps_weight)
    positions = Loop(tiling.position_trips, tiling.input_load_cycles, tiling.input_forward_cycles, keeps_input)
    return nest_estimate(machine, search, tiling.times, tiling.network, tiling.group_trips, channels, positions)


@inlined
def positions_outermost(machine: Record, search: Record, tiling: Tiling, candidate: Record) -> float:
    """Keeps the input of these positions, and all of the group's weights if they fit."""
    steps, groups, streaming = tiling.times.steps, tiling.group_trips, machine.buffer_depth
    if (
        not _can_keep(machine, steps)
        or tiling.input_bytes == 0
        or min(tiling.channel_trips, tiling.position_trips) == 1
    ):
        return np.inf
    free = tiling.room_bytes - _reserve_sums(candidate, tiling, tiling.accumulator_count, tiling.partial_buffers)
    free -= reserve(candidate, INPUT, _ring_length(machine, steps, groups * tiling.position_trips), tiling.input_bytes)
    all_weights = _ring_length(machine, tiling.channel_trips * steps, groups)
    all_channels = _ring_length(machine, tiling.channel_trips, groups)
    weights_room = min(free - all_channels * tiling.per_channel_bytes, search.weight_budget_bytes)
    keeps = _can_keep(machine, tiling.channel_trips * steps) and all_weights * tiling.weight_bytes <= weights_room
    free -= reserve(candidate, WEIGHT, all_weights if keeps else streaming, tiling.weight_bytes)
    free -= reserve(candidate, PER_CHANNEL, all_channels if keeps else streaming, tiling.per_channel_bytes)
    if not _fits(search, candidate, free):
        return np.inf
    _set_order(candidate, POSITIONS_OUTER, True, keeps, keeps)
    positions = Loop(tiling.position_trips, tiling.input_load_cycles, tiling.input_forward_cycles, True)
    channels = Loop(tiling.channel_trips, tiling.weight_load_cycles, tiling.weight_forward_cycles, keeps)
    return nest_estimate(machine, search, tiling.times, tiling.network, groups, positions, channels)


@inlined
def spilling(machine: Record, search: Record, tiling: Tiling, candidate: Record) -> float:
    """The reduction outside the positions: each weight tile is loaded once, and the sums go to DRAM and back."""
    times, buffers, channel_tiles = tiling.times, machine.buffer_depth, tiling.group_trips * tiling.channel_trips
    read_back_before_stored = tiling.position_trips <= late_stores(1)  # The store of a tile's sums is issued late.
    if not (machine.reuses_tiles and machine.writes_dram) or times.steps == 1 or read_back_before_stored:
        return np.inf
    if lies_in_accumulators(candidate, OUTPUT) or tiling.partial_buffers > 0:
        return np.inf
    free = tiling.room_bytes - _reserve_sums(candidate, tiling, buffers, buffers)
    free -= reserve(candidate, PER_CHANNEL, min(buffers, channel_tiles), tiling.per_channel_bytes)
    free -= reserve(candidate, INPUT, buffers, tiling.input_bytes)
    free -= reserve(candidate, WEIGHT, buffers, tiling.weight_bytes)
    weights_room = min(free, search.weight_budget_bytes - buffers * tiling.weight_bytes)
    keeps_all_weights = _can_keep(machine, times.steps) and (times.steps - 1) * tiling.weight_bytes <= weights_room
    sums_fit = buffers * tiling.accumulator_bytes <= machine.accumulator_bytes
    if keeps_all_weights or not (sums_fit and _fits(search, candidate, free)):
        return np.inf
    _set_order(candidate, SPILLING, False, True, True)
    # Every step is now a tile of its own. All but one of a sum's steps store it, and all but one load it.
    spill = (
        spill_cycles(machine, tiling.accumulator_bytes, candidate.active_cores)
        * tiling.output_scale
        * (1 - 1 / times.steps)
    )
    step = TileTimes(
        steps=1,
        compute_cycles=times.compute_cycles,
        latency_cycles=times.latency_cycles,
        epilogue_cycles=times.epilogue_cycles / times.steps,
        writeback_cycles=spill + times.writeback_cycles / times.steps,
    )
    reduction = Loop(times.steps, tiling.weight_load_cycles, tiling.weight_forward_cycles, True)
    positions = Loop(tiling.position_trips, tiling.input_load_cycles + spill, tiling.input_forward_cycles, False)
    network = NetworkTimes(tiling.network.gather_cycles, tiling.network.scatter_cycles / times.steps, 0.0)
    return nest_estimate(machine, search, step, network, channel_tiles, reduction, positions)


@inlined
def _can_keep(machine: Record, tiles: int) -> bool:
    """Whether that many tiles of an operand can stay for a later use. Half of a ping-pong buffer holds one."""
    return machine.reuses_tiles and (tiles == 1 or not machine.ping_pong)


@inlined
def _fits(search: Record, candidate: Record, free_bytes: int) -> bool:
    return free_bytes >= 0 and operands_fit(candidate, search.input_budget_bytes, search.weight_budget_bytes)


@inlined
def _reserve_sums(candidate: Record, tiling: Tiling, accumulators: int, read_back_buffers: int) -> int:
    size_bytes = reserve(candidate, ACCUMULATOR, accumulators, tiling.accumulator_bytes)
    return size_bytes + reserve(candidate, SPILLED_SUMS, read_back_buffers, tiling.accumulator_bytes)


@inlined
def _ring_length(machine: Record, kept_tiles: int, refills: int) -> int:
    """Buffers for tiles that are kept together. One more lets the next set begin to arrive."""
    return kept_tiles + (machine.buffer_depth - 1 if refills > 1 else 0)


@inlined
def _set_order(candidate: Record, order: int, keeps_input: bool, keeps_weight: bool, keeps_per_channel: bool) -> None:
    candidate.order = order
    candidate.keeps[INPUT] = keeps_input
    candidate.keeps[WEIGHT] = keeps_weight
    candidate.keeps[PER_CHANNEL] = keeps_per_channel
