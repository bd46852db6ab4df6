"""A value of a settings file together with its place, so that every error can name the file, line and key.

Scalars stay text until a reader asks for a type. So YAML's guesses (`0x3` as hex, `no` as false, `1:30` as ninety)
never apply.
"""

import re
import unicodedata
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path

from simulator.errors import nearest_choice
from simulator.support.parsing.text import LocatedError, error_at, located


def plain_key(text: str) -> str:
    """`Array Size` and `array-size` both give `array_size`."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", text).strip().lower())


@dataclass(frozen=True)
class Node:
    value: "str | list[Node] | dict[str, Node] | None"
    file: Path
    line: int
    key: str = ""  # The keys that lead here: "space.sram_kib.low".
    quoted: bool = False
    tight: bool = False  # In a list, only a comma parts it from the item before, as in [1,024].

    def error(self, message: str) -> LocatedError:
        return error_at(self.file, self.line, f"{self.key}: {message}" if self.key else message)

    def located(self) -> AbstractContextManager[None]:
        """Gives this place to the errors raised inside."""
        return located(self.file, self.line, self.key)

    def with_value(self, value: str) -> "Node":
        return replace(self, value=value)

    def text(self) -> str:
        if not isinstance(self.value, str) or not self.value:
            raise self.error(f"needs a single value, but has {self._description()}")
        return self.value

    def items(self) -> "list[Node]":
        """The items of a list. Any other value is a list of one."""
        if not self.value:
            raise self.error("is empty; give at least one value")
        return self.value if isinstance(self.value, list) else [self]

    def split_items(self) -> "list[Node]":
        """As `items`, for numbers and words, which may also be typed as `8; 16; 32` or `8, 16, 32`."""
        if len(self.items()) > 1 and any(";" in item.text() for item in self.items()):
            raise self.error("has both commas and semicolons; write a list as [12.8, 25.6]")
        words = [(item, re.split(r";|,\s|(?<!\d),|,(?!\d)", item.text())) for item in self.items()]
        found = [item.with_value(part.strip()) for item, parts in words for part in parts if part.strip()]
        if not found:
            raise self.error("is empty; give at least one value")
        return found

    def entries(self) -> "dict[str, Node]":
        """A mapping under its keys as they were typed."""
        if not isinstance(self.value, dict):
            raise self.error(f"needs 'key: value' entries, but has {self._description()}")
        return self.value

    def fields(self, known: Collection[str] | None = None, what: str = "key") -> "dict[str, Node]":
        """A mapping under its plain keys, each of which must be `known`."""
        found: dict[str, Node] = {}
        for typed, node in self.entries().items():
            key = plain_key(typed)
            if known is not None and key not in known:
                raise replace(node, key=self.key).error(f"unknown {what} '{typed:.80}'; {nearest_choice(key, known)}")
            if key in found:
                raise node.error(f"duplicate key, first given on line {found[key].line}; keep one")
            found[key] = node
        return found

    def required(self, key: str) -> "Node":
        fields = self.fields()
        if key not in fields:
            raise self.error(f"the key '{key}' is missing")
        return fields[key]

    def choice(self, choices: Collection[str]) -> str:
        word = plain_key(self.text())
        if word not in choices:
            raise self.error(f"cannot be '{self.text():.80}'; {nearest_choice(word, choices)}")
        return word

    def walk(self) -> "Iterator[Node]":
        """This node and all below it."""
        yield self
        children = self.value.values() if isinstance(self.value, dict) else self.value
        if children and not isinstance(children, str):
            for child in children:
                yield from child.walk()

    def _description(self) -> str:
        if not self.value:
            return "no value"
        if isinstance(self.value, str):
            return f"the text '{self.value:.60}'"
        return "a list" if isinstance(self.value, list) else "'key: value' entries"
