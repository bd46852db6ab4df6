"""The records that compiled code works on: elements of NumPy structured arrays, whose fields it reads as attributes."""

import os
from typing import Any

import numpy as np

Record = Any

# Numba's own switch. It is read here so that a module with records need not import Numba, which takes a second.
PLAIN_PYTHON = os.environ.get("NUMBA_DISABLE_JIT", "").strip() not in ("", "0")


def record_type(fields: list[Any], align: bool = False) -> np.dtype:
    layout = np.dtype(fields, align=align)
    return np.dtype((PlainRecord, layout)) if PLAIN_PYTHON else layout


class PlainRecord(np.void):  # type: ignore[misc]
    """A record as compiled code sees it. `np.record` would hide a field such as `size` behind its own attribute."""

    def __getattribute__(self, name: str) -> Any:
        is_field = name in super().__getattribute__("dtype").fields
        return self[name] if is_field else super().__getattribute__(name)

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value
