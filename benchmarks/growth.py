"""How the time and memory of a point grow with layers, batch and sequence length. Each case has its own process."""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import dse
from compiler.workload import Workload

CORNER = {"array_size": 8, "sram_kib": 64}


def measure(path: str, keys: dict[str, int]) -> dict[str, float]:
    from compiler.pipeline import warm_up

    warm_up()
    workload, times = Workload.load(path), []
    for repeat in range(12):
        hardware = dse.Hardware().replace(dram_gb_s=16 + 1e-6 * repeat, **keys)
        before = time.process_time()
        dse.simulate(workload, hardware)
        times.append(time.process_time() - before)
    return {"first_s": times[0], "later_s": statistics.median(times[1:]), "peak_mib": _peak_mib()}


def _peak_mib() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # The figure from getrusage takes in the parent's memory at the fork.
        return next(int(line.split()[1]) for line in status.read_text().splitlines() if line.startswith("VmHWM")) / 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_own_process(workload: Workload, keys: dict[str, int]) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        workload.save(f"{folder}/case.arrow")
        command = [sys.executable, __file__, "--measure", f"{folder}/case.arrow", json.dumps(keys)]
        return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def distinct_layers(count: int) -> Workload:
    """No two are alike, so none is mapped for free."""
    import torch

    widths = [64 + 7 * layer % 331 for layer in range(count + 1)]
    with torch.device("meta"):
        layers = [torch.nn.Conv2d(widths[layer], widths[layer + 1], 3, padding=1) for layer in range(count)]
        return dse.capture(torch.nn.Sequential(*layers), torch.empty(1, widths[0], 28, 28))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    if given := parser.parse_args().measure:
        print(json.dumps(measure(given[0], json.loads(given[1]))))
        return
    from dse.zoo import load_workload

    cases = {
        "distinct convolutions, 30 and 300": [distinct_layers(count) for count in (30, 300)],
        "BERT layers, 12 and 120": [load_workload("bert_base", layers=count) for count in (12, 120)],
        "ResNet-18 batch, 1 and 10": [load_workload("resnet18", f"{batch}x3x224x224") for batch in (1, 10)],
        "Llama length, 512 and 5,120": [load_workload("llama3_8b", f"1x{length}") for length in (512, 5120)],
    }
    for name, workloads in cases.items():
        small, large = (in_own_process(workload, {}) for workload in workloads)
        print(
            name
            + ": "
            + "; ".join(f"{key} {small[key]:.3g} to {large[key]:.3g} ({large[key] / small[key]:.1f}x)" for key in small)
        )
    corner = in_own_process(load_workload("llama3_8b", "1x2048"), CORNER)
    print(
        "Llama prefill of 2,048 on 8x8 with 64 KiB: " + "; ".join(f"{key} {value:.3g}" for key, value in corner.items())
    )


if __name__ == "__main__":
    main()
