"""Among equal latencies the smaller design wins, so the best design is tried with less of what it leaves idle."""

import numpy as np

from dse.designs import Designs
from dse.study.search.guided.goals import AREA, Goals
from dse.study.search.guided.history import History
from dse.study.search.guided.pool import Pool

MOST_STEPS = 32  # Of one axis, in its whole length and again in the part just below the best design.
SAME_BOUND = 1e-3
SETTLED_TRIALS = 16


def trimmed(history: History, goals: Goals, designs: Designs, pool: Pool, seen: set[int]) -> np.ndarray:
    """Untried designs, the smallest first: the best with one axis cut back, but not so far that the roofline notices.

    An axis is first cut back all the way. If that was tried, it was slower, and the gap is halved instead. Once
    the best design has stood for a while, any cut is tried whose lower bound is not above that design's latency.
    """
    [index] = history.front
    best, settled = history.rows[index], len(history.rows) - index > SETTLED_TRIALS
    axes = np.flatnonzero(designs.ordered & designs.takes_area).tolist()
    lines = [_steps_below(best, axis, designs) for axis in axes]
    rows = np.vstack([best, *lines])
    values = pool.priors(rows).values
    bounds, areas_mm2 = goals.objectives[0].at(values), values[AREA]
    most = max(bounds[0] + SAME_BOUND, history.objectives(history.front).item() if settled else -np.inf)
    as_fast = (bounds <= most) & (areas_mm2 < areas_mm2[0]) & designs.fits(rows)
    tried = np.array([number in seen for number in designs.ids(rows).tolist()])
    offers = []
    for indices in np.split(np.arange(len(rows)), np.cumsum([1, *map(len, lines)]))[1:]:
        indices = indices[as_fast[indices]]
        if len(indices) and not tried[indices[0]]:
            offers.append(indices[0])
        elif len(indices) and len(gap := indices[indices > indices[tried[indices]][-1]]):
            offers.append(gap[len(gap) // 2])
    return rows[sorted(offers, key=lambda offer: areas_mm2[offer])]


def _steps_below(best: np.ndarray, axis: int, designs: Designs) -> np.ndarray:
    stride = 1 + designs.lengths[axis] // MOST_STEPS
    steps = np.union1d(np.arange(0, best[axis], stride), np.arange(max(best[axis] - MOST_STEPS, 0), best[axis]))
    rows = np.tile(best, (len(steps), 1))
    rows[:, axis] = steps
    return rows
