"""The designs as the planner sees them: one that fits also has room for the models."""

from functools import cached_property

import numpy as np

from dse.designs import MOST_LISTED, Breach, Designs
from dse.experiment import Experiment


class Space(Designs):
    """A small space is checked once as a whole, since checking a few designs takes as long as checking thousands."""

    def __init__(self, experiment: Experiment, shortfall: Breach) -> None:
        super().__init__(experiment)
        self.shortfall, self.is_small = shortfall, self.size <= MOST_LISTED

    def fits(self, rows: np.ndarray) -> np.ndarray:
        return self._fitting[rows @ self._steps] if self.is_small else super().fits(rows)

    def is_under_ceilings(self, rows: np.ndarray) -> np.ndarray:
        return self._under_ceilings[rows @ self._steps] if self.is_small else super().is_under_ceilings(rows)

    def within_budget(self, random: np.random.Generator) -> np.ndarray:
        return self.everything()[self._fitting] if self.is_small else super().within_budget(random)

    @cached_property
    def _steps(self) -> np.ndarray:
        """How far one step along each axis moves a design in `everything`."""
        return self.size // np.cumprod(self.lengths)

    @cached_property
    def _fitting(self) -> np.ndarray:
        return super().fits(self.everything())

    @cached_property
    def _under_ceilings(self) -> np.ndarray:
        return super().is_under_ceilings(self.everything())
