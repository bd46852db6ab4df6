"""`dse compare`: set designs side by side on the same models, and the fronts of studies."""

import argparse
import json
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_uppercase
from typing import TYPE_CHECKING, Any

from dse.cli.options import add_input_option, print_table
from dse.metrics import kind_of
from dse.names import printable
from dse.reporting.wording import change, counted, metric_name, setting, signed_percent
from dse.units import count, quantity, size
from simulator.errors import InfeasibleError, InputError, ModelingWarning

if TYPE_CHECKING:
    from dse.experiment import Experiment
    from dse.reporting.designs import Design

LAYERS_SHOWN = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "designs",
        metavar="DESIGN",
        nargs="+",
        help="a preset, a hardware file, a study's DIR for its best design, or DIR:TRIAL; "
        "changes may follow, as in edge,sram_kib=2MiB. The others are set against the first. "
        "Studies that are named by DIR alone have their fronts compared too",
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
    from dse.cli.front_table import print_fronts
    from dse.reporting.designs import load_designs
    from dse.reporting.fronts import compare_fronts

    if not 2 <= len(arguments.designs) <= len(ascii_uppercase):
        raise InputError(f"give 2 to {len(ascii_uppercase)} designs, as in: dse compare edge gemmini --model resnet18")
    designs = load_designs(arguments.designs)
    studies = {design.name: design.study for design in designs if design.study and design.is_whole_study}
    has_fronts = len(studies) > 1
    owner = None if arguments.models else next((design for design in designs if design.study), None)
    if owner is None and not arguments.models:
        raise InputError("no design is from a study, so name a model to compare them on, as in --model resnet18")
    if owner and arguments.input:
        raise InputError("a study's models keep their inputs; name a model with --model, or leave out --input")
    try:
        comparison = _compare_designs(designs, owner, arguments)
    except InfeasibleError as error:
        if not has_fronts:
            raise
        _warn(f"only the fronts are compared, since {error}")
        comparison = {"designs": [], "suite": {}, "models": []}
    if has_fronts:
        comparison["fronts"] = compare_fronts(studies)
    if arguments.json:
        print(json.dumps(comparison, indent=2))
        return 0
    if has_fronts:
        letters = {
            design.name: letter for letter, design in reversed(list(zip(ascii_uppercase, designs, strict=False)))
        }
        print_fronts(comparison["fronts"], studies, letters)
    if comparison["designs"]:
        _print_designs(comparison, designs, owner.study.experiment if owner and owner.study else None, has_fronts)
    for model in comparison["models"]:
        _print_model(model)
    return 0


def _compare_designs(designs: "list[Design]", owner: "Design | None", arguments: argparse.Namespace) -> dict[str, Any]:
    from dse.zoo import check_model, load_workload

    models = list(dict.fromkeys(arguments.models or ()))
    for model in models:
        check_model(model)
    for design in designs:
        if design.study and design.hardware is None:
            raise InfeasibleError(f"{design.name} has no design to compare: {design.study.why_infeasible}")
    from dse.reporting.comparison import compare

    comparison = compare(designs, {name: load_workload(name, arguments.input) for name in models}, owner)
    for model in comparison["models"]:
        if hosted := ", ".join(dict.fromkeys(model["host_ops"])):
            _warn(f"in {model['name']}, costed as trips to the host, for want of a cost model: {hosted}")
        for design, misfits in zip(designs, model["misfits"], strict=True):
            for misfit in misfits:
                _warn(f"{model['name']} on {design.name}: {misfit}")
    return comparison


def _warn(remark: str) -> None:
    warnings.warn(remark, ModelingWarning, stacklevel=1)


def _print_designs(
    comparison: dict[str, Any], named: "list[Design]", experiment: "Experiment | None", follows_fronts: bool
) -> None:
    designs = comparison["designs"]
    if follows_fronts:
        print("\nThe designs, on the same models")
    for letter, design in zip(ascii_uppercase, named, strict=False):
        which = ""
        if design.study and design.is_whole_study:
            closest = ", the closest, as none is feasible" * (design.study.best is None)
            which = f" (trial {design.trial}{closest})"
        print(f"{letter}  {printable(design.name)}{which}")
    settings = [design["hardware"] | design["model_options"] for design in designs]
    values = {key: [own.get(key) for own in settings] for keys in settings for key in keys}
    differing = [key for key in values if len(set(values[key])) > 1]
    rows = [[key, *(setting(key, value) for value in values[key])] for key in differing]
    for metric in ("peak_tops", "area_mm2", "cost_usd"):
        rows.append(_row(kind_of(metric).words, [design[metric] for design in designs], partial(quantity, metric)))
    for metric, figures in comparison["suite"].items():
        if experiment and metric not in (*differing, "peak_tops", "cost_usd", *_repeats(comparison, experiment)):
            in_words = partial(quantity, experiment.question.kind(metric))
            rows.append(_row(metric_name(metric, experiment), figures, in_words))
    print()
    print_table(["", *ascii_uppercase[: len(designs)]], rows)


def _repeats(comparison: dict[str, Any], experiment: "Experiment") -> list[str]:
    """The suite's figures that are shown already under the name of its only model."""
    first, *others = experiment.models
    return (
        [] if others else [metric for metric in comparison["suite"] if f"{first.name}.{metric}" in comparison["suite"]]
    )


def _print_model(model: dict[str, Any]) -> None:
    letters = ascii_uppercase[: len(model["latency_s"])]
    rows = [
        _row(kind_of(key).words, model[key], partial(quantity, key)) for key in ("latency_s", "energy_j", "power_w")
    ]
    rows.append(_row("DRAM traffic", model["dram_bytes"], partial(count, unit="B")))
    rows.append(_row("footprint", model["footprint_bytes"], size))
    rows.append(["utilization", *(f"{share:.1%}" for share in model["utilization"])])
    print()
    print_table([printable(model["name"]), *letters], rows)
    for other in range(1, len(letters)) if model["layers"] else ():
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
