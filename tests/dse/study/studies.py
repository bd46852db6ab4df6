"""Small real workloads and experiments, and studies of them that need neither Ray nor MLflow."""

import dataclasses
import os
import subprocess
import sys
import time

import pyarrow.parquet as pq
import yaml

from compiler.workload import Buffer, Kind, Op, Role, Workload, dense_view
from dse.experiment import Experiment, ModelEntry
from dse.experiment_file import experiment_to_dict
from dse.study.load_suite import load_suite
from dse.study.search.loop import search
from dse.study.storage.folder import claimed, write_results
from dse.study.storage.results import Study
from dse.study.tracking.uri import OFFLINE_ENVIRONMENT
from simulator.hardware import Hardware

os.environ.update(OFFLINE_ENVIRONMENT)

SPACE = {"array_size": (8, 16, 32, 64), "sram_kib": (64, 256, 1024), "dram_gb_s": (4.0, 8.0, 16.0, 32.0)}
DSE = [sys.executable, "-m", "dse"]


def product(m, k, n):
    buffers = (Buffer(m * k, Role.INPUT), Buffer(k * n, Role.WEIGHT), Buffer(m * n, Role.ACTIVATION, is_output=True))
    operands = (dense_view(0, (m, k)), dense_view(1, (k, n)))
    return Workload(buffers, (Op("mm", Kind.MATMUL, operands, (dense_view(2, (m, n)),)),))


def small_experiment(folder, names=("square", "thin"), **changes):
    """Two matrix products, saved in `folder`; the second weighs three times the first."""
    models = []
    for name, shape, weight in zip(names, [(256, 256, 256), (4, 1024, 512)], (1.0, 3.0), strict=False):
        path = folder / f"product-{shape[0]}.arrow"
        product(*shape).save(path)
        models.append(ModelEntry(name, str(path), weight=weight))
    experiment = Experiment("small", tuple(models), Hardware(), SPACE, limits={"area_mm2": 4.0}, sampler="random")
    return dataclasses.replace(experiment, **{"trials": 20} | changes)


def suite_of(experiment):
    return load_suite(experiment, None, lambda name: None)


def study_in_process(folder, experiment, evaluate=None):
    """Runs or resumes a study in `folder`."""
    suite = suite_of(experiment)
    with claimed(folder, suite) as journal:
        for trial in search(suite, evaluate or suite.evaluate_points, tuple(journal.trials)):
            journal.append(trial)
        write_results(study := Study.of(journal))
    return study


def write_experiment(folder, experiment):
    path = folder / "study.yaml"
    path.write_text(yaml.safe_dump(experiment_to_dict(experiment), sort_keys=False))
    return path


def start_dse(*words, cwd, **options):
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*DSE, *map(str, words)], cwd=cwd, **{"env": environment} | pipes | options)


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def journal_lines(folder):
    journal = folder / "journal.jsonl"
    return journal.read_bytes().count(b"\n") if journal.exists() else 0


def trial_rows(folder):
    return pq.read_table(folder / "trials.parquet").to_pylist()


def mlflow_runs(uri, name):
    """The runs of the trials, by trial number, and the other runs."""
    from mlflow import MlflowClient

    client = MlflowClient(uri)
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id], max_results=50_000)
    trials = sorted((run for run in runs if "trial" in run.data.tags), key=lambda run: int(run.data.tags["trial"]))
    return trials, [run for run in runs if "trial" not in run.data.tags]


def assert_mlflow_holds(uri, name, rows):
    """Each trial exactly once, with the table's numbers, one summary, and nothing left running."""
    trials, others = mlflow_runs(uri, name)
    assert [int(run.data.tags["trial"]) for run in trials] == [row["trial"] for row in rows]
    for run, row in zip(trials, rows, strict=True):
        assert run.info.status == ("FAILED" if row["state"] == "failed" else "FINISHED")
        for metric in ("latency_s", "energy_j", "power_w", "area_mm2"):
            assert run.data.metrics.get(metric) == row[metric]
        for key in ("array_rows", "sram_kib", "dram_gb_s"):
            assert float(run.data.params[key]) == row[key]
        assert run.data.tags["feasible"] == str(row["feasible"]).lower()
    assert [(run.info.run_name, run.info.status) for run in others] == [("summary", "FINISHED")]
