"""The tile sizes that the mapper tries along each family of axes.

The lists depend on the layer and the array alone, so more SRAM, bandwidth or lanes never take a choice away.
"""

import numpy as np

from compiler.loop_nest.kernel import (
    ATTENTION,
    BATCH,
    CHANNEL,
    GROUP,
    HEIGHT,
    MATRIX,
    REDUCTION,
    STREAM,
    WIDTH,
    positions_of,
)
from compiler.mapper.tile_choice import measure_channels, measure_positions, measure_reduction
from simulator.support.arithmetic import ceil_div
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.dataflow import K, M, N
from simulator.units.systolic_array import block_size

FAMILY_COUNT = 3
POSITION_FAMILY, CHANNEL_FAMILY, REDUCTION_FAMILY = range(FAMILY_COUNT)
MOST_CHOICES = 1024
GROUP_BLOCK = 16  # Channels of a depthwise layer or a pooling, so that their runs in DRAM are of round sizes.
STREAM_BLOCK = 64
LONG_STREAM_BLOCKS = 4  # Positions, in sides of the array, behind which a fold's overheads hide.
ENOUGH_BLOCKS_PER_CORE = 4


@internal
def list_position_tiles(
    machine: Record, kernel: Record, on_vector: bool, split: int, most: int, choices: np.ndarray
) -> int:
    """Parts of a row, rows, then whole images, of at most `most` positions. Gives their number."""
    batch, height, width = kernel.size[BATCH], kernel.size[HEIGHT], kernel.size[WIDTH]
    block = 1 if on_vector else block_size(machine, M)
    if kernel.kind == STREAM:
        block = kernel.row_elements if kernel.row_elements > 1 else STREAM_BLOCK
    if machine.square_tiles and kernel.kind == MATRIX:
        count = _list_squares(height, width, machine.cols, most, choices)
    else:
        count = _list_parts_of_image(kernel, block, split, most, choices)
    target = 1
    while target < batch:
        count = _offer(choices, count, most, _balanced(batch, target, 1, split), height, width)
        target = _next_target(target, 1)
    count = _offer(choices, count, most, batch, height, width)
    for index in range(count):
        measure_positions(machine, kernel, on_vector, split, choices[index])
    return count


@internal
def list_channel_tiles(
    machine: Record, kernel: Record, on_vector: bool, split: int, most: int, choices: np.ndarray
) -> int:
    """Parts of a group, then whole groups."""
    groups, channels = kernel.size[GROUP], kernel.size[CHANNEL]
    block = block_size(machine, N)
    count, target = 0, 1
    while kernel.kind == MATRIX and target < channels:
        count = _offer(choices, count, most, 1, 1, _balanced(channels, target, block, split if groups == 1 else 1))
        target = _next_target(target, block)
    block, target = max(1, GROUP_BLOCK // channels), 1
    while target < groups:
        count = _offer(choices, count, most, _balanced(groups, target, block, split), 1, channels)
        target = _next_target(target, block)
    count = _offer(choices, count, most, groups, 1, channels)
    for index in range(count):
        measure_channels(machine, kernel, on_vector, split, choices[index])
    return count


@internal
def list_reduction_tiles(machine: Record, kernel: Record, on_vector: bool, split: int, choices: np.ndarray) -> int:
    """The vector unit takes a reduction whole. No tile cuts through a block of sparse weights."""
    reduction, (kept, unit) = kernel.size[REDUCTION], (kernel.sparsity[0], kernel.sparsity[1])
    block = machine.rows if machine.holds_sums else block_size(machine, K)  # A shorter stream waits for the shifting.
    if kernel.kind == ATTENTION:  # The keys are the n of one product and the k of the other.
        block = max(machine.rows, machine.cols)
    count, target, block = 0, 1, max(1, block // kept)
    while target * unit < reduction and not on_vector:
        count = _offer(choices, count, reduction, 1, 1, unit * _balanced(reduction // unit, target, block, split))
        target = _next_target(target, block)
    count = _offer(choices, count, reduction, 1, 1, reduction)
    for index in range(count):
        measure_reduction(machine, kernel, on_vector, split, choices[index])
    return count


@inlined
def has_few_outputs(machine: Record, kernel: Record) -> bool:
    """Whether sharing out the outputs alone may leave arrays idle or part empty."""
    side, size = max(machine.rows, machine.cols), kernel.size
    across = 1 if kernel.kind == ATTENTION else ceil_div(size[CHANNEL], machine.cols)
    blocks = float(size[GROUP]) * across * ceil_div(positions_of(size), LONG_STREAM_BLOCKS * side)
    return blocks < ENOUGH_BLOCKS_PER_CORE * machine.cores * machine.arrays


@inlined
def is_square(machine: Record, kernel: Record, positions: Record, channels: Record) -> bool:
    """Whether a tile could come of shortening the longest axis until it fits. Channels go in whole blocks."""
    is_whole_image = positions.middle == kernel.size[HEIGHT] and positions.inner == kernel.size[WIDTH]
    return is_whole_image or channels.inner <= max(positions.middle, positions.inner, machine.cols)


@inlined
def _list_squares(height: int, width: int, block: int, most: int, choices: np.ndarray) -> int:
    count, side = 0, 1
    while side < max(height, width):
        count = _offer(choices, count, most, 1, min(side, height), min(side, width))
        side = _next_target(side, block)
    return count


@inlined
def _list_parts_of_image(kernel: Record, block: int, split: int, most: int, choices: np.ndarray) -> int:
    batch, height, width = kernel.size[BATCH], kernel.size[HEIGHT], kernel.size[WIDTH]
    count, target = 0, 1
    while target < width:
        count = _offer(choices, count, most, 1, 1, _balanced(width, target, block, split if batch * height == 1 else 1))
        target = _next_target(target, block)
    # Patches have less halo than a row or two, where only so much fits.
    patch_width = ceil_div(width, 2)
    while kernel.window[0] > 1 and patch_width >= 4:
        patch_height = max(2, patch_width // 8)
        while patch_height <= min(patch_width, height, 16):
            count = _offer(choices, count, most, 1, _balanced(height, patch_height, 1, split), patch_width)
            patch_height *= 2
        patch_width = ceil_div(patch_width, 2)
    target = 1
    while target < height:
        count = _offer(choices, count, most, 1, _balanced(height, target, 1, split if batch == 1 else 1), width)
        target = _next_target(target, 1)
    return count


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
    """A tile of about `target` that divides `size` evenly, for each of `split` cores, in whole blocks."""
    tile = ceil_div(size, ceil_div(size, target * split) * split)
    return min(size, ceil_div(tile, block) * block) if tile > block or (target >= block and split == 1) else tile


@inlined
def _offer(choices: np.ndarray, count: int, most: int, outer: int, middle: int, inner: int) -> int:
    """Adds a tile to the list, unless it repeats the last or is too large. Gives the new count."""
    last = choices[max(count - 1, 0)]
    repeated = count > 0 and last.outer == outer and last.middle == middle and last.inner == inner
    if repeated or outer * middle * inner > most or count == len(choices):
        return count
    choices[count].outer, choices[count].middle, choices[count].inner = outer, middle, inner
    return count + 1
