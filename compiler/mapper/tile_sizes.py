"""The tile sizes that the mapper tries along each family of axes.

The lists depend on the layer and the array alone, so more SRAM, bandwidth or lanes never take a choice away.
"""

import numpy as np

from compiler.loop_nest.kernel import (
    ATTENTION,
    BATCH,
    CHANNEL,
    DEPTH,
    GROUP,
    HEIGHT,
    MATRIX,
    STREAM,
    WIDTH,
    input_extent,
)
from compiler.loop_nest.step_costs import compute_cycles
from simulator.support.arithmetic import ceil_div
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type
from simulator.units.dataflow import K, M, N
from simulator.units.systolic_array import block_size

POSITION_CUTS, CHANNEL_CUTS, DEPTH_CUTS = FAMILIES = range(3)
MOST_CUTS = 1024
GROUP_BLOCK = 16  # Channels of a depthwise layer or a pooling, so that their runs in DRAM are of round sizes.
STREAM_BLOCK = 64

# One way to cut the positions (batch, height, width), the channels (groups, channels) or the depth. The averages are
# over the turns of its loops, and take in the smaller tiles at the edges.
CUT = record_type(
    [
        ("outer", "i8"),  # Batch, or groups.
        ("middle", "i8"),  # Height.
        ("inner", "i8"),  # Width, channels or depth.
        ("split_axis", "i8"),
        ("trips", "i8"),  # On one core.
        ("outer_trips", "i8"),
        ("input_height", "i8"),
        ("input_width", "i8"),
        ("fill", "f8"),  # Data in a turn, over all cores, in whole tiles.
        ("input_fill", "f8"),  # The same for the INPUT.
        ("copies", "f8"),  # Cores at work: each loads for itself what the cut does not divide.
        ("work_fill", "f8"),  # Time of a turn, in those of a whole tile.
        ("least_cycles", "f8"),  # Of computing the layer with this cut and no other.
    ]
)


@internal
def cut_positions(machine: Record, kernel: Record, on_vector: bool, split: int, most: int, cuts: np.ndarray) -> int:
    """Parts of a row, rows, then whole images, of at most `most` positions. Gives their number."""
    batch, height, width = kernel.size[BATCH], kernel.size[HEIGHT], kernel.size[WIDTH]
    block = 1 if on_vector else block_size(machine, M)
    if kernel.kind == STREAM:
        block = kernel.row_elements if kernel.row_elements > 1 else STREAM_BLOCK
    count, target = 0, 1
    while target < width:
        count = _offer(cuts, count, most, 1, 1, _balanced(width, target, block, split if batch * height == 1 else 1))
        target = _next_target(target, block)
    # Patches have less halo than a row or two, where only so much fits.
    patch_width = ceil_div(width, 2)
    while kernel.window[0] > 1 and patch_width >= 4:
        patch_height = max(2, patch_width // 8)
        while patch_height <= min(patch_width, height, 16):
            count = _offer(cuts, count, most, 1, _balanced(height, patch_height, 1, split), patch_width)
            patch_height *= 2
        patch_width = ceil_div(patch_width, 2)
    target = 1
    while target < height:
        count = _offer(cuts, count, most, 1, _balanced(height, target, 1, split if batch == 1 else 1), width)
        target = _next_target(target, 1)
    target = 1
    while target < batch:
        count = _offer(cuts, count, most, _balanced(batch, target, 1, split), height, width)
        target = _next_target(target, 1)
    count = _offer(cuts, count, most, batch, height, width)
    for index in range(count):
        _measure_positions(machine, kernel, on_vector, split, cuts[index])
    return count


@internal
def cut_channels(machine: Record, kernel: Record, on_vector: bool, split: int, most: int, cuts: np.ndarray) -> int:
    """Parts of a group, then whole groups."""
    groups, channels = kernel.size[GROUP], kernel.size[CHANNEL]
    block = block_size(machine, N)
    count, target = 0, 1
    while kernel.kind == MATRIX and target < channels:
        count = _offer(cuts, count, most, 1, 1, _balanced(channels, target, block, split if groups == 1 else 1))
        target = _next_target(target, block)
    block, target = max(1, GROUP_BLOCK // channels), 1
    while target < groups:
        count = _offer(cuts, count, most, _balanced(groups, target, block, split), 1, channels)
        target = _next_target(target, block)
    count = _offer(cuts, count, most, groups, 1, channels)
    for index in range(count):
        _measure_channels(machine, kernel, on_vector, split, cuts[index])
    return count


@internal
def cut_depth(machine: Record, kernel: Record, on_vector: bool, cuts: np.ndarray) -> int:
    groups, channels, depth = kernel.size[GROUP], kernel.size[CHANNEL], kernel.size[DEPTH]
    positions = kernel.size[BATCH] * kernel.size[HEIGHT] * kernel.size[WIDTH]
    block = machine.rows if machine.holds_sums else block_size(machine, K)  # A shorter stream waits for the shifting.
    if kernel.kind == ATTENTION:  # The keys are the n of one product and the k of the other.
        block = max(machine.rows, machine.cols)
    count, target = 0, 1
    while target < depth and not on_vector:
        count = _offer(cuts, count, depth, 1, 1, _balanced(depth, target, block, 1))
        target = _next_target(target, block)
    count = _offer(cuts, count, depth, 1, 1, depth)
    for index in range(count):
        cut = cuts[index]
        cut.trips, cut.fill, _, edge = _turns(depth, cut.inner, 1)
        whole = _cycles(machine, kernel, on_vector, groups, positions, channels, cut.inner)
        cut.least_cycles = (cut.trips - 1) * whole + _cycles(
            machine, kernel, on_vector, groups, positions, channels, edge
        )
        cut.work_fill = cut.least_cycles / (cut.trips * whole)
    return count


@inlined
def _measure_positions(machine: Record, kernel: Record, on_vector: bool, split: int, cut: Record) -> None:
    tile = (cut.outer, cut.middle, cut.inner)
    cut.split_axis, least_share = BATCH, 2.0
    for axis in range(BATCH, WIDTH + 1 if split > 1 else BATCH):  # The axis that leaves each core the least.
        tiles = ceil_div(kernel.size[axis], tile[axis - BATCH])
        if ceil_div(tiles, split) / tiles < least_share:
            cut.split_axis, least_share = axis, ceil_div(tiles, split) / tiles
    groups, channels, depth = kernel.size[GROUP], kernel.size[CHANNEL], kernel.size[DEPTH]
    positions = cut.outer * cut.middle * cut.inner
    whole = _cycles(machine, kernel, on_vector, groups, positions, channels, depth)
    cut.input_height = _typical_extent(kernel, HEIGHT, cut.middle)
    cut.input_width = _typical_extent(kernel, WIDTH, cut.inner)
    cut.trips = 1
    cut.fill = cut.input_fill = cut.copies = cut.work_fill = 1.0
    for axis in range(BATCH, WIDTH + 1):
        size, side = kernel.size[axis], tile[axis - BATCH]
        turns, fill, copies, edge = _turns(size, side, split if axis == cut.split_axis else 1)
        cut.trips *= turns
        cut.fill *= fill
        cut.copies *= copies
        cut.input_fill *= fill if axis == BATCH else _input_tiles(kernel, axis, side) / turns
        if edge < side:
            at_edge = _cycles(machine, kernel, on_vector, groups, positions // side * edge, channels, depth)
            cut.work_fill *= (turns - 1 + at_edge / whole) / turns
    cut.least_cycles = cut.trips * cut.work_fill * whole * split / machine.cores


@inlined
def _measure_channels(machine: Record, kernel: Record, on_vector: bool, split: int, cut: Record) -> None:
    groups, channels, depth = kernel.size[GROUP], kernel.size[CHANNEL], kernel.size[DEPTH]
    positions = kernel.size[BATCH] * kernel.size[HEIGHT] * kernel.size[WIDTH]
    cut.split_axis = GROUP if ceil_div(groups, cut.outer) >= ceil_div(channels, cut.inner) else CHANNEL
    group_turns, group_fill, group_copies, group_edge = _turns(
        groups, cut.outer, split if cut.split_axis == GROUP else 1
    )
    turns, fill, copies, edge = _turns(channels, cut.inner, split if cut.split_axis == CHANNEL else 1)
    cut.outer_trips, cut.trips = group_turns, group_turns * turns
    cut.fill, cut.copies, cut.input_fill = group_fill * fill, group_copies * copies, group_fill * copies
    whole = _cycles(machine, kernel, on_vector, cut.outer, positions, cut.inner, depth)
    at_edge = _cycles(machine, kernel, on_vector, group_edge, positions, edge, depth)
    turns = turns if edge < cut.inner else group_turns  # Only one of the two axes can have an edge.
    cut.work_fill = (turns - 1 + at_edge / whole) / turns
    cut.least_cycles = cut.trips * cut.work_fill * whole * split / machine.cores


@internal
def _cycles(
    machine: Record, kernel: Record, on_vector: bool, groups: int, positions: int, channels: int, depth: int
) -> float:
    return max(compute_cycles(machine, kernel, on_vector, groups, positions, channels, depth), 1e-9)


@inlined
def _turns(size: int, tile: int, split: int) -> tuple[int, float, float, int]:
    """Turns of the loop on one core, its fill, its copies, and the largest tile of its last turn."""
    if tile == size:
        return 1, 1.0, 1.0, tile
    tiles = ceil_div(size, tile)
    turns = ceil_div(tiles, split) if split > 1 else tiles
    return turns, size / (tile * turns), tiles / turns, min(tile, size - (turns - 1) * split * tile)


@inlined
def _typical_extent(kernel: Record, axis: int, tile: int) -> int:
    """No tile along the axis reads more."""
    return input_extent(kernel, axis, 0 if tile == kernel.size[axis] else -1, tile)


@inlined
def _input_tiles(kernel: Record, axis: int, tile: int) -> float:
    """All the input along an axis, halos included, in typical tiles."""
    tiles = ceil_div(kernel.size[axis], tile)
    if tiles == 1:
        return 1.0
    last_start = (tiles - 1) * tile
    ends = input_extent(kernel, axis, 0, tile) + input_extent(kernel, axis, last_start, kernel.size[axis] - last_start)
    return tiles - 2 + ends / _typical_extent(kernel, axis, tile)


@inlined
def _next_target(target: int, block: int) -> int:
    """Doubles up to the block, then goes 1, 2, 3, 4, 6, 8, 12, 16 ... blocks."""
    if target < block:
        return min(2 * target, block)
    blocks = target // block
    if blocks < 4:
        return target + block
    return target // 2 * 3 if blocks & (blocks - 1) == 0 else target // 3 * 4


@inlined
def _balanced(size: int, target: int, block: int, split: int) -> int:
    """A tile of about `target` that cuts `size` evenly, for each of `split` cores, in whole blocks."""
    tile = ceil_div(size, ceil_div(size, target * split) * split)
    return min(size, ceil_div(tile, block) * block) if tile > block or (target >= block and split == 1) else tile


@inlined
def _offer(cuts: np.ndarray, count: int, most: int, outer: int, middle: int, inner: int) -> int:
    last = cuts[max(count - 1, 0)]
    repeated = count > 0 and last.outer == outer and last.middle == middle and last.inner == inner
    if repeated or outer * middle * inner > most or count == len(cuts):
        return count
    cuts[count].outer, cuts[count].middle, cuts[count].inner = outer, middle, inner
    return count + 1
