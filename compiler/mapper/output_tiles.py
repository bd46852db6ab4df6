"""Fills the shortlist: goes through a kernel's output tiles, under each way to share it among the cores."""

import numpy as np

from compiler.loop_nest.band import visible_share
from compiler.loop_nest.kernel import ATTENTION, AXIS_COUNT, CHANNEL, HOST_TRIP, MATRIX, REDUCTION, STREAM
from compiler.mapper.attention import try_attention_tile
from compiler.mapper.matrix import try_matrix_tile
from compiler.mapper.shortlist import ROUNDING, candidate_of, clear_candidate
from compiler.mapper.stream import try_stream_tile
from compiler.mapper.tile_bounds import add_up, bound_choices, least_tile_cost, tile_work
from compiler.mapper.tile_lists import TileLists, tiles_of
from compiler.mapper.tile_sizes import CHANNEL_FAMILY, POSITION_FAMILY, REDUCTION_FAMILY, has_few_outputs, is_square
from simulator.program import NONE
from simulator.support.jit import inlined, internal
from simulator.support.records import Record


@inlined
def fill_shortlist(machine: Record, kernel: Record, search: Record, lists: TileLists, shortlist: np.ndarray) -> None:
    if kernel.kind == HOST_TRIP:
        _list_host_trip(kernel, search, shortlist[0])
        return
    search.reduction_split = 1
    for on_vector in (True, False):
        if kernel.may_use_vector if on_vector else kernel.may_use_array:
            _try_unit(machine, kernel, on_vector, search, lists, shortlist)
    if machine.cores > 1 and machine.splits_reduction and kernel.may_use_array and has_few_outputs(machine, kernel):
        for split in range(2, min(machine.cores, kernel.size[REDUCTION]) + 1):
            if machine.cores % split == 0:
                search.reduction_split = split
                _try_unit(machine, kernel, False, search, lists, shortlist)


@internal
def _try_unit(
    machine: Record, kernel: Record, on_vector: bool, search: Record, lists: TileLists, shortlist: np.ndarray
) -> None:
    clear_candidate(candidate_of(shortlist), on_vector)
    parts, cores = search.reduction_split, machine.cores // search.reduction_split
    start, end = tiles_of(machine, kernel, search.shape, REDUCTION_FAMILY, on_vector, parts, lists)
    reductions = lists.choices[start : end - int(parts > 1)]  # The last is the whole sum.
    untiled_cycles = lists.choices[end - 1].least_cycles / parts
    search.packing_factor = min(1.0, _least_cycles(reductions) / untiled_cycles)
    if kernel.kind == MATRIX:
        add_up(machine, kernel, on_vector, reductions[0].inner, search.totals)
    for split in range(cores, 0, -1):
        if cores % split or (kernel.kind == STREAM and split < cores):
            continue
        search.position_split = split
        start, end = tiles_of(machine, kernel, search.shape, POSITION_FAMILY, on_vector, split, lists)
        positions = lists.choices[start:end]
        start, end = tiles_of(machine, kernel, search.shape, CHANNEL_FAMILY, on_vector, cores // split, lists)
        search.position_factor = min(1.0, _least_cycles(positions) * machine.cores / untiled_cycles)
        _try_tiles(machine, kernel, search, shortlist, positions, lists.choices[start:end], reductions)


@inlined
def _least_cycles(choices: np.ndarray) -> float:
    least = np.inf
    for index in range(len(choices)):
        least = min(least, choices[index].least_cycles)
    return least


@inlined
def _try_tiles(
    machine: Record,
    kernel: Record,
    search: Record,
    shortlist: np.ndarray,
    positions: np.ndarray,
    channels: np.ndarray,
    reductions: np.ndarray,
) -> None:
    """A good first tile rules out most of the others unseen. After it, the large ones come first."""
    first = NONE, NONE
    if kernel.kind == MATRIX:
        bound_choices(machine, kernel, search, positions, channels, reductions)
        if not search.is_second_pass:
            first = _most_promising_tile(machine, kernel, search, positions, channels)
            if first[0] == NONE:
                return
            _try_tile(machine, kernel, search, shortlist, positions[first[0]], channels[first[1]], reductions)
    else:
        share = search.packing_factor * (visible_share(kernel) if search.reduction_split == 1 else 1.0)
        for family in (positions, channels):
            for index in range(len(family)):
                family[index].least_cost = family[index].least_cycles * share
    for row in range(len(positions) - 1, -1, -1):
        if positions[row].least_cost >= search.cutoff:
            continue
        for column in range(len(channels) - 1, -1, -1):
            if channels[column].least_cost < search.cutoff and (row, column) != first:
                _try_tile(machine, kernel, search, shortlist, positions[row], channels[column], reductions)


@internal
def _most_promising_tile(
    machine: Record, kernel: Record, search: Record, all_positions: np.ndarray, all_channels: np.ndarray
) -> tuple[int, int]:
    """The choices with the least bound, and of equals the largest. Both are NONE if none is below the cutoff."""
    best, least, shares = (NONE, NONE), search.cutoff, machine.cores > 1 and machine.shares_loads
    for row in range(len(all_positions) - 1, -1, -1):
        positions = all_positions[row]
        if positions.least_cost >= least:
            continue
        for column in range(len(all_channels) - 1, -1, -1):
            channels = all_channels[column]
            if channels.least_cost < least:
                work = tile_work(machine, kernel, search, positions, channels, shares)
                compute = max(positions.least_cycles, channels.least_cycles * search.position_factor)
                compute *= search.packing_factor
                cost = least_tile_cost(machine, kernel, search, positions, channels, work, compute, least)
                if cost < least:
                    best, least = (row, column), cost * (1 - ROUNDING)
    return best


@inlined
def _try_tile(
    machine: Record,
    kernel: Record,
    search: Record,
    shortlist: np.ndarray,
    positions: Record,
    channels: Record,
    reductions: np.ndarray,
) -> None:
    may_share = machine.cores > 1 and _has_tiles_in_common(machine, kernel, search, positions, channels)
    for shares in range(int(may_share), -1, -1):  # A slow network makes it better to load them again.
        candidate_of(shortlist).shares = shares > 0
        if kernel.kind == STREAM:
            try_stream_tile(machine, kernel, search, shortlist, positions, channels)
        elif kernel.kind == ATTENTION:
            try_attention_tile(machine, kernel, search, shortlist, positions, channels, reductions)
        elif not machine.square_tiles or is_square(machine, kernel, positions, channels):
            try_matrix_tile(machine, kernel, search, shortlist, positions, channels, reductions)


@inlined
def _has_tiles_in_common(machine: Record, kernel: Record, search: Record, positions: Record, channels: Record) -> bool:
    """Whether several cores would load the same tile, and may share it."""
    same_inputs = channels.split_axis == CHANNEL and channels.active_cores > 1
    if kernel.kind == ATTENTION:
        same_inputs = search.reduction_split > 1
    same_weights = positions.active_cores > 1
    return machine.shares_loads and ((same_inputs and search.loads_inputs) or (same_weights and search.loads_weights))


@inlined
def _list_host_trip(kernel: Record, search: Record, mapping: Record) -> None:
    clear_candidate(mapping, False)
    for axis in range(AXIS_COUNT):
        mapping.tile[axis], mapping.split[axis] = kernel.size[axis], 1
    mapping.footprint_bytes, mapping.estimate = 0, 0.0
    search.count = 1
