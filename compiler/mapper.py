"""Map: the estimate ranks a kernel's mappings, the engine simulates the best few, and the fastest is taken."""

import numpy as np

from compiler.cuts import cut_channels, cut_depth, cut_positions
from compiler.kernel import ATTENTION, AXIS_COUNT, HOST_TRIP, STREAM
from compiler.lowering import lower
from compiler.mapping import MAPPING, TRAFFIC_WEIGHT
from compiler.matrix_search import try_matrix_tile
from compiler.shortlist import clear_candidate
from compiler.vector_search import try_attention_tile, try_stream_tile
from compiler.workspace import Workspace
from simulator.engine import OUTCOME, run_commands
from simulator.jit import Record, inlined, internal

NO_LIMIT = 1 << 62

SOLUTION = np.dtype(
    [
        ("mapping", MAPPING),
        ("outcome", OUTCOME),  # Its cycles are infinite where nothing fits.
        ("budget_bytes", "i8"),
        ("next", "i8"),  # The scheduler chains the solutions of one kernel.
    ],
    align=True,
)


@internal
def map_kernel(machine: Record, kernel: Record, budget_bytes: int, work: Workspace, solution: Record) -> None:
    search, outcome = work.search[0], work.outcome[0]
    search.budget_bytes, search.count, search.cutoff = budget_bytes, 0, np.inf
    if kernel.kind == HOST_TRIP:
        _list_host_trip(kernel, search, work.shortlist[0])
    for on_vector in (True, False):
        if kernel.kind != HOST_TRIP and (
            kernel.may_use_vector if on_vector else kernel.may_use_array or kernel.kind == ATTENTION
        ):
            _fill_shortlist(machine, kernel, on_vector, search, work.cuts, work.shortlist)

    solution.budget_bytes = budget_bytes
    solution.outcome.cycles = best = np.inf
    solution.mapping.footprint_bytes = 0
    for index in range(search.count):
        mapping = work.shortlist[index]
        if mapping.estimate > work.shortlist[0].estimate * search.margin and mapping.estimate > best:
            break
        count = lower(machine, kernel, mapping, 0, True, work)
        run_commands(machine, work.commands, count, work.spans, work.units, outcome)
        if outcome.cycles + TRAFFIC_WEIGHT * outcome.dram_cycles < best:
            best = outcome.cycles + TRAFFIC_WEIGHT * outcome.dram_cycles
            solution.mapping = mapping
            solution.outcome = outcome


@internal
def _fill_shortlist(
    machine: Record, kernel: Record, on_vector: bool, search: Record, cuts: np.ndarray, shortlist: np.ndarray
) -> None:
    clear_candidate(shortlist[len(shortlist) - 1], on_vector)
    # The sums of an array take SRAM whatever else is resident, which bounds the tiles worth listing.
    most = NO_LIMIT if on_vector else search.budget_bytes
    depths = cuts[2, : cut_depth(machine, kernel, on_vector, NO_LIMIT, cuts[2])]
    for split in range(machine.cores, 0, -1):
        if machine.cores % split or (kernel.kind == STREAM and split < machine.cores):
            continue
        search.position_split = split
        position_count = cut_positions(machine, kernel, on_vector, split, most, cuts[0])
        channel_count = cut_channels(machine, kernel, on_vector, machine.cores // split, most, cuts[1])
        # Large tiles first: they are good enough to rule out most of the small ones unseen.
        for position_index in range(position_count - 1, -1, -1):
            positions = cuts[0, position_index]
            for channel_index in range(channel_count - 1, -1, -1):
                channels = cuts[1, channel_index]
                if max(positions.least_cycles, channels.least_cycles) >= search.cutoff:
                    continue
                if kernel.kind == STREAM:
                    try_stream_tile(machine, kernel, search, shortlist, positions, channels)
                elif kernel.kind == ATTENTION:
                    try_attention_tile(machine, kernel, search, shortlist, positions, channels, depths)
                else:
                    try_matrix_tile(machine, kernel, search, shortlist, positions, channels, depths)


@inlined
def _list_host_trip(kernel: Record, search: Record, mapping: Record) -> None:
    clear_candidate(mapping, False)
    for axis in range(AXIS_COUNT):
        mapping.tile[axis], mapping.split[axis] = kernel.size[axis], 1
    mapping.footprint_bytes, mapping.estimate = 0, 0.0
    search.count = 1
