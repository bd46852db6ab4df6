"""The mappings of a stream: one loop over its elements, all on the vector unit."""

import numpy as np

from compiler.loop_nest.kernel import INPUT, OUTPUT, UNBROKEN, WEIGHT, WIDTH, tile_bytes, transfer_cycles
from compiler.loop_nest.step_costs import compute_cycles, resident_operand_bytes, resident_result_bytes, stream_bytes
from compiler.mapper.estimate import Loop, NetworkTimes, TileTimes, nest_estimate
from compiler.mapper.shortlist import candidate_of, enter, operands_fit, reserve
from simulator.support.jit import internal
from simulator.support.records import Record
from simulator.units.noc import noc_cycles, remote_cycles


@internal
def try_stream_tile(
    machine: Record, kernel: Record, search: Record, shortlist: np.ndarray, positions: Record, channels: Record
) -> None:
    """Lists this tile twice if it has broadcast inputs: with those held whole, and with them read at each use."""
    candidate = candidate_of(shortlist)
    elements, buffers = positions.inner, min(machine.buffer_depth, positions.trips)
    candidate.tile[WIDTH] = elements
    candidate.active_cores = cores = positions.active_cores
    output_bytes = tile_bytes(kernel, OUTPUT, elements)
    times = TileTimes(
        steps=1,
        compute_cycles=compute_cycles(machine, kernel, True, 1, elements, 1, 1) * positions.time_scale,
        latency_cycles=0.0,
        epilogue_cycles=0.0,
        writeback_cycles=transfer_cycles(machine, kernel, OUTPUT, output_bytes, UNBROKEN, cores) * positions.data_scale,
    )
    gather = remote_cycles(machine, resident_operand_bytes(kernel, elements, 0)) * positions.data_scale
    scatter = remote_cycles(machine, resident_result_bytes(kernel, elements)) * positions.data_scale
    loaders = 1.0 if candidate.shares else positions.active_cores
    for holds_broadcasts in (True, False):
        candidate.keeps[WEIGHT] = holds_broadcasts
        input_bytes, broadcast_bytes = stream_bytes(kernel, candidate, elements)
        footprint = reserve(candidate, OUTPUT, buffers, output_bytes) + reserve(candidate, INPUT, buffers, input_bytes)
        footprint += reserve(candidate, WEIGHT, 1 if holds_broadcasts else buffers, broadcast_bytes)
        load = transfer_cycles(machine, kernel, INPUT, input_bytes, UNBROKEN, cores) * positions.data_scale
        broadcast = transfer_cycles(machine, kernel, WEIGHT, broadcast_bytes, UNBROKEN, cores) * loaders
        forward = noc_cycles(machine, broadcast_bytes * (positions.active_cores - loaders))
        broadcasts, inputs = Loop(1, broadcast, forward, holds_broadcasts), Loop(positions.trips, load, 0.0, False)
        estimate = nest_estimate(machine, search, times, NetworkTimes(gather, scatter, 0.0), 1, broadcasts, inputs)
        fits = operands_fit(candidate, search.input_budget_bytes, search.weight_budget_bytes)
        if fits and footprint <= search.budget_bytes and estimate < search.cutoff:
            enter(machine, search, shortlist, estimate, positions, channels, 1)
        if broadcast_bytes == 0 or candidate.shares:  # Only what is held whole is the same for all cores.
            break
