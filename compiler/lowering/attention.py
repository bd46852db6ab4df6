"""The commands of attention with an online softmax: scores are made, used and dropped a tile at a time.

The array scores the next tile while the vector unit takes the softmax of this one, so each step's second product is
issued one step late.
"""

from compiler.loop_nest.kernel import (
    CHANNEL,
    DEPTH,
    GROUP,
    INPUT,
    OUTPUT,
    PER_CHANNEL,
    PROBABILITIES,
    SCORES,
    SIDE,
    STATISTICS,
    SUMS,
    UNBROKEN,
    WEIGHT,
    WIDTH,
    tile_bytes,
    transfer_cycles,
)
from compiler.loop_nest.step_costs import normalize_cycles, softmax_cycles
from compiler.lowering.emit import NORMALIZE, SCORE, SOFTMAX, WEIGH, Writer, address, emit, emit_load, emit_store
from simulator.program import MATMUL, NONE, VECTOR, set_addresses, set_dependencies
from simulator.support.jit import inlined, internal
from simulator.units.systolic_array import array_cycles, product_latency_cycles


@internal
def lower_attention(writer: Writer, rows: int, rows_per_tile: int) -> int:
    cores, buffers = writer.machine.cores, writer.machine.buffer_depth
    weigh_lag, store_lag = (buffers - 1) * cores, buffers * rows_per_tile
    count = 0
    for row in range(rows + weigh_lag + store_lag):
        if buffers == 1 and 0 < row <= rows:
            count = _store(writer, count, row - 1, rows_per_tile)
        if row < rows:
            count = _score(writer, count, row)
        late = row - weigh_lag
        if buffers > 1 and late >= store_lag:
            count = _store(writer, count, late - store_lag, rows_per_tile)
        if 0 <= late < rows:
            count = _weigh(writer, count, late, writer.tiles[late - store_lag].stored if late >= store_lag else NONE)
    return count


@inlined
def _score(writer: Writer, count: int, row: int) -> int:
    """A step's loads, its first product and its softmax."""
    machine, kernel, tiles = writer.machine, writer.kernel, writer.tiles
    tile, cores = tiles[row], machine.cores
    tile.scored = tiles[row - cores].scored if row >= cores else NONE
    if tile.idle:
        return count
    heads, keys, queries = tile.size[GROUP], tile.size[DEPTH], tile.size[GROUP] * tile.size[WIDTH]
    scored_row, weighed_row = row - machine.buffer_depth * cores, row - (2 * machine.buffer_depth - 1) * cores
    scored = tiles[scored_row].scored if scored_row >= 0 else NONE
    weighed = tiles[weighed_row].computed if weighed_row >= 0 else NONE
    first = count
    for part, ring_place, elements, run, loads in (
        (INPUT, tile.ring_place[INPUT], queries, UNBROKEN, tile.loads[INPUT] > 0),
        (WEIGHT, tile.ring_place[WEIGHT], heads * keys, UNBROKEN, tile.loads[WEIGHT] > 0),
        (PER_CHANNEL, tile.step, heads * keys, keys, True),
        (SIDE, tile.step, queries * keys, keys, True),
    ):
        if loads:
            count = emit_load(
                writer, count, row, part, ring_place, tile_bytes(kernel, part, elements), run, scored, weighed
            )

    scores = address(writer, SCORES, tile.step)
    cycles = array_cycles(machine, heads, tile.size[WIDTH], kernel.row_elements, keys, False)
    latency = product_latency_cycles(machine, tile.size[WIDTH], kernel.row_elements, keys)
    command = emit(writer, count, row, MATMUL, SCORE, cycles, latency)
    set_addresses(
        command,
        scores,
        address(writer, INPUT, tile.ring_place[INPUT]),
        address(writer, WEIGHT, tile.ring_place[WEIGHT]),
        NONE,
        NONE,
    )
    set_dependencies(command, count - 1 if count > first else NONE, NONE)
    tile.scored = count

    command = emit(writer, count + 1, row, VECTOR, SOFTMAX, softmax_cycles(machine, kernel, queries, keys), 0.0)
    statistics = address(writer, STATISTICS, tile.output_number)
    shared_masks, masks = address(writer, PER_CHANNEL, tile.step), address(writer, SIDE, tile.step)
    set_addresses(command, address(writer, PROBABILITIES, tile.step), scores, statistics, shared_masks, masks)
    set_dependencies(command, tile.scored, NONE)
    return count + 2


@inlined
def _weigh(writer: Writer, count: int, row: int, output_free: int) -> int:
    """A step's second product and, after the last keys, the division by the softmax's sum."""
    machine, kernel, tile = writer.machine, writer.kernel, writer.tiles[row]
    tile.computed = writer.tiles[row - machine.cores].computed if row >= machine.cores else NONE
    tile.finished = NONE
    if tile.idle:
        return count
    sums, values = address(writer, SUMS, tile.output_number), address(writer, WEIGHT, tile.ring_place[WEIGHT])
    cycles = array_cycles(machine, tile.size[GROUP], tile.size[WIDTH], tile.size[DEPTH], tile.size[CHANNEL], False)
    latency = product_latency_cycles(machine, tile.size[WIDTH], tile.size[DEPTH], tile.size[CHANNEL])
    command = emit(writer, count, row, MATMUL, WEIGH, cycles, latency)
    set_addresses(
        command, sums, address(writer, PROBABILITIES, tile.step), values, sums if tile.start[DEPTH] > 0 else NONE, NONE
    )
    set_dependencies(command, tile.scored + 1, NONE)  # The softmax follows the first product.
    command.paces = tile.core == 0
    tile.computed = count
    if tile.start[DEPTH] + tile.size[DEPTH] < kernel.size[DEPTH]:
        return count + 1
    command = emit(
        writer,
        count + 1,
        row,
        VECTOR,
        NORMALIZE,
        normalize_cycles(machine, kernel, tile.size[GROUP] * tile.size[WIDTH]),
        0.0,
    )
    set_addresses(
        command,
        address(writer, OUTPUT, tile.output_number),
        sums,
        address(writer, STATISTICS, tile.output_number),
        NONE,
        NONE,
    )
    set_dependencies(command, tile.computed, output_free)
    tile.finished = count + 1
    return count + 2


@inlined
def _store(writer: Writer, count: int, row: int, rows_per_tile: int) -> int:
    tile = writer.tiles[row]
    tile.stored = writer.tiles[row - rows_per_tile].stored if row >= rows_per_tile else NONE
    if tile.finished == NONE:
        return count
    size_bytes = tile_bytes(writer.kernel, OUTPUT, tile.size[GROUP] * tile.size[WIDTH])
    return emit_store(
        writer,
        count,
        row,
        OUTPUT,
        size_bytes,
        transfer_cycles(writer.machine, writer.kernel, OUTPUT, size_bytes, UNBROKEN),
    )
