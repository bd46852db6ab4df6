"""The commands of a compiled layer, at their real addresses: for the executor, for timelines and for reading."""

import math
from dataclasses import dataclass

import numpy as np

from compiler.compilation import Compilation
from compiler.loop_nest.kernel import AXIS_COUNT, HOST_TRIP, WEIGHT
from compiler.lowering.tiled import lower
from compiler.lowering.walk import MOST_WALKED_STEPS
from compiler.mapper.workspace import Workspace, new_workspace
from compiler.scheduling.residency import BOTTOM, stripe_bytes
from compiler.scheduling.schedule import prefetch_cycles
from simulator.engine import run_program
from simulator.errors import InputError
from simulator.machine import machine_of
from simulator.program import COMMAND, NONE, PREFETCH, Program
from simulator.support.jit import compiled
from simulator.support.records import Record

MOST_TILES_IN_FULL = 2_000_000


@dataclass(frozen=True)
class LayerProgram:
    program: Program
    tiles: np.ndarray  # What the commands' `tile` refers to.
    outcome: Record
    spans: np.ndarray  # Each command's start and finish, in cycles from the layer's start.
    # Addresses by position among the layer's operands: of those that it finds in SRAM, and of those that it loads
    # from DRAM and leaves in SRAM for later layers. A resident buffer lies there whole; a prefetched operand, only
    # the elements of its view.
    homes: dict[int, int]
    kept: dict[int, int]


def tile_count(compilation: Compilation, layer: int) -> int:
    size, mapping = compilation.kernel(layer)["size"], compilation.mappings[layer]
    steps = math.prod(
        -(-int(size[axis]) // int(mapping["tile"][axis] * mapping["split"][axis])) for axis in range(AXIS_COUNT)
    )
    return steps * compilation.hardware.cores


def layer_program(compilation: Compilation, layer: int, fast_forward: bool = False) -> LayerProgram:
    """Every command of the layer or, with `fast_forward`, the few that stood for them when it was timed."""
    hardware, kernel = compilation.hardware, compilation.kernel(layer)
    tiles = tile_count(compilation, layer)
    if fast_forward:
        tiles = min(tiles, MOST_WALKED_STEPS * hardware.cores)
    elif tiles > MOST_TILES_IN_FULL:
        name = compilation.prepared.layers[layer].name
        raise InputError(
            f"{name} has {tiles:,} tiles and at most {MOST_TILES_IN_FULL:,} are walked in full; use a smaller input"
        )
    machine, work = machine_of(hardware), new_workspace(hardware.cores, tiles // hardware.cores)
    first_address = _first_tile_address(compilation, layer)
    count = _lower(machine, kernel, compilation.mappings[layer], first_address, fast_forward, work)
    commands = work.commands[:count]
    if compilation.is_prefetched(layer + 1):
        commands = np.append(commands, _prefetch_command(compilation, machine, layer + 1))
    program = Program(commands)
    walked = (
        0 if kernel["kind"] == HOST_TRIP else math.ceil((commands["tile"].max() + 1) / hardware.cores) * hardware.cores
    )

    plan, graph = compilation.plan, compilation.prepared.graph
    homes, kept = _prefetch_homes(compilation, layer), dict[int, int]()
    for position, operand in enumerate(compilation.prepared.layers[layer].operands):
        if home := plan.homes.get(root := graph.root(operand.view.buffer)):
            address = _address(compilation, home.end, home.offset_bytes, home.tensor.size_bytes)
            (homes if plan.holds(root, layer) else kept)[position] = address
    return LayerProgram(program, work.tiles[:walked], *run_program(machine, program), homes, kept)


@compiled
def _lower(
    machine: Record, kernel: Record, mapping: Record, first_address: int, fast_forward: bool, work: Workspace
) -> int:
    return lower(machine, kernel, mapping, first_address, fast_forward, work)


@compiled
def _prefetch_cycles(machine: Record, facts: Record) -> float:
    return prefetch_cycles(machine, facts)


def _prefetch_command(compilation: Compilation, machine: Record, layer: int) -> np.ndarray:
    facts, command = compilation.prepared.problem.facts[layer], np.zeros(1, COMMAND)
    command["opcode"], command["part"], command["repeat"] = PREFETCH, WEIGHT, 1
    command["tile"] = command["after"] = command["sources"] = NONE
    command["size_bytes"], command["busy_cycles"] = facts["prefetch_bytes"], _prefetch_cycles(machine, facts)
    command["target"] = min(_prefetch_homes(compilation, layer).values())
    return command


def _prefetch_homes(compilation: Compilation, layer: int) -> dict[int, int]:
    if not compilation.is_prefetched(layer):
        return {}
    offset_bytes, size_bytes = _prefetch_block(compilation, layer)
    address, homes = _address(compilation, layer % 2, offset_bytes, size_bytes), {}
    for position in compilation.prepared.prefetchable[layer]:
        operand = compilation.prepared.layers[layer].operands[position]
        homes[position] = address
        address += stripe_bytes(
            operand.size_bytes // operand.element_bytes, operand.element_bytes, compilation.hardware.cores
        )
    return homes


def _prefetch_block(compilation: Compilation, layer: int) -> tuple[int, int]:
    """Offset from its end of SRAM, and size."""
    offset_bytes = compilation.plan.stack_bytes[layer - 1 : layer + 1, layer % 2].max()
    return int(offset_bytes), int(compilation.prepared.problem.facts[layer]["prefetch_stripe_bytes"])


def _first_tile_address(compilation: Compilation, layer: int) -> int:
    owner = layer + layer % 2  # Of the weights that may lie on the bottom stack.
    if compilation.is_prefetched(owner):
        return sum(_prefetch_block(compilation, owner))
    return int(compilation.plan.stack_bytes[layer, BOTTOM])


def _address(compilation: Compilation, end: int, offset_bytes: int, size_bytes: int) -> int:
    return offset_bytes if end == BOTTOM else compilation.hardware.sram_kib * 1024 - offset_bytes - size_bytes
