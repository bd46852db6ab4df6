"""What each step of a matrix or stream kernel moves and computes.

Steps differ only at the edges of the loop nest, so a kernel has few shapes of step, and each is costed once.
"""

import numpy as np

from compiler.loop_nest.kernel import (
    AXIS_COUNT,
    BATCH,
    CHANNEL,
    DRAM_SLOT_COUNT,
    ELEMENTWISE_INPUT,
    GROUP,
    HEIGHT,
    INPUT,
    OUTPUT,
    PER_CHANNEL,
    REDUCTION,
    STREAM,
    UNBROKEN,
    WEIGHT,
    WIDTH,
    input_extent,
    input_tile,
    output_tile,
    positions_of,
    tile_bytes,
    transfer_cycles,
    weight_tile,
)
from compiler.loop_nest.step_costs import (
    compute_cycles,
    compute_latency_cycles,
    epilogue_cycles,
    resident_operand_bytes,
    resident_side_bytes,
    stream_bytes,
)
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type

STEP_SHAPE = record_type(
    [
        ("edges", "i8"),  # Which tell it from the others.
        ("outputs", "i8"),
        # Of a tile of each slot, whether or not the step moves it.
        ("size_bytes", "i8", DRAM_SLOT_COUNT),
        ("bus_cycles", "f8", DRAM_SLOT_COUNT),
        ("compute_cycles", "f8"),
        ("latency_cycles", "f8"),
        ("epilogue_cycles", "f8"),
        ("resident_operand_bytes", "f8"),
        ("resident_side_bytes", "f8"),
    ]
)
MOST_SHAPES = 3 * 3 * 2 ** (AXIS_COUNT - 2)  # The height and the width have a first tile of their own, for the padding.


@inlined
def find_shapes(machine: Record, kernel: Record, mapping: Record, tiles: np.ndarray, shapes: np.ndarray) -> None:
    """Gives each row of `tiles` that is not idle its `step_shape`, which is a number in `shapes`."""
    count = 0
    for row in range(len(tiles)):
        tile = tiles[row]
        if tile.idle:
            continue
        edges, shape = _edges(kernel, mapping, tile), count - 1
        while shape >= 0 and shapes[shape].edges != edges:
            shape -= 1
        if shape < 0:
            shape, count = count, count + 1
            shapes[shape].edges = edges
            _measure(machine, kernel, mapping, tile, shapes[shape])
        tile.step_shape = shape


@inlined
def _edges(kernel: Record, mapping: Record, tile: Record) -> int:
    """A bit for each axis along which the tile is short, and for each side at which its window may reach padding."""
    edges = 0
    for axis in range(AXIS_COUNT):
        edges = 2 * edges + int(tile.size[axis] < mapping.tile[axis])
    if kernel.reads_halos:
        for axis in range(HEIGHT, WIDTH + 1):
            is_first, is_last = tile.start[axis] == 0, tile.start[axis] + tile.size[axis] == kernel.size[axis]
            edges = 4 * edges + 2 * int(is_first) + int(is_last)
    return edges


@internal
def _measure(machine: Record, kernel: Record, mapping: Record, tile: Record, shape: Record) -> None:
    size = tile.size
    groups, positions, channels, reduction = size[GROUP], positions_of(size), size[CHANNEL], size[REDUCTION]
    outputs, output_run = output_tile(kernel, OUTPUT, groups, size[BATCH], size[HEIGHT], size[WIDTH], channels)
    if kernel.kind == STREAM:
        input_bytes, weight_bytes = stream_bytes(kernel, mapping, size[WIDTH])
        input_run = weight_run = UNBROKEN
        shape.resident_operand_bytes, shape.resident_side_bytes = resident_operand_bytes(kernel, size[WIDTH], 0), 0.0
    else:
        height = input_extent(kernel, HEIGHT, tile.start[HEIGHT], size[HEIGHT])
        width = input_extent(kernel, WIDTH, tile.start[WIDTH], size[WIDTH])
        inputs, input_run = input_tile(kernel, groups, size[BATCH], height, width, reduction)
        weights, weight_run = weight_tile(kernel, groups, channels, reduction)
        input_bytes, weight_bytes = tile_bytes(kernel, INPUT, inputs), tile_bytes(kernel, WEIGHT, weights)
        shape.resident_operand_bytes = resident_operand_bytes(kernel, inputs, weights)
        shape.resident_side_bytes = resident_side_bytes(kernel, groups * channels, outputs)
    for slot, size_bytes, run in (  # A staged operand comes whole, so it is read in the order in which it lies.
        (INPUT, input_bytes, UNBROKEN if mapping.staged[INPUT] else input_run),
        (WEIGHT, weight_bytes, UNBROKEN if mapping.staged[WEIGHT] else weight_run),
        (PER_CHANNEL, tile_bytes(kernel, PER_CHANNEL, groups * channels), UNBROKEN),
        (ELEMENTWISE_INPUT, tile_bytes(kernel, ELEMENTWISE_INPUT, outputs), output_run),
        (OUTPUT, tile_bytes(kernel, OUTPUT, outputs), output_run),
    ):
        shape.size_bytes[slot] = size_bytes
        shape.bus_cycles[slot] = transfer_cycles(machine, kernel, slot, size_bytes, run, mapping.active_cores)
    shape.outputs = outputs
    shape.compute_cycles = compute_cycles(machine, kernel, mapping.on_vector, groups, positions, channels, reduction)
    if not mapping.on_vector:
        shape.latency_cycles = compute_latency_cycles(machine, kernel, positions, channels, reduction)
        shape.epilogue_cycles = epilogue_cycles(machine, kernel, outputs)
