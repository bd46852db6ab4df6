"""A mapping: tile sizes, loop order and what stays in SRAM from one iteration to the next."""

from compiler.loop_nest.kernel import (
    AXES,
    AXIS_COUNT,
    BATCH,
    CHANNEL,
    GROUP,
    HEIGHT,
    HOST_TRIP,
    INPUT,
    PER_CHANNEL,
    REDUCTION,
    SLOT_COUNT,
    WEIGHT,
    WIDTH,
)
from simulator.support.arithmetic import ceil_div
from simulator.support.jit import inlined
from simulator.support.records import Record, record_type

# Outermost loop first. The last order leaves an output tile before its sum is whole, so partial sums go to DRAM.
LOOP_ORDERS = (
    (GROUP, BATCH, HEIGHT, WIDTH, CHANNEL, REDUCTION),
    (GROUP, CHANNEL, BATCH, HEIGHT, WIDTH, REDUCTION),
    (GROUP, CHANNEL, REDUCTION, BATCH, HEIGHT, WIDTH),
)
POSITIONS_OUTER, CHANNELS_OUTER, SPILLING = range(len(LOOP_ORDERS))

KEPT_SLOT_COUNT = PER_CHANNEL + 1

MAPPING = record_type(
    [
        ("tile", "i8", AXIS_COUNT),
        ("split", "i8", AXIS_COUNT),  # Cores that take neighbouring tiles of each axis.
        ("active_cores", "f8"),  # Those that have a tile, as a mean over the steps.
        ("order", "i8"),  # An index into LOOP_ORDERS.
        # Each operand slot has a ring of equal tile buffers. The rings lie one after another in SRAM. A slot
        # that has a size and no buffers lies in the ACCUMULATOR's.
        ("buffer_bytes", "i8", SLOT_COUNT),
        ("buffer_count", "i8", SLOT_COUNT),
        ("footprint_bytes", "i8"),
        ("estimate", "f8"),
        # Loaded in the first iteration of the loops that do not change it, and then reused.
        ("keeps", "u1", KEPT_SLOT_COUNT),
        ("staged", "u1", KEPT_SLOT_COUNT),  # Kept, and loaded whole before the first step.
        ("on_vector", "?"),
        ("shares", "?"),  # One core loads a tile that several need, and forwards it to the others.
        ("is_timed", "?"),  # In the shortlist: the engine has had it.
    ],
    align=True,
)

# Mappings are ranked by cycles plus this share of the time on the DRAM bus. Of two that are as fast, the one that
# moves less then wins: it takes less energy, and leaves more room for prefetching.
TRAFFIC_WEIGHT = 0.01


@inlined
def trips(kernel: Record, mapping: Record, axis: int) -> int:
    """The trip count of an axis's loop on one core."""
    return ceil_div(kernel.size[axis], mapping.tile[axis] * mapping.split[axis])


@inlined
def splits_sums(mapping: Record) -> bool:
    return mapping.split[REDUCTION] > 1


@inlined
def skips_tiles(kernel: Record, mapping: Record) -> bool:
    """Cores that split the keys take them all, so that each has a share of every sum."""
    return kernel.skips and not splits_sums(mapping)


@inlined
def lies_in_accumulators(mapping: Record, slot: int) -> bool:
    return mapping.buffer_count[slot] == 0 and mapping.buffer_bytes[slot] > 0


def describe_mapping(kernel: Record, mapping: Record) -> str:
    """Such as "array; channel 64/256 > height 7/14; keeps weight": the loops, outermost first, as tile/size."""
    if kernel["kind"] == HOST_TRIP:
        return f"links, {kernel['peers']} chips" if kernel["peers"] else "host"
    loops = [
        f"{AXES[axis]} {mapping['tile'][axis]}/{kernel['size'][axis]}"
        + (f" on {mapping['split'][axis]} cores" if mapping["split"][axis] > 1 else "")
        for axis in LOOP_ORDERS[mapping["order"]]
        if mapping["tile"][axis] < kernel["size"][axis]
    ]
    kept = [
        name
        for slot, name in ((INPUT, "input"), (WEIGHT, "weight"))
        if mapping["keeps"][slot] and mapping["buffer_bytes"][slot]
    ]
    words = ["vector" if mapping["on_vector"] else "array", " > ".join(loops) or "one tile"]
    if kept and loops:
        words.append(f"keeps {' and '.join(kept)}")
    if mapping["order"] == SPILLING:
        words.append("spills sums")
    if mapping["shares"]:
        words.append("shares loads")
    if kernel["skips"] and mapping["split"][REDUCTION] == 1 and mapping["tile"][REDUCTION] < kernel["size"][REDUCTION]:
        words.append("skips masked tiles")
    return "; ".join(words)
