"""A workload compiled for one hardware: the choices made for every layer, and what the engine found."""

import bisect
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from compiler.loop_nest.mapping import describe_mapping
from compiler.mapper.workspace import Workspace, new_workspace
from compiler.passes import Prepared, Target
from compiler.preparation import PreparedSummary, compile_variants, prepare, summary_of, target_of
from compiler.roofline import least_cycles
from compiler.scheduling.residency import Plan
from compiler.scheduling.schedule import schedule_layers
from compiler.workload import Workload
from simulator.errors import InfeasibleError
from simulator.hardware import Hardware
from simulator.keys import KEYS
from simulator.machine import machine_of
from simulator.program import NONE
from simulator.support.records import Record

# Compiled code holds the interpreter's lock and keeps nothing in these between calls, so threads can share them.
_shared_workspace = lru_cache(maxsize=8)(new_workspace)


@dataclass(frozen=True)
class Compilation:
    workload: Workload
    hardware: Hardware
    target: Target  # Of the variant that won.
    summary: PreparedSummary
    plan_number: int
    choices: np.ndarray
    mappings: np.ndarray
    rows: np.ndarray

    @cached_property
    def prepared(self) -> Prepared:
        return prepare(self.workload, self.target)

    @property
    def cycles(self) -> int:
        return int(self.rows["cycles"].sum())

    @property
    def plan(self) -> Plan:
        return self.prepared.plans[self.plan_number]

    def is_prefetched(self, layer: int) -> bool:
        return layer < len(self.choices) and bool(self.choices[layer]["prefetched"])

    def kernel(self, layer: int) -> Record:
        model = self.summary.schedule_input
        return model.kernels[model.kernel_of[self.plan_number, layer, int(self.is_prefetched(layer))]]

    def describe_layers(self) -> dict[str, list[str]]:
        mappings = [describe_mapping(self.kernel(index), mapping) for index, mapping in enumerate(self.mappings)]
        return {"name": list(self.summary.layer_names), "ops": list(self.summary.layer_ops), "mapping": mappings}


def compile_workload(workload: Workload, hardware: Hardware, work: Workspace | None = None) -> Compilation:
    compilation = _fastest(workload, hardware, work)
    if compilation is None:
        raise InfeasibleError(_why_infeasible(workload, hardware))
    return compilation


def _fastest(workload: Workload, hardware: Hardware, work: Workspace | None = None) -> Compilation | None:
    machine, best = machine_of(hardware), None
    for target in compile_variants(workload, target_of(hardware)):
        if best is not None and least_cycles(workload, target, machine) >= best.cycles:
            continue
        summary = summary_of(workload, target)
        plan, layers = schedule_layers(summary.schedule_input, machine, work or _shared_workspace(hardware.cores))
        attempt = Compilation(workload, hardware, target, summary, plan, layers.choices, layers.mappings, layers.rows)
        if plan != NONE and (best is None or attempt.cycles < best.cycles):
            best = attempt
    return best


def _why_infeasible(workload: Workload, hardware: Hardware) -> str:
    def attempt(sram_kib: int) -> Compilation | None:
        return _fastest(workload, hardware.replace(sram_kib=sram_kib))

    most_kib = int(KEYS["sram_kib"].high)
    enough = bisect.bisect_left(range(most_kib), True, hardware.sram_kib, key=lambda kib: attempt(kib) is not None)
    if (fitting := attempt(enough)) is None:
        return "the smallest tile of a layer fits in no SRAM; use a smaller model, or a larger accumulator_kib"
    fullest = fitting.summary.layer_names[int(fitting.mappings["footprint_bytes"].argmax())]
    cause = f"the smallest tile of {fullest} does not fit in {hardware.sram_kib} KiB of SRAM"
    return f"{cause}; sram_kib must be at least {enough}"
