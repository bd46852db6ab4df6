"""Where compiled code and captured workloads are kept between runs."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from simulator.support.atomic_write import write_atomically


def cache_folder() -> Path:
    """`DSE_CACHE_DIR`, or `npu-dse` in the user's cache folder. It is safe to delete."""
    if chosen := os.environ.get("DSE_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "npu-dse"


def write_to_cache(path: Path, write: Callable[[Path], object]) -> None:
    """A reader finds the whole file or none. A cache that cannot be written only costs time, so that is no error."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, write)
