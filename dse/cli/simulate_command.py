"""`dse simulate`: one model on one design."""

import argparse
import json
import sys
import warnings
from functools import partial
from pathlib import Path

from compiler.workload import Workload
from dse.cli.layer_table import print_layers
from dse.cli.options import add_hardware_options, add_input_option, hardware_of, print_labelled
from dse.names import printable
from dse.reporting import datasheet
from dse.reporting.causes import time_by_cause
from dse.reporting.wording import counted, percent, setting
from dse.units import count, quantity
from dse.zoo import load_with_numbers, load_workload
from simulator.errors import InputError, ModelingWarning
from simulator.hardware import Hardware
from simulator.report import Report
from simulator.support.parsing.quantities import parse_whole

_REQUEST = ("prompt_tokens", "output_tokens", "batch")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a name from `dse list`, hf:REPO, file.py:factory or a file")
    add_hardware_options(parser)
    add_input_option(parser)
    parser.add_argument("--prompt-tokens", metavar="N", help="simulate a whole request to a language model")
    parser.add_argument("--output-tokens", metavar="N", help="the tokens that it generates for each prompt")
    parser.add_argument("--batch", metavar="N", help="the prompts of that request (default: 1)")
    parser.add_argument("--all-layers", action="store_true", help="print a row for every layer, and sum no repeats")
    parser.add_argument("--json", action="store_true", help="print the report alone, as JSON")
    parser.add_argument("--strict", action="store_true", help="refuse a model that has an op with no cost model")
    parser.add_argument("--verify", action="store_true", help="run the program on real numbers, against PyTorch")
    parser.add_argument("--trace", metavar="FILE", type=Path, help="write a timeline for Perfetto")


def run(arguments: argparse.Namespace) -> int:
    hardware = hardware_of(arguments)
    if any(getattr(arguments, name) is not None for name in _REQUEST):
        return _run_request(arguments, hardware)
    if arguments.verify:
        from compiler.executor import check_size, verify

        check = partial(check_size, hardware=hardware)
        workload, recording = load_with_numbers(arguments.model, arguments.input, check)
    else:
        workload = load_workload(arguments.model, arguments.input)
    from compiler.pipeline import simulate

    report = simulate(workload, hardware, strict=arguments.strict)
    if report.host_ops:
        names = ", ".join(dict.fromkeys(report.host_ops))
        warnings.warn(f"costed as trips to the host, for want of a cost model: {names}", ModelingWarning, stacklevel=1)
    verification = verify(recording, hardware) if arguments.verify else None
    if arguments.trace:
        from dse.reporting.trace import write_trace

        write_trace(workload, hardware, arguments.trace)
    if arguments.json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        print_layers(report, arguments.all_layers)
        _print_totals(arguments.model, workload, report)
    sys.stdout.flush()  # The warnings come last, where they are seen.
    for misfit in report.misfits:
        warnings.warn(misfit, ModelingWarning, stacklevel=1)
    if arguments.trace:
        print(f"Wrote {printable(arguments.trace)}; open it at https://ui.perfetto.dev", file=sys.stderr)
    if verification is None:
        return 0
    print(printable(verification), file=sys.stderr if arguments.json or not verification.matches else sys.stdout)
    return 0 if verification.matches else 1


def _run_request(arguments: argparse.Namespace, hardware: Hardware) -> int:
    if arguments.prompt_tokens is None and arguments.output_tokens is None:
        raise InputError("--batch goes with --prompt-tokens; for a single run, make it the first size of --input")
    if arguments.prompt_tokens is None or arguments.output_tokens is None:
        raise InputError("a request needs both --prompt-tokens and --output-tokens; for a single run, use --input")
    for name in ("input", "all_layers", "verify", "trace"):
        if getattr(arguments, name):
            raise InputError(f"{_flag(name)} is for a single run, such as MODEL:decode; leave it out of a request")
    from dse.cli.generation_output import print_generation
    from dse.generation.request import simulate_generation

    sizes = {name: _whole(name, text) for name in _REQUEST if (text := getattr(arguments, name)) is not None}
    report = simulate_generation(arguments.model, hardware, **sizes)
    if names := ", ".join(dict.fromkeys(report.host_ops)):
        if arguments.strict:
            raise InputError(f"no cost model for {names}; register one, or run without strict")
        warnings.warn(f"costed as trips to the host, for want of a cost model: {names}", ModelingWarning, stacklevel=1)
    if arguments.json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        print_generation(arguments.model, _describe(hardware), report)
    sys.stdout.flush()
    for misfit in report.misfits:
        warnings.warn(misfit, ModelingWarning, stacklevel=1)
    return 0


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _whole(name: str, text: str) -> int:
    try:
        return parse_whole(text)
    except InputError as error:
        raise InputError(f"{_flag(name)}: {error}") from None


def _print_totals(model: str, workload: Workload, report: Report) -> None:
    hardware, shares = report.hardware, time_by_cause(report)
    notable = sorted((cause for cause in shares if shares[cause] >= 0.005), key=lambda cause: -shares[cause])
    causes = [f"{cause} {shares[cause]:.0%}" for cause in notable]
    least_sram = report.least_sram_kib and f"{report.least_sram_kib:,} KiB{' a core' * (hardware.cores > 1)}"
    formats = [
        f"{entry.dtype} {entry.operand}{f' ({percent(share)})' * (share < 0.995)}: {entry.why}"
        for entry, share in datasheet.format_shares(report)
    ]
    macs = f"{report.macs:,} MACs" + f", {report.executed_macs:,} executed" * (report.executed_macs != report.macs)
    lines = [
        ("split", str(report.split or "")),
        ("latency", f"{quantity('latency_s', report.latency_s)} ({report.cycles:,} cycles)"),
        ("speed", datasheet.speed_text(workload, report)),
        ("bound by", ", ".join(causes) or "nothing: the model runs no op"),
        ("utilization", f"{report.utilization:.1%} of {datasheet.tops_text(hardware)} ({macs})"),
        ("DRAM traffic", count(report.dram_bytes, "B")),
        *(("" if row else "formats", text) for row, text in enumerate(formats)),
        ("footprint", datasheet.footprint_text(report)),
        ("least SRAM", least_sram or ""),
        ("memory", datasheet.memory_text(hardware)),
        ("energy", f"{quantity('energy_j', report.energy_j)} ({quantity('power_w', report.power_w)})"),
        ("area", f"{quantity('area_mm2', report.area_mm2)} in {datasheet.process_text(hardware)}"),
        ("price", datasheet.price_text(hardware)),
        ("host ops", str(len(report.host_ops) or "none")),
        *(("note", note) for note in report.notes),
    ]
    print(f"\n{printable(model)} on {_describe(hardware)}")
    print_labelled([(label, text) for label, text in lines if text], indent="  ")


def _describe(hardware: Hardware) -> str:
    arrays = f"{hardware.array_rows}×{hardware.array_cols} {hardware.dataflow} {hardware.dtype}"
    core = f"{f'{hardware.arrays_per_core} of ' * (hardware.arrays_per_core > 1)}{arrays}"
    core += f", {counted(hardware.vector_lanes, 'lane')}, {setting('sram_kib', hardware.sram_kib)}"
    cores = f"{hardware.cores} cores of ({core})" if hardware.cores > 1 else core
    chip = f"{cores}, {setting('clock_mhz', hardware.clock_mhz)}"
    return f"{hardware.chips} chips of ({chip})" if hardware.chips > 1 else chip
