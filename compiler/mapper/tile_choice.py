"""One way to tile a family of axes, and the factors that turn the figures of a full tile into those of an average one.

The families are the positions (batch, height, width), the channels (groups, channels) and the reduction. Take an axis
of size S in tiles of T, split over P cores. With S = 100, T = 16 and P = 2:

    iteration      0      1      2      3
    core 0      [ 16 ] [ 16 ] [ 16 ] [4]
    core 1      [ 16 ] [ 16 ] [ 16 ]

    tiles           ⌈S / T⌉                                                7
    trips           ⌈tiles / P⌉                                            4
    data_scale      S / (T × trips)                                        1.56 tiles cross the bus in an iteration
    active_cores    tiles / trips                                          1.75 cores each load what is not split
    time_scale      (trips − 1 + time(edge) / time(T)) / trips             0.81, if time goes with size
    input_scale     as data_scale, but of the input with its halos

The factors of a family are the products of those of its axes.
"""

from typing import NamedTuple

from compiler.loop_nest.kernel import (
    BATCH,
    CHANNEL,
    GROUP,
    HEIGHT,
    REDUCTION,
    WIDTH,
    input_extent,
    positions_of,
    typical_extent,
)
from compiler.loop_nest.step_costs import compute_cycles
from simulator.support.arithmetic import ceil_div
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type

TILE_CHOICE = record_type(
    [
        # The tile's size along each axis of the family.
        ("outer", "i8"),  # Batch, or groups.
        ("middle", "i8"),  # Height.
        ("inner", "i8"),  # Width, channels or the reduction.
        ("split_axis", "i8"),  # The one that cores share out.
        ("trips", "i8"),  # Of all the family's loops, on one core.
        ("outer_trips", "i8"),  # Of the channels' family only, as is the next.
        ("inner_trips", "i8"),
        ("input_height", "i8"),  # Of the positions' family only, as is the next.
        ("input_width", "i8"),
        ("data_scale", "f8"),
        ("input_scale", "f8"),
        ("active_cores", "f8"),
        ("time_scale", "f8"),
        ("least_cycles", "f8"),  # Of computing the layer with this family tiled and the others whole.
        # Lower bounds of a matrix kernel with the others whole too, from `tile_bounds.py`.
        ("input_byte_cycles", "f8"),
        ("output_byte_cycles", "f8"),
        ("residual_byte_cycles", "f8"),
        # Only these two depend on what is resident, and are set anew for each kernel.
        ("writeback_cycles", "f8"),
        ("least_cost", "f8"),
    ]
)


class TiledAxis(NamedTuple):
    trips: int
    data_scale: float
    active_cores: float
    edge: int  # The largest tile of the last iteration.


@inlined
def measure_positions(machine: Record, kernel: Record, on_vector: bool, split: int, choice: Record) -> None:
    """Fills in the rest of a choice whose sizes are set. `split` cores share the positions."""
    tile, positions = (choice.outer, choice.middle, choice.inner), choice.outer * choice.middle * choice.inner
    groups, channels, reduction = kernel.size[GROUP], kernel.size[CHANNEL], kernel.size[REDUCTION]
    full_cycles = _cycles(machine, kernel, on_vector, groups, positions, channels, reduction)
    choice.split_axis = _axis_to_split(kernel, tile, split)
    choice.input_height = typical_extent(kernel, HEIGHT, choice.middle)
    choice.input_width = typical_extent(kernel, WIDTH, choice.inner)
    choice.trips = 1
    choice.data_scale = choice.input_scale = choice.active_cores = choice.time_scale = 1.0
    for axis in range(BATCH, WIDTH + 1):
        side = tile[axis - BATCH]
        tiled = _tile_axis(kernel.size[axis], side, split if axis == choice.split_axis else 1)
        choice.trips *= tiled.trips
        choice.data_scale *= tiled.data_scale
        choice.active_cores *= tiled.active_cores
        choice.input_scale *= tiled.data_scale if axis == BATCH else _input_tiles(kernel, axis, side) / tiled.trips
        if tiled.edge < side:
            edge_positions = positions // side * tiled.edge
            edge_cycles = _cycles(machine, kernel, on_vector, groups, edge_positions, channels, reduction)
            choice.time_scale *= _time_scale(tiled.trips, edge_cycles, full_cycles)
    choice.least_cycles = _least_cycles(machine, choice, full_cycles, split)


@inlined
def measure_channels(machine: Record, kernel: Record, on_vector: bool, split: int, choice: Record) -> None:
    """As above. A tile is a part of one group or some whole groups, so only one of the two axes can have an edge."""
    size, positions = kernel.size, positions_of(kernel.size)
    splits_groups = ceil_div(size[GROUP], choice.outer) >= ceil_div(size[CHANNEL], choice.inner)
    choice.split_axis = GROUP if splits_groups else CHANNEL
    groups = _tile_axis(size[GROUP], choice.outer, split if splits_groups else 1)
    channels = _tile_axis(size[CHANNEL], choice.inner, 1 if splits_groups else split)
    choice.outer_trips, choice.inner_trips, choice.trips = groups.trips, channels.trips, groups.trips * channels.trips
    choice.data_scale = groups.data_scale * channels.data_scale
    choice.active_cores = groups.active_cores * channels.active_cores
    choice.input_scale = groups.data_scale * channels.active_cores  # All channels of a group read the same input.
    full_cycles = _cycles(machine, kernel, on_vector, choice.outer, positions, choice.inner, size[REDUCTION])
    edge_cycles = _cycles(machine, kernel, on_vector, groups.edge, positions, channels.edge, size[REDUCTION])
    trips_with_edge = channels.trips if channels.edge < choice.inner else groups.trips
    choice.time_scale = _time_scale(trips_with_edge, edge_cycles, full_cycles)
    choice.least_cycles = _least_cycles(machine, choice, full_cycles, split)


@inlined
def measure_reduction(machine: Record, kernel: Record, on_vector: bool, split: int, choice: Record) -> None:
    """As above, but its `least_cycles` is of the whole layer's sums, added up over the cores that split them."""
    groups, positions, channels = kernel.size[GROUP], positions_of(kernel.size), kernel.size[CHANNEL]
    tiled = _tile_axis(kernel.size[REDUCTION], choice.inner, split)
    full_cycles = _cycles(machine, kernel, on_vector, groups, positions, channels, choice.inner)
    edge_cycles = _cycles(machine, kernel, on_vector, groups, positions, channels, tiled.edge)
    choice.trips, choice.data_scale, choice.active_cores = tiled.trips, tiled.data_scale, tiled.active_cores
    cycles = (tiled.trips - 1) * full_cycles + edge_cycles
    choice.least_cycles, choice.time_scale = cycles * split, cycles / (tiled.trips * full_cycles)


@inlined
def _tile_axis(size: int, tile: int, split: int) -> TiledAxis:
    if tile == size:
        return TiledAxis(trips=1, data_scale=1.0, active_cores=1.0, edge=tile)
    tiles = ceil_div(size, tile)
    trips = ceil_div(tiles, split) if split > 1 else tiles
    edge = min(tile, size - (trips - 1) * split * tile)
    return TiledAxis(trips=trips, data_scale=size / (tile * trips), active_cores=tiles / trips, edge=edge)


@inlined
def _time_scale(trips: int, edge_cycles: float, full_cycles: float) -> float:
    return (trips - 1 + edge_cycles / full_cycles) / trips


@inlined
def _least_cycles(machine: Record, choice: Record, full_cycles: float, split: int) -> float:
    """The other families are taken to be shared perfectly among the other cores / `split`."""
    return choice.trips * choice.time_scale * full_cycles * split / machine.cores


@inlined
def _axis_to_split(kernel: Record, tile: tuple[int, int, int], split: int) -> int:
    """The axis of the positions that leaves each core the smallest share of its tiles."""
    best_axis, least_share = BATCH, 2.0
    for axis in range(BATCH, WIDTH + 1 if split > 1 else BATCH):
        tiles = ceil_div(kernel.size[axis], tile[axis - BATCH])
        share = ceil_div(tiles, split) / tiles
        if share < least_share:
            best_axis, least_share = axis, share
    return best_axis


@inlined
def _input_tiles(kernel: Record, axis: int, tile: int) -> float:
    """All the input along an axis, halos included, in typical tiles. The first and the last leave out the padding."""
    tiles = ceil_div(kernel.size[axis], tile)
    if tiles == 1:
        return 1.0
    last_start = (tiles - 1) * tile
    ends = input_extent(kernel, axis, 0, tile) + input_extent(kernel, axis, last_start, kernel.size[axis] - last_start)
    return tiles - 2 + ends / typical_extent(kernel, axis, tile)


@internal
def _cycles(
    machine: Record, kernel: Record, on_vector: bool, groups: int, positions: int, channels: int, reduction: int
) -> float:
    """Never 0, so that it can be divided by."""
    return max(compute_cycles(machine, kernel, on_vector, groups, positions, channels, reduction), 1e-9)
