"""Writing commands: what the lowering of every kind of kernel shares.

Commands are numbered as they are written. A function that writes some takes the `count` so far, and gives the new one.
A `row` is an entry of the tile table that `walk` fills: one core's tile in one step.
"""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import ACCUMULATOR, SLOT_COUNT, transfer_cycles
from simulator.program import LOAD, MATMUL, NONE, STORE, VECTOR, set_dependencies, write_command
from simulator.support.jit import inlined
from simulator.support.records import Record

# What a MATMUL or VECTOR command computes. Its addresses are those of these slots, or NONE for a slot that it does
# not use or whose operands are all resident:
#                 target           sources
#   ACCUMULATE    ACCUMULATOR      INPUT, WEIGHT, the sums so far (ACCUMULATOR or SPILLED_SUMS)
#   COMPLETE      OUTPUT           the same; the last step of a kernel that has no epilogue
#   EPILOGUE      OUTPUT           ACCUMULATOR, -, PER_CHANNEL, ELEMENTWISE_INPUT
#   WHOLE_TILE    OUTPUT           INPUT, WEIGHT, PER_CHANNEL, ELEMENTWISE_INPUT; all on the vector unit
#   SCORE         SCORES           INPUT, WEIGHT
#   SOFTMAX       PROBABILITIES    SCORES, STATISTICS (which it updates), PER_CHANNEL, ELEMENTWISE_INPUT
#   WEIGH         ACCUMULATOR      PROBABILITIES, WEIGHT, the sums so far
#   NORMALIZE     OUTPUT           ACCUMULATOR, STATISTICS
#   MERGE         ACCUMULATOR      ACCUMULATOR, another core's SPILLED_SUMS, attention's STATISTICS (which it updates)
STAGES = ("accumulate", "complete", "epilogue", "whole_tile", "score", "softmax", "weigh", "normalize", "merge")
ACCUMULATE, COMPLETE, EPILOGUE, WHOLE_TILE, SCORE, SOFTMAX, WEIGH, NORMALIZE, MERGE = range(len(STAGES))


class Emitter(NamedTuple):
    machine: Record
    kernel: Record
    mapping: Record
    slot_addresses: np.ndarray
    tiles: np.ndarray
    shapes: np.ndarray  # Attention has none.
    rows_per_tile: int  # From a core's row for one output tile to its row for the next. Attention's varies.
    commands: np.ndarray


@inlined
def lay_out_rings(mapping: Record, first_address: int, slot_addresses: np.ndarray) -> None:
    """With a `first_address` of NONE, no command gets any address."""
    for slot in range(SLOT_COUNT):
        slot_addresses[slot] = first_address
        first_address += mapping.buffer_count[slot] * mapping.buffer_bytes[slot]


@inlined
def address(emitter: Emitter, slot: int, ring_index: int) -> int:
    """Of buffer number `ring_index` modulo the ring's length."""
    if emitter.slot_addresses[0] == NONE:
        return NONE
    length, buffer_bytes = emitter.mapping.buffer_count[slot], emitter.mapping.buffer_bytes[slot]
    if buffer_bytes == 0:
        return NONE
    if length == 0:  # It lies in the accumulators.
        slot, length = ACCUMULATOR, emitter.mapping.buffer_count[ACCUMULATOR]
    buffer = ring_index & (length - 1) if length <= 2 else np.int64(np.uint64(ring_index) % np.uint64(length))
    return emitter.slot_addresses[slot] + buffer * buffer_bytes


@inlined
def completes_sum(tile: Record) -> bool:
    """Whether the core has results after this step."""
    return tile.closes and tile.part == 0


@inlined
def emit_matmul(emitter: Emitter, count: int, row: int, stage: int, cycles: float, latency_cycles: float) -> Record:
    """Starts command number `count`. The caller gives it addresses and dependencies, and counts it."""
    command = start_command(emitter, count, row, MATMUL, cycles, latency_cycles)
    command.stage = stage
    return command


@inlined
def emit_vector(emitter: Emitter, count: int, row: int, stage: int, cycles: float) -> Record:
    """As above."""
    command = start_command(emitter, count, row, VECTOR, cycles, 0.0)
    command.stage = stage
    return command


@inlined
def emit_load(
    emitter: Emitter,
    count: int,
    row: int,
    slot: int,
    ring_index: int,
    size_bytes: int,
    cycles: float,
    after: tuple[int, int],
) -> int:
    """Writes nothing if there is nothing to load."""
    if size_bytes == 0:
        return count
    command = start_command(emitter, count, row, LOAD, cycles, emitter.machine.dram_latency_cycles)
    command.operand_slot, command.size_bytes, command.target = slot, size_bytes, address(emitter, slot, ring_index)
    set_dependencies(command, after[0], after[1])
    emitter.tiles[row].loaded = count
    return count + 1


@inlined
def bus_cycles(emitter: Emitter, slot: int, size_bytes: int, run: int) -> float:
    """Of a tile of an operand that lies in DRAM in runs of `run` elements."""
    return transfer_cycles(emitter.machine, emitter.kernel, slot, size_bytes, run, emitter.mapping.active_cores)


@inlined
def emit_store(emitter: Emitter, count: int, row: int, slot: int, size_bytes: int, cycles: float) -> int:
    """Stores a tile once it is finished."""
    if size_bytes == 0:
        return count
    tile = emitter.tiles[row]
    command = start_command(emitter, count, row, STORE, cycles, emitter.machine.dram_latency_cycles)
    command.operand_slot, command.size_bytes = slot, size_bytes
    command.sources[0] = address(emitter, slot, tile.output_number)
    set_dependencies(command, tile.finished, NONE)
    tile.stored = count
    return count + 1


# A core's latest command of each kind, as of a row. Before the first row there is none.


@inlined
def last_scored(emitter: Emitter, row: int) -> int:
    return emitter.tiles[row].scored if row >= 0 else NONE


@inlined
def last_computed(emitter: Emitter, row: int) -> int:
    return emitter.tiles[row].computed if row >= 0 else NONE


@inlined
def last_finished(emitter: Emitter, row: int) -> int:
    return emitter.tiles[row].finished if row >= 0 else NONE


@inlined
def last_stored(emitter: Emitter, row: int) -> int:
    return emitter.tiles[row].stored if row >= 0 else NONE


@inlined
def start_command(
    emitter: Emitter, count: int, row: int, opcode: int, busy_cycles: float, latency_cycles: float
) -> Record:
    command, tile = emitter.commands[count], emitter.tiles[row]
    write_command(command, opcode, busy_cycles, latency_cycles)
    command.core, command.tile, command.repeat = tile.core, row, tile.repeat
    return command
