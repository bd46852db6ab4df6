"""How much better than the trials any untried design could be: branch and bound over boxes of designs."""

from typing import Literal, NamedTuple

# Why nothing is proved: an objective has no bound; the space has more choices than the work allowed can bound; today's
# bounds are not those of the code that made the trials; or working them out failed.
Obstacle = Literal["no bound", "choices", "other code", "error"]


class Proof(NamedTuple):
    gap: float | None = None  # No design of the space is better than the trials by more than this share.
    none_is_feasible: bool = False  # In the whole space.
    obstacle: Obstacle | None = None

    def reaches(self, goal: float | None) -> bool:
        return goal is not None and (self.none_is_feasible or (self.gap is not None and self.gap <= goal))
