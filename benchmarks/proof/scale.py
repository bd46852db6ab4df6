"""Wall time and memory of `dse run` to prove a gap of 5% on 10^8 designs and three models, with two workers.

Run it as `python -m benchmarks.proof.scale`, on an idle machine. The models and the compiled code are in the cache.
"""

import contextlib
import dataclasses
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

import dse
from benchmarks.proof.spaces import HUGE
from benchmarks.study_runs import check_run, start_run
from dse.experiment import Experiment

GAP, MOST_TRIALS = 0.05, 2000


def run(folder: Path, experiment: Experiment) -> tuple[float, float, float]:
    """Seconds, and the peak GiB of the driver and of all processes together, with shared pages counted once."""
    started, driver_bytes, all_bytes = time.perf_counter(), 0, 0
    process = start_run(folder, experiment, "--workers", "2")
    driver = psutil.Process(process.pid)
    while process.poll() is None:
        with contextlib.suppress(psutil.Error):
            driver_bytes = max(driver_bytes, driver.memory_info().rss)
            all_bytes = max(all_bytes, sum(each.memory_full_info().pss for each in [driver, *driver.children(True)]))
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(1)
    wall_s = time.perf_counter() - started
    check_run(process, folder, len(dse.load_study(folder / "out").records) if process.returncode == 0 else 0)
    return wall_s, driver_bytes / 2**30, all_bytes / 2**30


def main() -> None:
    print(f"To prove a gap of {GAP:.0%} (target: under 60 s and 1 GiB)")
    print(f"{'question':<24}{'designs':>13}{'trials':>8}{'gap':>7}{'seconds':>9}{'driver GiB':>12}{'all GiB':>9}")
    with tempfile.TemporaryDirectory() as work:
        for number, experiment in enumerate(HUGE):
            run(Path(work, f"warm{number}"), dataclasses.replace(experiment, trials=1, space={"cores": (1,)}))
            folder = Path(work, str(number))
            wall_s, driver_gib, all_gib = run(
                folder, dataclasses.replace(experiment, stop_at_gap=GAP, trials=MOST_TRIALS)
            )
            study = dse.load_study(folder / "out")
            gap = "none" if study.proven_gap is None else f"{study.proven_gap:.1%}"
            print(
                f"{experiment.name:<24}{experiment.designs.size:>13,}{len(study.records):>8,}{gap:>7}{wall_s:>9.1f}"
                f"{driver_gib:>12.2f}{all_gib:>9.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
