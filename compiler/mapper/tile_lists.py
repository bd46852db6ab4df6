"""The lists of tile sizes that have been made for one design.

A layer is mapped many times, with other operands resident and under other budgets. Its lists are the same each time.
"""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import MATRIX
from compiler.mapper.tile_bounds import bound_runs
from compiler.mapper.tile_choice import TILE_CHOICE
from compiler.mapper.tile_sizes import (
    CHANNEL_FAMILY,
    FAMILY_COUNT,
    MOST_CHOICES,
    POSITION_FAMILY,
    list_channel_tiles,
    list_position_tiles,
    list_reduction_tiles,
)
from simulator.program import NONE
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type

TILE_LIST = record_type([("key", "i8"), ("start", "i4"), ("count", "i4")])
TABLE_LENGTH = 509  # A prime. Of two lists that meet in a row, the later stays.
MOST_KEPT_CHOICES = 1 << 14
NO_LIMIT = 1 << 62


class TileLists(NamedTuple):
    rows: np.ndarray  # A hash table of TILE_LIST.
    choices: np.ndarray  # Those that are kept, and then a list for each family, for when no more can be.
    kept_count: np.ndarray  # Of one element, as compiled code cannot change a field.


def new_tile_lists() -> TileLists:
    choices = np.zeros(MOST_KEPT_CHOICES + FAMILY_COUNT * MOST_CHOICES, TILE_CHOICE)
    return TileLists(np.zeros(TABLE_LENGTH, TILE_LIST), choices, np.zeros(1, np.int64))


@inlined
def forget_tiles(lists: TileLists) -> None:
    """Before each design."""
    lists.kept_count[0] = 0
    for row in range(TABLE_LENGTH):
        lists.rows[row].key = NONE


@internal
def tiles_of(
    machine: Record, kernel: Record, shape: int, family: int, on_vector: bool, split: int, lists: TileLists
) -> tuple[int, int]:
    """Where the list starts and ends in `choices`. Kernels with one `shape` differ only in what is resident."""
    key = ((shape * machine.cores + split - 1) * FAMILY_COUNT + family) * 2 + int(on_vector)
    known = lists.rows[key % TABLE_LENGTH]
    if known.key == key:
        return known.start, known.start + known.count
    has_room = lists.kept_count[0] + MOST_CHOICES <= MOST_KEPT_CHOICES
    start = lists.kept_count[0] if has_room else MOST_KEPT_CHOICES + family * MOST_CHOICES
    choices = lists.choices[start : start + MOST_CHOICES]
    # On the array each output has a sum in SRAM, whatever is resident, so no tile has more outputs than SRAM has bytes.
    most_elements = NO_LIMIT if on_vector else machine.sram_bytes
    if family == POSITION_FAMILY:
        count = list_position_tiles(machine, kernel, on_vector, split, most_elements, choices)
    elif family == CHANNEL_FAMILY:
        count = list_channel_tiles(machine, kernel, on_vector, split, most_elements, choices)
    else:
        count = list_reduction_tiles(machine, kernel, on_vector, split, choices)
    if kernel.kind == MATRIX:
        for index in range(count):
            bound_runs(machine, kernel, family, choices[index])
    if has_room:
        known.key, known.start, known.count = key, start, count
        lists.kept_count[0] += count
    return start, start + count
