"""Shares the top-level names `compiler` and `simulator` with users, who often have modules of those names.

`import dse` binds both names to our packages, wherever `sys.path` would have led. While a user's factory and model run,
a name that the user has too is lent to the user's module: ours are taken out of `sys.modules`, and are put back for the
length of each import that our own code makes. This file imports nothing of ours, as it runs before the names are safe.
"""

import builtins
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

SHARED_NAMES = ("compiler", "simulator")

_ROOT = os.path.dirname(os.path.dirname(__file__))
_OUR_FOLDERS = tuple(os.path.join(_ROOT, package, "") for package in ("dse", *SHARED_NAMES))


def bind_our_packages() -> None:
    """Imports the packages that lie beside `dse`. Their `__init__.py` hold no code, so this takes no time."""
    for name in SHARED_NAMES:
        if name in sys.modules:
            _refuse_if_not_ours(name, sys.modules[name])
            continue
        if (hidden := _find_users_module(name, sys.path)) and _is_imported_by_a_script(name):
            advice = f"'import {name}' now gives npu-dse's package, not {_path_of(hidden)}; rename yours to import it"
            warnings.warn(advice, RuntimeWarning, stacklevel=3)
        spec = PathFinder.find_spec(name, [_ROOT])
        if not spec or not spec.loader:
            raise ImportError(f"npu-dse's package '{name}' is missing from {_ROOT}; install npu-dse again")
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


def _refuse_if_not_ours(name: str, module: ModuleType) -> None:
    path = getattr(module, "__file__", None) or next(iter(getattr(module, "__path__", ())), repr(module))
    if os.path.realpath(path) != os.path.realpath(os.path.join(_ROOT, name, "__init__.py")):
        raise ImportError(
            f"npu-dse needs the name '{name}', but {path} is already imported under it; "
            "rename yours, or build the model in a factory and use the dse command"
        )


def _is_imported_by_a_script(shared_name: str) -> bool:
    """False for our command, however it is started, and for Ray's workers. They import nothing of the user's."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in ("dse", "importlib"):
        frame = frame.f_back
    importer = frame.f_globals.get("__name__", "").partition(".")[0]
    names = frame.f_code.co_names
    only_starts_the_command = "dse.cli" in names and shared_name not in {name.partition(".")[0] for name in names}
    return importer not in ("runpy", "ray") and not only_starts_the_command


def _find_users_module(name: str, folders: Iterable[str]) -> ModuleSpec | None:
    """From the first folder that has one. Python's own search would pass over a package without `__init__.py`."""
    for folder in folders:
        spec = PathFinder.find_spec(name, [folder])
        if spec is None or os.path.isfile(os.path.join(folder, "dse", "npu.py")):  # The second is a copy of npu-dse.
            continue
        # Any folder passes for a package, also one that holds only data or C++.
        if spec.origin or any(file.endswith(".py") for _, _, files in os.walk(_path_of(spec)) for file in files):
            return spec
    return None


def _path_of(spec: ModuleSpec) -> str:
    return spec.origin or next(iter(spec.submodule_search_locations or ()))


def _bare_package(spec: ModuleSpec) -> ModuleType:
    """For a folder without `__init__.py`. `inspect` fails on its `__file__` of None once it has seen our package's."""
    package = module_from_spec(spec)
    del package.__file__
    return package


class _Loan:
    """The names that are lent to a user's modules. As a finder, it leads imports to those while they have the names."""

    def __init__(self, specs: dict[str, ModuleSpec]) -> None:
        self._specs = specs
        self._put_aside = {name: _bare_package(spec) for name, spec in specs.items() if spec.origin is None}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        return self._specs.get(name) if self is _loan else None

    def swap_modules(self) -> None:
        present = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] in self._specs}
        sys.modules.update(self._put_aside)
        self._put_aside = present


_loan: _Loan | None = None


def names_are_lent() -> bool:
    return _loan is not None


@contextmanager
def users_packages(folders: list[str]) -> Iterator[None]:
    """Inside, a shared name means the user's module if one of `folders` has it. It runs only if it is imported."""
    specs = {name: spec for name in SHARED_NAMES if (spec := _find_users_module(name, folders))}
    if not specs:
        yield
        return
    loan, plain_import = _Loan(specs), builtins.__import__

    def import_for_caller(name: str, globals: Any = None, *rest: Any, **options: Any) -> ModuleType:
        if name.partition(".")[0] in specs and str((globals or {}).get("__file__")).startswith(_OUR_FOLDERS):
            with our_packages():
                return plain_import(name, globals, *rest, **options)
        return plain_import(name, globals, *rest, **options)

    sys.meta_path.insert(0, loan)
    builtins.__import__ = import_for_caller
    try:
        with _lent_to(loan):
            yield
    finally:
        builtins.__import__ = plain_import
        sys.meta_path.remove(loan)


@contextmanager
def our_packages() -> Iterator[None]:
    """For code of ours that a factory may call, and that finds modules by name other than by an import statement."""
    with _lent_to(None):
        yield


@contextmanager
def _lent_to(loan: _Loan | None) -> Iterator[None]:
    before = _loan
    _hand_over(loan)
    try:
        yield
    finally:
        _hand_over(before)


def _hand_over(loan: _Loan | None) -> None:
    global _loan
    if _loan:
        _loan.swap_modules()
    _loan = loan
    if _loan:
        _loan.swap_modules()
