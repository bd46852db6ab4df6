"""How long `dse report` takes for a large study, and how large its page is.

    python benchmarks/report_size.py [--trials N] [--folder DIR]

The study has three objectives, and every trial is a different design that is really simulated, which takes about a
minute. The report is timed as a whole command, with the start of Python.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from dse.experiment_file import load_experiment
from dse.study.load_suite import load_suite
from dse.study.search.loop import search
from dse.study.storage.folder import REPORT, claimed

EXPERIMENT = """
name: report_size
models: [resnet18, mobilenet_v2]
space:
  array_size: [16, 24, 32, 48, 64, 96, 128, 192]
  vector_lanes: {low: 32, high: 2048, factor: 2}
  sram_kib: {low: 128, high: 8192, factor: 2}
  dram_gb_s: {low: 2, high: 128, step: 2}
  clock_mhz: [600, 800, 1000]
  dataflow: [ws, os]
minimize: [latency_s, energy_j, area_mm2]
limits: {power_w: 6}
sampler: grid
"""


def write_study(folder: Path, trials: int) -> None:
    source = folder / "report_size.yaml"
    source.write_text(f"{EXPERIMENT}trials: {trials}\n")
    suite = load_suite(load_experiment(source), source, lambda name: None)
    with claimed(folder, suite) as journal:
        for trial in search(suite, suite.evaluate_points, tuple(journal.trials)):
            journal.append(trial)


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trials", type=int, default=10_000)
    parser.add_argument("--folder", type=Path, help="keep the study here, and resume it next time")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        write_study(folder, arguments.trials)
        began, cpu_before_s = time.perf_counter(), children_cpu_s()
        subprocess.run([sys.executable, "-m", "dse", "report", str(folder)], check=True, stdout=subprocess.DEVNULL)
        wall_s, cpu_s = time.perf_counter() - began, children_cpu_s() - cpu_before_s
        size_mb = (folder / REPORT).stat().st_size / 1e6
    print(f"{arguments.trials:,} trials: {wall_s:.1f} s ({cpu_s:.1f} s of CPU), {size_mb:.1f} MB")


if __name__ == "__main__":
    main()
