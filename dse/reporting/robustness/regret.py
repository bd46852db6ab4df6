"""Which design wins at each price, and which is safest at all of them.

    regret(d, s) = max over the feasible designs e of min over the objectives i of (dᵢ − eᵢ) / |eᵢ|

With one objective that is the share by which d is worse than the best design at the prices s. With several, it is
the most by which a design beats d in all of them at once, which is 0 on the front. It is infinite if d is infeasible.
"""

from typing import NamedTuple

import numpy as np

from dse.reporting.robustness.pricing import Answers
from dse.study.objectives import knee
from dse.study.search.guided.fronts import non_dominated

ROUNDING = 1e-12
TINY = 1e-300


class Verdict(NamedTuple):
    """Designs are indices, and -1 is none."""

    subject: int  # The recommended design, or else the one that beats it at the nominal prices.
    safest: int
    winners: list[int]  # By scenario: what the study's own rule would choose.
    rivals: list[int]  # By scenario: the subject where it holds, and else the design to build instead.
    fronts: list[np.ndarray]
    regrets: np.ndarray  # [scenario, design]. 0 where no design is feasible, as none could have done better.


def verdict_of(answers: Answers, recommended: int) -> Verdict:
    fronts = [_front(answers, scenario) for scenario in range(len(answers.scores))]
    winners = [_winner(answers, scenario, front) for scenario, front in enumerate(fronts)]
    regrets = np.zeros(answers.is_met.shape)
    for scenario, front in enumerate(fronts):
        if len(front):
            shortfalls = shortfall(answers.scores[scenario], answers.scores[scenario, front])
            regrets[scenario] = np.where(answers.is_met[scenario], shortfalls * (shortfalls > ROUNDING), np.inf)

    def rival(scenario: int, design: int) -> int:
        front, scores = fronts[scenario], answers.scores[scenario]
        if design < 0 or not answers.is_met[scenario, design]:
            return winners[scenario]
        if not regrets[scenario, design]:
            return design
        return int(front[_relative(scores[design], scores[front]).min(axis=1).argmax()])

    subject = rival(0, recommended)
    rivals = [rival(scenario, subject) for scenario in range(len(fronts))]
    return Verdict(subject, _safest(answers, regrets, subject), winners, rivals, fronts, regrets)


def shortfall(scores: np.ndarray, front: np.ndarray) -> np.ndarray:
    """For each design, the most by which one of `front` is better in every objective; negative if none is."""
    worst, by_objective = np.full(len(scores), -np.inf), np.ascontiguousarray(scores.T)
    with np.errstate(invalid="ignore", over="ignore"):  # As `_relative`, which is slow for a front of hundreds.
        for rival in front[:, :, None]:
            shares = (by_objective - rival) / np.maximum(np.abs(rival), TINY)
            np.maximum(worst, np.fmin.reduce(shares), out=worst)
    return np.nan_to_num(worst, nan=np.inf, posinf=1e300) if len(front) else worst


def risk(regrets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each design, the scenarios in which it is infeasible, counted, and its worst regret in the others."""
    return np.isinf(regrets).sum(axis=0), np.where(np.isinf(regrets), 0, regrets).max(axis=0, initial=0)


def _relative(scores: np.ndarray, others: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        return np.nan_to_num((scores - others) / np.maximum(np.abs(others), TINY), nan=np.inf, posinf=1e300)


def _front(answers: Answers, scenario: int) -> np.ndarray:
    """Of designs with equal objectives it has the one that a study's ranking puts first."""
    feasible = np.flatnonzero(answers.is_met[scenario])
    keys = np.hstack([answers.scores[scenario, feasible], answers.tie_breakers[scenario, feasible]])
    ranking = feasible[np.lexsort(keys.T[::-1])]
    return ranking[np.sort(non_dominated(answers.scores[scenario, ranking]))]


def _winner(answers: Answers, scenario: int, front: np.ndarray) -> int:
    by_size = front[np.argsort(answers.tie_breakers[scenario, front, 0], kind="stable")]
    return int(by_size[knee(answers.scores[scenario, by_size].tolist())]) if len(front) else -1


def _safest(answers: Answers, regrets: np.ndarray, subject: int) -> int:
    """Among equals the subject, then the design that gives up least against it, and then the smaller."""
    if subject < 0:
        return -1
    failures, worst = risk(regrets)
    given_up = _relative(answers.scores[0], answers.scores[0, subject]).max(axis=1)
    is_other = np.arange(len(worst)) != subject
    order = np.lexsort([*answers.tie_breakers[0].T[::-1], given_up, is_other, worst.round(12), failures])
    return int(order[answers.is_met[0, order]][0])
