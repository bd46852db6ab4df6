"""Metrics, hardware keys and designs in words."""

import math
from collections.abc import Iterable
from typing import Any

from dse.axes import Linked, Point, is_model_option, settings_of
from dse.experiment import Experiment
from dse.metrics import Source
from dse.question import Constraint
from dse.units import quantity, rounded_text, scaled_unit, size
from simulator.devices.memories import display_name
from simulator.hardware import Hardware

CAUSE_NAMES = {
    "array": "the arrays",
    "vector": "the vector unit",
    "dram": "DRAM bandwidth",
    "noc": "the network between cores",
    "link": "the links between chips",
    "latency": "starts and round trips",
    "host": "the host",
}
TOKEN_PART_NAMES = {
    "weights": "goes to reading weights",
    "cache": "goes to reading the cache",
    "activations": "goes to moving activations",
    "arithmetic": "goes to arithmetic",
    "links": "goes to the links between chips",
    "starts": "goes to starting kernels",
    "waiting": "is spent waiting",
}
_UNITS = {"_gb_s": "GB/s", "_mhz": "MHz", "_ns": "ns", "_nm": "nm", "_v": "V", "_mm2": "mm²"}
_SIGNS = {"<=": "≤", ">=": "≥", "==": "=", "!=": "≠"}
_ALWAYS_DESCRIBED = ("array_size", "array_rows", "array_cols", "arrays_per_core", "cores", "sram_kib", "dram_gb_s")
_NAME_A_MEMORY = ("dram_type", "dram_channels")


def metric_name(metric: str, experiment: Experiment) -> str:
    model, kind = experiment.question.owner(metric), experiment.question.kind(metric)
    if model:
        return f"{model} {kind.words}"
    is_a_models = kind.source in (Source.REPORT, Source.TOKENS, Source.TOKEN_SERVING) and not kind.is_peak
    combined = is_a_models and sum(each.has(kind.source) for each in experiment.models) > 1
    return f"{experiment.combine} {kind.words}" if combined else kind.words


def amount(metric: str, value: float, experiment: Experiment) -> str:
    return quantity(experiment.question.kind(metric), value)


def signed_amount(metric: str, value: float, experiment: Experiment) -> str:
    return "+" * (value > 0) + amount(metric, value, experiment)


def limit_amount(metric: str, value: float, experiment: Experiment) -> str:
    """With the digits that were typed, where `amount` would pad or round them."""
    factor, unit = scaled_unit(experiment.question.kind(metric), value)
    was_typed = math.isclose(float(f"{value * factor:.6g}"), value * factor)  # Unlike 1 / 30 fps.
    digits = rounded_text(value * factor, 6 if was_typed and not unit.endswith("B") else 4)
    return f"${digits}" if unit == "$" else f"{digits} {unit}".rstrip()


def bound_text(constraint: Constraint, experiment: Experiment) -> str:
    """What follows the metric: "≤ 2 W"."""
    bound = constraint.bound
    side = bound if isinstance(bound, str) else limit_amount(constraint.metric, bound, experiment)
    return f"{_SIGNS.get(constraint.op, constraint.op)} {side}"


def constraint_text(constraint: Constraint, experiment: Experiment) -> str:
    if constraint.is_condition:
        return constraint.text
    return f"{metric_name(constraint.metric, experiment)} {bound_text(constraint, experiment)}"


def aims_text(experiment: Experiment) -> str:
    return listed(
        f"the {'highest' if each.maximized else 'lowest'} {metric_name(each.metric, experiment)}"
        for each in experiment.question.objectives
    )


def limits_text(experiment: Experiment) -> str:
    return listed(constraint_text(each, experiment) for each in experiment.question.constraints)


def limits_named(constraints: Iterable[Constraint], experiment: Experiment) -> str:
    """To follow "the limit on"."""
    names = (f"'{each.text}'" if each.is_condition else metric_name(each.metric, experiment) for each in constraints)
    return listed(dict.fromkeys(names))


def setting(key: str, value: Any) -> str:
    """The value of a hardware key or of an axis, with its unit."""
    if value is None:
        return "unlimited" if key == "dram_gib" else "default"
    if isinstance(value, Linked):
        return ", ".join(_linked_part(*part) for part in value) or "base"
    if isinstance(value, bool | str):
        return str(value).lower()
    if key == "array_size":
        return f"{value}×{value}"
    if key == "dram_gib":
        return size(value * 2**30)
    if key.endswith("_kib"):
        return f"{value / 1024:,g} MiB" if value >= 1024 and value % 256 == 0 else f"{value:,} KiB"
    unit = next((unit for ending, unit in _UNITS.items() if key.endswith(ending) and "_per_" not in key), "")
    return f"{rounded_text(value)} {unit}".rstrip()


def _linked_part(key: str, value: Any) -> str:
    if key == "dram_channels" and value:
        return counted(value, "channel")
    return setting(key, value) if key == "dram_type" else f"{key} {setting(key, value)}"


def changes_text(point: Point, other: Point) -> str:
    """The axes on which `point` differs from `other`, with its values."""
    changes = {key: value for key, value in point if value != dict(other)[key]}
    joint = "; " if any(isinstance(value, Linked) for value in changes.values()) else ", "  # Those have commas.
    return joint.join(f"{key} {setting(key, value)}" for key, value in changes.items())


def memory_name(hardware: Hardware) -> str:
    name = display_name(hardware.dram_type)
    return f"{counted(hardware.dram_channels, 'channel')} of {name}" if hardware.dram_channels else name


def design_text(experiment: Experiment, point: Point) -> str:
    """The array and the memory, and whatever else the point sets."""
    hardware, varied = experiment.design_at(point).hardware, settings_of(point)
    shape, count = f"{hardware.array_rows}×{hardware.array_cols}", hardware.arrays_per_core
    core = [f"one {shape} array" if count == 1 else f"{count} arrays of {shape}"]
    bandwidth = setting("dram_gb_s", hardware.dram_gb_s)
    is_named = hardware.dram_channels or hardware.dram_type == "flash" or varied.keys() & _NAME_A_MEMORY
    memory = f"{memory_name(hardware)} at {bandwidth}" if is_named else f"{bandwidth} of DRAM bandwidth"
    rest, choices = [memory + f" ({setting('dram_gib', hardware.dram_gib)})" * ("dram_gib" in varied)], []
    for key in sorted(varied, key=is_model_option):
        if key == "vector_lanes":
            core.append(counted(hardware.vector_lanes, "vector lane"))
        elif key == "clock_mhz":
            rest.append(f"a clock of {setting(key, hardware.clock_mhz)}")
        elif key == "process_nm":
            rest.append(f"a process of {setting(key, hardware.process_nm)}")
        elif key not in (*_ALWAYS_DESCRIBED, *_NAME_A_MEMORY, "dram_gib", "chips"):
            choices.append(f"{key} = {setting(key, varied[key])}")
    core.append(f"{setting('sram_kib', hardware.sram_kib)} of SRAM")
    cores = core if hardware.cores == 1 else [f"{hardware.cores} cores (each with {listed(core)})"]
    if hardware.chips == 1:
        return listed([*cores, *rest, *choices])
    chips = f"{hardware.chips:,} chips, each with {listed([*cores, *rest])}"
    return f"{chips}, under {listed(choices)}" if choices else chips


def listed(items: Iterable[str], joint: str = "and") -> str:
    *others, last = [*items] or [""]
    return f"{', '.join(others)} {joint} {last}" if others else last


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def percent(share: float) -> str:
    """The size of a share, without its sign."""
    parts = abs(share) * 100
    return f"{parts:,.0f}%" if parts >= 9.95 or parts == 0 else f"{parts:.1f}%" if parts >= 0.095 else "<0.1%"


def signed_percent(share: float) -> str:
    return "0.0%" if abs(share) < 0.0005 else f"{share:+,.1%}".replace("-", "−")


def gain_text(share: float) -> str:
    parts = 100 * share
    text = f"{parts:,.0f}%" if abs(parts) >= 99.5 else f"{parts:.2g}%" if abs(parts) >= 0.001 else "0%"
    return text.replace("-", "−")


def more_or_less(share: float) -> str:
    """To be followed by the name of a metric."""
    if math.isinf(share):
        return "more" if share > 0 else "less"
    if share >= 1:
        return f"{1 + share:,.1f} times the"
    return "the same" if share == 0 else f"{percent(share)} {'more' if share > 0 else 'less'}"


def change(new: float, old: float) -> float:
    """As a share of the size of `old`. Nothing is no change from nothing."""
    if new == old:
        return 0.0
    return (new - old) / abs(old) if 0 < abs(old) < math.inf else math.copysign(math.inf, new - old)
