"""The commands of matrix and stream kernels, as a software pipeline.

Here are five output tiles of one step each, with double buffering. L loads a tile's operands, M multiplies them, E is
the epilogue of fused elementwise ops, and S stores the results.

    order of issue    L0 M0 E0   L1 M1 E1   L2 S0 M2 E2   L3 S1 M3 E3   L4 S2 M4 E4   S3 S4
                      '---- fill -------'   '------------ steady state -----------'   drain

    bus       L0 L1    L2    S0 L3 S1 L4 S2    S3    S4
    array        M0--- M1--- M2--- M3--- M4---
    vector             E0--- E1--- E2--- E3--- E4---         time ->

A command waits for what it reads, and for the last reader of the buffer that it overwrites. With two buffers, L2 waits
for M0, M2 for E0, and E2 for S0. The bus works in order, so a store is issued late: otherwise the next loads would
queue behind one whose results are not ready. With one buffer nothing overlaps, and the order is L0 M0 E0 S0 L1.

With results in place, S reads the buffer that M wrote, so M2 waits for S0. An addend is then loaded into that buffer
between the two, and the sums start from it.

Where cores split a sum, the first of them merges the others' shares after the last M, and then always has an E.
"""

import numpy as np

from compiler.loop_nest.kernel import (
    ACCUMULATOR,
    ELEMENTWISE_INPUT,
    INPUT,
    OUTPUT,
    PER_CHANNEL,
    SPILLED_SUMS,
    WEIGHT,
    has_epilogue,
    spill_cycles,
)
from compiler.loop_nest.mapping import SPILLING, lies_in_accumulators, splits_sums
from compiler.lowering.emit import (
    ACCUMULATE,
    COMPLETE,
    EPILOGUE,
    WHOLE_TILE,
    Emitter,
    address,
    completes_sum,
    emit_load,
    emit_matmul,
    emit_store,
    emit_vector,
    last_computed,
    last_finished,
    last_stored,
)
from compiler.lowering.network import emit_gather, emit_merges, emit_scatter, emit_shared_load
from simulator.data_types import ACCUMULATOR_BYTES
from simulator.program import LOAD, NONE, set_addresses, set_dependencies, wait_also_for
from simulator.support.jit import inlined, internal
from simulator.support.records import Record


@internal
def lower_tiled(emitter: Emitter, rows: int) -> int:
    # Prologue: the operands that come whole, before the first step.
    count, last_staged, received = 0, NONE, NONE
    if emitter.mapping.staged[INPUT] or emitter.mapping.staged[WEIGHT]:
        count, last_staged, received = _stage_operands(emitter, rows)

    # Fill and steady state. They differ only in that the first rows have no earlier tile to store.
    store_lag, cores = _store_lag(emitter), emitter.machine.cores
    for row in range(rows):
        tile = emitter.tiles[row]
        tile.computed = last_computed(emitter, row - cores)
        tile.finished = last_finished(emitter, row - emitter.rows_per_tile)
        tile.loaded, tile.received = last_staged, received
        count, operands_loaded = _load(emitter, count, row)
        received = tile.received
        if 0 < store_lag <= row:
            count = _store(emitter, count, row - store_lag)
        if not tile.idle:
            if tile.opens and lies_in_accumulators(emitter.mapping, ELEMENTWISE_INPUT):
                count = _load_residuals(emitter, count, row, NONE)  # The bus is in order, so that store has left.
                operands_loaded = tile.loaded
            count = _compute(emitter, count, row, operands_loaded)
        if splits_sums(emitter.mapping):
            count = _end_split_step(emitter, count, row + 1 - cores) if tile.core == cores - 1 else count
        elif store_lag == 0:
            count = _store(emitter, count, row)

    # Drain: the stores that are still owed.
    for row in range(max(rows - store_lag, 0), rows):
        count = _store(emitter, count, row)
    return count


@inlined
def late_stores(steps_per_tile: int) -> int:
    """By how many output tiles double buffering delays a store."""
    return 2 if steps_per_tile == 1 else 1


@inlined
def _store_lag(emitter: Emitter) -> int:
    """The same in rows."""
    if emitter.machine.buffer_depth == 1:
        return 0
    return late_stores(emitter.rows_per_tile // emitter.machine.cores) * emitter.rows_per_tile


@inlined
def _previous_tenant(emitter: Emitter, row: int) -> int:
    """The same step of the output tile whose accumulator and output buffer this row takes over. It may be negative."""
    return row - emitter.machine.buffer_depth * emitter.rows_per_tile


@inlined
def _later_transfer(first: int, second: int) -> int:
    """Transfers finish in the order of their numbers, so to wait for the later is to wait for both. NONE is lowest."""
    return max(first, second)


@internal
def _stage_operands(emitter: Emitter, rows: int) -> tuple[int, int, int]:
    """Gives the count, the last load and the last forward."""
    count, last_load, last_forward = 0, NONE, NONE
    for row in range(rows):
        if not emitter.tiles[row].idle:
            count = _load_operands(emitter, count, row, True, NONE)
    for index in range(count):
        if emitter.commands[index].opcode == LOAD:  # So that fast-forwarding repeats each of them too.
            emitter.commands[index].ends_step, last_load = True, index
        else:
            last_forward = index
    return count, last_load, last_forward


@inlined
def _load(emitter: Emitter, count: int, row: int) -> tuple[int, int]:
    """Gives the count, and the last load of what is multiplied. That of what the epilogue reads is left in the row."""
    machine, tile = emitter.machine, emitter.tiles[row]
    if tile.idle:
        return count, NONE
    shape = _shape(emitter, tile)
    operand_buffers_free = last_computed(emitter, row - machine.buffer_depth * machine.cores)
    count = _load_operands(emitter, count, row, False, operand_buffers_free)
    if emitter.mapping.order == SPILLING and not tile.opens:
        size_bytes = shape.outputs * ACCUMULATOR_BYTES
        cycles, after = spill_cycles(machine, size_bytes, emitter.mapping.active_cores), (operand_buffers_free, NONE)
        count = emit_load(emitter, count, row, SPILLED_SUMS, tile.output_number, size_bytes, cycles, after)
    operands_loaded = tile.loaded
    if machine.remote_share > 0:
        resident_bytes = shape.resident_operand_bytes + (shape.resident_side_bytes if completes_sum(tile) else 0.0)
        count = emit_gather(emitter, count, row, resident_bytes, operand_buffers_free)
    if completes_sum(tile):
        count = _load_epilogue_inputs(emitter, count, row, last_finished(emitter, _previous_tenant(emitter, row)))
    return count, operands_loaded


@inlined
def _load_operands(emitter: Emitter, count: int, row: int, staged: bool, buffers_free: int) -> int:
    """The row's weights and inputs that are not in SRAM yet: either those that are staged, or the others."""
    if emitter.mapping.staged[WEIGHT] == staged:
        count = _load_slot(emitter, count, row, WEIGHT, buffers_free)
    if emitter.mapping.staged[INPUT] == staged:
        count = _load_slot(emitter, count, row, INPUT, buffers_free)
    return count


@inlined
def _load_slot(emitter: Emitter, count: int, row: int, slot: int, buffer_free: int) -> int:
    """Writes nothing if the slot's tile is kept from an earlier step."""
    tile = emitter.tiles[row]
    if not tile.loads[slot]:
        return count
    shape, ring_index, after = _shape(emitter, tile), tile.ring_index[slot], (buffer_free, NONE)
    return emit_shared_load(
        emitter, count, row, slot, ring_index, shape.size_bytes[slot], shape.bus_cycles[slot], after
    )


@inlined
def _load_epilogue_inputs(emitter: Emitter, count: int, row: int, buffers_free: int) -> int:
    count = _load_slot(emitter, count, row, PER_CHANNEL, buffers_free)
    if lies_in_accumulators(emitter.mapping, ELEMENTWISE_INPUT):
        return count
    return _load_residuals(emitter, count, row, buffers_free)


@inlined
def _load_residuals(emitter: Emitter, count: int, row: int, buffer_free: int) -> int:
    tile, slot = emitter.tiles[row], ELEMENTWISE_INPUT
    shape, after = _shape(emitter, tile), (buffer_free, NONE)
    return emit_load(
        emitter, count, row, slot, tile.output_number, shape.size_bytes[slot], shape.bus_cycles[slot], after
    )


@inlined
def _compute(emitter: Emitter, count: int, row: int, operands_loaded: int) -> int:
    """The step's one command on the array or the vector unit and, after the array's last, the epilogue."""
    kernel, mapping, tile = emitter.kernel, emitter.mapping, emitter.tiles[row]
    is_stored = _is_stored(emitter, tile)
    output_free = last_stored(emitter, _previous_tenant(emitter, row)) if is_stored else NONE
    if mapping.on_vector:
        command = emit_vector(emitter, count, row, WHOLE_TILE, _shape(emitter, tile).compute_cycles)
        _set_elementwise_addresses(
            emitter, command, tile, _ring_address(emitter, INPUT, tile), _ring_address(emitter, WEIGHT, tile)
        )
        set_dependencies(command, _later_transfer(tile.loaded, output_free), NONE)
    else:
        command = _multiply(emitter, count, row, operands_loaded, output_free)
    wait_also_for(command, tile.received)
    command.ends_step = tile.core == 0
    tile.computed = count
    count += 1

    if splits_sums(mapping):
        return count
    if tile.closes and has_epilogue(kernel) and not mapping.on_vector:
        return _epilogue(emitter, count, row)
    if is_stored:
        tile.finished = count - 1
    return count


@inlined
def _epilogue(emitter: Emitter, count: int, row: int) -> int:
    tile = emitter.tiles[row]
    command = emit_vector(emitter, count, row, EPILOGUE, _shape(emitter, tile).epilogue_cycles)
    _set_elementwise_addresses(emitter, command, tile, address(emitter, ACCUMULATOR, tile.output_number), NONE)
    output_free = last_stored(emitter, _previous_tenant(emitter, row))
    set_dependencies(command, tile.computed, _later_transfer(tile.loaded, output_free))
    tile.finished = count
    return count + 1


@internal
def _end_split_step(emitter: Emitter, count: int, first_row: int) -> int:
    """What must wait until every core has had the step."""
    for row in range(first_row, first_row + emitter.machine.cores):
        if completes_sum(emitter.tiles[row]) and not emitter.tiles[row].idle:
            count = _epilogue(emitter, emit_merges(emitter, count, row), row)
        if emitter.machine.buffer_depth == 1:
            count = _store(emitter, count, row)
    return count


@inlined
def _multiply(emitter: Emitter, count: int, row: int, operands_loaded: int, output_free: int) -> Record:
    machine, kernel, tile = emitter.machine, emitter.kernel, emitter.tiles[row]
    spilling, starts_sum = emitter.mapping.order == SPILLING, tile.opens
    sums_are_read = has_epilogue(kernel) or splits_sums(emitter.mapping)
    writes_output = tile.closes and not sums_are_read
    shape, stage = _shape(emitter, tile), COMPLETE if writes_output else ACCUMULATE
    command = emit_matmul(emitter, count, row, stage, shape.compute_cycles, shape.latency_cycles)

    target = address(emitter, OUTPUT if writes_output else ACCUMULATOR, tile.output_number)
    from_zero = starts_sum and not lies_in_accumulators(emitter.mapping, ELEMENTWISE_INPUT)
    so_far = NONE if from_zero else address(emitter, SPILLED_SUMS if spilling else ACCUMULATOR, tile.output_number)
    inputs, weights = _ring_address(emitter, INPUT, tile), _ring_address(emitter, WEIGHT, tile)
    set_addresses(command, target, inputs, weights, so_far, NONE)

    # Its target was last read by a store, if it holds results or spilled sums, and else by an epilogue or a forward.
    transfers = _later_transfer(operands_loaded, output_free) if writes_output or spilling else operands_loaded
    tenant, accumulator_free = _previous_tenant(emitter, row), NONE
    if tenant >= 0 and (spilling or starts_sum):
        tenants_last_step = tenant + emitter.rows_per_tile - machine.cores
        if lies_in_accumulators(emitter.mapping, OUTPUT):
            accumulator_free = last_stored(emitter, tenants_last_step)
        elif sums_are_read:
            accumulator_free = last_finished(emitter, tenants_last_step)
    set_dependencies(command, transfers, accumulator_free)
    return command


@inlined
def _set_elementwise_addresses(emitter: Emitter, command: Record, tile: Record, first: int, second: int) -> None:
    """Of a command that applies the fused ops, and so writes the output."""
    output, residuals = (
        address(emitter, OUTPUT, tile.output_number),
        address(emitter, ELEMENTWISE_INPUT, tile.output_number),
    )
    set_addresses(command, output, first, second, _ring_address(emitter, PER_CHANNEL, tile), residuals)


@inlined
def _store(emitter: Emitter, count: int, row: int) -> int:
    machine, tile = emitter.machine, emitter.tiles[row]
    tile.stored = last_stored(emitter, row - emitter.rows_per_tile)
    if tile.idle or not _is_stored(emitter, tile):
        return count
    shape = _shape(emitter, tile)
    if tile.closes:
        count = emit_scatter(emitter, count, row, shape.outputs) if machine.remote_share > 0 else count
        return emit_store(emitter, count, row, OUTPUT, shape.size_bytes[OUTPUT], shape.bus_cycles[OUTPUT])
    size_bytes = shape.outputs * ACCUMULATOR_BYTES
    return emit_store(
        emitter, count, row, ACCUMULATOR, size_bytes, spill_cycles(machine, size_bytes, emitter.mapping.active_cores)
    )


@inlined
def _is_stored(emitter: Emitter, tile: Record) -> bool:
    """Whether the step's results leave the core's buffers: as outputs, or as spilled sums."""
    return completes_sum(tile) or emitter.mapping.order == SPILLING


@inlined
def _ring_address(emitter: Emitter, slot: int, tile: Record) -> int:
    return address(emitter, slot, tile.ring_index[slot])


@inlined
def _shape(emitter: Emitter, tile: Record) -> Record:
    return emitter.shapes[np.uint64(tile.step_shape)]
