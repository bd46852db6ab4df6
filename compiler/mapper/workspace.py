"""The arrays that the mapper works in, as compiled code allocates none. Pages that are never touched take no memory."""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import KERNEL
from compiler.loop_nest.mapping import MAPPING
from compiler.lowering.buffers import ProgramBuffers, new_program_buffers
from compiler.lowering.walk import MOST_WALKED_STEPS
from compiler.mapper.shortlist import SEARCH
from compiler.mapper.tile_lists import TileLists, forget_tiles, new_tile_lists
from simulator.engine import OUTCOME, SPAN, new_unit_states
from simulator.support.jit import inlined

SHORTLIST_LENGTH = 12
NETWORK_SHORTLIST_LENGTH = 24  # On several cores, whose estimates are rougher.
SHORTLIST_COMMANDS = 600
EXHAUSTIVE_LENGTH = 30_000


class Workspace(NamedTuple):
    search: np.ndarray
    kernel: np.ndarray  # The one being searched.
    tile_lists: TileLists
    shortlist: np.ndarray
    program: ProgramBuffers
    # The engine's.
    spans: np.ndarray
    units: np.ndarray
    outcome: np.ndarray


def new_workspace(cores: int, exhaustive: bool = False) -> Workspace:
    """With `exhaustive` the mapper simulates every candidate, which shows what its shortlist loses."""
    search = np.zeros(1, SEARCH)
    search["is_exhaustive"], search["most_commands"] = exhaustive, SHORTLIST_COMMANDS * cores
    length = EXHAUSTIVE_LENGTH if exhaustive else NETWORK_SHORTLIST_LENGTH if cores > 1 else SHORTLIST_LENGTH
    program = new_program_buffers(MOST_WALKED_STEPS * cores)
    return Workspace(
        search=search,
        kernel=np.zeros(1, KERNEL),
        tile_lists=new_tile_lists(),
        shortlist=np.zeros(length + 1, MAPPING),
        program=program,
        spans=np.empty(len(program.commands), SPAN),
        units=new_unit_states(cores),
        outcome=np.zeros(1, OUTCOME),
    )


@inlined
def start_design(work: Workspace, model_cycles: float) -> None:
    """Before the first kernel of a model on a design. `model_cycles` is about how long that model takes."""
    forget_tiles(work.tile_lists)
    work.search[0].model_cycles = model_cycles
