"""The user's additions to the op table: a cost for an op of their own, or an op forced to the host."""

import contextlib
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from compiler.frontends.pytorch import private, rules
from compiler.frontends.pytorch.rules.table import STEP_NAMES, name_of, plain_name
from compiler.workload import Work
from simulator.errors import InputError, nearest_choice


@dataclass(frozen=True)
class Override:
    """An entry of the table. It holds until `remove()`, or to the end of a `with` block."""

    name: str
    work: Work | None = None
    like: Callable[..., Any] | None = None

    def remove(self) -> None:
        OVERRIDES[:] = [override for override in OVERRIDES if override is not self]

    def __enter__(self) -> "Override":
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


OVERRIDES: list[Override] = []


class _Suspension(threading.local):
    names: frozenset[str] = frozenset()


_suspension = _Suspension()


def register_op(op: object, *, simple: int = 0, special: int = 0, like: Callable[..., Any] | None = None) -> Override:
    """Gives an op a cost: vector operations for each output element, or that of the PyTorch function `like`.

    `simple` counts adds, multiplies and comparisons; `special` counts divisions, roots and exponentials. With neither,
    the op only moves data. `like` takes the op's arguments and returns tensors of the shapes that the op returns.
    For an op that changes its arguments, it changes the same ones or returns their new values.
    """
    if not all(isinstance(count, int) and count >= 0 for count in (simple, special)):
        raise InputError(f"simple and special must be whole numbers, 0 or more, not {simple!r} and {special!r}")
    if like is not None and (simple or special or not callable(like)):
        raise InputError("give either like=FUNCTION or the counts simple and special")
    name = _table_name(op)
    if like is not None and name in STEP_NAMES:
        raise InputError(f"'{name}' is no PyTorch operator, so like= has no arguments to take; give simple and special")
    return _enter(Override(name, None if like else Work(simple, special), like))


def force_host(op: object) -> Override:
    """Costs an op as a trip to the host, as for an NPU that lacks it."""
    return _enter(Override(_table_name(op)))


@contextlib.contextmanager
def scoped_to_one_model() -> Iterator[None]:
    """Entries made inside for PyTorch's own ops end with the block. Those for a library's ops describe it, and stay."""
    before = {id(override) for override in OVERRIDES}
    try:
        yield
    finally:
        OVERRIDES[:] = [override for override in OVERRIDES if id(override) in before or "::" in override.name]


@contextlib.contextmanager
def suspended(name: str) -> Iterator[None]:
    """Inside, and on this thread, the entries of that name do not apply."""
    before, _suspension.names = _suspension.names, _suspension.names | {name}
    try:
        yield
    finally:
        _suspension.names = before


def override_for(op: private.Operator) -> Override | None:
    return override_named(name_of(op))


def override_named(name: str) -> Override | None:
    for override in reversed(OVERRIDES):
        if override.name == name:
            return None if name in _suspension.names else override
    return None


def overridden_operators() -> list[private.Operator]:
    names = {override.name for override in OVERRIDES}
    found = [full_name for full_name in private.operator_names() if _plain(full_name) in names] if names else []
    return [private.operator_named(full_name) for full_name in found]


def _enter(override: Override) -> Override:
    OVERRIDES.append(override)
    return override


def _table_name(op: object) -> str:
    """Takes "relu", "mylib::op", `torch.ops.aten.relu`, `torch.relu` or what `torch.library.custom_op` returns."""
    text = op if isinstance(op, str) else private.full_name_of(op)
    dotted = re.sub(r"^(torch\.ops\.)?(\w+)\.", r"\2::", text)  # As PyTorch prints it: "aten.addmm.default".
    name = _plain(dotted if "::" in dotted else f"aten::{dotted}")
    if name in STEP_NAMES:
        return name
    known = {_plain(full_name) for full_name in private.operator_names()}
    if name not in known:
        raise InputError(f"PyTorch has no operator '{text}'; {nearest_choice(name, sorted(known | STEP_NAMES))}")
    forms = [private.operator_named(full) for full in private.operator_names() if _plain(full) == name]
    if all(map(rules.is_view, forms)):
        raise InputError(f"'{text}' is a view and has no cost of its own; name the op that reads it")
    return name


def _plain(full_name: str) -> str:
    namespace, _, name = full_name.partition("::")
    return plain_name(namespace, name.partition(".")[0])
