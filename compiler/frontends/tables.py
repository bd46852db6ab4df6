"""Joins the parts of an op table."""

from collections.abc import Mapping
from typing import TypeVar

Entry = TypeVar("Entry")


def joined(*parts: Mapping[str, Entry]) -> dict[str, Entry]:
    """A name may stand once; in a plain union, the later entry would hide the earlier."""
    table: dict[str, Entry] = {}
    for part in parts:
        if twice := sorted(table.keys() & part.keys()):
            raise ValueError(f"'{twice[0]}' is in the op table twice")
        table.update(part)
    return table
