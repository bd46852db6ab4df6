"""The mappings with the best estimates so far, best first. The last row is the candidate being worked on."""

import numpy as np

from compiler.loop_nest.kernel import (
    AXIS_COUNT,
    BATCH,
    CHANNEL,
    GROUP,
    HEIGHT,
    INPUT,
    REDUCTION,
    SLOT_COUNT,
    WEIGHT,
    WIDTH,
)
from compiler.loop_nest.mapping import CHANNELS_OUTER, KEPT_SLOT_COUNT
from compiler.mapper.tile_bounds import TOTALS
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type

ROUNDING = 1e-12  # Of estimates that are equal but for the order of their sums.
LONG_KERNEL_TRIPS = 150  # Beside so many round trips, an error of one no longer matters.
# The most by which an estimate is too high: round trips and a share of itself, up to a number of round trips.
ERROR_TRIPS, ERROR_SHARE, MOST_ERROR_TRIPS = 1.5, 0.04, 4

SEARCH = record_type(
    [
        ("is_exhaustive", "?"),
        ("most_commands", "f8"),  # Once this many are simulated, only a mapping that promises to win is.
        ("model_cycles", "f8"),
        # Of the kernel being mapped.
        ("shape", "i8"),
        ("budget_bytes", "i8"),
        ("input_budget_bytes", "i8"),  # The parts of it that the INPUT's and the WEIGHT's rings may take.
        ("weight_budget_bytes", "i8"),
        ("loads_inputs", "?"),  # These two are of the whole kernel, with what is staged.
        ("loads_weights", "?"),
        ("share_of_model", "f8"),
        ("is_staged", "?"),  # Some operands are, and the estimates take them for resident.
        ("round_trip_cycles", "f8"),
        ("enough_cycles", "f8"),  # No estimate takes a mapping to be faster than this.
        ("least_cost", "f8"),  # Nor to cost less than this.
        # Of the present pass.
        ("is_second_pass", "?"),
        ("count", "i8"),
        ("cutoff", "f8"),  # An estimate must be below this to enter.
        # Of the present unit and split.
        ("position_split", "i8"),  # Cores that share the positions.
        ("reduction_split", "i8"),  # Those that share each sum. The others share the channels.
        ("packing_factor", "f8"),  # Below 1 where tiling the reduction lets more groups share the array.
        ("position_factor", "f8"),  # The same for tiling the positions.
        ("totals", TOTALS),
    ],
    align=True,
)


@inlined
def candidate_of(shortlist: np.ndarray) -> Record:
    return shortlist[len(shortlist) - 1]


@inlined
def clear_candidate(candidate: Record, on_vector: bool) -> None:
    candidate.on_vector, candidate.shares, candidate.is_timed = on_vector, False, False
    candidate.order = CHANNELS_OUTER
    for slot in range(SLOT_COUNT):
        candidate.buffer_count[slot] = candidate.buffer_bytes[slot] = 0
    for slot in range(KEPT_SLOT_COUNT):
        candidate.keeps[slot] = candidate.staged[slot] = False


@inlined
def reserve(candidate: Record, slot: int, buffer_count: int, buffer_bytes: int) -> int:
    """Gives an operand slot its ring of buffers, and returns the ring's size."""
    candidate.buffer_count[slot] = buffer_count
    candidate.buffer_bytes[slot] = buffer_bytes
    return buffer_count * buffer_bytes


@inlined
def ring_bytes(candidate: Record, slot: int) -> int:
    return candidate.buffer_count[slot] * candidate.buffer_bytes[slot]


@inlined
def operands_fit(candidate: Record, input_budget_bytes: int, weight_budget_bytes: int) -> bool:
    return ring_bytes(candidate, INPUT) <= input_budget_bytes and ring_bytes(candidate, WEIGHT) <= weight_budget_bytes


@inlined
def is_full(search: Record, shortlist: np.ndarray) -> bool:
    return search.count == len(shortlist) - 1


@inlined
def doubt(search: Record, cost: float) -> float:
    """How far behind the best estimate another is still worth simulating.

    A short kernel's is often a round trip out. Larger errors are rare, and count by the kernel's share of the model.
    """
    trip = search.round_trip_cycles
    if search.is_staged:  # The estimates then say less.
        return ERROR_TRIPS * trip + ERROR_SHARE * cost
    most_error = min(ERROR_TRIPS * trip + ERROR_SHARE * cost, MOST_ERROR_TRIPS * trip)
    cycles = max(0.0, trip - cost / LONG_KERNEL_TRIPS) + search.share_of_model * most_error
    return max(0.0, min(cycles, cost - search.least_cost))


@internal
def enter(
    machine: Record,
    search: Record,
    shortlist: np.ndarray,
    estimate: float,
    positions: Record,
    channels: Record,
    reduction: int,
) -> None:
    """Lists the candidate, with its tile sizes. Its estimate must be below the cutoff."""
    place = search.count
    while place > 0 and shortlist[place - 1].estimate > estimate * (1 + ROUNDING):
        place -= 1
    if not (search.is_exhaustive or search.is_staged) and _is_repeat(shortlist, place, estimate):
        return
    if place == 0 and not (search.is_second_pass or search.is_exhaustive):
        search.cutoff = min(search.cutoff, estimate + doubt(search, estimate))
        while search.count > 0 and shortlist[search.count - 1].estimate > search.cutoff:
            search.count -= 1
    if not is_full(search, shortlist):
        search.count += 1
    for later in range(search.count - 1, place, -1):
        shortlist[later] = shortlist[later - 1]
    shortlist[place] = candidate_of(shortlist)
    _complete(machine, search, positions, channels, reduction, shortlist[place])
    shortlist[place].estimate = estimate
    if is_full(search, shortlist):
        search.cutoff = min(search.cutoff, shortlist[search.count - 1].estimate)


@inlined
def _is_repeat(shortlist: np.ndarray, place: int, estimate: float) -> bool:
    """Mappings with one estimate, unit and order mostly take one time too, and would crowd the others out."""
    candidate = candidate_of(shortlist)
    for earlier in range(place - 1, -1, -1):
        listed = shortlist[earlier]
        if listed.estimate < estimate * (1 - ROUNDING):
            break
        if listed.on_vector == candidate.on_vector and listed.order == candidate.order:
            return True
    return False


@inlined
def _complete(
    machine: Record, search: Record, positions: Record, channels: Record, reduction: int, mapping: Record
) -> None:
    mapping.tile[BATCH], mapping.tile[HEIGHT] = positions.outer, positions.middle
    mapping.tile[WIDTH], mapping.tile[REDUCTION] = positions.inner, reduction
    mapping.tile[GROUP], mapping.tile[CHANNEL] = channels.outer, channels.inner
    for axis in range(AXIS_COUNT):
        mapping.split[axis] = 1
    mapping.split[positions.split_axis] = search.position_split
    mapping.split[channels.split_axis] = machine.cores // (search.position_split * search.reduction_split)
    mapping.split[REDUCTION] = search.reduction_split
    footprint_bytes = 0
    for slot in range(SLOT_COUNT):
        footprint_bytes += ring_bytes(mapping, slot)
    mapping.footprint_bytes = footprint_bytes
