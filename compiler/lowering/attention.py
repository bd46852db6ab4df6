"""The commands of attention with an online softmax: scores are made, used and dropped a tile at a time.

A step loads keys and values (L), scores the keys (Q), takes the softmax (X) and weighs the values (V). After the last
keys, the sums are normalized and stored. With double buffering V is issued one step late, so that the array scores the
next keys while the vector unit takes this softmax:

    order of issue    L0 Q0 X0   L1 Q1 X1 V0   L2 Q2 X2 V1   V2

    bus       L0 L1    L2
    array        Q0--- Q1--- V0--- Q2--- V1--- V2---
    vector             X0--- X1---       X2---               time ->

Where cores split the keys, the first of them merges the others' sums into its own before it normalizes.
"""

from compiler.loop_nest.kernel import (
    ACCUMULATOR,
    CHANNEL,
    ELEMENTWISE_INPUT,
    GROUP,
    INPUT,
    OUTPUT,
    PER_CHANNEL,
    PROBABILITIES,
    REDUCTION,
    SCORES,
    STATISTICS,
    UNBROKEN,
    WEIGHT,
    WIDTH,
    tile_bytes,
)
from compiler.loop_nest.mapping import splits_sums
from compiler.loop_nest.step_costs import (
    normalize_cycles,
    resident_operand_bytes,
    resident_side_bytes,
    result_latency_cycles,
    score_cycles,
    softmax_cycles,
    weigh_cycles,
)
from compiler.lowering.emit import (
    NORMALIZE,
    SCORE,
    SOFTMAX,
    WEIGH,
    Emitter,
    address,
    bus_cycles,
    completes_sum,
    emit_load,
    emit_matmul,
    emit_store,
    emit_vector,
    last_computed,
    last_finished,
    last_scored,
    last_stored,
)
from compiler.lowering.network import emit_gather, emit_merges, emit_scatter, emit_shared_load, last_received
from simulator.program import NONE, set_addresses, set_dependencies, wait_also_for
from simulator.support.jit import inlined, internal
from simulator.support.records import Record


@inlined
def steps_in_use(machine: Record) -> int:
    """For how many steps a tile of keys, values or masks holds its buffer. The late second product adds one."""
    return 2 * machine.buffer_depth - 1


@internal
def lower_attention(emitter: Emitter, rows: int) -> int:
    cores, buffers = emitter.machine.cores, emitter.machine.buffer_depth
    weigh_lag, count = (buffers - 1) * cores, 0
    for score_row in range(rows + weigh_lag):
        if score_row < rows:
            count = _score(emitter, count, score_row)
        row = score_row - weigh_lag
        if row < 0:
            continue
        closes = emitter.tiles[row].closes
        if buffers > 1 and closes:  # A store is issued as late as can be: when its buffer is needed.
            count = _store(emitter, count, _previous_tenant(emitter, row))
        count = _weigh(emitter, count, row)
        if closes and not splits_sums(emitter.mapping):
            count = _finish(emitter, count, row)
        elif closes and emitter.tiles[row].core == cores - 1:
            for each in range(row + 1 - cores, row + 1):
                count = _finish(emitter, count, each)
    if buffers > 1:  # The stores that are still owed.
        for row in range(rows - cores, rows):
            count = _store(emitter, count, emitter.tiles[row].previous_row)
        for row in range(rows - cores, rows):
            count = _store(emitter, count, row)
    return count


@inlined
def _previous_tenant(emitter: Emitter, row: int) -> int:
    """The last row of the output tile whose buffers this row's takes over. It may be negative."""
    earlier = emitter.tiles[row].previous_row
    return emitter.tiles[earlier].previous_row if emitter.machine.buffer_depth > 1 and earlier >= 0 else earlier


@inlined
def _load(emitter: Emitter, count: int, row: int) -> int:
    machine, kernel, tile = emitter.machine, emitter.kernel, emitter.tiles[row]
    heads, keys, queries = tile.size[GROUP], tile.size[REDUCTION], tile.size[GROUP] * tile.size[WIDTH]
    queries_free = last_scored(emitter, row - machine.buffer_depth * machine.cores)
    values_free = last_computed(emitter, row - steps_in_use(machine) * machine.cores)
    after = (queries_free, values_free)
    for slot, ring_index, elements, run, loads in (
        (INPUT, tile.ring_index[INPUT], queries, UNBROKEN, tile.loads[INPUT] > 0),
        (WEIGHT, tile.ring_index[WEIGHT], heads * keys, UNBROKEN, tile.loads[WEIGHT] > 0),
        (PER_CHANNEL, tile.step, heads * keys, keys, True),
    ):
        if loads:
            size_bytes = tile_bytes(kernel, slot, elements)
            cycles = bus_cycles(emitter, slot, size_bytes, run)
            count = emit_shared_load(emitter, count, row, slot, ring_index, size_bytes, cycles, after)
    mask_bytes = tile_bytes(kernel, ELEMENTWISE_INPUT, queries * keys)
    cycles = bus_cycles(emitter, ELEMENTWISE_INPUT, mask_bytes, keys)
    count = emit_load(emitter, count, row, ELEMENTWISE_INPUT, tile.step, mask_bytes, cycles, after)
    if machine.remote_share == 0:
        return count
    resident_bytes = resident_operand_bytes(kernel, queries, heads * keys)
    resident_bytes += resident_side_bytes(kernel, heads * keys, queries * keys)
    return emit_gather(emitter, count, row, resident_bytes, values_free)


@inlined
def _score(emitter: Emitter, count: int, row: int) -> int:
    """A step's loads, its first product and its softmax."""
    machine, kernel, tile = emitter.machine, emitter.kernel, emitter.tiles[row]
    tile.scored = last_scored(emitter, row - machine.cores)
    tile.loaded, tile.received = NONE, last_received(emitter, row - 1)
    if tile.idle:
        return count
    count = _load(emitter, count, row)

    heads, queries, keys = tile.size[GROUP], tile.size[WIDTH], tile.size[REDUCTION]
    cycles = score_cycles(machine, kernel, heads, queries, keys)
    latency = result_latency_cycles(machine, kernel, queries, kernel.row_elements, keys)
    command = emit_matmul(emitter, count, row, SCORE, cycles, latency)
    scores, queries_at = address(emitter, SCORES, tile.step), address(emitter, INPUT, tile.ring_index[INPUT])
    set_addresses(command, scores, queries_at, address(emitter, WEIGHT, tile.ring_index[WEIGHT]), NONE, NONE)
    set_dependencies(command, tile.loaded, NONE)
    wait_also_for(command, tile.received)
    tile.scored = count

    command = emit_vector(emitter, count + 1, row, SOFTMAX, softmax_cycles(machine, kernel, heads * queries, keys))
    statistics = address(emitter, STATISTICS, tile.output_number)
    shared_masks, masks = address(emitter, PER_CHANNEL, tile.step), address(emitter, ELEMENTWISE_INPUT, tile.step)
    set_addresses(command, address(emitter, PROBABILITIES, tile.step), scores, statistics, shared_masks, masks)
    # A helper's sums and statistics leave by the network, and not by the vector unit, which keeps its own order.
    sums_free = last_finished(emitter, _previous_tenant(emitter, row)) if tile.opens and tile.part > 0 else NONE
    set_dependencies(command, tile.scored, sums_free)
    return count + 2


@inlined
def _weigh(emitter: Emitter, count: int, row: int) -> int:
    """A step's second product."""
    machine, kernel, tile = emitter.machine, emitter.kernel, emitter.tiles[row]
    tile.computed, tile.finished = last_computed(emitter, row - machine.cores), NONE
    if tile.idle:
        return count
    heads, queries, keys = tile.size[GROUP], tile.size[WIDTH], tile.size[REDUCTION]
    cycles = weigh_cycles(machine, kernel, heads, queries, keys)
    latency = result_latency_cycles(machine, kernel, queries, keys, tile.size[CHANNEL])
    command = emit_matmul(emitter, count, row, WEIGH, cycles, latency)
    sums, values = address(emitter, ACCUMULATOR, tile.output_number), address(emitter, WEIGHT, tile.ring_index[WEIGHT])
    so_far = NONE if tile.opens else sums
    set_addresses(command, sums, address(emitter, PROBABILITIES, tile.step), values, so_far, NONE)
    set_dependencies(command, tile.scored + 1, NONE)  # The softmax follows the first product.
    command.ends_step = tile.core == 0
    tile.computed = count
    return count + 1


@inlined
def _finish(emitter: Emitter, count: int, row: int) -> int:
    """After the last keys: the division by the softmax's sum. With one buffer, the results are then stored at once."""
    machine, kernel, tile = emitter.machine, emitter.kernel, emitter.tiles[row]
    if completes_sum(tile) and not tile.idle:
        count = emit_merges(emitter, count, row) if splits_sums(emitter.mapping) else count
        cycles = normalize_cycles(machine, kernel, tile.size[GROUP] * tile.size[WIDTH])
        command, number = emit_vector(emitter, count, row, NORMALIZE, cycles), tile.output_number
        sums, statistics = address(emitter, ACCUMULATOR, number), address(emitter, STATISTICS, number)
        set_addresses(command, address(emitter, OUTPUT, number), sums, statistics, NONE, NONE)
        set_dependencies(command, tile.computed, last_stored(emitter, _previous_tenant(emitter, row)))
        tile.finished = count
        count += 1
    return _store(emitter, count, row) if machine.buffer_depth == 1 else count


@internal
def _store(emitter: Emitter, count: int, row: int) -> int:
    if row < 0:
        return count
    tile = emitter.tiles[row]
    tile.stored = last_stored(emitter, tile.previous_row)
    if tile.idle or not completes_sum(tile):
        return count
    queries = tile.size[GROUP] * tile.size[WIDTH]
    count = emit_scatter(emitter, count, row, queries)
    size_bytes = tile_bytes(emitter.kernel, OUTPUT, queries)
    return emit_store(emitter, count, row, OUTPUT, size_bytes, bus_cycles(emitter, OUTPUT, size_bytes, UNBROKEN))
