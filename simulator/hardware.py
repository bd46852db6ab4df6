"""One design point: a flat record of numbers whose names carry units. `keys.py` declares them."""

import os
from dataclasses import dataclass
from typing import Any

from simulator.keys import (
    DEFAULTS,
    KEYS,
    MAIN_KEYS,
    GraphOptions,
    MachineConfig,
    MapperOptions,
    PriceOverrides,
    Value,
    expand_changes,
)

__all__ = ["KEYS", "Hardware"]


# A dataclass takes its fields from the last base to the first.
@dataclass(frozen=True, init=False, repr=False)
class Hardware(PriceOverrides, MapperOptions, GraphOptions, MachineConfig):
    """An NPU and the switches of its compiler. The defaults are the `edge` preset."""

    def __init__(self, **values: Any) -> None:
        vars(self).update(DEFAULTS, **expand_changes(values))

    @staticmethod
    def load(source: "str | os.PathLike[str] | Hardware") -> "Hardware":
        """A preset by name, or a hardware file."""
        from simulator.config import load_keys

        return source if isinstance(source, Hardware) else Hardware(**load_keys(source))

    def replace(self, **changes: Any) -> "Hardware":
        """A copy with some keys changed. `array_size` sets both sides of the array."""
        changed = object.__new__(Hardware)  # A search makes thousands, so only what changes is checked.
        vars(changed).update(vars(self), **expand_changes(changes))
        return changed

    def to_dict(self) -> dict[str, Value]:
        return dict(vars(self))

    @property
    def array_size(self) -> int | None:
        """The side of a square array, or None."""
        return self.array_rows if self.array_rows == self.array_cols else None

    @property
    def peak_macs_per_cycle(self) -> int:
        return self.array_rows * self.array_cols * self.arrays_per_core * self.cores

    def __repr__(self) -> str:
        """The main keys, and whichever others differ from their defaults."""
        shown = [name for name, default in DEFAULTS.items() if name in MAIN_KEYS or getattr(self, name) != default]
        return f"Hardware({', '.join(f'{name}={getattr(self, name)!r}' for name in shown)})"
