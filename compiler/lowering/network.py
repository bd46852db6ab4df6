"""The commands that cross the network between cores.

    a tile that several cores need    the first of them loads it, and a FORWARD copies it to each of the others
    a resident tensor                 a GATHER comes before each step that reads it, a SCATTER after one that writes it
    a split sum                       each helper FORWARDs its share to the first core, which MERGEs it into its own

The network works in order, like the bus, so to wait for one of its commands is to wait for all before it.
"""

import numpy as np

from compiler.loop_nest.kernel import (
    ACCUMULATOR,
    ATTENTION,
    CHANNEL,
    GROUP,
    INPUT,
    OUTPUT,
    REDUCTION,
    SPILLED_SUMS,
    STATISTICS,
    positions_of,
)
from compiler.loop_nest.step_costs import merge_cycles, resident_result_bytes
from compiler.lowering.emit import MERGE, Emitter, address, emit_load, emit_vector, start_command
from simulator.data_types import ACCUMULATOR_BYTES
from simulator.program import FORWARD, GATHER, NONE, SCATTER, set_addresses, set_dependencies, wait_also_for
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.noc import noc_cycles

STATISTICS_PER_QUERY = 2  # The running maximum and the running sum.
MOST_PARTIAL_BUFFERS = 8


@inlined
def last_received(emitter: Emitter, row: int) -> int:
    return emitter.tiles[row].received if row >= 0 else NONE


@inlined
def emit_shared_load(
    emitter: Emitter,
    count: int,
    row: int,
    slot: int,
    ring_index: int,
    size_bytes: int,
    cycles: float,
    after: tuple[int, int],
) -> int:
    """As `emit_load`, for a slot whose tile other cores may need too."""
    if size_bytes == 0:
        return count
    machine, tile = emitter.machine, emitter.tiles[row]
    if tile.owner[slot] > 0:
        owner, at = emitter.tiles[row - tile.owner[slot]], address(emitter, slot, ring_index)
        command = _forward(emitter, count, row, slot, owner.core, (at, at), size_bytes)
        set_dependencies(command, after[0], after[1])
        wait_also_for(command, owner.load_of[slot])
        tile.received = count
        return count + 1
    emit_load(emitter, count, row, slot, ring_index, size_bytes, cycles, after)
    tile.load_of[slot] = count
    if emitter.mapping.shares and max(after[0], after[1]) != NONE:  # The others must have copied what it overwrites.
        end_of_that_step = row - tile.core - (machine.buffer_depth - 1) * machine.cores - 1
        wait_also_for(emitter.commands[count], last_received(emitter, end_of_that_step))
    return count + 1


@inlined
def emit_gather(emitter: Emitter, count: int, row: int, resident_bytes: float, after: int) -> int:
    size_bytes = int(np.ceil(resident_bytes * emitter.machine.remote_share))
    if size_bytes == 0:
        return count
    set_dependencies(_transfer(emitter, count, row, GATHER, INPUT, size_bytes), after, NONE)
    emitter.tiles[row].received = count
    return count + 1


@inlined
def emit_scatter(emitter: Emitter, count: int, row: int, results: int) -> int:
    size_bytes = int(np.ceil(resident_result_bytes(emitter.kernel, results) * emitter.machine.remote_share))
    if size_bytes == 0:
        return count
    set_dependencies(_transfer(emitter, count, row, SCATTER, OUTPUT, size_bytes), emitter.tiles[row].finished, NONE)
    return count + 1


@inlined
def partial_bytes(kernel: Record, results: int) -> int:
    """Of what a helper sends: its sums and, in attention, their statistics."""
    statistics = results // kernel.size[CHANNEL] * STATISTICS_PER_QUERY if kernel.kind == ATTENTION else 0
    return (results + statistics) * ACCUMULATOR_BYTES


@inlined
def partial_buffers(parts: int) -> int:
    return min(parts - 1, MOST_PARTIAL_BUFFERS)


@internal
def emit_merges(emitter: Emitter, count: int, row: int) -> int:
    """Adds the helpers' shares to the sums of the row's core, once all have had their last step."""
    kernel, mapping, tile = emitter.kernel, emitter.mapping, emitter.tiles[row]
    results = tile.size[GROUP] * positions_of(tile.size) * tile.size[CHANNEL]
    sums_bytes, buffers = results * ACCUMULATOR_BYTES, mapping.buffer_count[SPILLED_SUMS]
    sums, statistics = (
        address(emitter, ACCUMULATOR, tile.output_number),
        address(emitter, STATISTICS, tile.output_number),
    )
    commands_per_part = 3 if kernel.kind == ATTENTION else 2
    buffer_free = emitter.tiles[tile.previous_row].finished if tile.previous_row >= 0 else NONE
    for part in range(1, mapping.split[REDUCTION]):
        if part * mapping.tile[REDUCTION] >= kernel.size[REDUCTION]:
            break
        helper = emitter.tiles[row + part * emitter.machine.cores // mapping.split[REDUCTION]]
        arrives = address(emitter, SPILLED_SUMS, part - 1)
        if part > buffers:  # The merge that read this buffer last.
            buffer_free = count - 1 - (buffers - 1) * commands_per_part
        command = _forward(emitter, count, row, SPILLED_SUMS, helper.core, (sums, arrives), sums_bytes)
        set_dependencies(command, helper.computed, buffer_free)
        if kernel.kind == ATTENTION:
            count += 1
            size_bytes = partial_bytes(kernel, results) - sums_bytes
            _forward(emitter, count, row, SPILLED_SUMS, helper.core, (statistics, arrives + sums_bytes), size_bytes)
        helper.finished = count
        command = emit_vector(emitter, count + 1, row, MERGE, merge_cycles(emitter.machine, kernel, results))
        set_addresses(command, sums, sums, arrives, statistics, NONE)
        set_dependencies(command, count, tile.computed)
        count += 2
    return count


@inlined
def _forward(
    emitter: Emitter, count: int, row: int, slot: int, peer: int, from_and_to: tuple[int, int], size_bytes: int
) -> Record:
    command = _transfer(emitter, count, row, FORWARD, slot, size_bytes)
    command.peer, command.sources[0], command.target = peer, from_and_to[0], from_and_to[1]
    return command


@inlined
def _transfer(emitter: Emitter, count: int, row: int, opcode: int, slot: int, size_bytes: int) -> Record:
    machine = emitter.machine
    cycles = noc_cycles(machine, float(size_bytes))
    command = start_command(emitter, count, row, opcode, cycles, machine.noc_latency_cycles)
    command.operand_slot, command.size_bytes = slot, size_bytes
    return command
