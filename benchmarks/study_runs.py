"""What the benchmarks of whole studies share: running `dse run` as a user does, and checking what it left."""

import contextlib
import os
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil
import pyarrow.parquet as pq
import yaml

from dse.experiment import Experiment
from dse.experiment_file import experiment_to_dict


class Cost(NamedTuple):
    wall_s: float
    driver_cpu_s: float
    mlflow_cpu_s: float
    driver_peak_gib: float


def start_run(folder: Path, experiment: Experiment, *options: str) -> subprocess.Popen[bytes]:
    """`dse run` in `folder`, with the results in `folder/out` and an MLflow database of its own."""
    folder.mkdir(exist_ok=True)
    (folder / "study.yaml").write_text(yaml.safe_dump(experiment_to_dict(experiment), sort_keys=False))
    command = [sys.executable, "-m", "dse", "run", "study.yaml", "--out", "out", *options]
    with (folder / "log").open("ab") as log:
        return subprocess.Popen(
            command, cwd=folder, env=os.environ | {"MLFLOW_TRACKING_URI": ""}, stdout=log, stderr=log
        )


def timed_run(folder: Path, experiment: Experiment, workers: int) -> Cost:
    """From the start of the command to its end. CPU time and memory are sampled five times a second."""
    started = time.perf_counter()
    process = start_run(folder, experiment, "--workers", str(workers))
    driver = psutil.Process(process.pid)
    loggers: list[psutil.Process] = []
    driver_cpu_s = mlflow_cpu_s = peak_bytes = 0.0
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            loggers = loggers or [
                child for child in driver.children() if "dse.study.tracking.logger_process" in child.cmdline()
            ]
            driver_cpu_s, peak_bytes = sum(driver.cpu_times()[:2]), max(peak_bytes, driver.memory_info().rss)
            mlflow_cpu_s = max([mlflow_cpu_s, *(sum(logger.cpu_times()[:2]) for logger in loggers)])
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(0.2)
    cost = Cost(time.perf_counter() - started, driver_cpu_s, mlflow_cpu_s, peak_bytes / 2**30)
    check_run(process, folder, experiment.trials)
    return cost


def check_run(process: subprocess.Popen[bytes], folder: Path, trials: int) -> None:
    """The run ended well, no trial failed, and MLflow has each of the table's trials once, with its latency."""
    if process.wait():
        sys.exit(f"dse run ended with {process.returncode}:\n{(folder / 'log').read_text()[-3000:]}")
    rows = pq.read_table(folder / "out" / "trials.parquet").to_pylist()
    query = """
        SELECT CAST(tags.value AS INTEGER), latest_metrics.value FROM tags
        LEFT JOIN latest_metrics ON latest_metrics.run_uuid = tags.run_uuid AND latest_metrics.key = 'latency_s'
        WHERE tags.key = 'trial' ORDER BY 1"""
    with contextlib.closing(sqlite3.connect(folder / "mlflow.db")) as database:
        logged = database.execute(query).fetchall()
        unfinished = database.execute("SELECT name, status FROM runs WHERE status != 'FINISHED'").fetchall()
    if [row["trial"] for row in rows] != list(range(trials)):
        sys.exit(f"{folder}: the table does not hold trials 0 to {trials - 1}")
    if unfinished or logged != [(row["trial"], row["latency_s"]) for row in rows]:
        sys.exit(f"{folder}: MLflow's {len(logged)} trials differ from the table's; not finished: {unfinished}")
