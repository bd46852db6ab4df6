"""The event-driven engine: a command starts when its unit is free and what it depends on has finished.

Each core has its arrays and its vector unit; the DRAM bus serves the transfers of all cores. Every unit takes its
commands in program order, and a command depends only on earlier ones, so one pass in that order meets each event
after its causes and no event queue is needed. It also follows that a faster unit never delays any command.
"""

import numpy as np

from simulator.program import MATMUL, NONE, PREFETCH, VECTOR, Program
from simulator.support.jit import compiled, inlined, internal
from simulator.support.records import Record, record_type
from simulator.units.dram import cycles_with_background

DRAM_UNIT = 0

UNIT = record_type([("free_at", "f8"), ("first_start", "f8"), ("busy_cycles", "f8")])
SPAN = record_type([("start", "f8"), ("finish", "f8")])
OUTCOME = record_type(
    [
        ("cycles", "f8"),
        ("dram_bytes", "i8"),
        ("dram_cycles", "f8"),
        ("array_cycles", "f8"),  # Of the busiest core, as is the next.
        ("vector_cycles", "f8"),
    ]
)


def run_program(machine: Record, program: Program) -> tuple[Record, np.ndarray]:
    """The outcome of one kernel, and each command's start and finish."""
    outcome, spans = np.zeros(1, OUTCOME)[0], np.empty(len(program.commands), SPAN)
    _run_from_python(machine, program.commands, spans, np.empty(unit_count(machine["cores"]), UNIT), outcome)
    return outcome, spans


def unit_count(cores: int) -> int:
    return 1 + 2 * cores


@compiled
def _run_from_python(machine: Record, commands: np.ndarray, spans: np.ndarray, units: np.ndarray, out: Record) -> None:
    run_commands(machine, commands, len(commands), spans, units, out)


@internal
def run_commands(
    machine: Record, commands: np.ndarray, count: int, spans: np.ndarray, units: np.ndarray, outcome: Record
) -> None:
    for index in range(1 + 2 * machine.cores):
        units[index].free_at = machine.launch_cycles
        units[index].busy_cycles = 0.0
    last_finish = paced_at = machine.launch_cycles
    skipped_cycles = background_cycles = 0.0
    outcome.dram_bytes = 0

    for index in range(count):
        command, span = commands[index], spans[index]
        outcome.dram_bytes += command.size_bytes * command.repeat
        if command.opcode == PREFETCH:
            background_cycles += command.busy_cycles
            continue
        unit = units[_unit_of(command)]
        start = unit.free_at
        for earlier in (command.after[0], command.after[1]):
            if earlier != NONE:
                start = max(start, spans[earlier].finish)
        if unit.busy_cycles == 0:
            unit.first_start = start
        unit.free_at = start + command.busy_cycles
        unit.busy_cycles += command.busy_cycles * command.repeat
        span.start = start
        span.finish = unit.free_at + command.latency_cycles
        last_finish = max(last_finish, span.finish)
        if command.paces:  # The steps that this one stands for each take as long as it did.
            skipped_cycles += (command.repeat - 1) * (span.finish - paced_at)
            paced_at = span.finish

    outcome.cycles = last_finish + skipped_cycles
    _add_up_units(machine, units, last_finish, outcome)
    if background_cycles > 0:
        outcome.dram_cycles += background_cycles
        outcome.cycles = cycles_with_background(machine, outcome.cycles, outcome.dram_cycles)
        for index in range(count):
            if commands[index].opcode == PREFETCH:
                spans[index].start = 0.0
                spans[index].finish = outcome.cycles


@inlined
def _unit_of(command: Record) -> int:
    if command.opcode == MATMUL:
        return 1 + 2 * command.core
    return 2 + 2 * command.core if command.opcode == VECTOR else DRAM_UNIT


@inlined
def _add_up_units(machine: Record, units: np.ndarray, last_finish: float, outcome: Record) -> None:
    outcome.dram_cycles = units[DRAM_UNIT].busy_cycles
    outcome.array_cycles = outcome.vector_cycles = 0.0
    for core in range(machine.cores):
        outcome.array_cycles = max(outcome.array_cycles, units[1 + 2 * core].busy_cycles)
        outcome.vector_cycles = max(outcome.vector_cycles, units[2 + 2 * core].busy_cycles)
    # A unit that falls behind slowly does not yet show in the pace of a fast-forwarded loop, but its work does.
    for index in range(1 + 2 * machine.cores):
        unit = units[index]
        if unit.busy_cycles > 0:
            outcome.cycles = max(outcome.cycles, unit.first_start + unit.busy_cycles + last_finish - unit.free_at)
