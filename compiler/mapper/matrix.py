"""The mappings of convolutions, matrix products and pooling.

The search gives an output tile: one TILE_CHOICE of positions and one of channels. Each size along the
reduction that `tile_bounds.py` does not rule out is tried under each loop order.
"""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import (
    ELEMENTWISE_INPUT,
    INPUT,
    OUTPUT,
    PER_CHANNEL,
    REDUCTION,
    UNBROKEN,
    WEIGHT,
    has_epilogue,
    input_tile,
    output_tile,
    tile_bytes,
    transfer_cycles,
    weight_tile,
)
from compiler.loop_nest.step_costs import (
    compute_cycles,
    compute_latency_cycles,
    epilogue_cycles,
    merge_cycles,
    resident_operand_bytes,
    resident_result_bytes,
    resident_side_bytes,
)
from compiler.lowering.network import partial_buffers
from compiler.mapper.estimate import NetworkTimes, TileTimes
from compiler.mapper.loop_orders import Tiling, channels_outermost, positions_outermost, spilling
from compiler.mapper.shortlist import candidate_of, enter, reserve
from compiler.mapper.tile_bounds import has_room, least_step_cost, least_tile_cost, loaded_tiles, tile_work
from simulator.data_types import ACCUMULATOR_BYTES
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.noc import noc_cycles, remote_cycles


class OutputTile(NamedTuple):
    """What is known before the reduction is tiled. Times are of an average tile."""

    parts: int  # Cores that split each sum.
    cores: float  # All that are at work.
    accumulator_bytes: int
    accumulator_count: int
    room_bytes: int  # What the buffers of the outputs and the residuals leave.
    writeback_cycles: float
    epilogue_cycles: float
    # How many tiles of each operand the bus brings in a step, and how many the cores use; the reduction adds a factor.
    loaded_inputs: float
    used_inputs: float
    loaded_weights: float
    used_weights: float


@internal
def try_matrix_tile(
    machine: Record,
    kernel: Record,
    search: Record,
    shortlist: np.ndarray,
    positions: Record,
    channels: Record,
    reductions: np.ndarray,
) -> None:
    """Lists the promising mappings that have this output tile."""
    on_vector, shares = candidate_of(shortlist).on_vector, candidate_of(shortlist).shares
    work = tile_work(machine, kernel, search, positions, channels, shares)
    if work.room_bytes < 0:
        return
    uncut = _compute_cycles(machine, kernel, on_vector, positions, channels, kernel.size[REDUCTION])
    if len(reductions) > 1:
        least_compute = uncut * work.tiles * search.packing_factor / search.reduction_split
        bound = least_tile_cost(machine, kernel, search, positions, channels, work, least_compute, search.cutoff)
        if bound >= search.cutoff:
            return
    for index in range(len(reductions) - 1, -1, -1):
        reduction = reductions[index]
        depth, compute, latency = reduction.inner, uncut, 0.0
        if reduction.least_cost >= search.cutoff:
            continue
        if not has_room(machine, positions, channels, work, depth, reduction.trips):
            continue
        if depth < kernel.size[REDUCTION]:
            compute = _compute_cycles(machine, kernel, on_vector, positions, channels, depth) * reduction.time_scale
        if not on_vector:
            latency = compute_latency_cycles(machine, kernel, _position_count(positions), channels.inner, depth)
        bound = least_step_cost(machine, kernel, search, positions, channels, reduction, work, compute, latency)
        if bound < search.cutoff:
            _try_step(machine, kernel, search, shortlist, positions, channels, reduction, compute, latency)


@internal
def _try_step(
    machine: Record,
    kernel: Record,
    search: Record,
    shortlist: np.ndarray,
    positions: Record,
    channels: Record,
    reduction: Record,
    compute: float,
    latency: float,
) -> None:
    """`compute` and `latency` are the cycles of an average step."""
    candidate = candidate_of(shortlist)
    tile = _output_tile(machine, kernel, search, candidate, positions, channels)
    accumulators_bytes = tile.accumulator_count * tile.accumulator_bytes
    halves = 2 if machine.ping_pong else 1
    if max(accumulators_bytes, halves * tile.accumulator_bytes) > machine.accumulator_bytes:
        return
    inputs, weights = _operand_tiles(kernel, positions, channels, reduction.inner)
    input_bytes, weight_bytes = tile_bytes(kernel, INPUT, inputs[0]), tile_bytes(kernel, WEIGHT, weights[0])
    if halves * input_bytes > machine.input_buffer_bytes or halves * weight_bytes > machine.weight_buffer_bytes:
        return
    times = TileTimes(reduction.trips, compute, latency, tile.epilogue_cycles, tile.writeback_cycles)
    tiling = _tiling(machine, kernel, positions, channels, reduction, tile, inputs, weights, times)
    estimate = channels_outermost(machine, search, tiling, candidate)
    if estimate < search.cutoff:
        enter(machine, search, shortlist, estimate, positions, channels, reduction.inner)
    estimate = positions_outermost(machine, search, tiling, candidate)
    if estimate < search.cutoff:
        enter(machine, search, shortlist, estimate, positions, channels, reduction.inner)
    estimate = spilling(machine, search, tiling, candidate)
    if estimate < search.cutoff:
        enter(machine, search, shortlist, estimate, positions, channels, reduction.inner)


@inlined
def _output_tile(
    machine: Record, kernel: Record, search: Record, candidate: Record, positions: Record, channels: Record
) -> OutputTile:
    """Also reserves the candidate's buffers for outputs and residuals."""
    on_vector, buffers = candidate.on_vector, min(machine.buffer_depth, positions.trips * channels.trips)
    parts = search.reduction_split
    candidate.active_cores = cores = positions.active_cores * channels.active_cores * parts
    # It reads one accumulator while the other fills.
    separate_epilogue = (has_epilogue(kernel) and not on_vector) or parts > 1
    elements, run = output_tile(
        kernel, OUTPUT, channels.outer, positions.outer, positions.middle, positions.inner, channels.inner
    )
    output_bytes, residual_bytes = tile_bytes(kernel, OUTPUT, elements), tile_bytes(kernel, ELEMENTWISE_INPUT, elements)
    accumulator_bytes = 0 if on_vector else elements * ACCUMULATOR_BYTES
    in_place = machine.results_in_place and parts == 1 and 0 < output_bytes <= accumulator_bytes
    from_addend = in_place and kernel.adds_to_sums and 0 < residual_bytes <= accumulator_bytes
    reserved_bytes = 0
    for slot, size_bytes, shares in (
        (OUTPUT, output_bytes, in_place),
        (ELEMENTWISE_INPUT, residual_bytes, from_addend),
    ):
        reserved_bytes += reserve(
            candidate, slot, 0 if shares else buffers, accumulator_bytes if shares else size_bytes
        )

    scale = positions.data_scale * channels.data_scale
    scale_on_a_core = scale / (positions.active_cores * channels.active_cores)
    store = transfer_cycles(machine, kernel, OUTPUT, output_bytes, run, cores) * scale
    epilogue = epilogue_cycles(machine, kernel, elements) if separate_epilogue else 0.0
    if parts > 1:
        epilogue += (parts - 1) * merge_cycles(machine, kernel, elements)
    inputs, weights = loaded_tiles(positions, channels, False)
    loaded_inputs, loaded_weights = loaded_tiles(positions, channels, candidate.shares)
    return OutputTile(
        parts=parts,
        cores=cores,
        accumulator_bytes=accumulator_bytes,
        accumulator_count=buffers if separate_epilogue or in_place else 1,
        room_bytes=search.budget_bytes - reserved_bytes,
        writeback_cycles=store
        + transfer_cycles(machine, kernel, ELEMENTWISE_INPUT, residual_bytes, run, cores) * scale,
        epilogue_cycles=epilogue * scale_on_a_core,
        loaded_inputs=loaded_inputs,
        used_inputs=inputs,
        loaded_weights=loaded_weights,
        used_weights=weights,
    )


@inlined
def _operand_tiles(
    kernel: Record, positions: Record, channels: Record, reduction: int
) -> tuple[tuple[int, int], tuple[int, int]]:
    """Of a step's inputs and of its weights: the elements, and those in a contiguous run."""
    groups = channels.outer
    inputs = input_tile(kernel, groups, positions.outer, positions.input_height, positions.input_width, reduction)
    return inputs, weight_tile(kernel, groups, channels.inner, reduction)


@inlined
def _tiling(
    machine: Record,
    kernel: Record,
    positions: Record,
    channels: Record,
    reduction: Record,
    tile: OutputTile,
    inputs: tuple[int, int],
    weights: tuple[int, int],
    times: TileTimes,
) -> Tiling:
    """The times of a full step on one core, scaled to the average step."""
    input_bytes, weight_bytes = tile_bytes(kernel, INPUT, inputs[0]), tile_bytes(kernel, WEIGHT, weights[0])
    per_channel_bytes = tile_bytes(kernel, PER_CHANNEL, channels.outer * channels.inner)
    per_channel_load = transfer_cycles(machine, kernel, PER_CHANNEL, per_channel_bytes, UNBROKEN, tile.cores)
    input_scale, weight_scale = tile.loaded_inputs, tile.loaded_weights
    input_load = transfer_cycles(machine, kernel, INPUT, input_bytes, inputs[1], tile.cores) * input_scale
    weight_load = transfer_cycles(machine, kernel, WEIGHT, weight_bytes, weights[1], tile.cores) * weight_scale

    network, input_forward, weight_forward = NetworkTimes(0.0, 0.0, 0.0), 0.0, 0.0
    if machine.noc_cycles_per_byte > 0:
        network = _network_times(machine, kernel, positions, channels, reduction, tile, inputs[0], weights[0])
        input_forward = noc_cycles(machine, input_bytes * reduction.data_scale * (tile.used_inputs - input_scale))
        step_bytes = weight_bytes * reduction.data_scale + per_channel_bytes / reduction.trips
        weight_forward = noc_cycles(machine, step_bytes * (tile.used_weights - weight_scale))
    return Tiling(
        group_trips=channels.outer_trips,
        channel_trips=channels.inner_trips,
        position_trips=positions.trips,
        input_bytes=input_bytes,
        weight_bytes=weight_bytes,
        per_channel_bytes=per_channel_bytes,
        accumulator_bytes=tile.accumulator_bytes,
        accumulator_count=tile.accumulator_count,
        room_bytes=tile.room_bytes,
        input_load_cycles=input_load * reduction.data_scale,
        weight_load_cycles=weight_load * reduction.data_scale + per_channel_load * weight_scale / reduction.trips,
        input_forward_cycles=input_forward,
        weight_forward_cycles=weight_forward,
        partial_buffers=partial_buffers(tile.parts),
        output_scale=positions.data_scale * channels.data_scale,
        times=times,
        network=network,
    )


@inlined
def _network_times(
    machine: Record,
    kernel: Record,
    positions: Record,
    channels: Record,
    reduction: Record,
    tile: OutputTile,
    inputs: int,
    weights: int,
) -> NetworkTimes:
    channel_count, output_scale = channels.outer * channels.inner, positions.data_scale * channels.data_scale
    results = channel_count * _position_count(positions)
    operand_bytes = resident_operand_bytes(kernel, inputs, 0) * tile.used_inputs
    operand_bytes += resident_operand_bytes(kernel, 0, weights) * tile.used_weights
    side_bytes = resident_side_bytes(kernel, channel_count, results) * output_scale
    return NetworkTimes(
        gather_cycles=remote_cycles(machine, operand_bytes * reduction.data_scale + side_bytes / reduction.trips),
        scatter_cycles=remote_cycles(machine, resident_result_bytes(kernel, results) * output_scale),
        partial_cycles=noc_cycles(machine, (tile.parts - 1) * tile.accumulator_bytes * output_scale),
    )


@inlined
def _compute_cycles(
    machine: Record, kernel: Record, on_vector: bool, positions: Record, channels: Record, reduction: int
) -> float:
    """Of a step of that depth in an average output tile."""
    cycles = compute_cycles(
        machine, kernel, on_vector, channels.outer, _position_count(positions), channels.inner, reduction
    )
    return cycles * (positions.time_scale * channels.time_scale)


@inlined
def _position_count(positions: Record) -> int:
    return positions.outer * positions.middle * positions.inner
