"""`dse validate`: the error of a preset against measured latencies."""

import argparse
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dse.cli.options import add_hardware_options, print_table
from dse.names import printable
from dse.units import quantity
from dse.validation.measurement_file import read_measurements, shipped_sets
from simulator.config import read_settings
from simulator.errors import InputError
from simulator.hardware import Hardware

if TYPE_CHECKING:
    from dse.validation.comparison import Comparison

CREDIT = "Measured by PSAL, POSTECH, and published with PyTorchSim (MIT). The presets are fitted to these rows."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    about = "a CSV with columns kind, shape, dtype, latency_ns (default: the TPU measurements that are shipped)"
    parser.add_argument("file", metavar="FILE", nargs="?", type=Path, help=about)
    add_hardware_options(parser, default=None)
    parser.add_argument("--rows", action="store_true", help="print every row, not only each kind's worst")
    parser.add_argument("--json", action="store_true", help="print every row and the means as JSON")


def run(arguments: argparse.Namespace) -> None:
    files = _files_by_hardware(arguments)
    designs = {name: Hardware.load(name).replace(**read_settings(arguments.settings)) for name in files}
    measured = {name: read_measurements(path) for name, path in files.items()}
    from dse.validation.comparison import compare

    sets = {name: compare(measured[name], designs[name]) for name in files}
    if arguments.json:
        print(json.dumps({name: _as_data(comparisons) for name, comparisons in sets.items()}, indent=2))
        return
    for name, comparisons in sets.items():
        _print_set(name, comparisons, arguments.rows)
    if arguments.file is None:
        print(CREDIT)


def _files_by_hardware(arguments: argparse.Namespace) -> dict[str, Path]:
    shipped = shipped_sets()
    if arguments.file is not None:
        if arguments.hardware is None:
            raise InputError(f"say which hardware {arguments.file} was measured on, with --hardware NAME|FILE")
        return {arguments.hardware: arguments.file}
    if arguments.hardware is None:
        return shipped
    if arguments.hardware not in shipped:
        raise InputError(f"measurements are shipped for {' and '.join(shipped)}; for {arguments.hardware}, name a FILE")
    return {arguments.hardware: shipped[arguments.hardware]}


def _print_set(name: str, comparisons: "list[Comparison]", every_row: bool) -> None:
    from dse.validation.comparison import by_kind, mean_error

    def cells(each: "Comparison") -> tuple[str, ...]:
        times = (quantity("latency_s", value) for value in (each.measurement.latency_s, each.predicted_s))
        return each.measurement.shape_text, *times, f"{each.error:+.1%}"

    print(f"{printable(name)}: latency errs by {mean_error(comparisons):.1%}, the mean of {len(comparisons)} rows\n")
    if every_row:
        print_table(
            ("kind", "shape", "measured", "predicted", "error"), ((c.measurement.kind, *cells(c)) for c in comparisons)
        )
        print()
    print_table(
        ("kind", "rows", "mean error", "worst row", "measured", "predicted", "error"),
        (
            (kind, len(rows), f"{mean_error(rows):.1%}", *cells(max(rows, key=lambda each: abs(each.error))))
            for kind, rows in by_kind(comparisons).items()
        ),
    )
    print()


def _as_data(comparisons: "list[Comparison]") -> dict[str, Any]:
    from dse.validation.comparison import by_kind, mean_error

    return {
        "mean_error": mean_error(comparisons),
        "mean_error_by_kind": {kind: mean_error(rows) for kind, rows in by_kind(comparisons).items()},
        "rows": [
            {
                "kind": each.measurement.kind,
                "shape": each.measurement.shape_text,
                "measured_s": each.measurement.latency_s,
                "predicted_s": each.predicted_s,
                "error": each.error,
            }
            for each in comparisons
        ],
    }
