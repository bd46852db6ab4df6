"""Which unit a kernel's work goes to, and in what shape. The units say what that shape costs.

The estimate and the lowering take the cost of a step from here, and the roofline the bound that stands beside it.

An operand that is wider than the cells is cut into parts. The parts of inputs are further rows of the product, and
those of weights further columns. An operand of another format passes through converters on its way to the array. A
core has as many as it has lanes, and the array waits where they cannot keep up. Each unit also waits for its port to
the SRAM, where that is too narrow.

With N:M weights the array's sums are N/M as long, but it is fed all the inputs, since each column picks its own.
"""

import numpy as np

from compiler.loop_nest.kernel import (
    ATTENTION,
    CHANNEL,
    ELEMENTWISE_INPUT,
    GROUP,
    INPUT,
    MATRIX,
    OUTPUT,
    PER_CHANNEL,
    REDUCTION,
    STREAM,
    WEIGHT,
    WIDTH,
    density_of,
    has_epilogue,
    kept_terms,
    outputs_of,
    positions_of,
    taps_of,
)
from simulator.support.jit import inlined, internal
from simulator.support.records import Record
from simulator.units.sequencer import with_start
from simulator.units.sram import port_cycles
from simulator.units.systolic_array import (
    array_cycles,
    fed_per_mac,
    least_array_cycles,
    least_latency_cycles,
    peak_macs_per_cycle,
    product_latency_cycles,
)
from simulator.units.vector_unit import least_vector_cycles, vector_cycles

MANY_BLOCKS = 1 << 10


@inlined
def compute_cycles(
    machine: Record, kernel: Record, on_vector: bool, groups: int, positions: int, channels: int, reduction: int
) -> float:
    """For one step of the loop nest. On the vector unit this includes the fused ops."""
    if on_vector:
        elements = groups * positions * channels
        terms = 0 if kernel.kind == STREAM else reduction * taps_of(kernel)
        cycles = vector_cycles(machine, elements, terms + kernel.simple_ops, kernel.special_ops)
        if kernel.may_use_array:  # The chip's peak rate of multiply-accumulates is its arrays', whoever does them.
            cycles = max(cycles, elements * terms / peak_macs_per_cycle(machine))
        return with_start(machine, max(cycles, port_cycles(machine, elements * _bytes_on_vector(kernel))))
    if kernel.kind == ATTENTION:
        scoring = score_cycles(machine, kernel, groups, positions, reduction)
        return scoring + weigh_cycles(machine, kernel, groups, positions, reduction)
    products, k = _as_products(machine, kernel, groups, reduction)
    return _product_cycles(machine, kernel, products, positions, k, channels)


@inlined
def least_compute_cycles(machine: Record, kernel: Record) -> tuple[float, float]:
    """The least time of a whole kernel on the arrays and on the vector unit of its busiest core.

    A kernel that may run on either unit is given to the faster, which the mapper need not do. So only the larger of
    the two is a bound.
    """
    size, cores = kernel.size, machine.cores
    groups, positions, reduction = size[GROUP], positions_of(size), size[REDUCTION]
    elements, fused_ops = vector_elements(kernel) / cores, least_epilogue_cycles(machine, kernel)
    if kernel.kind == ATTENTION:
        if kernel.skips:  # The tiles that would leave the array part empty may be the ones that are skipped.
            positions, reduction = _filling(machine, positions), _filling(machine, reduction)
        scoring = _least_product_cycles(machine, kernel, groups, positions, kernel.row_elements, reduction)
        weighing = _least_product_cycles(machine, kernel, groups, positions, reduction, size[CHANNEL])
        share = kernel.visible_scores / positions / reduction if kernel.skips else 1.0
        return (scoring + weighing) * share / cores, fused_ops
    if kernel.kind != MATRIX:
        return 0.0, fused_ops
    terms = reduction * taps_of(kernel)
    on_vector = least_vector_cycles(machine, elements, terms + kernel.simple_ops, kernel.special_ops)
    on_vector = max(on_vector, port_cycles(machine, elements * _bytes_on_vector(kernel)))
    if not kernel.may_use_array:
        return 0.0, on_vector
    products, k = _as_products(machine, kernel, groups, reduction)
    on_array = _least_product_cycles(machine, kernel, products, positions, k, size[CHANNEL]) / cores
    on_vector = max(on_vector, elements * terms / peak_macs_per_cycle(machine))
    return (0.0, on_vector) if kernel.may_use_vector and on_vector < on_array else (on_array, fused_ops)


@inlined
def least_epilogue_cycles(machine: Record, kernel: Record) -> float:
    """Of all the fused ops, on the busiest core."""
    elements = vector_elements(kernel) / machine.cores
    cycles = least_vector_cycles(machine, elements, kernel.simple_ops, kernel.special_ops)
    return max(cycles, port_cycles(machine, elements * kernel.lane_bytes)) if has_epilogue(kernel) else cycles


@internal
def least_kernel_cycles(machine: Record, kernel: Record) -> float:
    """With a bus that took no time: its launch, its computing, and the latencies before and after that."""
    on_array, on_vector = least_compute_cycles(machine, kernel)
    latency = 0.0 if kernel.may_use_vector else least_latency_cycles(machine)
    return machine.launch_cycles + max(on_array, on_vector) + latency + dram_latencies(machine, kernel)


@inlined
def dram_latencies(machine: Record, kernel: Record) -> float:
    """Of the first load and the last store, which nothing hides."""
    each = kernel.dram_bytes_each
    return machine.dram_latency_cycles * (int(each[INPUT] + each[WEIGHT] > 0) + int(each[OUTPUT] > 0))


@inlined
def vector_elements(kernel: Record) -> float:
    """What the kernel's `simple_ops` and `special_ops` are done on: its outputs, or attention's visible scores."""
    if kernel.kind == ATTENTION:
        return kernel.size[GROUP] * kernel.visible_scores
    return outputs_of(kernel)


@inlined
def compute_latency_cycles(machine: Record, kernel: Record, positions: int, channels: int, reduction: int) -> float:
    """Of a matrix kernel's step on the arrays."""
    return result_latency_cycles(machine, kernel, positions, reduction * taps_of(kernel), channels)


@inlined
def result_latency_cycles(machine: Record, kernel: Record, m: int, k: int, n: int) -> float:
    return product_latency_cycles(machine, m * kernel.passes[INPUT], kept_terms(kernel, k), n * kernel.passes[WEIGHT])


@inlined
def array_activity(machine: Record, kernel: Record, macs: float, m: int, n: int) -> tuple[float, float, float]:
    """For `macs` in products of that shape: the cells' operations, the converters', and the operands' bytes."""
    m, n = m * kernel.passes[INPUT], n * kernel.passes[WEIGHT]
    cell_macs = macs * kernel.passes[INPUT] * kernel.passes[WEIGHT]
    sram_bytes = fed_per_mac(machine, m, n, kernel.fed_bytes[INPUT], kernel.fed_bytes[WEIGHT])
    conversions = cell_macs * _conversions_per_mac(machine, kernel, m, n)
    return cell_macs * density_of(kernel), conversions, cell_macs * sram_bytes


@inlined
def waits_for_converters(machine: Record, kernel: Record, m: int, k: int, n: int) -> bool:
    m, n = m * kernel.passes[INPUT], n * kernel.passes[WEIGHT]
    multiplying = array_cycles(machine, 1, m, kept_terms(kernel, k), n, False, 1.0)
    return _conversion_cycles(machine, kernel, 1, m, k, n) > multiplying


@inlined
def epilogue_cycles(machine: Record, kernel: Record, elements: int) -> float:
    """Of the fused elementwise ops on the results of an output tile, or on attention's scores."""
    cycles = vector_cycles(machine, elements, kernel.simple_ops, kernel.special_ops)
    return max(cycles, port_cycles(machine, elements * kernel.lane_bytes))


@inlined
def score_cycles(machine: Record, kernel: Record, heads: int, queries: int, keys: int) -> float:
    """Of attention's first product: queries by keys."""
    return _product_cycles(machine, kernel, heads, queries, kernel.row_elements, keys)


@inlined
def weigh_cycles(machine: Record, kernel: Record, heads: int, queries: int, keys: int) -> float:
    """Of its second: probabilities by values. A value is never cut across tiles."""
    return _product_cycles(machine, kernel, heads, queries, keys, kernel.size[CHANNEL])


@inlined
def softmax_cycles(machine: Record, kernel: Record, queries: int, keys: int) -> float:
    """A tile's share of an online softmax. With more keys to come, the sums so far are rescaled too."""
    cycles = epilogue_cycles(machine, kernel, queries * keys)
    cycles += queries * keys * machine.attention_score_cycles / machine.lanes
    return cycles + normalize_cycles(machine, kernel, queries) if keys < kernel.size[REDUCTION] else cycles


@inlined
def normalize_cycles(machine: Record, kernel: Record, queries: int) -> float:
    return vector_cycles(machine, queries * kernel.size[CHANNEL], 1.0, 0.0)


@inlined
def merge_cycles(machine: Record, kernel: Record, results: int) -> float:
    """Of adding another core's partial sums. Attention first brings both to the same maximum."""
    if kernel.kind != ATTENTION:
        return with_start(machine, vector_cycles(machine, results, 1.0, 0.0))
    statistics = vector_cycles(machine, results // kernel.size[CHANNEL], 5.0, 2.0)
    return with_start(machine, statistics + vector_cycles(machine, results, 2.0, 0.0))


# What a core reads and writes of resident tensors. They have no buffers, so each step reads its tiles anew.


@inlined
def resident_operand_bytes(kernel: Record, inputs: int, weights: int) -> float:
    each = kernel.resident_bytes_each
    if kernel.kind == STREAM:  # A tile needs no more of its broadcast inputs than it has elements.
        return inputs * each[INPUT] + min(each[WEIGHT], inputs * kernel.lane_bytes)
    return inputs * each[INPUT] + weights * each[WEIGHT]


@inlined
def resident_side_bytes(kernel: Record, channels: int, elements: int) -> float:
    """Of an epilogue's other inputs, or of attention's masks."""
    return channels * kernel.resident_bytes_each[PER_CHANNEL] + elements * kernel.resident_bytes_each[ELEMENTWISE_INPUT]


@inlined
def resident_result_bytes(kernel: Record, elements: int) -> float:
    return elements * kernel.resident_bytes_each[OUTPUT]


@inlined
def stream_bytes(kernel: Record, mapping: Record, elements: int) -> tuple[int, int]:
    """What a stream's tile loads of its INPUT and its WEIGHT."""
    # A row that does not fit is read once for its statistics and once more for its results.
    passes = 2 if mapping.tile[WIDTH] < kernel.row_elements else 1
    broadcast = kernel.dram_bytes_each[WEIGHT] if mapping.keeps[WEIGHT] else elements * kernel.expanded_bytes
    return int(np.ceil(passes * elements * kernel.dram_bytes_each[INPUT])), int(np.ceil(broadcast))


@inlined
def _product_cycles(machine: Record, kernel: Record, products: int, m: int, k: int, n: int) -> float:
    m, n = m * kernel.passes[INPUT], n * kernel.passes[WEIGHT]
    cycles = array_cycles(machine, products, m, kept_terms(kernel, k), n, kernel.packs, _step_cycles(machine, kernel))
    return with_start(machine, max(cycles, _feeding_cycles(machine, kernel, products, m, k, n)))


@inlined
def _least_product_cycles(machine: Record, kernel: Record, products: int, m: int, k: int, n: int) -> float:
    """Cutting a product only feeds its values more often, so the uncut one's feeding is a bound."""
    m, n = m * kernel.passes[INPUT], n * kernel.passes[WEIGHT]
    cycles = least_array_cycles(
        machine, products, m, kept_terms(kernel, k), n, kernel.packs, _step_cycles(machine, kernel)
    )
    return max(cycles, _feeding_cycles(machine, kernel, products, m, k, n))


@inlined
def _filling(machine: Record, size: int) -> int:
    """A size of at least that, which fills the array whichever way it lies, and streams for long."""
    return machine.rows * machine.cols * max(MANY_BLOCKS, size // (machine.rows * machine.cols) + 1)


@inlined
def _step_cycles(machine: Record, kernel: Record) -> float:
    return machine.strided_slowdown if kernel.stride[1] > 1 else 1.0


@inlined
def _feeding_cycles(machine: Record, kernel: Record, products: int, m: int, k: int, n: int) -> float:
    """Of the operands' way to the arrays: through the SRAM's port, and through the converters."""
    cycles = _conversion_cycles(machine, kernel, products, m, k, n)
    if machine.sram_cycles_per_byte == 0:
        return cycles
    bytes_per_mac = fed_per_mac(machine, m, n, kernel.fed_bytes[INPUT], kernel.fed_bytes[WEIGHT])
    return max(cycles, port_cycles(machine, float(products) * m * k * n * bytes_per_mac))


@inlined
def _bytes_on_vector(kernel: Record) -> float:
    """For each result of a kernel that runs there whole. A sliding window keeps its other inputs in registers."""
    return kernel.lane_bytes + (kernel.element_bytes[INPUT] if kernel.kind == MATRIX else 0.0)


@inlined
def _conversion_cycles(machine: Record, kernel: Record, products: int, m: int, k: int, n: int) -> float:
    if kernel.conversion_ops[INPUT] + kernel.conversion_ops[WEIGHT] == 0:
        return 0.0
    return least_vector_cycles(machine, float(products) * m * k * n, _conversions_per_mac(machine, kernel, m, n), 0.0)


@inlined
def _conversions_per_mac(machine: Record, kernel: Record, m: int, n: int) -> float:
    return fed_per_mac(machine, m, n, kernel.conversion_ops[INPUT], kernel.conversion_ops[WEIGHT])


@inlined
def _as_products(machine: Record, kernel: Record, groups: int, reduction: int) -> tuple[int, int]:
    """How many products, and their k. A window's taps either lengthen one product's sum, or are a product each."""
    if kernel.packs or machine.holds_sums:
        return groups, reduction * taps_of(kernel)
    return groups * taps_of(kernel), reduction
