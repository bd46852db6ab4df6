"""How many trials, and how much time, each sampler needs to find the optimum or the front of three known spaces.

A search runs in this process through the loop that `dse run` uses. Its time is that of one core: all that the
sampler takes, the roofline's tables included, plus what simulating each new design took when the space was enumerated.
Run it as `python -m benchmarks.points_needed`.
"""

import argparse
import gc
import math
import statistics
from collections.abc import Callable, Sequence

import numpy as np

from benchmarks.enumerated_spaces import EXPERIMENTS, EnumeratedSpace, enumerate_space
from benchmarks.guided.problems import TOLERANCE, WITH_AREA, WITH_ENERGY, Goal, Problem, Run

SAMPLERS = ("auto", "random", "tpe", "nsga2")
TARGET_TRIALS, TARGET_FRONT_TRIALS = 60, 300
MOST_TRIALS = 100_000
# A peer is stopped once it has thought for this long. What it has taken by then is a lower bound on what it needs.
PATIENCE_S = 0.75


def run(problem: Problem, sampler: str, seed: int, goal: Goal) -> Run:
    if sampler == "auto":
        return problem.run(goal, sampler=sampler, seed=seed, trials=TARGET_FRONT_TRIALS)
    return problem.run(goal, patience_s=PATIENCE_S, sampler=sampler, seed=seed, trials=MOST_TRIALS)


def trials_of(run: Run) -> float:
    return run.trials


def seconds_of(run: Run) -> float:
    return run.proposing_s + run.simulating_s


def median(runs: Sequence[Run], figure: Callable[[Run], float], digits: int = 0) -> str:
    """With ">" where the runs that were stopped could raise it."""
    least = statistics.median(map(figure, runs))
    most = statistics.median(figure(run) if run.needed < math.inf else math.inf for run in runs)
    return f"{'>' * (most > least)}{least:,.{digits}f}"


def compare_samplers(space: EnumeratedSpace, seeds: range) -> None:
    experiment = space.suite.experiment
    problem = Problem(experiment.name, space)
    latencies_s = problem.feasible
    near = np.count_nonzero(latencies_s <= latencies_s.min() * (1 + TOLERANCE))
    space.retime()
    print(
        f"\n{experiment.name} ({', '.join(space.suite.workloads)}): {experiment.designs.size:,} designs, "
        f"{len(latencies_s):,} feasible at {statistics.mean(space.seconds.values()) * 1e3:.1f} ms each, "
        f"{near} within 1% of the optimum"
    )
    print(f"  {'sampler':<8}{'trials':>9}{'worst':>9}{'seconds':>9}{'/ auto':>8}  reached")
    goal, times_s = problem.goal(), {}
    for sampler in SAMPLERS:
        run(problem, sampler, len(seeds), lambda values: True)  # Imports are not timed.
        runs = [run(problem, sampler, seed, goal) for seed in seeds]
        times_s[sampler] = statistics.median(map(seconds_of, runs))
        reached = sum(run.needed < math.inf for run in runs)
        worst = f"{'>' * (reached < len(runs))}{max(run.trials for run in runs):,}"
        print(
            f"  {sampler:<8}{median(runs, trials_of):>9}{worst:>9}{median(runs, seconds_of, 3):>9}"
            f"{times_s[sampler] / times_s['auto']:>8.1f}  {reached} of {len(runs)}",
            flush=True,
        )


def measure_fronts(space: EnumeratedSpace, seeds: range) -> None:
    for pair in (WITH_AREA, WITH_ENERGY):
        problem, results = Problem(" and ".join(pair), space, {"minimize": pair}), []
        for name, scale in (("linear", np.asarray), ("logarithmic", np.log)):
            runs = [run(problem, "auto", seed, problem.goal(scale)) for seed in seeds]
            results.append(f"{median(runs, trials_of)} {name} (worst {max(run.trials for run in runs):,})")
        print(f"  {problem.name}, {len(problem.front)} on the front: {', '.join(results)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    seeds = range(parser.parse_args().seeds)
    spaces = [enumerate_space(experiment) for experiment in EXPERIMENTS]
    gc.freeze()  # No study holds so many outcomes, so the collector's time on them is not the samplers'.
    print(f"To within 1% of the least latency, as the median of {len(seeds)} seeds (target: {TARGET_TRIALS} trials)")
    for space in spaces:
        compare_samplers(space, seeds)
    print(f"\nTrials of auto to 99% of the front's hypervolume, on two scales (target: {TARGET_FRONT_TRIALS})")
    for space in spaces:
        print(f"\n{space.suite.experiment.name}")
        measure_fronts(space, seeds)


if __name__ == "__main__":
    main()
