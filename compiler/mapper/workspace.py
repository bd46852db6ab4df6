"""The arrays that compiled code works in. Pages that are never touched take no memory."""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import AXIS_COUNT, KERNEL, PART_COUNT
from compiler.loop_nest.mapping import MAPPING
from compiler.lowering.walk import LOOP, MOST_WALKED_STEPS, TILE
from compiler.mapper.shortlist import SEARCH
from compiler.mapper.tile_sizes import CUT, FAMILIES, MOST_CUTS
from simulator.engine import OUTCOME, SPAN, UNIT, unit_count
from simulator.program import COMMAND

MOST_COMMANDS_A_TILE = 9
SHORTLIST_LENGTH = 12
SHORTLIST_MARGIN = 1.04
SHORTLIST_COMMANDS = 600
EXHAUSTIVE_LENGTH = 30_000


class Workspace(NamedTuple):
    search: np.ndarray
    kernel: np.ndarray  # The one being searched.
    cuts: np.ndarray  # For positions, channels and depth.
    shortlist: np.ndarray
    loops: np.ndarray
    part_addresses: np.ndarray
    tiles: np.ndarray
    commands: np.ndarray
    spans: np.ndarray
    units: np.ndarray
    outcome: np.ndarray


def new_workspace(cores: int, steps: int = MOST_WALKED_STEPS, exhaustive: bool = False) -> Workspace:
    """With `exhaustive` the mapper simulates every candidate, which shows what its shortlist loses."""
    search = np.zeros(1, SEARCH)
    search["margin"], search["most_commands"] = (
        (np.inf, np.inf) if exhaustive else (SHORTLIST_MARGIN, SHORTLIST_COMMANDS * cores)
    )
    commands = steps * cores * MOST_COMMANDS_A_TILE
    return Workspace(
        search=search,
        kernel=np.zeros(1, KERNEL),
        cuts=np.zeros((len(FAMILIES), MOST_CUTS), CUT),
        shortlist=np.zeros((EXHAUSTIVE_LENGTH if exhaustive else SHORTLIST_LENGTH) + 1, MAPPING),
        loops=np.zeros(AXIS_COUNT, LOOP),
        part_addresses=np.zeros(PART_COUNT, np.int64),
        tiles=np.empty(steps * cores, TILE),
        commands=np.empty(commands, COMMAND),
        spans=np.empty(commands, SPAN),
        units=np.zeros(unit_count(cores), UNIT),
        outcome=np.zeros(1, OUTCOME),
    )
