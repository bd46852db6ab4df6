"""What a user's factory and its model can import: the modules beside it, as they are on disk now."""

import contextlib
import importlib
import os
import site
import sys
import sysconfig
from collections.abc import Iterator

from dse.package_names import SHARED_NAMES, users_packages
from dse.zoo.names import ModelName, Source

_imported: set[str] = set()  # By earlier factories. They are loaded afresh, as they may have been edited since.


@contextlib.contextmanager
def imports_for(name: ModelName, runs_later: bool = False) -> Iterator[None]:
    """Changes nothing for a model that is not a factory's. One that `runs_later` keeps its folder on the path."""
    if not name.factory:
        yield
        return
    folder = os.path.dirname(name.target) if name.source is Source.FILE_FACTORY else os.getcwd()
    while _imported:
        sys.modules.pop(_imported.pop(), None)
    before, wrote_bytecode = set(sys.modules), sys.dont_write_bytecode
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = True  # Bytecode hides an edit that keeps the size and falls in the same second.
    importlib.invalidate_caches()
    try:
        # The working folder counts too, since a factory in a subfolder often puts its project's root on the path.
        with users_packages([folder, os.getcwd(), *sys.path]):
            yield
    finally:
        sys.dont_write_bytecode = wrote_bytecode
        sys.path.remove(folder)
        if runs_later and folder not in sys.path:
            sys.path.append(folder)  # For imports inside `forward`.
        _imported.update(_local_modules() - before)


def _local_modules() -> set[str]:
    """The loaded modules that are neither installed nor ours, and the packages that they lie in."""
    libraries = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
    libraries += [*site.getsitepackages(), site.getusersitepackages()]
    installed = tuple(os.path.join(folder, "") for folder in libraries)
    local: set[str] = set()
    for name, module in list(sys.modules.items()):
        file, parts = getattr(module, "__dict__", {}).get("__file__"), name.split(".")
        is_local = isinstance(file, str) and os.path.isabs(file) and not file.startswith(installed)
        if is_local and parts[0] not in ("dse", *SHARED_NAMES):
            # A package without `__init__.py` has no file, but would keep its old submodules as attributes.
            local.update(".".join(parts[: depth + 1]) for depth in range(len(parts)))
    return local
