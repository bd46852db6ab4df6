"""Walks a mapping's loop nest, and lists the tile of each core at each step.

Fast-forwarding walks only a few turns of a long loop: enough to reach its steady state, a few that then stand
for all the turns left out, and the last. So the walk has a bounded length, however many tiles a layer has.
"""

import numpy as np

from compiler.loop_nest.kernel import ATTENTION, AXIS_COUNT, DEPTH, PER_CHANNEL, leaves_alone
from compiler.loop_nest.mapping import KEPT_PARTS, LOOP_ORDERS, SPILLING, trips
from simulator.support.arithmetic import ceil_div
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type

# Turns to warm up, and turns that stand for the rest. The pipeline fills in a few tiles and may then repeat every
# second or third, so a loop needs the fewer turns the more tiles its body has.
DEPTH_TURNS, KEY_TURNS = (2, 2), (5, 2)  # Attention's pipeline is deeper, but it has only three loops.
ONE_STEP_BODY_TURNS, SHORT_BODY_TURNS, LONG_BODY_TURNS = (4, 6), (3, 2), (2, 1)
SHORT_BODY_TILES = 4
ALWAYS_WALKED_STEPS = 48  # A nest this short is walked in full.
MOST_WALKED_STEPS = (
    (sum(DEPTH_TURNS) + 1) * (sum(SHORT_BODY_TURNS) + 1) ** 2 * (sum(LONG_BODY_TURNS) + 1) ** (AXIS_COUNT - 3)
)

LOOP = record_type(
    [
        ("axis", "i8"),
        ("trips", "i8"),
        ("walked", "i8"),
        ("warm_up", "i8"),
        ("standing_in", "i8"),
        ("turn", "i8"),  # Among those walked.
        ("ring_step", "i8", KEPT_PARTS),  # How far a turn moves each part's ring; REUSES where it loads nothing.
    ]
)
REUSES = -1

TILE = record_type(
    [
        ("start", "i8", AXIS_COUNT),
        ("size", "i8", AXIS_COUNT),
        ("repeat", "i8"),
        ("ring_place", "i8", KEPT_PARTS),  # Counts the part's loads.
        ("core", "i4"),
        ("step", "i8"),
        ("output_number", "i8"),  # Counts the output tiles walked; with spilling, the steps.
        # Filled in by lowering: the core's last command of each kind, as of this tile.
        ("scored", "i4"),
        ("computed", "i4"),
        ("finished", "i4"),
        ("stored", "i4"),
        ("loads", "u1", KEPT_PARTS),
        ("idle", "?"),  # The axis has run out before this core's turn.
    ],
    align=True,
)


@internal
def walk(
    machine: Record, kernel: Record, mapping: Record, fast_forward: bool, loops: np.ndarray, tiles: np.ndarray
) -> tuple[int, int]:
    """Gives the number of rows, and the number from one output tile to the next."""
    loop_count, steps_a_tile = _plan_loops(kernel, mapping, fast_forward, loops)
    count = step = 0
    while True:
        tile = tiles[count]
        _place_first_core(kernel, mapping, loops, loop_count, tile)
        tile.step, tile.output_number = step, step // steps_a_tile
        for core in range(1, machine.cores):
            tiles[count + core] = tile
            _move_to_core(kernel, mapping, core, tiles[count + core])
        count += machine.cores
        step += 1
        level = 0
        while level < loop_count and loops[level].turn == loops[level].walked - 1:
            loops[level].turn = 0
            level += 1
        if level == loop_count:
            return count, steps_a_tile * machine.cores
        loops[level].turn += 1


@inlined
def _plan_loops(kernel: Record, mapping: Record, fast_forward: bool, loops: np.ndarray) -> tuple[int, int]:
    """Lists the loops that turn, innermost first. Gives their number, and the steps walked for an output tile."""
    count, steps_a_tile, body_tiles, steps = 0, 1, 1, 1.0
    for axis in range(AXIS_COUNT):
        steps *= trips(kernel, mapping, axis)
    fast_forward = fast_forward and steps > ALWAYS_WALKED_STEPS
    for level in range(AXIS_COUNT - 1, -1, -1):
        loop = loops[count]
        loop.axis = LOOP_ORDERS[mapping.order][level]
        loop.trips = trips(kernel, mapping, loop.axis)
        if loop.trips == 1:
            continue
        within_tile = loop.axis == DEPTH and mapping.order != SPILLING
        turns = SHORT_BODY_TURNS if body_tiles <= SHORT_BODY_TILES else LONG_BODY_TURNS
        turns = ONE_STEP_BODY_TURNS if count == 0 else turns
        if within_tile:
            turns = KEY_TURNS if kernel.kind == ATTENTION else DEPTH_TURNS
        loop.warm_up, loop.standing_in = turns
        loop.walked = min(loop.trips, loop.warm_up + loop.standing_in + 1) if fast_forward else loop.trips
        loop.turn = 0
        if within_tile:
            steps_a_tile = loop.walked
        else:
            body_tiles *= loop.walked
        count += 1
    for part in range(KEPT_PARTS):
        ring_step = 1
        for level in range(count):
            loop = loops[level]
            if part == PER_CHANNEL and loop.axis == DEPTH:
                loop.ring_step[part] = 0
            elif mapping.keeps[part] and leaves_alone(kernel, loop.axis, part):
                loop.ring_step[part] = REUSES
            else:
                loop.ring_step[part] = ring_step
                ring_step *= loop.trips
    return count, steps_a_tile


@inlined
def _place_first_core(kernel: Record, mapping: Record, loops: np.ndarray, loop_count: int, tile: Record) -> None:
    tile.core, tile.idle, tile.repeat = 0, False, 1
    for axis in range(AXIS_COUNT):
        tile.start[axis], tile.size[axis] = 0, mapping.tile[axis]
    for part in range(KEPT_PARTS):
        tile.ring_place[part], tile.loads[part] = 0, True
    for level in range(loop_count):
        loop = loops[level]
        index = loop.trips - 1 if loop.turn == loop.walked - 1 else loop.turn
        if loop.walked < loop.trips and loop.warm_up <= loop.turn < loop.walked - 1:
            rest = loop.trips - loop.warm_up - 1
            tile.repeat *= ceil_div(rest - (loop.turn - loop.warm_up), loop.standing_in)
        tile.start[loop.axis] = index * mapping.split[loop.axis] * mapping.tile[loop.axis]
        tile.size[loop.axis] = min(mapping.tile[loop.axis], kernel.size[loop.axis] - tile.start[loop.axis])
        for part in range(KEPT_PARTS):
            if loop.ring_step[part] != REUSES:
                tile.ring_place[part] += index * loop.ring_step[part]
            elif index > 0:
                tile.loads[part] = False


@inlined
def _move_to_core(kernel: Record, mapping: Record, core: int, tile: Record) -> None:
    tile.core = core
    for axis in range(AXIS_COUNT):
        if mapping.split[axis] > 1:
            tile.start[axis] += core % mapping.split[axis] * mapping.tile[axis]
            tile.size[axis] = min(mapping.tile[axis], kernel.size[axis] - tile.start[axis])
            tile.idle |= tile.size[axis] <= 0
            core //= mapping.split[axis]
