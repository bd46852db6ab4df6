"""The mappings with the best estimates so far, best first. The last row is the candidate being worked on."""

import numpy as np

from compiler.loop_nest.kernel import AXIS_COUNT, BATCH, CHANNEL, DEPTH, GROUP, HEIGHT, PART_COUNT, WIDTH
from compiler.loop_nest.mapping import CHANNELS_OUTER, KEPT_PARTS
from simulator.support.jit import inlined, internal
from simulator.support.records import Record, record_type

SEARCH = record_type(
    [
        ("margin", "f8"),  # How far behind the best estimate a mapping is still worth simulating, as a factor.
        ("slack_cycles", "f8"),  # And on top of that, as the estimate of a short kernel can be a round trip out.
        ("most_commands", "f8"),  # Once this many are simulated, only a mapping that promises to win is.
        ("budget_bytes", "i8"),
        ("count", "i8"),
        ("cutoff", "f8"),  # An estimate must be below this to enter.
        ("position_split", "i8"),
        ("packing_gain", "f8"),  # Below 1 where a part of the depth lets more groups share the array than the whole.
    ]
)


@inlined
def candidate_of(shortlist: np.ndarray) -> Record:
    return shortlist[len(shortlist) - 1]


@inlined
def clear_candidate(candidate: Record, on_vector: bool) -> None:
    candidate.on_vector = on_vector
    candidate.order = CHANNELS_OUTER
    for part in range(PART_COUNT):
        candidate.slots[part] = candidate.slot_bytes[part] = 0
    for part in range(KEPT_PARTS):
        candidate.keeps[part] = candidate.staged[part] = False


@inlined
def reserve(candidate: Record, part: int, slots: int, slot_bytes: int) -> int:
    candidate.slots[part] = slots
    candidate.slot_bytes[part] = slot_bytes
    return slots * slot_bytes


@internal
def enter(
    machine: Record,
    search: Record,
    shortlist: np.ndarray,
    estimate: float,
    positions: Record,
    channels: Record,
    depth: int,
) -> None:
    """Completes the candidate with its cuts, and lists it. Its estimate must be below the cutoff."""
    candidate, capacity = candidate_of(shortlist), len(shortlist) - 1
    candidate.estimate = estimate
    candidate.tile[GROUP], candidate.tile[CHANNEL], candidate.tile[DEPTH] = channels.outer, channels.inner, depth
    candidate.tile[BATCH], candidate.tile[HEIGHT], candidate.tile[WIDTH] = (
        positions.outer,
        positions.middle,
        positions.inner,
    )
    for axis in range(AXIS_COUNT):
        candidate.split[axis] = 1
    candidate.split[positions.split_axis] = search.position_split
    candidate.split[channels.split_axis] = machine.cores // search.position_split
    candidate.footprint_bytes = 0
    for part in range(PART_COUNT):
        candidate.footprint_bytes += candidate.slots[part] * candidate.slot_bytes[part]

    search.count = min(search.count + 1, capacity)
    place = search.count - 1
    while place > 0 and shortlist[place - 1].estimate > estimate:
        shortlist[place] = shortlist[place - 1]
        place -= 1
    shortlist[place] = candidate
    search.cutoff = shortlist[0].estimate * search.margin + search.slack_cycles
    if search.count == capacity:
        search.cutoff = min(search.cutoff, shortlist[capacity - 1].estimate)
