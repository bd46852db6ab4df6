"""How many trials, and how much time, each sampler needs to find the optimum or the front of three known spaces.

A search runs in this process through the loop that `dse run` uses. Its time is that of one core: all that the
sampler takes, the roofline's tables included, plus what simulating each new design took when the space was enumerated.
Run it as `python -m benchmarks.points_needed`.
"""

import argparse
import dataclasses
import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.enumerated_spaces import EXPERIMENTS, EnumeratedSpace, enumerate_space
from compiler.roofline import Roofline
from dse.study.evaluation import Suite
from dse.study.objectives import pareto_front
from dse.study.search.loop import search

SAMPLERS = ("auto", "random", "tpe", "nsga2")
TOLERANCE = 0.01
TARGET_TRIALS, TARGET_FRONT_TRIALS = 60, 300
PAIRS = (("latency_s", "area_mm2"), ("latency_s", "energy_j"))
MOST_TRIALS = 100_000
# A peer is stopped once it has thought for this long. What it has taken by then is a lower bound on what it needs.
PATIENCE_S = 0.75

Goal = Callable[[Sequence[float]], bool]  # Told the objectives of each feasible trial; true once the mark is reached.


class Run(NamedTuple):
    trials: int
    seconds: float
    reached: bool


def run(space: EnumeratedSpace, sampler: str, minimize: tuple[str, ...], seed: int, goal: Goal) -> Run:
    most_trials = 4 * TARGET_FRONT_TRIALS if sampler == "auto" else MOST_TRIALS
    experiment = dataclasses.replace(
        space.suite.experiment, sampler=sampler, minimize=minimize, seed=seed, trials=most_trials, batch_size=None
    )
    for workload, *_ in space.suite.workloads.values():  # Each run pays for its own roofline.
        for key in [key for key, value in workload.compiler_cache.items() if isinstance(value, Roofline)]:
            del workload.compiler_cache[key]
    space.charged_s, thinking_s, start = 0.0, 0.0, time.process_time()
    for trial in search(Suite(experiment, space.suite.workloads), space.evaluate):
        thinking_s += time.process_time() - start
        reached = trial.outcome.meets(experiment.limits) and goal([trial.outcome.value(name) for name in minimize])
        if reached or (sampler != "auto" and thinking_s > PATIENCE_S):
            break
        start = time.process_time()
    return Run(trial.number + 1, float(thinking_s + space.charged_s), bool(reached))


def near_optimum(optimum: float) -> Goal:
    return lambda values: values[0] <= optimum * (1 + TOLERANCE)


def hypervolume(points: np.ndarray) -> float:
    """The area between points of two objectives and (1.1, 1.1)."""
    first, second = points[np.argsort(points[:, 0])].clip(max=1.1).T
    return float((np.diff(first, append=1.1) * (1.1 - np.minimum.accumulate(second))).sum())


def near_front(front: np.ndarray, scale: Callable[[np.ndarray], np.ndarray]) -> Goal:
    """Each objective is put on the scale, and then from 0 to 1 over the true front."""
    low, span, found = scale(front).min(axis=0), np.ptp(scale(front), axis=0).clip(1e-30), list[Sequence[float]]()
    mark = (1 - TOLERANCE) * hypervolume((scale(front) - low) / span)

    def goal(values: Sequence[float]) -> bool:
        found.append(values)
        return hypervolume((scale(np.array(found)) - low) / span) >= mark

    return goal


def median(runs: Sequence[Run], figure: str, digits: int = 0) -> str:
    """With ">" where the runs that were stopped could raise it."""
    least = statistics.median(getattr(run, figure) for run in runs)
    most = statistics.median(getattr(run, figure) if run.reached else math.inf for run in runs)
    return f"{'>' * (most > least)}{least:,.{digits}f}"


def compare_samplers(space: EnumeratedSpace, seeds: range) -> None:
    experiment = space.suite.experiment
    latencies_s = space.feasible(experiment.minimize, experiment.limits)
    near = np.count_nonzero(latencies_s <= latencies_s.min() * (1 + TOLERANCE))
    print(
        f"\n{experiment.name} ({', '.join(space.suite.workloads)}): {len(space.metrics):,} designs at "
        f"{space.seconds.mean() * 1e3:.1f} ms each, {len(latencies_s):,} feasible, {near} within 1% of the optimum"
    )
    print(f"  {'sampler':<8}{'trials':>9}{'worst':>9}{'seconds':>9}{'/ auto':>8}  reached")
    goal, times_s = near_optimum(latencies_s.min()), {}
    for sampler in SAMPLERS:
        run(space, sampler, experiment.minimize, len(seeds), lambda values: True)  # Imports are not timed.
        runs = [run(space, sampler, experiment.minimize, seed, goal) for seed in seeds]
        times_s[sampler] = statistics.median(run.seconds for run in runs)
        reached = sum(run.reached for run in runs)
        worst = f"{'>' * (reached < len(runs))}{max(run.trials for run in runs):,}"
        print(
            f"  {sampler:<8}{median(runs, 'trials'):>9}{worst:>9}{median(runs, 'seconds', 3):>9}"
            f"{times_s[sampler] / times_s['auto']:>8.1f}  {reached} of {len(runs)}",
            flush=True,
        )


def measure_fronts(space: EnumeratedSpace, seeds: range) -> None:
    for pair in PAIRS:
        feasible = space.feasible(pair, space.suite.experiment.limits)
        front = feasible[pareto_front(feasible.tolist())]
        results = []
        for name, scale in (("linear", np.asarray), ("logarithmic", np.log)):
            runs = [run(space, "auto", pair, seed, near_front(front, scale)) for seed in seeds]
            results.append(f"{median(runs, 'trials')} {name} (worst {max(run.trials for run in runs):,})")
        print(f"  {' and '.join(pair)}, {len(front)} on the front: {', '.join(results)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    spaces = [enumerate_space(experiment) for experiment in EXPERIMENTS]
    print(f"To within 1% of the least latency, as the median of {len(seeds)} seeds (target: {TARGET_TRIALS} trials)")
    for space in spaces:
        compare_samplers(space, seeds)
    print(f"\nTrials of auto to 99% of the front's hypervolume, on two scales (target: {TARGET_FRONT_TRIALS})")
    for space in spaces:
        print(f"\n{space.suite.experiment.name}")
        measure_fronts(space, seeds)


if __name__ == "__main__":
    main()
