"""What a whole `dse run` costs beyond its simulations: random trials of the 24-model suite, with workloads cached.

Run it as `python -m benchmarks.study_speed`, on an idle machine.
"""

import argparse
import dataclasses
import multiprocessing
import tempfile
import time
from itertools import islice
from pathlib import Path

from benchmarks.study_runs import timed_run
from dse.experiment import Experiment
from dse.experiment_file import load_experiment
from dse.study.models import load_suite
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    parser.add_argument("--experiment", default="suite24")
    arguments = parser.parse_args()
    experiment = dataclasses.replace(load_experiment(arguments.experiment), sampler="random", trials=arguments.trials)

    # In processes of their own, so that this one stays small. The first also fills the caches.
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        alone_s = pool.apply(pure_seconds, (experiment,))
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        together_s = sum(pool.starmap(pure_seconds, [(experiment, 0, 2), (experiment, 1, 2)], chunksize=1))
    with tempfile.TemporaryDirectory() as work:
        timed_run(Path(work, "warm"), dataclasses.replace(experiment, trials=1), workers=2)
        two, one = (timed_run(Path(work, str(workers)), experiment, workers) for workers in (2, 1))

    pairs = experiment.trials * len(experiment.models)
    print(f"{experiment.trials:,} random trials of {len(experiment.models)} models")
    print(f"pure compile and simulate, one core    {alone_s:7.1f} s  ({1e3 * alone_s / pairs:.2f} ms a pair)")
    print(f"the same, split over two processes     {together_s / 2:7.1f} s  (what two cores give here, with no Ray)")
    print(f"dse run, one worker                    {one.wall_s:7.1f} s")
    print(f"dse run, two workers                   {two.wall_s:7.1f} s")
    print(f"  over half the pure time on one core  {two.wall_s / (alone_s / 2):7.2f}    (target: at most 1.3)")
    print(f"  speed-up over one worker             {one.wall_s / two.wall_s:7.2f}    (target: at least 1.7)")
    print(f"  CPU of the driver, and of MLflow     {two.driver_cpu_s:7.1f} s, {two.mlflow_cpu_s:.1f} s")


if __name__ == "__main__":
    main()
