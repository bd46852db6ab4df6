"""Checks that faults change no trial, for every sampler, with real processes. It exits with 1 at a difference.

One worker, two workers, two nodes of which one is killed midway, and a driver killed with SIGKILL at random moments
and resumed must all give the same tables, with each trial in MLflow once.
Run it as `python -m benchmarks.study_faults`.
"""

import argparse
import contextlib
import dataclasses
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.study_runs import check_run, start_run
from dse.experiment import SAMPLERS, Experiment
from dse.experiment_file import load_experiment
from dse.study.cluster.local_ray import loopback_only

TRIALS = {"gp": 30, "auto": 250, "tpe": 250}  # The slower a sampler, the fewer it needs for kills to fall mid-study.
SWEEP_TRIALS = 1500


@contextlib.contextmanager
def standing_cluster() -> Iterator[Any]:
    """A head with one core, on loopback. Processes started within the block can join it."""
    with tempfile.TemporaryDirectory(prefix="dse", dir="/tmp") as home, loopback_only(Path(home)):
        from ray.cluster_utils import Cluster

        cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        try:
            yield cluster
        finally:
            cluster.shutdown()


def trials_done(folder: Path) -> int:
    journal = folder / "out" / "journal.jsonl"
    return journal.read_bytes().count(b'{"trial"') if journal.exists() else 0


def wait_for_trials(driver: subprocess.Popen[bytes], folder: Path, count: int) -> None:
    while trials_done(folder) < count and driver.poll() is None:
        time.sleep(0.005)


def on_workers(folder: Path, experiment: Experiment, workers: int) -> str:
    check_run(start_run(folder, experiment, "--workers", str(workers)), folder, experiment.trials)
    return ""


def with_a_node_killed(folder: Path, experiment: Experiment, cluster: Any) -> str:
    node = cluster.add_node(num_cpus=1)
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    driver = start_run(folder, experiment, "--address", cluster.address)
    wait_for_trials(driver, folder, experiment.trials // 4)
    while not is_simulating(raylet):
        if driver.poll() is not None:
            sys.exit(f"{folder}: the study ended before the second node took part:\n{(folder / 'log').read_text()}")
        time.sleep(0.01)
    for process in [*raylet.children(recursive=True), raylet]:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    killed_at = trials_done(folder)
    cluster.remove_node(node, allow_graceful=False)
    check_run(driver, folder, experiment.trials)
    return f"killed after {killed_at} trials"


def is_simulating(raylet: psutil.Process) -> bool:
    with contextlib.suppress(psutil.Error):
        return any("evaluate_pairs" in " ".join(child.cmdline()) for child in raylet.children())
    return False


def with_the_driver_killed(
    folder: Path, experiment: Experiment, address: str, kills: int, chance: random.Random
) -> str:
    """One kill falls in the start-up, two while the results are written and logged, and the rest during the search."""
    searching = sorted(chance.sample(range(1, experiment.trials), max(kills - 3, 0)))
    killed_at = []
    for count in [0, *searching, experiment.trials, experiment.trials][:kills]:
        driver = start_run(folder, experiment, "--address", address)
        wait_for_trials(driver, folder, min(max(count, trials_done(folder) + 1), experiment.trials) if count else 0)
        time.sleep(chance.uniform(0, 3 if count in (0, experiment.trials) else 0.02))
        driver.kill()
        killed_at.append(str(trials_done(folder)) if driver.wait() < 0 else "(had ended)")
    check_run(start_run(folder, experiment, "--address", address), folder, experiment.trials)
    return f"killed after {', '.join(killed_at)} trials"


def tables(folder: Path) -> list[pa.Table]:
    return [pq.read_table(folder / "out" / name) for name in ("trials.parquet", "pairs.parquet")]


def check_sampler(work: Path, experiment: Experiment, kills: int, chance: random.Random) -> None:
    def compare(way: str, remark: str) -> None:
        same = tables(work / way) == tables(work / "one worker")
        print(f"{experiment.sampler:<8}{way:<16}{'same' if same else 'DIFFERENT':<11}{remark}", flush=True)
        if not same:
            sys.exit(1)

    on_workers(work / "one worker", experiment, 1)
    compare("two workers", on_workers(work / "two workers", experiment, 2))
    with standing_cluster() as cluster:
        compare("node killed", with_a_node_killed(work / "node killed", experiment, cluster))
        remark = with_the_driver_killed(work / "driver killed", experiment, cluster.address, kills, chance)
        compare("driver killed", remark)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=SAMPLERS)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--seed", type=int, default=0, help="of the moments of the kills")
    arguments = parser.parse_args()
    for sampler in arguments.samplers:
        trials = TRIALS.get(sampler, SWEEP_TRIALS)
        experiment = dataclasses.replace(load_experiment("quickstart"), sampler=sampler, trials=trials)
        with tempfile.TemporaryDirectory() as work:
            check_sampler(Path(work), experiment, arguments.kills, random.Random(f"{arguments.seed}/{sampler}"))


if __name__ == "__main__":
    main()
