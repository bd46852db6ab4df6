"""CPU time to compile and simulate a hardware point not seen before, warm, on one core, beside the peers."""

import argparse
import itertools
import statistics
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path

import dse
from compiler.workload import Kind, Workload
from dse.zoo import load_workload
from simulator.hardware import Hardware

PEERS = Path(__file__).parent / "peers"
ZIGZAG_NAMES = {"resnet18": "resnet18", "mobilenet_v2": "mobilenetv2", "alexnet": "alexnet"}
POINT = (32, 192, 16)  # Array side, KiB of SRAM, and DRAM bytes a cycle.
ROUNDS = 5  # Over the whole space, so that a busy moment of the machine does not make one point the worst.
SPACE = list(
    itertools.product((8, 16, 32, 64, 128), (32, 64, 128, 256, 512, 1024, 2048, 4096, 8192), (4, 8, 16, 32, 64))
)


def hardware_at(side: int, sram_kib: int, bytes_per_cycle: float) -> Hardware:
    return Hardware().replace(array_size=side, sram_kib=sram_kib, dram_gb_s=bytes_per_cycle, clock_mhz=1000)


def times_s(workload: Workload, designs: Iterable[Hardware]) -> list[float]:
    times = []
    for hardware in designs:
        before = time.process_time()
        dse.simulate(workload, hardware)
        times.append(time.process_time() - before)
    return times


def point_s(workload: Workload, point: tuple[int, int, int], repeats: int) -> float:
    """The median of points that differ in the last digits of their bandwidth, so that none has been seen."""
    side, sram_kib, bandwidth = point
    designs = (hardware_at(side, sram_kib, bandwidth + 1e-6 * repeat) for repeat in range(repeats))
    return statistics.median(times_s(workload, designs))


def peer_s(python: str, script: str, *arguments: object, stdin: str = "") -> float:
    command = [python, str(PEERS / script), *map(str, arguments)]
    return float(subprocess.run(command, input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout.split()[-1])


def topology_of(workload: Workload) -> str:
    rows = []
    for op in workload.ops:
        if op.kind is Kind.CONV:
            (filters, channels, *window), stride = op.inputs[1].shape, op.attrs["stride"][0]
            sides = [(size - 1) * stride + taps for size, taps in zip(op.outputs[0].shape[2:], window, strict=True)]
            rows.append([*sides, *window, channels, filters, stride])
        elif op.kind is Kind.MATMUL:
            rows.append([op.inputs[0].shape[0], 1, 1, 1, *op.inputs[1].shape, 1])
    return "".join(f"layer{number},{','.join(map(str, row))},\n" for number, row in enumerate(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--zigzag", metavar="PYTHON", help="an interpreter that has zigzag-dse==3.10.0")
    parser.add_argument("--scalesim", metavar="PYTHON", help="an interpreter that has scalesim==3.0.0 and numpy<2.4")
    arguments = parser.parse_args()
    for model, zigzag_name in ZIGZAG_NAMES.items():
        workload = load_workload(model)
        dse.simulate(workload, Hardware())  # Loads the code, and fuses the model once.
        ours = point_s(workload, POINT, repeats=51)
        rounds = [times_s(workload, (hardware_at(*point) for point in SPACE)) for _ in range(ROUNDS)]
        space = dict(zip(SPACE, map(statistics.median, zip(*rounds, strict=True)), strict=True))
        worst = max(space, key=space.__getitem__)
        print(f"{model}: {ours * 1e3:.2f} ms at {POINT}; over {len(SPACE)} points, ", end="")
        print(f"median {statistics.median(space.values()) * 1e3:.2f} ms, worst {space[worst] * 1e3:.2f} ms at {worst}")
        for point, time_s in ((POINT, ours), (worst, space[worst])) if arguments.zigzag else ():
            theirs = peer_s(arguments.zigzag, "run_zigzag.py", zigzag_name, *point)
            print(f"  ZigZag at {point}: {theirs:.2f} s, {theirs / time_s:,.0f} times as long", flush=True)
        if arguments.scalesim and model == "resnet18":
            theirs = peer_s(arguments.scalesim, "run_scalesim.py", *POINT, stdin=topology_of(workload))
            print(f"  SCALE-Sim at {POINT}: {theirs:.0f} s, {theirs / ours:,.0f} times as long", flush=True)


if __name__ == "__main__":
    main()
