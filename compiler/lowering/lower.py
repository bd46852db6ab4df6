"""The way into this stage: from a kernel and its mapping to commands."""

import numpy as np

from compiler.loop_nest.kernel import ATTENTION, HOST_TRIP, INPUT, OUTPUT, WIDTH, tile_bytes
from compiler.loop_nest.mapping import skips_tiles
from compiler.loop_nest.step_costs import compute_cycles
from compiler.lowering.attention import lower_attention
from compiler.lowering.band_walk import walk_band
from compiler.lowering.buffers import ProgramBuffers
from compiler.lowering.emit import Emitter, lay_out_rings
from compiler.lowering.step_shapes import find_shapes
from compiler.lowering.tiled import lower_tiled
from compiler.lowering.walk import walk
from simulator.program import EXCHANGE, HOST, LOAD, VECTOR, write_command
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.dram import least_dram_cycles
from simulator.units.host_link import host_cycles
from simulator.units.link import collective_cycles


@internal
def lower(
    machine: Record, kernel: Record, mapping: Record, first_address: int, fast_forward: bool, out: ProgramBuffers
) -> int:
    """Fills the tiles and the commands of `out`, and gives the number of commands.

    A program that is only timed needs no addresses, and has none if `first_address` is NONE.
    """
    if kernel.kind == HOST_TRIP and kernel.peers > 0:
        return _lower_collective(machine, kernel, out.commands)
    if kernel.kind == HOST_TRIP:
        _lower_host_trip(machine, kernel, out.commands[0])
        return 1
    if skips_tiles(kernel, mapping):
        rows, rows_per_tile = walk_band(machine, kernel, mapping, fast_forward, out.tiles), 0
    else:
        rows, rows_per_tile = walk(machine, kernel, mapping, fast_forward, out.loops, out.tiles)
    lay_out_rings(mapping, first_address, out.slot_addresses)
    emitter = Emitter(machine, kernel, mapping, out.slot_addresses, out.tiles, out.shapes, rows_per_tile, out.commands)
    if kernel.kind == ATTENTION:
        return lower_attention(emitter, rows)
    find_shapes(machine, kernel, mapping, out.tiles[:rows], out.shapes)
    return lower_tiled(emitter, rows)


@inlined
def _lower_collective(machine: Record, kernel: Record, commands: np.ndarray) -> int:
    """The data streams through memory, the links and the lanes that add it up, so the slowest sets the pace."""
    elements = kernel.size[WIDTH]
    busy, latency = collective_cycles(machine, kernel.collective, kernel.peers, kernel.spacing, kernel.exchanged_bytes)
    write_command(commands[0], EXCHANGE, busy, latency)
    size_bytes = (tile_bytes(kernel, INPUT, elements) + tile_bytes(kernel, OUTPUT, elements)) * machine.writes_dram
    write_command(commands[1], LOAD, least_dram_cycles(machine, float(size_bytes)), 0.0)
    commands[1].operand_slot, commands[1].size_bytes = INPUT, size_bytes
    if kernel.simple_ops == 0:
        return 2
    write_command(commands[2], VECTOR, compute_cycles(machine, kernel, True, 1, elements, 1, 1) / machine.cores, 0.0)
    return 3


@inlined
def _lower_host_trip(machine: Record, kernel: Record, command: Record) -> None:
    size_bytes = tile_bytes(kernel, INPUT, kernel.size[WIDTH]) + tile_bytes(kernel, OUTPUT, kernel.size[WIDTH])
    write_command(command, HOST, host_cycles(machine, float(size_bytes)), machine.host_latency_cycles)
    command.operand_slot, command.size_bytes = INPUT, size_bytes
