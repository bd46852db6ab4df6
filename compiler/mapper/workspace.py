"""The arrays that the mapper works in, as compiled code allocates none. Pages that are never touched take no memory."""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import KERNEL
from compiler.loop_nest.mapping import MAPPING
from compiler.lowering.buffers import ProgramBuffers, new_program_buffers
from compiler.lowering.walk import MOST_WALKED_STEPS
from compiler.mapper.shortlist import SEARCH
from compiler.mapper.tile_choice import TILE_CHOICE
from compiler.mapper.tile_sizes import FAMILIES, MOST_CHOICES
from simulator.engine import OUTCOME, SPAN, new_unit_states

SHORTLIST_LENGTH = 12
SHORTLIST_MARGIN = 1.04
SHORTLIST_COMMANDS = 600
EXHAUSTIVE_LENGTH = 30_000


class Workspace(NamedTuple):
    search: np.ndarray
    kernel: np.ndarray  # The one being searched.
    tile_choices: np.ndarray  # [family, choice]
    shortlist: np.ndarray
    program: ProgramBuffers
    # The engine's.
    spans: np.ndarray
    units: np.ndarray
    outcome: np.ndarray


def new_workspace(cores: int, exhaustive: bool = False) -> Workspace:
    """With `exhaustive` the mapper simulates every candidate, which shows what its shortlist loses."""
    search = np.zeros(1, SEARCH)
    search["margin"] = np.inf if exhaustive else SHORTLIST_MARGIN
    search["most_commands"] = np.inf if exhaustive else SHORTLIST_COMMANDS * cores
    program = new_program_buffers(MOST_WALKED_STEPS * cores)
    return Workspace(
        search=search,
        kernel=np.zeros(1, KERNEL),
        tile_choices=np.zeros((len(FAMILIES), MOST_CHOICES), TILE_CHOICE),
        shortlist=np.zeros((EXHAUSTIVE_LENGTH if exhaustive else SHORTLIST_LENGTH) + 1, MAPPING),
        program=program,
        spans=np.empty(len(program.commands), SPAN),
        units=new_unit_states(cores),
        outcome=np.zeros(1, OUTCOME),
    )
