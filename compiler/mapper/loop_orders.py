"""The loop orders of a matrix kernel. Each keeps in SRAM as much as it can of what its inner loops reuse."""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import INPUT, PARTIAL, PER_CHANNEL, SUMS, WEIGHT
from compiler.loop_nest.mapping import CHANNELS_OUTER, POSITIONS_OUTER, SPILLING
from compiler.mapper.estimate import Loop, TileTimes, nest_cycles
from compiler.mapper.shortlist import reserve
from simulator.support.jit import inlined
from simulator.support.records import Record
from simulator.units.dram import dram_cycles

LEAST_SPILL_TRIPS = 3  # A tile's partial sums are stored two steps late, and must be before they are read back.


class Tiling(NamedTuple):
    """Tile sizes for all axes, before an order is chosen. Trips are those of one core; loads are of one step."""

    group_trips: int
    channel_trips: int
    position_trips: int
    input_bytes: int
    weight_bytes: int
    per_channel_bytes: int
    sums_bytes: int
    sums_slots: int
    room_bytes: int  # For those four parts.
    input_load: float
    weight_load: float
    output_fill: float
    times: TileTimes


# Each of these lays out the candidate's SRAM and gives its estimate: infinite where it does not fit, or adds nothing.


@inlined
def channels_outermost(machine: Record, tiling: Tiling, candidate: Record) -> float:
    """Keeps this turn's weights if they fit, and then all of the group's input."""
    steps, channel_tiles = tiling.times.steps, tiling.group_trips * tiling.channel_trips
    streaming = _streaming_slots(machine, tiling)
    free = tiling.room_bytes - _reserve_sums(candidate, tiling, tiling.sums_slots, 0)
    free -= reserve(candidate, PER_CHANNEL, min(machine.buffer_depth, channel_tiles), tiling.per_channel_bytes)
    panel = _ring(machine, steps, channel_tiles)
    fits = panel * tiling.weight_bytes + streaming * tiling.input_bytes <= free
    keeps_weight = machine.reuses_tiles and tiling.position_trips > 1 and fits
    free -= reserve(candidate, WEIGHT, panel if keeps_weight else streaming, tiling.weight_bytes)
    everything = _ring(machine, tiling.position_trips * steps, tiling.group_trips)
    keeps_input = machine.reuses_tiles and tiling.channel_trips > 1 and everything * tiling.input_bytes <= free
    if reserve(candidate, INPUT, everything if keeps_input else streaming, tiling.input_bytes) > free:
        return np.inf
    _set_order(candidate, CHANNELS_OUTER, keeps_input, keeps_weight, True)
    channels = Loop(tiling.channel_trips, tiling.weight_load, keeps_weight)
    positions = Loop(tiling.position_trips, tiling.input_load, keeps_input)
    return nest_cycles(machine, tiling.times, tiling.group_trips, channels, positions)


@inlined
def positions_outermost(machine: Record, tiling: Tiling, candidate: Record) -> float:
    """Keeps this turn's input, and all of the group's weights if they fit."""
    if not machine.reuses_tiles or tiling.input_bytes == 0 or tiling.channel_trips == 1 or tiling.position_trips == 1:
        return np.inf
    steps, groups = tiling.times.steps, tiling.group_trips
    free = tiling.room_bytes - _reserve_sums(candidate, tiling, tiling.sums_slots, 0)
    free -= reserve(candidate, INPUT, _ring(machine, steps, groups * tiling.position_trips), tiling.input_bytes)
    all_weights = _ring(machine, tiling.channel_trips * steps, groups)
    all_channels = _ring(machine, tiling.channel_trips, groups)
    keeps = all_weights * tiling.weight_bytes + all_channels * tiling.per_channel_bytes <= free
    free -= reserve(candidate, WEIGHT, all_weights if keeps else machine.buffer_depth, tiling.weight_bytes)
    if (
        reserve(candidate, PER_CHANNEL, all_channels if keeps else machine.buffer_depth, tiling.per_channel_bytes)
        > free
    ):
        return np.inf
    _set_order(candidate, POSITIONS_OUTER, True, keeps, keeps)
    positions = Loop(tiling.position_trips, tiling.input_load, True)
    return nest_cycles(machine, tiling.times, groups, positions, Loop(tiling.channel_trips, tiling.weight_load, keeps))


@inlined
def spilling(machine: Record, tiling: Tiling, candidate: Record) -> float:
    """The depth outside the positions: each weight tile is loaded once, and the sums go to DRAM and back."""
    times, buffers, channel_tiles = tiling.times, machine.buffer_depth, tiling.group_trips * tiling.channel_trips
    if not machine.reuses_tiles or times.steps == 1 or tiling.position_trips < LEAST_SPILL_TRIPS:
        return np.inf
    free = tiling.room_bytes - _reserve_sums(candidate, tiling, buffers, buffers)
    free -= reserve(candidate, PER_CHANNEL, min(buffers, channel_tiles), tiling.per_channel_bytes)
    free -= reserve(candidate, INPUT, buffers, tiling.input_bytes) + reserve(
        candidate, WEIGHT, buffers, tiling.weight_bytes
    )
    all_weights_fit = (times.steps - 1) * tiling.weight_bytes <= free
    if free < 0 or all_weights_fit or buffers * tiling.sums_bytes > machine.accumulator_bytes:
        return np.inf
    _set_order(candidate, SPILLING, False, True, True)
    spill = (
        dram_cycles(machine, float(tiling.sums_bytes), float(tiling.sums_bytes))
        * tiling.output_fill
        * (1 - 1 / times.steps)
    )
    step = TileTimes(1, times.compute, times.latency, times.epilogue / times.steps, spill + times.closing / times.steps)
    positions = Loop(tiling.position_trips, tiling.input_load + spill, False)
    return nest_cycles(machine, step, channel_tiles, Loop(times.steps, tiling.weight_load, True), positions)


@inlined
def _reserve_sums(candidate: Record, tiling: Tiling, slots: int, read_back_slots: int) -> int:
    return reserve(candidate, SUMS, slots, tiling.sums_bytes) + reserve(
        candidate, PARTIAL, read_back_slots, tiling.sums_bytes
    )


@inlined
def _streaming_slots(machine: Record, tiling: Tiling) -> int:
    return min(
        machine.buffer_depth, tiling.group_trips * tiling.channel_trips * tiling.position_trips * tiling.times.steps
    )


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
