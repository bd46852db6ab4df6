"""Walks a mapping's loop nest, and lists the tile of each core at each step.

Fast-forwarding walks only a few iterations of a long loop: enough to reach its steady state, a few samples that then
stand for all that are left out, and the last. So the walk has a bounded length, however many tiles a layer has.

    iteration    0  1  2  3  4  5  6 ... 98  99
                 warm-up  samples  left out   last
    repeat       1  1  1  48 48               1
"""

import numpy as np

from compiler.loop_nest.kernel import ATTENTION, AXIS_COUNT, PER_CHANNEL, REDUCTION, is_invariant
from compiler.loop_nest.mapping import KEPT_SLOT_COUNT, LOOP_ORDERS, SPILLING, trips
from simulator.support.arithmetic import ceil_div
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type

# Iterations to warm up, and iterations to sample. The pipeline fills in a few tiles and may then repeat every second
# or third, so a loop needs the fewer iterations the more tiles its body has. Attention's pipeline is deeper.
REDUCTION_ITERATIONS, KEY_ITERATIONS = (2, 2), (5, 2)
ONE_STEP_BODY_ITERATIONS, SHORT_BODY_ITERATIONS, LONG_BODY_ITERATIONS = (4, 6), (3, 2), (2, 1)
SHORT_BODY_TILES = 4
ALWAYS_WALKED_STEPS = 48  # A nest this short is walked in full.
MOST_WALKED_STEPS = (
    (sum(REDUCTION_ITERATIONS) + 1)
    * (sum(SHORT_BODY_ITERATIONS) + 1) ** 2
    * (sum(LONG_BODY_ITERATIONS) + 1) ** (AXIS_COUNT - 3)
)

LOOP = record_type(
    [
        ("axis", "i8"),
        ("trips", "i8"),
        ("walked", "i8"),
        ("warm_up", "i8"),
        ("sampled", "i8"),
        ("iteration", "i8"),  # Among those walked.
        ("ring_step", "i8", KEPT_SLOT_COUNT),  # How far an iteration moves each ring; REUSES where it loads nothing.
        # What the tile owes to this loop and those around it, in their present iterations.
        ("repeat", "i8"),
        ("ring_index", "i8", KEPT_SLOT_COUNT),
        ("loads", "i8", KEPT_SLOT_COUNT),
    ]
)
REUSES = -1

# A row of the tile table: what one core works on in one step. The rows of a step follow one another, by core.
TILE = record_type(
    [
        ("start", "i8", AXIS_COUNT),
        ("size", "i8", AXIS_COUNT),
        ("repeat", "i8"),
        ("ring_index", "i8", KEPT_SLOT_COUNT),  # Counts the slot's loads.
        ("core", "i4"),
        ("step", "i8"),
        ("output_number", "i8"),  # Counts the output tiles walked; with spilling, the steps.
        ("previous_row", "i4"),  # The core's last row of the output tile before; negative if there is none.
        ("part", "i4"),  # Which share of a split sum it has. The core with the first share finishes the sum.
        ("owner", "i4", KEPT_SLOT_COUNT),  # How many rows back the first core is that needs the slot's same tile.
        # Filled in by lowering: the row's load of each slot, and the last load that its work needs.
        ("load_of", "i4", KEPT_SLOT_COUNT),
        ("loaded", "i4"),
        ("received", "i4"),  # The last operand that has come over the network, to any core.
        # The core's last command of each kind, as of this tile.
        ("scored", "i4"),
        ("computed", "i4"),
        ("finished", "i4"),
        ("stored", "i4"),
        ("step_shape", "i2"),  # Of a matrix or stream kernel: a row of its table of shapes.
        ("loads", "u1", KEPT_SLOT_COUNT),
        ("opens", "?"),  # It is the first step of its sum.
        ("closes", "?"),  # It is the last.
        ("idle", "?"),  # The axis has run out before this core.
    ],
    align=True,
)


@internal
def walk(
    machine: Record, kernel: Record, mapping: Record, fast_forward: bool, loops: np.ndarray, tiles: np.ndarray
) -> tuple[int, int]:
    """Gives the number of rows, and the number from one output tile to the next."""
    loop_count, steps_per_tile = _plan_loops(kernel, mapping, fast_forward, loops)
    start_row(mapping, tiles[0])
    count = step = output_number = 0
    level = loop_count - 1  # The outermost loop that has moved on.
    while True:
        tile = tiles[count]
        for moved in range(level, -1, -1):
            _place_along(kernel, mapping, loops[moved + 1], loops[moved], tile)
        tile.repeat = loops[0].repeat
        for slot in range(KEPT_SLOT_COUNT):
            tile.ring_index[slot], tile.loads[slot] = loops[0].ring_index[slot], loops[0].loads[slot]
        output_number += step == (output_number + 1) * steps_per_tile
        tile.step, tile.output_number = step, output_number
        tile.previous_row = (output_number * steps_per_tile - 1) * machine.cores
        count = spread_over_cores(machine, kernel, mapping, tiles, count)
        step += 1
        level = 0
        while level < loop_count and loops[level].iteration == loops[level].walked - 1:
            loops[level].iteration = 0
            level += 1
        if level == loop_count:
            return count, steps_per_tile * machine.cores
        loops[level].iteration += 1
        _follow(tile, tiles[count])


@inlined
def start_row(mapping: Record, tile: Record) -> None:
    """As the first core's, in the first iteration of every loop."""
    tile.core, tile.part, tile.idle, tile.repeat = 0, 0, False, 1
    tile.opens = tile.closes = True
    for axis in range(AXIS_COUNT):
        tile.start[axis], tile.size[axis] = 0, mapping.tile[axis]
    for slot in range(KEPT_SLOT_COUNT):
        tile.ring_index[slot], tile.loads[slot], tile.owner[slot] = 0, True, 0


@inlined
def move_along(kernel: Record, mapping: Record, axis: int, index: int, tile: Record) -> None:
    """Moves the first core's row to that iteration of the axis's loop."""
    tile.start[axis] = index * mapping.split[axis] * mapping.tile[axis]
    tile.size[axis] = min(mapping.tile[axis], kernel.size[axis] - tile.start[axis])


@inlined
def spread_over_cores(machine: Record, kernel: Record, mapping: Record, tiles: np.ndarray, count: int) -> int:
    """Follows the first core's row, which is number `count`, with those of the others. Gives the new count."""
    for core in range(1, machine.cores):
        tiles[count + core] = tiles[count]
        _move_to_core(kernel, mapping, core, tiles[count + core])
    return count + machine.cores


@inlined
def _plan_loops(kernel: Record, mapping: Record, fast_forward: bool, loops: np.ndarray) -> tuple[int, int]:
    """Lists the loops that repeat, innermost first. Gives their number, and the steps walked for an output tile."""
    count, steps_per_tile, body_tiles, steps = 0, 1, 1, 1.0
    for axis in range(AXIS_COUNT):
        steps *= trips(kernel, mapping, axis)
    fast_forward = fast_forward and steps > ALWAYS_WALKED_STEPS
    for level in range(AXIS_COUNT - 1, -1, -1):
        loop = loops[count]
        loop.axis = LOOP_ORDERS[mapping.order][level]
        loop.trips = trips(kernel, mapping, loop.axis)
        if loop.trips == 1:
            continue
        within_tile = loop.axis == REDUCTION and mapping.order != SPILLING
        iterations = SHORT_BODY_ITERATIONS if body_tiles <= SHORT_BODY_TILES else LONG_BODY_ITERATIONS
        iterations = ONE_STEP_BODY_ITERATIONS if count == 0 else iterations
        if within_tile:
            iterations = KEY_ITERATIONS if kernel.kind == ATTENTION else REDUCTION_ITERATIONS
        loop.warm_up, loop.sampled = iterations
        loop.walked = min(loop.trips, loop.warm_up + loop.sampled + 1) if fast_forward else loop.trips
        loop.iteration = 0
        if within_tile:
            steps_per_tile = loop.walked
        else:
            body_tiles *= loop.walked
        count += 1
    around_all = loops[count]  # It stands for a loop of one iteration.
    around_all.repeat = 1
    for slot in range(KEPT_SLOT_COUNT):
        around_all.ring_index[slot], around_all.loads[slot] = 0, 1
        ring_step = 1
        for level in range(count):
            loop = loops[level]
            if slot == PER_CHANNEL and loop.axis == REDUCTION:
                loop.ring_step[slot] = 0
            elif mapping.keeps[slot] and is_invariant(kernel, loop.axis, slot):
                loop.ring_step[slot] = REUSES
            else:
                loop.ring_step[slot] = ring_step
                ring_step *= loop.trips
    return count, steps_per_tile


@inlined
def _follow(earlier: Record, tile: Record) -> None:
    """Starts a row where an earlier one is. A copy of the whole record would stall on the stores just made to it."""
    tile.core, tile.part, tile.idle, tile.opens, tile.closes = 0, 0, False, earlier.opens, earlier.closes
    for axis in range(AXIS_COUNT):
        tile.start[axis], tile.size[axis] = earlier.start[axis], earlier.size[axis]
    for slot in range(KEPT_SLOT_COUNT):
        tile.owner[slot] = 0


@inlined
def _place_along(kernel: Record, mapping: Record, outer: Record, loop: Record, tile: Record) -> None:
    """Moves the first core's row to the loop's present iteration. `outer` is the loop around it."""
    index = loop.trips - 1 if loop.iteration == loop.walked - 1 else loop.iteration
    loop.repeat = outer.repeat
    if loop.walked < loop.trips and loop.warm_up <= loop.iteration < loop.walked - 1:
        rest = loop.trips - loop.warm_up - 1
        loop.repeat *= ceil_div(rest - (loop.iteration - loop.warm_up), loop.sampled)
    move_along(kernel, mapping, loop.axis, index, tile)
    if loop.axis == REDUCTION:
        tile.opens, tile.closes = index == 0, index == loop.trips - 1
    for slot in range(KEPT_SLOT_COUNT):
        reuses = loop.ring_step[slot] == REUSES
        loop.ring_index[slot] = outer.ring_index[slot] + (0 if reuses else index * loop.ring_step[slot])
        loop.loads[slot] = 0 if reuses and index > 0 else outer.loads[slot]


@inlined
def _move_to_core(kernel: Record, mapping: Record, core: int, tile: Record) -> None:
    tile.core, stride = core, 1
    tile.previous_row += core
    for axis in range(AXIS_COUNT):
        if mapping.split[axis] > 1:
            place = core // stride % mapping.split[axis]
            tile.start[axis] += place * mapping.tile[axis]
            tile.size[axis] = min(mapping.tile[axis], kernel.size[axis] - tile.start[axis])
            tile.idle |= tile.size[axis] <= 0
            tile.part = place if axis == REDUCTION else 0
            for slot in range(KEPT_SLOT_COUNT):
                tile.owner[slot] += place * stride if mapping.shares and is_invariant(kernel, axis, slot) else 0
            stride *= mapping.split[axis]
