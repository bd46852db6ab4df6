"""A workload compiled for one hardware: the choices made for every layer, and what the engine found."""

import bisect
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from compiler.loop_nest.mapping import MAPPING, describe_mapping
from compiler.mapper.search import SOLUTION
from compiler.mapper.workspace import Workspace, new_workspace
from compiler.roofline import least_cycles
from compiler.scheduling.preparation import Prepared, PreparedSummary, compile_variants, prepare, summary_of
from compiler.scheduling.residency import Plan
from compiler.scheduling.schedule import CHOICE, Memo
from compiler.scheduling.schedule_layers import schedule_layers
from compiler.workload import Workload
from simulator.errors import InfeasibleError
from simulator.hardware import KEYS, Hardware
from simulator.machine import machine_of
from simulator.program import NONE
from simulator.report import LAYER
from simulator.support.records import Record

MOST_CYCLES = 1 << 62

# Compiled code holds the interpreter's lock and keeps nothing in these between calls, so threads can share them.
_shared_workspace = lru_cache(maxsize=8)(new_workspace)


@dataclass(frozen=True)
class Compilation:
    workload: Workload
    hardware: Hardware  # With the switches of the way to compile that won.
    outline: PreparedSummary
    plan_number: int
    choices: np.ndarray
    mappings: np.ndarray
    rows: np.ndarray

    @cached_property
    def prepared(self) -> Prepared:
        return prepare(self.workload, self.hardware)

    @property
    def cycles(self) -> int:
        return int(self.rows["cycles"].sum())

    @property
    def plan(self) -> Plan:
        return self.prepared.plans[self.plan_number]

    def is_prefetched(self, layer: int) -> bool:
        return layer < len(self.choices) and bool(self.choices[layer]["prefetched"])

    def kernel(self, layer: int) -> Record:
        problem = self.outline.problem
        return problem.kernels[problem.kernel_of[self.plan_number, layer, int(self.is_prefetched(layer))]]

    def describe_layers(self) -> dict[str, list[str]]:
        mappings = [describe_mapping(self.kernel(index), mapping) for index, mapping in enumerate(self.mappings)]
        return {"name": list(self.outline.layer_names), "ops": list(self.outline.layer_ops), "mapping": mappings}


def compile_workload(workload: Workload, hardware: Hardware, work: Workspace | None = None) -> Compilation:
    compilation = _fastest(workload, hardware, work)
    if compilation is None:
        raise InfeasibleError(_why_infeasible(workload, hardware))
    return compilation


def _fastest(workload: Workload, hardware: Hardware, work: Workspace | None = None) -> Compilation | None:
    best = None
    for way in compile_variants(workload, hardware):
        if best is None or least_cycles(workload, way) < best.cycles:
            attempt = _schedule(workload, way, work or _shared_workspace(hardware.cores))
            if attempt.plan_number != NONE and (best is None or attempt.cycles < best.cycles):
                best = attempt
    return best


def _schedule(workload: Workload, hardware: Hardware, work: Workspace) -> Compilation:
    outline = summary_of(workload, hardware)
    problem, layers = outline.problem, len(outline.layer_names)
    most_solutions = len(problem.kernels) + 2 * problem.kernel_of.size
    memo = Memo(
        _solutions(most_solutions.bit_length()),
        np.empty(1, np.int64),
        np.empty(len(problem.kernels), np.int64),
        np.empty(len(problem.kernel_of)),
        np.empty((layers, 2), CHOICE),
    )
    choices, mappings, rows = np.empty(layers, CHOICE), np.empty(layers, MAPPING), np.zeros(layers, LAYER)
    plan, cycles = schedule_layers(machine_of(hardware), problem, memo, work, choices, mappings, rows)
    if cycles > MOST_CYCLES:
        raise InfeasibleError(
            f"the model would take {cycles:.3g} cycles and the limit is {MOST_CYCLES:.3g}; use faster hardware"
        )
    return Compilation(workload, hardware, outline, plan, choices, mappings, rows)


@lru_cache(maxsize=32)
def _solutions(size_in_bits: int) -> np.ndarray:
    return np.empty(1 << size_in_bits, SOLUTION)


def _why_infeasible(workload: Workload, hardware: Hardware) -> str:
    def attempt(sram_kib: int) -> Compilation | None:
        return _fastest(workload, hardware.replace(sram_kib=sram_kib))

    most_kib = int(KEYS["sram_kib"].high)
    enough = bisect.bisect_left(range(most_kib), True, hardware.sram_kib, key=lambda kib: attempt(kib) is not None)
    if (fitting := attempt(enough)) is None:
        return "the smallest tile of a layer fits in no SRAM; use a smaller model, or a larger accumulator_kib"
    fullest = fitting.outline.layer_names[int(fitting.mappings["footprint_bytes"].argmax())]
    cause = f"the smallest tile of {fullest} does not fit in {hardware.sram_kib} KiB of SRAM"
    return f"{cause}; sram_kib must be at least {enough}"
