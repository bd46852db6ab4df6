"""A search space: for each hardware key, one value, a list, or a range."""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import islice
from pathlib import Path

from dse.shipped import shipped_folder
from simulator.files.limits import MAX_AXIS_VALUES
from simulator.files.nodes import Node
from simulator.files.quantities import parse_exact, parse_whole, unit_of
from simulator.files.text import find_file
from simulator.files.yaml_file import read_yaml
from simulator.hardware import KEYS, Value
from simulator.hardware_files.values import read_value

RANGE_KEYS = ("low", "high", "step", "factor")


def shipped_spaces() -> list[Path]:
    return sorted(shipped_folder("search_spaces").glob("*.yaml"))


def read_space(node: Node) -> dict[str, tuple[Value, ...]]:
    """From axes, or from the name or path of a file of them."""
    if isinstance(node.value, str):
        with node.located():
            node = read_yaml(find_file(node.text(), node.file.parent, shipped_spaces(), "space"))
    axes = node.fields(KEYS, "hardware key")
    if not axes:
        raise node.error("is empty; give at least one hardware key with its values")
    for side in ("array_rows", "array_cols"):
        if side in axes and "array_size" in axes:
            raise axes[side].error(f"array_size sets {side} too; vary array_size, or array_rows and array_cols")
    return {name: _read_axis(name, axis) for name, axis in axes.items()}


def _read_axis(name: str, node: Node) -> tuple[Value, ...]:
    if isinstance(node.value, dict):
        values = _read_range(name, node)
    else:
        values = [_read_item(name, item, alone=isinstance(node.value, str)) for item in node.split_items()]
    if len(values) > MAX_AXIS_VALUES:
        raise node.error(f"is past the limit of {MAX_AXIS_VALUES:,} values on an axis; take larger steps")
    distinct = tuple(dict.fromkeys(values))
    return tuple(sorted(distinct)) if KEYS[name].type in (int, float) else distinct  # type: ignore[type-var]


def _read_item(name: str, item: Node, alone: bool) -> Value:
    text = item.text()
    if re.match(r"0\d\d", text):
        raise item.error(f"'{text}' looks like the end of a number that a comma split; write 1024, not 1,024")
    if alone and "," in text:
        raise item.error(f"'{text:.60}' could be one number or several; write a list as [8, 16], a number as 1024.5")
    value = read_value(name, item)
    if value is None:
        raise item.error("an axis needs numbers; leave the key out to use the default")
    return value


def _read_range(name: str, node: Node) -> list[Value]:
    whole = KEYS[name].type is int
    if not whole and KEYS[name].type is not float:
        raise node.error("has no range; list its values")
    fields = node.fields(RANGE_KEYS)
    low, high = (Fraction(str(_read_item(name, node.required(end), alone=False))) for end in ("low", "high"))
    if low > high:
        raise node.error(f"the range is empty: low ({fields['low'].text()}) is above high ({fields['high'].text()})")
    if "step" in fields and "factor" in fields:
        raise node.error("give a step or a factor, not both")
    if "factor" in fields:
        values = _by_factor(low, high, fields["factor"])
    elif "step" in fields or whole:
        step = _read_step(name, fields["step"]) if "step" in fields else 1
        values = (float(low + count * step) for count in range((high - low) // step + 1))
    else:
        raise node.error("a range needs a step or a factor")
    return [round(value) if whole else value for value in islice(values, MAX_AXIS_VALUES + 1)]


def _read_step(name: str, node: Node) -> Fraction | int:
    with node.located():
        step = (parse_whole if KEYS[name].type is int else parse_exact)(node.text(), unit_of(name))
    if step <= 0:
        raise node.error(f"must be more than 0, not {node.text()}")
    return step


def _by_factor(low: Fraction, high: Fraction, node: Node) -> Iterator[float]:
    with node.located():
        factor = float(parse_exact(node.text()))
    if factor <= 1:
        raise node.error(f"must be more than 1, not {node.text()}")
    if low == 0:
        raise node.error("a range with a factor cannot start at 0")
    value = float(low)
    while value <= high * (1 + 1e-11):
        yield min(float(f"{value:.12g}"), float(high))  # So that 0.1 times 3 is 0.3.
        value *= factor
