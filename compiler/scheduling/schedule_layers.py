"""The compiled functions that Python calls."""

import numpy as np

from compiler.mapper.workspace import Workspace
from compiler.scheduling.accounting import cause_of, count_activity, whole_cycles
from compiler.scheduling.schedule import Memo, Problem, choose_plan, prefetch_cycles, reserved_bytes
from simulator.program import NONE
from simulator.support.jit import compiled
from simulator.support.records import Record
from simulator.units.dram import cycles_with_background


@compiled
def schedule_layers(
    machine: Record,
    problem: Problem,
    memo: Memo,
    work: Workspace,
    choices: np.ndarray,
    mappings: np.ndarray,
    rows: np.ndarray,
) -> tuple[int, float]:
    """Fills each layer's choice, mapping and row of the report. Gives the plan, or NONE, and about the cycles."""
    plan = choose_plan(machine, problem, memo, work, choices)
    total_cycles = 0.0
    for layer in range(len(choices) if plan != NONE else 0):
        solution, row, facts = memo.solutions[choices[layer].solution], rows[layer], problem.facts[layer]
        prefetched, next_prefetched = (
            choices[layer].prefetched,
            choices[layer + 1].prefetched if layer + 1 < len(choices) else 0,
        )
        kernel, outcome = problem.kernels[problem.kernel_of[plan, layer, prefetched]], solution.outcome
        mappings[layer] = solution.mapping
        cycles = outcome.cycles
        row.macs, row.dram_bytes = facts.macs, outcome.dram_bytes
        row.array_cycles, row.vector_cycles, row.dram_cycles = (
            outcome.array_cycles,
            outcome.vector_cycles,
            outcome.dram_cycles,
        )
        row.carried_bytes = problem.carried_bytes[plan, layer] * machine.cores
        if next_prefetched:
            row.dram_bytes += problem.facts[layer + 1].prefetch_bytes
            row.carried_bytes += problem.facts[layer + 1].prefetch_bytes
            row.dram_cycles += prefetch_cycles(machine, problem.facts[layer + 1])
            cycles = cycles_with_background(machine, cycles, row.dram_cycles)
        start_cycles = machine.start_cycles if layer == 0 else 0
        row.cycles = max(1, whole_cycles(cycles)) + start_cycles
        row.bound = cause_of(kernel, outcome, cycles, start_cycles)
        row.sram_bytes = (
            reserved_bytes(problem, plan, layer, prefetched, next_prefetched) + solution.mapping.footprint_bytes
        )
        count_activity(machine, kernel, solution.mapping, facts, row)
        total_cycles += cycles
    return plan, total_cycles
