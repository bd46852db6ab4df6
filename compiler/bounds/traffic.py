"""The least that a matrix kernel must move over the bus with so much SRAM, whatever its tiles and its loop order.

The tiles of each axis are put in classes by their number of trips. A class is given the footprint of its smallest
tile and the traffic of its largest, so no tile of it does better in either. Several cores are taken as one that has
all their SRAM: the tiles that they hold in one step form one larger tile, which needs no more room and no more loads.

None of this depends on the array or on a speed, so a kernel's table serves all designs. A row is for a range of
budgets. The bus's time for a run, in bytes not moved, does depend on speeds, so there is a column for each of several.
The least cost is concave in that time, so a line between two columns stays below it.
"""

from typing import NamedTuple

import numpy as np

from compiler.loop_nest.kernel import (
    BATCH,
    CHANNEL,
    ELEMENTWISE_INPUT,
    GROUP,
    HEIGHT,
    INPUT,
    OUTPUT,
    REDUCTION,
    UNBROKEN,
    WEIGHT,
    WIDTH,
    has_epilogue,
    input_tile,
    output_tile,
    outputs_of,
    taps_of,
    typical_extent,
    weight_tile,
)
from simulator.data_types import ACCUMULATOR_BYTES
from simulator.support.arithmetic import ceil_div
from simulator.support.jit import compiled, inlined, internal
from simulator.support.records import Record

ROWS_PER_OCTAVE, ROWS = 16, 224
RUN_COSTS_BYTES = (0.0, 8.0, 48.0, 256.0, 2048.0)
PLAIN_BYTES = len(RUN_COSTS_BYTES)  # The last column has the bytes that move, with nothing added.
COLUMNS = PLAIN_BYTES + 1
CLASS_SPAN = 1.25  # From the fewest trips of a class to the most.

# What stays in SRAM for the later tiles that need it; or else the sums go to DRAM, so that the weights need not.
KEEPS_NOTHING, KEEPS_WEIGHTS, KEEPS_INPUTS, KEEPS_BOTH, SPILLS = range(5)


class Rules(NamedTuple):
    """All that a table depends on, beside its kernel."""

    burst_bytes: float
    buffer_depth: int
    keeps: bool
    stages: bool
    spills: bool
    results_in_place: bool


class Cut(NamedTuple):
    """A class of tiles along one axis. Past the last class it has no trips."""

    trips: int  # The fewest.
    smallest: int
    largest: int


class Traffic(NamedTuple):
    size_bytes: float
    padded_bytes: float  # A run takes at least a burst.
    runs: float


class Positions(NamedTuple):
    batch: Cut
    height: Cut
    width: Cut
    trips: int
    tile_pixels: float  # Of the input, as is the next.
    pixels: float  # Of all tiles, each with its halo.


class OutputTile(NamedTuple):
    """A class of them."""

    channels: Cut  # Or groups, where each has one channel.
    tiles: int
    own_bytes: float  # Of SRAM, for its sums, its results and its residuals.
    sums_bytes: float
    stores: Traffic  # With the loads of the residuals.


def rules_of(machines: np.ndarray) -> list[np.ndarray]:
    """For each field of `Rules`, its value on each machine."""
    stages, reuses = machines["staging_share"] > 0, machines["reuses_tiles"]
    keeps, spills = reuses | stages, reuses & machines["writes_dram"]
    return [machines["burst_bytes"], machines["buffer_depth"], keeps, stages, spills, machines["results_in_place"]]


def traffic_table(kernel: Record, rules: Rules) -> tuple[float, np.ndarray]:
    """The budget from which on more SRAM saves nothing, and the table. It leaves out the PER_CHANNEL operands."""
    table = np.full((ROWS, COLUMNS), np.inf)
    return _fill(kernel, rules, table), table


@inlined
def row_of(roomy_bytes: float, budget_bytes: float) -> int:
    """A smaller budget never has an earlier row. Half a row is added so that round sizes fall on no edge."""
    if budget_bytes >= roomy_bytes:
        return 0
    return min(int(np.log2(roomy_bytes / max(budget_bytes, 1e-9)) * ROWS_PER_OCTAVE + 0.5), ROWS - 1)


@inlined
def column_of(run_cost_bytes: float) -> tuple[int, float]:
    """The column below, and the share of the way to the next."""
    column = 0
    while column < len(RUN_COSTS_BYTES) - 2 and RUN_COSTS_BYTES[column + 1] <= run_cost_bytes:
        column += 1
    below, above = RUN_COSTS_BYTES[column], RUN_COSTS_BYTES[column + 1]
    return column, min((run_cost_bytes - below) / (above - below), 1.0)


@compiled
def _fill(kernel: Record, rules: Rules, table: np.ndarray) -> float:
    size, roomy_bytes = kernel.size, 0.0
    cut_channels = size[GROUP] if size[CHANNEL] == 1 else size[CHANNEL]
    batch = _whole(size[BATCH])
    while batch.trips:
        height = _whole(size[HEIGHT])
        while height.trips:
            width = _whole(size[WIDTH])
            while width.trips:
                positions, channels = _positions(kernel, batch, height, width), _whole(cut_channels)
                while channels.trips:
                    tile = _output_tile(kernel, rules, positions, channels)
                    if roomy_bytes == 0:  # The first tile is the whole kernel.
                        whole = _whole(size[REDUCTION])
                        roomy_bytes = 1 + _footprint_bytes(kernel, rules, positions, tile, KEEPS_NOTHING, whole)
                    _try_orders(kernel, rules, positions, tile, roomy_bytes, table)
                    channels = _next(cut_channels, channels)
                width = _next(size[WIDTH], width)
            height = _next(size[HEIGHT], height)
        batch = _next(size[BATCH], batch)
    return roomy_bytes


@inlined
def _try_orders(
    kernel: Record, rules: Rules, positions: Positions, tile: OutputTile, roomy_bytes: float, table: np.ndarray
) -> None:
    """Most tiles do not improve the table even with the least traffic in the least room."""
    least_traffic = _traffic(kernel, rules, positions, tile, KEEPS_BOTH, _whole(kernel.size[REDUCTION]))
    if not _is_better(least_traffic, table[row_of(roomy_bytes, tile.own_bytes)]):
        return
    # To keep an operand helps only if it is loaded, and another tile needs it.
    reuses_inputs = kernel.dram_bytes_each[INPUT] > 0 and tile.channels.trips > 1 and kernel.size[CHANNEL] > 1
    reuses_weights = kernel.dram_bytes_each[WEIGHT] > 0 and positions.trips > 1
    helps = (True, reuses_weights, reuses_inputs, reuses_inputs and reuses_weights, reuses_weights and rules.spills)
    for order in range(len(helps) if rules.keeps else 1):
        if helps[order]:
            _try_reductions(kernel, rules, positions, tile, order, roomy_bytes, table)


@internal
def _try_reductions(
    kernel: Record,
    rules: Rules,
    positions: Positions,
    tile: OutputTile,
    order: int,
    roomy_bytes: float,
    table: np.ndarray,
) -> None:
    """A shorter step needs less room and never moves less, so it ends once even the least room would not help."""
    terms = kernel.size[REDUCTION]
    last_row = row_of(roomy_bytes, _footprint_bytes(kernel, rules, positions, tile, order, Cut(1, 1, 1)))
    reduction = _next(terms, _whole(terms)) if order == SPILLS else _whole(terms)
    while reduction.trips:
        traffic = _traffic(kernel, rules, positions, tile, order, reduction)
        if not _is_better(traffic, table[last_row]):
            return
        row = row_of(roomy_bytes, _footprint_bytes(kernel, rules, positions, tile, order, reduction))
        while row >= 0 and _is_better(traffic, table[row]):
            for column in range(COLUMNS):
                table[row, column] = min(table[row, column], _cost_bytes(traffic, column))
            row -= 1
        reduction = _next(terms, reduction)


@inlined
def _is_better(traffic: Traffic, row: np.ndarray) -> bool:
    is_better = False
    for column in range(COLUMNS):
        is_better |= _cost_bytes(traffic, column) < row[column]
    return is_better


@inlined
def _cost_bytes(traffic: Traffic, column: int) -> float:
    return (
        traffic.size_bytes if column == PLAIN_BYTES else traffic.padded_bytes + traffic.runs * RUN_COSTS_BYTES[column]
    )


@inlined
def _whole(size: int) -> Cut:
    return Cut(1, size, size)


@inlined
def _next(size: int, cut: Cut) -> Cut:
    if cut.smallest <= 1:
        return Cut(0, 0, 0)
    trips = ceil_div(size, cut.smallest - 1)
    return Cut(trips, ceil_div(size, int(trips * CLASS_SPAN)), cut.smallest - 1)


@inlined
def _positions(kernel: Record, batch: Cut, height: Cut, width: Cut) -> Positions:
    tile_pixels, pixels = float(batch.smallest), float(kernel.size[BATCH])
    for axis, cut in ((HEIGHT, height), (WIDTH, width)):
        tile_pixels *= min(typical_extent(kernel, axis, cut.smallest), cut.smallest * kernel.window[axis - HEIGHT])
        pixels *= _pixels_along(kernel, axis, cut.trips)
    return Positions(batch, height, width, batch.trips * height.trips * width.trips, tile_pixels, pixels)


@inlined
def _pixels_along(kernel: Record, axis: int, trips: int) -> int:
    """Those that the windows touch, and at each cut those that the tiles on both sides of it read."""
    side, outputs = axis - HEIGHT, kernel.size[axis]
    window, stride, padding, inputs = (
        kernel.window[side],
        kernel.stride[side],
        kernel.padding[side],
        kernel.input_size[side],
    )
    if not kernel.reads_halos:
        return outputs * window
    end_padding = max(padding, (outputs - 1) * stride + (window - 1) * kernel.dilation[side] + 1 - padding - inputs)
    touched = outputs * min(window, stride) + max(window - stride, 0) - padding - end_padding
    halo = max(min(window - stride, window - end_padding, inputs), 0)
    return min(touched, inputs) + (trips - 1) * halo if touched > 0 else 0


@inlined
def _sizes(kernel: Record, channels: Cut) -> tuple[int, int, int, int]:
    """The groups and channels of the tile that needs the least room, and those of a tile with the fewest runs."""
    groups, all_channels = kernel.size[GROUP], kernel.size[CHANNEL]
    if all_channels == 1:
        return channels.smallest, 1, ceil_div(groups, channels.trips), 1
    return 1, channels.smallest, groups, ceil_div(all_channels, channels.trips)


@inlined
def _output_tile(kernel: Record, rules: Rules, positions: Positions, channels: Cut) -> OutputTile:
    batch, height, width, each = positions.batch, positions.height, positions.width, kernel.dram_bytes_each
    few_groups, few_channels, groups, many_channels = _sizes(kernel, channels)
    tiles = positions.trips * channels.trips
    buffers = min(rules.buffer_depth, tiles)
    elements = float(few_groups * few_channels) * batch.smallest * height.smallest * width.smallest
    sums_bytes = 0.0 if kernel.may_use_vector else elements * ACCUMULATOR_BYTES
    own_bytes = sums_bytes * (buffers if has_epilogue(kernel) else 1)
    own_bytes += 0.0 if rules.results_in_place else buffers * elements * (each[OUTPUT] + each[ELEMENTWISE_INPUT])
    run = output_tile(kernel, OUTPUT, groups, batch.largest, height.largest, width.largest, many_channels)[1]
    stores = _plus(Traffic(0.0, 0.0, 0.0), kernel, rules, OUTPUT, outputs_of(kernel), run)
    stores = _plus(stores, kernel, rules, ELEMENTWISE_INPUT, outputs_of(kernel), run)
    return OutputTile(channels, tiles, own_bytes, sums_bytes, stores)


@inlined
def _footprint_bytes(
    kernel: Record, rules: Rules, positions: Positions, tile: OutputTile, order: int, reduction: Cut
) -> float:
    groups, channels, _, _ = _sizes(kernel, tile.channels)
    # These two are for each term of the sums.
    pixel_bytes, filter_bytes = (
        groups * kernel.dram_bytes_each[INPUT],
        groups * taps_of(kernel) * kernel.dram_bytes_each[WEIGHT],
    )
    inputs, weights = positions.tile_pixels * pixel_bytes, channels * filter_bytes
    kept, streamed = kernel.size[REDUCTION], reduction.smallest * min(rules.buffer_depth, tile.tiles * reduction.trips)
    if order == KEEPS_BOTH:  # What the inner loop changes stays whole.
        both = min(weights + positions.pixels * pixel_bytes, inputs + kernel.size[CHANNEL] * filter_bytes)
        return tile.own_bytes + kept * both
    operands = inputs * (kept if order == KEEPS_INPUTS else streamed)
    operands += weights * (kept if order == KEEPS_WEIGHTS else streamed)
    return tile.own_bytes + operands + (rules.buffer_depth * tile.sums_bytes if order == SPILLS else 0.0)


@inlined
def _traffic(
    kernel: Record, rules: Rules, positions: Positions, tile: OutputTile, order: int, reduction: Cut
) -> Traffic:
    size, (_, _, groups, channels) = kernel.size, _sizes(kernel, tile.channels)
    input_run = weight_run = UNBROKEN  # A staged operand is read in the order in which it lies.
    if not rules.stages:
        terms = ceil_div(size[REDUCTION], reduction.trips)
        height, width = (
            typical_extent(kernel, HEIGHT, positions.height.largest),
            typical_extent(kernel, WIDTH, positions.width.largest),
        )
        input_run = input_tile(kernel, groups, positions.batch.largest, height, width, terms)[1]
        weight_run = weight_tile(kernel, groups, channels, terms)[1]
    keeps_inputs = order in (KEEPS_INPUTS, KEEPS_BOTH) or size[CHANNEL] == 1 or (order == SPILLS and rules.stages)
    inputs = positions.pixels * size[GROUP] * size[REDUCTION] * (1 if keeps_inputs else tile.channels.trips)
    weights = float(size[GROUP] * size[CHANNEL]) * size[REDUCTION] * taps_of(kernel)
    weights *= positions.trips if order in (KEEPS_NOTHING, KEEPS_INPUTS) else 1
    total = _plus(
        _plus(tile.stores, kernel, rules, INPUT, inputs, input_run), kernel, rules, WEIGHT, weights, weight_run
    )
    spilled_bytes = 2 * ACCUMULATOR_BYTES * outputs_of(kernel) * (reduction.trips - 1) if order == SPILLS else 0.0
    return Traffic(total.size_bytes + spilled_bytes, total.padded_bytes + spilled_bytes, total.runs)


@inlined
def _plus(traffic: Traffic, kernel: Record, rules: Rules, slot: int, elements: float, run_elements: int) -> Traffic:
    size_bytes = elements * kernel.dram_bytes_each[slot]
    if size_bytes == 0:
        return traffic
    runs = size_bytes / min(max(run_elements, 1) * kernel.element_bytes[slot], kernel.longest_run_bytes[slot])
    padded_bytes = max(size_bytes, runs * rules.burst_bytes)
    return Traffic(traffic.size_bytes + size_bytes, traffic.padded_bytes + padded_bytes, traffic.runs + runs)
