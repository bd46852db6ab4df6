"""A search space: for each hardware key, one value, a list, or a range."""

import math
import re
from decimal import Decimal
from pathlib import Path

from dse.shipped import shipped_folder
from simulator.config.values import read_value
from simulator.errors import InputError
from simulator.keys import KEYS, Value
from simulator.support.parsing.limits import MAX_AXIS_VALUES, MAX_FACTOR_VALUES
from simulator.support.parsing.nodes import Node
from simulator.support.parsing.quantities import is_number, parse_quantity, parse_whole, unit_of
from simulator.support.parsing.text import find_file
from simulator.support.parsing.yaml_file import read_yaml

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
    if KEYS[name].type not in (int, float):
        if isinstance(node.value, dict):
            raise node.error("has no range; list its values")
        return tuple(dict.fromkeys(read_value(name, item) for item in node.split_items()))
    return tuple(sorted(set(_read_range(name, node) if isinstance(node.value, dict) else _read_list(name, node))))


def _read_list(name: str, node: Node) -> list[float]:
    items = [word for item in node.split_items() for word in _split_at_spaces(item)]
    if len(items) > MAX_AXIS_VALUES:
        raise node.error(f"is past the limit of {MAX_AXIS_VALUES:,} values on an axis")
    if isinstance(node.value, str) and any("," in item.text() for item in items):
        raise node.error(f"'{node.text():.60}' could be one number or several; write [8, 16] or 1024.5")
    values = _read_numbers(name, items)
    unevenly_spaced = len({item.tight for item in items[1:]}) > 1
    if unevenly_spaced and values not in (sorted(values), sorted(values, reverse=True)):  # As in [12,8, 25,6].
        raise node.error("a comma could be inside a number; write numbers as 1024.5, and a space after each comma")
    return values


def _split_at_spaces(item: Node) -> list[Node]:
    words = item.text().split()
    if re.fullmatch(r"\d{1,3}( \d{3})+", item.text()) and not any(word.startswith("0") for word in words):
        raise item.error(f"'{item.text():.60}' could be one number or several; write [128, 256] or 128256")
    several = all(is_number(word) and not re.match(r"0\d\d", word) for word in words)
    return [item.with_value(word) for word in words] if several else [item]


def _read_numbers(name: str, items: list[Node]) -> list[float]:
    """`[256, 512, 1 MiB]` is plain, but in `[1, 2, 4 MiB]` the last unit may be meant for all."""
    values = [_read_number(name, item) for item in items]
    *others, last = (item.text() for item in items)
    with_unit = re.fullmatch(r"(\d+(?:\.\d+)?) *([^\W\d_e].*)", last)
    if with_unit and all(map(is_number, others)) and 0 < max(values[:-1], default=0) < float(with_unit[1]) < values[-1]:
        raise items[0].error(
            f"'{others[-1]}' could be in {unit_of(name)} or in {with_unit[2]}; give each number its unit"
        )
    return values


def _read_number(name: str, item: Node) -> float:
    if re.match(r"0\d\d", item.text()):
        raise item.error(f"'{item.text()}' looks like the end of a number that a comma split; write 1024, not 1,024")
    value = read_value(name, item)
    if not isinstance(value, int | float):
        raise item.error("an axis needs numbers; leave the key out to use the default")
    return value


def _read_range(name: str, node: Node) -> list[float]:
    whole = KEYS[name].type is int
    fields = node.fields(RANGE_KEYS)
    low, high = _read_numbers(name, [node.required(end) for end in ("low", "high")])
    if low > high:
        raise node.error(f"the range is empty: low ({fields['low'].text()}) is above high ({fields['high'].text()})")
    if "step" in fields and "factor" in fields:
        raise node.error("give a step or a factor, not both")
    if "factor" in fields:
        values = _by_factor(low, high, fields["factor"])
    elif "step" in fields or whole:
        with node.located():
            values = by_step(low, high, _read_step(name, fields["step"]) if "step" in fields else 1)
    else:
        raise node.error("a range needs a step or a factor")
    return [round(value) for value in values] if whole else values


def _read_step(name: str, node: Node) -> float:
    with node.located():
        step = (parse_whole if KEYS[name].type is int else parse_quantity)(node.text(), unit_of(name))
    if step <= 0:
        raise node.error(f"must be more than 0, not {node.text()}")
    return step


def by_step(low: float, high: float, step: float) -> list[float]:
    """In decimal arithmetic, so that three steps of 0.1 are 0.3 and reach a `high` of 0.3."""
    start, end, stride = (Decimal(str(number)) for number in (low, high, step))
    steps = int((end - start) / stride)
    if steps >= MAX_AXIS_VALUES:
        raise InputError(f"the range is past the limit of {MAX_AXIS_VALUES:,} values on an axis; take larger steps")
    return [float(start + count * stride) for count in range(steps + 1)]


def _by_factor(low: float, high: float, node: Node) -> list[float]:
    with node.located():
        factor = parse_quantity(node.text())
    if factor <= 1:
        raise node.error(f"must be more than 1, not {node.text()}")
    if low == 0:
        raise node.error("a range with a factor cannot start at 0")
    steps = int(math.log(high / low, factor) + 1e-9)
    if steps >= MAX_FACTOR_VALUES:
        raise node.error(f"the range is past the limit of {MAX_FACTOR_VALUES:,} values; take a larger factor")
    return [min(float(f"{low * factor**count:.15g}"), high) for count in range(steps + 1)]
