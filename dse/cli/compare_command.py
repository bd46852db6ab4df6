"""`dse compare`: set designs side by side on the same models."""

import argparse
import json
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_uppercase
from typing import Any

from dse.cli.options import add_input_option, print_table
from dse.metrics import kind_of
from dse.names import printable
from dse.reporting.wording import change, counted, metric_name, setting, signed_percent
from dse.units import count, quantity
from simulator.errors import InputError, ModelingWarning

LAYERS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "designs",
        metavar="DESIGN",
        nargs="+",
        help="a preset, a hardware file, a study's DIR for its best design, or DIR:TRIAL; "
        "changes may follow, as in edge,sram_kib=2MiB. The others are set against the first",
    )
    parser.add_argument(
        "--model",
        metavar="MODEL",
        action="append",
        dest="models",
        help="what 'dse simulate' takes; repeat it for more (default: the models of the first study named)",
    )
    add_input_option(parser)
    parser.add_argument("--json", action="store_true", help="print the comparison alone, as JSON, with every layer")


def run(arguments: argparse.Namespace) -> int:
    from dse.reporting.designs import load_designs
    from dse.zoo import check_model, load_workload

    if not 2 <= len(arguments.designs) <= len(ascii_uppercase):
        raise InputError(f"give 2 to {len(ascii_uppercase)} designs, as in: dse compare edge gemmini --model resnet18")
    designs = load_designs(arguments.designs)
    study = None if arguments.models else next((design.study for design in designs if design.study), None)
    if study is None and not arguments.models:
        raise InputError("no design is from a study, so name a model to compare them on, as in --model resnet18")
    if study and arguments.input:
        raise InputError("a study's models keep their inputs; name a model with --model, or leave out --input")
    models = list(dict.fromkeys(arguments.models or ()))
    for model in models:
        check_model(model)
    workloads = study.workloads if study else {name: load_workload(name, arguments.input) for name in models}
    from dse.reporting.comparison import compare

    comparison = compare(designs, workloads, study)
    for model in comparison["models"]:
        if hosted := ", ".join(dict.fromkeys(model["host_ops"])):
            remark = f"in {model['name']}, costed as trips to the host, for want of a cost model: {hosted}"
            warnings.warn(remark, ModelingWarning, stacklevel=1)
    if arguments.json:
        print(json.dumps(comparison, indent=2))
        return 0
    suite = {metric_name(metric, study.experiment): metric for metric in comparison["suite"]} if study else {}
    _print_designs(comparison, suite)
    for model in comparison["models"]:
        _print_model(model)
    return 0


def _print_designs(comparison: dict[str, Any], suite: dict[str, str]) -> None:
    designs = comparison["designs"]
    for letter, design in zip(ascii_uppercase, designs, strict=False):
        print(f"{letter}  {printable(design['name'])}")
    values = {key: [design["hardware"][key] for design in designs] for key in designs[0]["hardware"]}
    differing = [key for key in values if len(set(values[key])) > 1]
    rows = [[key, *(setting(key, value) for value in values[key])] for key in differing]
    rows.append(_row("area", [design["area_mm2"] for design in designs], partial(quantity, "area_mm2")))
    rows += (_row(name, comparison["suite"][metric], partial(quantity, metric)) for name, metric in suite.items())
    print()
    print_table(["", *ascii_uppercase[: len(designs)]], rows)


def _print_model(model: dict[str, Any]) -> None:
    letters = ascii_uppercase[: len(model["latency_s"])]
    rows = [
        _row(kind_of(key).words, model[key], partial(quantity, key)) for key in ("latency_s", "energy_j", "power_w")
    ]
    rows.append(_row("DRAM traffic", model["dram_bytes"], partial(count, unit="B")))
    rows.append(["utilization", *(f"{share:.1%}" for share in model["utilization"])])
    print()
    print_table([printable(model["name"]), *letters], rows)
    for other in range(1, len(letters)):
        print()
        _print_layers(model, other)


def _print_layers(model: dict[str, Any], other: int) -> None:
    """The layers whose time differs most between the first design and another, and the rest as one row."""

    def difference_s(times_s: Sequence[float]) -> float:
        return times_s[other] - times_s[0]

    letter, whole_s = ascii_uppercase[other], difference_s(model["latency_s"])
    layers = sorted(model["layers"], key=lambda layer: -abs(difference_s(layer["latency_s"])))
    shown = [layer for layer in layers[:LAYERS_SHOWN] if difference_s(layer["latency_s"])]
    if not shown:
        print(f"Every layer takes the same time on A and {letter}.")
        return

    def row(name: str, bound: str, times_s: Sequence[float]) -> list[str]:
        gap_s = difference_s(times_s)
        gap = f"{'−' if gap_s < 0 else '+'}{quantity('latency_s', abs(gap_s))}" if gap_s else "0"
        share = f"{round(100 * gap_s / whole_s)}%".replace("-", "−") if whole_s else "-"
        return [name, bound, *(quantity("latency_s", times_s[design]) for design in (0, other)), gap, share]

    rows = [
        row(
            layer["name"],
            " → ".join(dict.fromkeys(layer["bound"][i] or "free" for i in (0, other))),
            layer["latency_s"],
        )
        for layer in shown
    ]
    if rest := layers[len(shown) :]:
        sums_s = [math.fsum(column) for column in zip(*(layer["latency_s"] for layer in rest), strict=True)]
        rows.append(row(counted(len(rest), "other layer"), "", sums_s))
    print_table(["layer", "bound by", "A", letter, f"{letter} − A", "share"], rows, left=2)


def _row(name: str, values: Sequence[float | None], in_words: Callable[[float], str]) -> list[str]:
    """Each value, and for all but the first its change against the first."""
    cells = ["-" if value is None else in_words(value) for value in values]
    for place, value in enumerate(values):
        if place and value is not None and values[0]:
            cells[place] += f" ({signed_percent(change(value, values[0]))})"
    return [name, *cells]
