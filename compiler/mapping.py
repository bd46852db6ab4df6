"""A mapping: tile sizes, loop order and what stays in SRAM while the loops turn."""

import numpy as np

from compiler.kernel import (
    ATTENTION,
    AXES,
    AXIS_COUNT,
    BATCH,
    CHANNEL,
    DEPTH,
    GROUP,
    HEIGHT,
    INPUT,
    PART_COUNT,
    PER_CHANNEL,
    STREAM,
    WEIGHT,
    WIDTH,
)
from simulator.jit import Record, inlined
from simulator.machine import ceil_div
from simulator.systolic_array import OUTPUT_STATIONARY, array_cycles, product_latency_cycles
from simulator.vector_unit import vector_cycles

# Outermost loop first. The last order leaves an output tile before its sum is whole, so partial sums go to DRAM.
LOOP_ORDERS = (
    (GROUP, BATCH, HEIGHT, WIDTH, CHANNEL, DEPTH),
    (GROUP, CHANNEL, BATCH, HEIGHT, WIDTH, DEPTH),
    (GROUP, CHANNEL, DEPTH, BATCH, HEIGHT, WIDTH),
)
POSITIONS_OUTER, CHANNELS_OUTER, SPILLING = range(len(LOOP_ORDERS))

KEPT_PARTS = PER_CHANNEL + 1

MAPPING = np.dtype(
    [
        ("tile", "i8", AXIS_COUNT),
        ("split", "i8", AXIS_COUNT),  # Cores that take neighbouring tiles of each axis.
        ("order", "i8"),  # An index into LOOP_ORDERS.
        # Each part of SRAM is a ring of equal slots; the parts lie one after another.
        ("slot_bytes", "i8", PART_COUNT),
        ("slots", "i8", PART_COUNT),
        ("footprint_bytes", "i8"),
        ("estimate", "f8"),
        ("keeps", "u1", KEPT_PARTS),  # Loaded in the first turn of the loops that do not change it, and then reused.
        ("staged", "u1", KEPT_PARTS),  # Kept, and loaded whole before the first step.
        ("on_vector", "?"),
    ],
    align=True,
)

# Mappings are ranked by cycles plus this share of the time on the DRAM bus. Of two that are as fast, the one that
# moves less then wins: it takes less energy, and leaves more room for prefetching.
TRAFFIC_WEIGHT = 0.01


@inlined
def compute_cycles(
    machine: Record, kernel: Record, on_vector: bool, groups: int, positions: int, channels: int, depth: int
) -> float:
    """For one step of the loop nest. On the vector unit this includes the fused ops."""
    taps = kernel.window[0] * kernel.window[1]
    if on_vector:
        elements = groups * positions * channels
        reduced = 0 if kernel.kind == STREAM else depth * taps
        cycles = vector_cycles(machine, elements, reduced + kernel.simple_ops, kernel.special_ops)
        if kernel.may_use_array:  # The chip's peak rate of multiply-accumulates is that of its arrays.
            cycles = max(cycles, elements * reduced / (machine.rows * machine.cols * machine.arrays))
        return cycles
    if kernel.kind == ATTENTION:
        scoring = array_cycles(machine, groups, positions, kernel.row_elements, depth, False)
        return scoring + array_cycles(machine, groups, positions, depth, channels, False)
    if kernel.packs or machine.dataflow == OUTPUT_STATIONARY:
        depth, taps = depth * taps, 1
    return array_cycles(machine, groups * taps, positions, depth, channels, kernel.packs)


@inlined
def compute_latency_cycles(machine: Record, kernel: Record, positions: int, channels: int, depth: int) -> float:
    """Of a matrix kernel's step on the arrays."""
    return product_latency_cycles(machine, positions, depth * kernel.window[0] * kernel.window[1], channels)


@inlined
def softmax_cycles(machine: Record, kernel: Record, queries: int, keys: int) -> float:
    """A tile's share of an online softmax. With more keys to come, the sums so far are rescaled too."""
    cycles = vector_cycles(machine, queries * keys, kernel.simple_ops, kernel.special_ops)
    return cycles + normalize_cycles(machine, kernel, queries) if keys < kernel.size[DEPTH] else cycles


@inlined
def normalize_cycles(machine: Record, kernel: Record, queries: int) -> float:
    return vector_cycles(machine, queries * kernel.size[CHANNEL], 1.0, 0.0)


@inlined
def stream_bytes(kernel: Record, mapping: Record, elements: int) -> tuple[int, int]:
    """What a stream's tile loads of its INPUT and its WEIGHT."""
    # A row that does not fit is read once for its statistics and once more for its results.
    passes = 2 if mapping.tile[WIDTH] < kernel.row_elements else 1
    broadcast = kernel.dram_bytes[WEIGHT] if mapping.keeps[WEIGHT] else elements * kernel.expanded_bytes
    return int(np.ceil(passes * elements * kernel.dram_bytes[INPUT])), int(np.ceil(broadcast))


@inlined
def trips(kernel: Record, mapping: Record, axis: int) -> int:
    """Turns of an axis's loop on one core."""
    return ceil_div(kernel.size[axis], mapping.tile[axis] * mapping.split[axis])


def describe_mapping(kernel: Record, mapping: Record) -> str:
    """Such as "array; channel 64/256 > height 7/14; keeps weight": the loops, outermost first, as tile/size."""
    loops = [
        f"{AXES[axis]} {mapping['tile'][axis]}/{kernel['size'][axis]}"
        + (f" on {mapping['split'][axis]} cores" if mapping["split"][axis] > 1 else "")
        for axis in LOOP_ORDERS[mapping["order"]]
        if mapping["tile"][axis] < kernel["size"][axis]
    ]
    kept = [
        name
        for part, name in ((INPUT, "input"), (WEIGHT, "weight"))
        if mapping["keeps"][part] and mapping["slot_bytes"][part]
    ]
    words = ["vector" if mapping["on_vector"] else "array", " > ".join(loops) or "one tile"]
    if kept and loops:
        words.append(f"keeps {' and '.join(kept)}")
    if mapping["order"] == SPILLING:
        words.append("spills sums")
    return "; ".join(words)
