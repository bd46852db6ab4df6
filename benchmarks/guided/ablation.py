"""What each part of `auto` adds: the trials needed to come within 1% when that part is replaced or left out.

Run it as `python -m benchmarks.guided.ablation [SPACE ...]`. Each cell is the mean over the seeds, and a run that is
stopped short of the mark counts with the trials that it had.
"""

import argparse
import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from unittest.mock import patch

import numpy as np

from benchmarks.guided.problems import problems
from dse.study.search.guided import acquisition, forecast, gaussian_process, planner, pool
from dse.study.search.guided.gaussian_process import PRIOR_DEVIATION, Features

MOST_TRIALS, NEIGHBOURS, LEAST_DEVIATION = 240, 4, 0.01

Correction = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]  # Of trials, their factors, and candidates.


class Guess:
    """In a posterior's place, with a deviation that is the same everywhere."""

    def __init__(self, mean: np.ndarray, deviation: np.ndarray) -> None:
        self.mean, self.deviation = mean, deviation

    def subset(self, indices: np.ndarray) -> "Guess":
        return Guess(self.mean[indices], self.deviation[indices])

    def condition_on_mean(self, indices: np.ndarray) -> None:
        pass


def corrected_by(correction: Correction | None) -> AbstractContextManager[object]:
    def fit(features: Features, training: np.ndarray, targets: np.ndarray, candidates: slice) -> Guess:
        ones = np.ones(len(untried := features.values[candidates]))
        if correction is None or not len(training):
            return Guess(0 * ones, PRIOR_DEVIATION * ones)
        mean = correction(features.values[training], targets, untried)
        return Guess(mean * ones, max(targets.std(), LEAST_DEVIATION) * ones)

    return patch.object(forecast, "fit_posterior", fit)


def nearest_trials(tried: np.ndarray, targets: np.ndarray, untried: np.ndarray) -> np.ndarray:
    distances = (untried**2).sum(axis=1)[:, None] + (tried**2).sum(axis=1) - 2 * untried @ tried.T
    nearest = np.argsort(distances, axis=1)[:, :NEIGHBOURS]
    return np.average(targets[nearest], axis=1, weights=1 / np.take_along_axis(distances, nearest, axis=1).clip(1e-3))


VARIANTS: dict[str, Callable[[], AbstractContextManager[object]]] = {
    "as it is": contextlib.nullcontext,
    "roofline": lambda: corrected_by(None),
    "one factor": lambda: corrected_by(lambda tried, targets, untried: targets.mean()),
    "neighbours": lambda: corrected_by(nearest_trials),
    "one scale": lambda: patch.object(gaussian_process, "STEP_SIZES", ()),
    "one round": lambda: patch.object(acquisition, "MOST_ROUNDS", 1),
    "no mutants": lambda: patch.object(planner, "mutate", lambda designs, parents, random: parents),
    "no climbing": lambda: patch.object(pool, "CLIMBS", 0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="*", metavar="SPACE")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()

    def show(name: str, cells: np.ndarray) -> None:
        print(f"{name:32}{''.join(f'{cell:12.1f}' for cell in cells)}", flush=True)

    print(f"{'question':32}{''.join(f'{name:>12}' for name in VARIANTS)}")
    table = []
    for problem in problems(arguments.spaces):
        needed = np.empty((len(VARIANTS), arguments.seeds))
        for row, variant in zip(needed, VARIANTS.values(), strict=True):
            with variant():
                row[:] = [problem.run(problem.goal(), seed=seed, trials=MOST_TRIALS).needed for seed in range(len(row))]
        show(problem.name, needed.clip(max=MOST_TRIALS).mean(axis=1))
        table.append(needed)
    runs = np.hstack(table)
    show("mean", runs.clip(max=MOST_TRIALS).mean(axis=1))
    show(f"stopped, of {runs.shape[1]} runs", np.isinf(runs).sum(axis=1))


if __name__ == "__main__":
    main()
