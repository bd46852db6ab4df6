"""Writing commands: what the lowering of every kind of kernel shares."""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import PART_COUNT, transfer_cycles
from simulator.program import LOAD, NONE, STORE, set_dependencies, write_command
from simulator.support.jit import inlined
from simulator.support.records import Record

# What a MATMUL or VECTOR command computes. Its addresses are those of these parts, or NONE for a part that it does
# not use or whose operands are all resident:
#                 target           sources
#   ACCUMULATE    SUMS             INPUT, WEIGHT, the sums so far (SUMS or PARTIAL)
#   COMPLETE      OUTPUT           the same; the last step of a kernel that has no epilogue
#   EPILOGUE      OUTPUT           SUMS, -, PER_CHANNEL, SIDE
#   WHOLE_TILE    OUTPUT           INPUT, WEIGHT, PER_CHANNEL, SIDE; all on the vector unit
#   SCORE         SCORES           INPUT, WEIGHT
#   SOFTMAX       PROBABILITIES    SCORES, STATISTICS (which it updates), PER_CHANNEL, SIDE
#   WEIGH         SUMS             PROBABILITIES, WEIGHT, the sums so far
#   NORMALIZE     OUTPUT           SUMS, STATISTICS
STAGES = ("accumulate", "complete", "epilogue", "whole_tile", "score", "softmax", "weigh", "normalize")
ACCUMULATE, COMPLETE, EPILOGUE, WHOLE_TILE, SCORE, SOFTMAX, WEIGH, NORMALIZE = range(len(STAGES))


class Writer(NamedTuple):
    machine: Record
    kernel: Record
    mapping: Record
    part_addresses: np.ndarray
    tiles: np.ndarray
    commands: np.ndarray


@inlined
def lay_out_parts(mapping: Record, first_address: int, part_addresses: np.ndarray) -> None:
    for part in range(PART_COUNT):
        part_addresses[part] = first_address
        first_address += mapping.slots[part] * mapping.slot_bytes[part]


@inlined
def address(writer: Writer, part: int, ring_place: int) -> int:
    slots, slot_bytes = writer.mapping.slots[part], writer.mapping.slot_bytes[part]
    if slot_bytes == 0:
        return NONE
    slot = ring_place & (slots - 1) if slots <= 2 else np.int64(np.uint64(ring_place) % np.uint64(slots))
    return writer.part_addresses[part] + slot * slot_bytes


@inlined
def emit(
    writer: Writer, count: int, row: int, opcode: int, part: int, busy_cycles: float, latency_cycles: float
) -> Record:
    """Starts command number `count`, for the tile in `row`."""
    command, tile = writer.commands[count], writer.tiles[row]
    write_command(command, opcode, part, busy_cycles, latency_cycles)
    command.core, command.tile, command.repeat = tile.core, row, tile.repeat
    return command


@inlined
def emit_load(
    writer: Writer, count: int, row: int, part: int, ring_place: int, size_bytes: int, run: int, first: int, second: int
) -> int:
    """A load that waits for two commands, unless there is nothing to load. Gives the new count."""
    if size_bytes == 0:
        return count
    cycles = transfer_cycles(writer.machine, writer.kernel, part, size_bytes, run)
    command = emit(writer, count, row, LOAD, part, cycles, writer.machine.dram_latency_cycles)
    command.size_bytes, command.target = size_bytes, address(writer, part, ring_place)
    set_dependencies(command, first, second)
    return count + 1


@inlined
def emit_store(writer: Writer, count: int, row: int, part: int, size_bytes: int, cycles: float) -> int:
    """Stores a tile once it is finished."""
    if size_bytes == 0:
        return count
    tile = writer.tiles[row]
    command = emit(writer, count, row, STORE, part, cycles, writer.machine.dram_latency_cycles)
    command.size_bytes, command.sources[0] = size_bytes, address(writer, part, tile.output_number)
    set_dependencies(command, tile.finished, NONE)
    tile.stored = count
    return count + 1
