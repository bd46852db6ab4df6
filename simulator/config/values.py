"""The value of a hardware key, from the text that a file or `--set` gives."""

import re
from collections.abc import Iterable

from simulator.errors import InputError, nearest_choice
from simulator.keys import KEYS, Value, check_value, expand_changes
from simulator.support.parsing.nodes import Node, plain_key
from simulator.support.parsing.quantities import parse_quantity, parse_switch, parse_whole, unit_of
from simulator.support.parsing.shapes import canonical_dtype
from simulator.units.dataflow import DATAFLOWS

_LONG_NAMES = {dataflow.long_name: name for name, dataflow in DATAFLOWS.items()}


def parse_value(name: str, text: str) -> Value:
    """The checked value of the hardware key `name`."""
    key = KEYS[name]
    if key.optional and text.lower() in ("null", "none"):
        return None
    if key.type is bool:
        return parse_switch(text)
    if key.type is str:
        word = plain_key(canonical_dtype(text))
        return check_value(name, _LONG_NAMES.get(word, word))
    if name == "array_size" and (sides := re.fullmatch(r"(\d+) *[xX×] *(\d+)", text)):
        if sides[1] != sides[2]:
            raise InputError(f"{text} is not square; give array_rows and array_cols")
        text = sides[1]
    parse = parse_whole if key.type is int else parse_quantity
    return check_value(name, parse(text, unit_of(name)))


def read_value(name: str, node: Node) -> Value:
    if node.value is None and KEYS[name].optional:
        return None
    with node.located():
        return parse_value(name, node.text())


def read_settings(settings: Iterable[str]) -> dict[str, Value]:
    """The keys that each `KEY=VALUE` sets. As with any option, a later one wins."""
    keys: dict[str, Value] = {}
    for setting in settings:
        typed, equals, text = setting.partition("=")
        name = plain_key(typed)
        try:
            if not equals:
                raise InputError("write it as KEY=VALUE, such as sram_kib=2MiB")
            if name not in KEYS:
                raise InputError(f"unknown hardware key '{typed}'; {nearest_choice(name, KEYS)}")
            keys |= expand_changes({name: parse_value(name, text.strip())})
        except InputError as error:
            raise InputError(f"--set {setting:.80}: {error}") from None
    return keys
