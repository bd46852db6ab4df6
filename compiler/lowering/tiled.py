"""Lower: writes the commands of a mapping.

With double buffering, a step's loads wait only for the step before last, whose buffers they take. A store is issued
two steps after its tile, or at the end of the next tile, so that loads seldom queue behind one that is not ready.

A `row` is an entry of the tile table that `walk` fills: one core's tile in one step.
"""

from compiler.loop_nest.kernel import (
    ATTENTION,
    BATCH,
    CHANNEL,
    DEPTH,
    GROUP,
    HEIGHT,
    HOST_TRIP,
    INPUT,
    OUTPUT,
    PARTIAL,
    PER_CHANNEL,
    SIDE,
    STREAM,
    SUM_BYTES,
    SUMS,
    UNBROKEN,
    WEIGHT,
    WIDTH,
    has_epilogue,
    input_extent,
    input_tile,
    output_tile,
    tile_bytes,
    transfer_cycles,
    weight_tile,
)
from compiler.loop_nest.mapping import SPILLING
from compiler.loop_nest.step_costs import compute_cycles, compute_latency_cycles, stream_bytes
from compiler.lowering.attention import lower_attention
from compiler.lowering.emit import (
    ACCUMULATE,
    COMPLETE,
    EPILOGUE,
    WHOLE_TILE,
    Writer,
    address,
    emit,
    emit_load,
    emit_store,
    lay_out_parts,
)
from compiler.lowering.walk import walk
from compiler.mapper.workspace import Workspace
from simulator.program import HOST, LOAD, MATMUL, NONE, VECTOR, set_addresses, set_dependencies, write_command
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.dram import dram_cycles
from simulator.units.vector_unit import vector_cycles


@internal
def lower(
    machine: Record, kernel: Record, mapping: Record, first_address: int, fast_forward: bool, work: Workspace
) -> int:
    """Fills the workspace's tiles and commands, and gives the number of commands."""
    if kernel.kind == HOST_TRIP:
        size_bytes = tile_bytes(kernel, INPUT, kernel.size[WIDTH]) + tile_bytes(kernel, OUTPUT, kernel.size[WIDTH])
        write_command(
            work.commands[0], HOST, INPUT, size_bytes * machine.host_cycles_per_byte, machine.host_latency_cycles
        )
        work.commands[0].size_bytes = size_bytes
        return 1
    rows, rows_per_tile = walk(machine, kernel, mapping, fast_forward, work.loops, work.tiles)
    lay_out_parts(mapping, first_address, work.part_addresses)
    writer = Writer(machine, kernel, mapping, work.part_addresses, work.tiles, work.commands)
    if kernel.kind == ATTENTION:
        return lower_attention(writer, rows, rows_per_tile)
    return _lower_tiles(writer, rows, rows_per_tile)


@internal
def _lower_tiles(writer: Writer, rows: int, rows_per_tile: int) -> int:
    machine, kernel, tiles = writer.machine, writer.kernel, writer.tiles
    buffers = machine.buffer_depth
    store_lag = (buffers - 1) * (2 * rows_per_tile if rows_per_tile == machine.cores else rows_per_tile)
    count = _stage_operands(writer, rows) if writer.mapping.staged[INPUT] or writer.mapping.staged[WEIGHT] else 0
    staged = count - 1 if count > 0 else NONE
    for row in range(rows + max(store_lag, 1)):
        first = count
        if row < rows:
            tile = tiles[row]
            tile.computed = tiles[row - machine.cores].computed if row >= machine.cores else NONE
            tile.finished = tiles[row - rows_per_tile].finished if row >= rows_per_tile else NONE
        if store_lag == 0 and row > 0:
            count = first = _store(writer, count, row - 1, rows_per_tile)
        # The step and the output tile whose buffers this one takes over.
        buffers_free = tiles[row - buffers * machine.cores].computed if row >= buffers * machine.cores else NONE
        earlier = row - buffers * rows_per_tile
        operands_loaded = sides_loaded = NONE
        if row < rows and not tiles[row].idle:
            count = _load_operands(writer, count, row, False, buffers_free)
            operands_loaded = count - 1 if count > first else staged
            if _is_last_depth(kernel, tiles[row]):
                count = _load_sides(writer, count, row, tiles[earlier].finished if earlier >= 0 else NONE)
            sides_loaded = count - 1 if count > first else staged
        if store_lag > 0 and row >= store_lag:
            count = _store(writer, count, row - store_lag, rows_per_tile)
        if row < rows and not tiles[row].idle:
            count = _compute(writer, count, row, earlier, rows_per_tile, operands_loaded, sides_loaded)
    return count


@internal
def _stage_operands(writer: Writer, rows: int) -> int:
    count = 0
    for row in range(rows):
        if not writer.tiles[row].idle:
            count = _load_operands(writer, count, row, True, NONE)
    for index in range(count):
        writer.commands[index].paces = True
    return count


@inlined
def _load_operands(writer: Writer, count: int, row: int, staged: bool, buffers_free: int) -> int:
    machine, kernel, tile = writer.machine, writer.kernel, writer.tiles[row]
    groups, batch, depth = tile.size[GROUP], tile.size[BATCH], tile.size[DEPTH]
    if kernel.kind == STREAM:
        input_bytes, weight_bytes = stream_bytes(kernel, writer.mapping, tile.size[WIDTH])
        input_run = weight_run = UNBROKEN
    else:
        height = input_extent(kernel, HEIGHT, tile.start[HEIGHT], tile.size[HEIGHT])
        width = input_extent(kernel, WIDTH, tile.start[WIDTH], tile.size[WIDTH])
        inputs, input_run = input_tile(kernel, groups, batch, height, width, depth)
        weights, weight_run = weight_tile(kernel, groups, tile.size[CHANNEL], depth)
        input_bytes, weight_bytes = tile_bytes(kernel, INPUT, inputs), tile_bytes(kernel, WEIGHT, weights)
    if staged:  # The whole operand comes, so it is read in the order in which it lies.
        input_run = weight_run = UNBROKEN
    if tile.loads[WEIGHT] and writer.mapping.staged[WEIGHT] == staged:
        count = emit_load(
            writer, count, row, WEIGHT, tile.ring_place[WEIGHT], weight_bytes, weight_run, buffers_free, NONE
        )
    if tile.loads[INPUT] and writer.mapping.staged[INPUT] == staged:
        count = emit_load(writer, count, row, INPUT, tile.ring_place[INPUT], input_bytes, input_run, buffers_free, NONE)
    if writer.mapping.order == SPILLING and tile.start[DEPTH] > 0 and not staged:
        size_bytes = _outputs(kernel, tile)[0] * SUM_BYTES
        cycles = dram_cycles(machine, float(size_bytes), float(size_bytes))
        command = emit(writer, count, row, LOAD, PARTIAL, cycles, machine.dram_latency_cycles)
        command.size_bytes, command.target = size_bytes, address(writer, PARTIAL, tile.output_number)
        set_dependencies(command, buffers_free, NONE)
        count += 1
    return count


@inlined
def _load_sides(writer: Writer, count: int, row: int, buffers_free: int) -> int:
    kernel, tile = writer.kernel, writer.tiles[row]
    if tile.loads[PER_CHANNEL]:
        size_bytes = tile_bytes(kernel, PER_CHANNEL, tile.size[GROUP] * tile.size[CHANNEL])
        count = emit_load(
            writer, count, row, PER_CHANNEL, tile.ring_place[PER_CHANNEL], size_bytes, UNBROKEN, buffers_free, NONE
        )
    elements, run = _outputs(kernel, tile)
    return emit_load(
        writer, count, row, SIDE, tile.output_number, tile_bytes(kernel, SIDE, elements), run, buffers_free, NONE
    )


@inlined
def _compute(
    writer: Writer, count: int, row: int, earlier: int, rows_per_tile: int, operands_loaded: int, sides_loaded: int
) -> int:
    machine, kernel, mapping, tiles = writer.machine, writer.kernel, writer.mapping, writer.tiles
    tile, spilling = tiles[row], mapping.order == SPILLING
    positions = tile.size[BATCH] * tile.size[HEIGHT] * tile.size[WIDTH]
    cycles = compute_cycles(
        machine, kernel, mapping.on_vector, tile.size[GROUP], positions, tile.size[CHANNEL], tile.size[DEPTH]
    )
    inputs, weights = address(writer, INPUT, tile.ring_place[INPUT]), address(writer, WEIGHT, tile.ring_place[WEIGHT])
    per_channel, sides = (
        address(writer, PER_CHANNEL, tile.ring_place[PER_CHANNEL]),
        address(writer, SIDE, tile.output_number),
    )
    sums, output = address(writer, SUMS, tile.output_number), address(writer, OUTPUT, tile.output_number)
    last = _is_last_depth(kernel, tile)
    # Transfers finish in order, so waiting for the later of two is waiting for both.
    output_free = tiles[earlier].stored if earlier >= 0 and (last or spilling) else NONE

    if mapping.on_vector:
        command = emit(writer, count, row, VECTOR, WHOLE_TILE, cycles, 0.0)
        set_addresses(command, output, inputs, weights, per_channel, sides)
        set_dependencies(command, max(sides_loaded, output_free), NONE)
    else:
        completes = last and not has_epilogue(kernel)
        so_far = address(writer, PARTIAL, tile.output_number) if spilling else sums
        latency = compute_latency_cycles(machine, kernel, positions, tile.size[CHANNEL], tile.size[DEPTH])
        command = emit(writer, count, row, MATMUL, COMPLETE if completes else ACCUMULATE, cycles, latency)
        set_addresses(
            command, output if completes else sums, inputs, weights, so_far if tile.start[DEPTH] > 0 else NONE, NONE
        )
        sums_free = NONE
        if has_epilogue(kernel) and earlier >= 0 and (spilling or tile.start[DEPTH] == 0):
            sums_free = tiles[earlier + rows_per_tile - machine.cores].finished
        set_dependencies(
            command, max(operands_loaded, output_free) if completes or spilling else operands_loaded, sums_free
        )
    command.paces = tile.core == 0
    tile.computed = count
    count += 1

    if last and has_epilogue(kernel) and not mapping.on_vector:
        cycles = vector_cycles(machine, _outputs(kernel, tile)[0], kernel.simple_ops, kernel.special_ops)
        command = emit(writer, count, row, VECTOR, EPILOGUE, cycles, 0.0)
        set_addresses(command, output, sums, NONE, per_channel, sides)
        set_dependencies(command, tile.computed, max(sides_loaded, output_free))
        count += 1
    if last or spilling:
        tile.finished = count - 1
    return count


@inlined
def _store(writer: Writer, count: int, row: int, rows_per_tile: int) -> int:
    machine, kernel, tile = writer.machine, writer.kernel, writer.tiles[row]
    tile.stored = writer.tiles[row - rows_per_tile].stored if row >= rows_per_tile else NONE
    last = _is_last_depth(kernel, tile)
    if tile.idle or not (last or writer.mapping.order == SPILLING):
        return count
    elements, run = _outputs(kernel, tile)
    if last:
        size_bytes = tile_bytes(kernel, OUTPUT, elements)
        return emit_store(
            writer, count, row, OUTPUT, size_bytes, transfer_cycles(machine, kernel, OUTPUT, size_bytes, run)
        )
    size_bytes = elements * SUM_BYTES
    return emit_store(writer, count, row, SUMS, size_bytes, dram_cycles(machine, float(size_bytes), float(size_bytes)))


@inlined
def _outputs(kernel: Record, tile: Record) -> tuple[int, int]:
    return output_tile(
        kernel, OUTPUT, tile.size[GROUP], tile.size[BATCH], tile.size[HEIGHT], tile.size[WIDTH], tile.size[CHANNEL]
    )


@inlined
def _is_last_depth(kernel: Record, tile: Record) -> bool:
    return tile.start[DEPTH] + tile.size[DEPTH] == kernel.size[DEPTH]
