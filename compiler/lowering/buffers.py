"""The arrays that lowering writes into. Pages that are never touched take no memory."""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import AXIS_COUNT, SLOT_COUNT
from compiler.lowering.step_shapes import MOST_SHAPES, STEP_SHAPE
from compiler.lowering.walk import LOOP, TILE
from simulator.program import COMMAND

MOST_COMMANDS_PER_TILE = 11


class ProgramBuffers(NamedTuple):
    loops: np.ndarray
    slot_addresses: np.ndarray  # Where each operand slot's ring starts in SRAM.
    tiles: np.ndarray
    shapes: np.ndarray
    commands: np.ndarray


def new_program_buffers(tiles: int) -> ProgramBuffers:
    return ProgramBuffers(
        loops=np.zeros(AXIS_COUNT + 1, LOOP),
        slot_addresses=np.zeros(SLOT_COUNT, np.int64),
        tiles=np.empty(tiles, TILE),
        shapes=np.zeros(MOST_SHAPES, STEP_SHAPE),
        commands=np.empty(tiles * MOST_COMMANDS_PER_TILE, COMMAND),
    )
