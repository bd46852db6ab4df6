"""What a whole `dse run` costs beyond its simulations: random trials of the 24-model suite, with workloads cached.

Run it as `python -m benchmarks.study_speed`, on an idle machine.
"""

import argparse
import dataclasses
import multiprocessing
import statistics
import tempfile
import time
from itertools import islice
from pathlib import Path

from benchmarks.study_runs import timed_run
from dse.experiment import Experiment
from dse.experiment_file import load_experiment
from dse.study.load_suite import load_suite
from dse.study.space import random_points


def pure_seconds(experiment: Experiment, share: int = 0, shares: int = 1) -> float:
    """The time of `simulate` alone, warm, on a share of the study's designs. A repeated design counts once."""
    from compiler.pipeline import simulate

    suite = load_suite(experiment, None, lambda name: None)
    workloads = [batches[0] for batches in suite.workloads.values()]
    points = dict.fromkeys(islice(random_points(experiment.space, experiment.seed), experiment.trials))
    designs = [suite.hardware_at(point) for point in points][share::shares]
    for workload in workloads:
        simulate(workload, experiment.hardware)
    started = time.perf_counter()
    for design in designs:
        for workload in workloads:
            simulate(workload, design)
    return time.perf_counter() - started


def pure_in_processes(experiment: Experiment, count: int) -> float:
    """The mean of their times. They are new ones, so that this process stays small."""
    with multiprocessing.get_context("spawn").Pool(count) as pool:
        shares = [(experiment, share, count) for share in range(count)]
        return statistics.mean(pool.starmap(pure_seconds, shares, chunksize=1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--experiment", default="suite24")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    experiment = dataclasses.replace(load_experiment(arguments.experiment), sampler="random", trials=arguments.trials)

    print(f"{experiment.trials:,} random trials of {len(experiment.models)} models, in seconds")
    print(
        "pure, 1 core | pure, 2 cores | dse run, 2 workers | 1 worker | driver's CPU | MLflow's | overhead | speed-up"
    )
    overheads, speed_ups = [], []
    with tempfile.TemporaryDirectory() as work:
        timed_run(Path(work, "warm"), dataclasses.replace(experiment, trials=1), workers=2)  # Fills the caches.
        for number in range(arguments.rounds):  # A machine's speed drifts, so each ratio is of neighbours in time.
            together_s, alone_s = pure_in_processes(experiment, 2), pure_in_processes(experiment, 1)
            two, one = (timed_run(Path(work, f"{number}-{workers}"), experiment, workers) for workers in (2, 1))
            overheads.append(two.wall_s / (alone_s / 2))
            speed_ups.append(one.wall_s / two.wall_s)
            print(
                f"{alone_s:12.1f} | {together_s:13.1f} | {two.wall_s:18.1f} | {one.wall_s:8.1f} | "
                f"{two.driver_cpu_s:12.1f} | {two.mlflow_cpu_s:8.1f} | {overheads[-1]:8.2f} | {speed_ups[-1]:8.2f}",
                flush=True,
            )
    print(f"wall time on two workers / ideal two-core time: median {statistics.median(overheads):.2f}")
    print(f"two workers against one: median {statistics.median(speed_ups):.2f} times as fast (target 1.7)")


if __name__ == "__main__":
    main()
