"""Among equal latencies the smaller design wins, so the best design is tried with less of what it leaves idle."""

import numpy as np

from dse.study.guided.designs import Designs
from dse.study.guided.priors import PriorModel

MOST_STEPS = 32  # Of one axis.
SAME_FLOOR = 1e-3


def trimmed(best: np.ndarray, metric: str, designs: Designs, model: PriorModel, seen: set[int]) -> np.ndarray:
    """At most one untried design: `best` with one axis cut back, but not so far that the roofline notices.

    An axis is first cut back all the way. If that was tried, it was slower, and the gap is halved instead.
    """
    lines = []
    for axis in np.flatnonzero(designs.ordered):
        line = designs.along(best, axis, best[axis])
        tried = [index for index, number in enumerate(designs.ids(line).tolist()) if number in seen]
        line = line[tried[-1] + 1 :] if tried else line
        lines.append((line[:: 1 + len(line) // MOST_STEPS], bool(tried)))
    rows = np.vstack([best, *(line for line, _ in lines)])
    logs = model.of(rows, [metric]).logs
    as_fast = (logs[metric] <= logs[metric][0] + SAME_FLOOR) & (logs["area_mm2"] < logs["area_mm2"][0])
    offers, start = [], 1
    for line, halve in lines:
        if len(places := start + np.flatnonzero(as_fast[start : start + len(line)])):
            offers.append(places[len(places) // 2 if halve else 0])
        start += len(line)
    return rows[sorted(offers, key=lambda place: logs["area_mm2"][place])[:1]]
