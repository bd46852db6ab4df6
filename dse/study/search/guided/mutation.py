"""From good designs to others like them."""

import numpy as np

from dse.designs import Designs

FILLED_SHARE = 0.5


def mutate(designs: Designs, parents: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each parent, a design that differs from it in a few axes. It may be over the budget."""
    changes = random.uniform(1, 4, (len(parents), 1)) / (designs.lengths > 1).sum().clip(1)
    moved = np.where(designs.ordered, _stepped(designs, parents, random), designs.at_random(len(parents), random))
    rows = np.where(random.random(parents.shape) < changes, moved, parents)
    filled = random.random(len(rows)) < FILLED_SHARE
    rows[filled] = _at_the_budget(designs, rows[filled], random)
    return rows


def _stepped(designs: Designs, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Steps of every size, but mostly short ones."""
    reach = random.random((len(rows), 1)) * np.sqrt(random.random(rows.shape))
    steps = np.rint((designs.lengths / 2) ** reach).astype(np.int64).clip(1) * random.choice((-1, 1), rows.shape)
    return (rows + steps).clip(0, designs.lengths - 1)


def _at_the_budget(designs: Designs, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Each design with one axis set to the most that the budget allows, as the fastest designs use it all."""
    axes = np.flatnonzero(designs.ordered & designs.takes_area)
    if not designs.ceilings or not len(axes):
        return rows
    chosen = random.choice(axes, len(rows))
    rows[np.arange(len(rows)), chosen] = designs.last_that_fits(rows, chosen, designs.is_under_ceilings)
    return rows
