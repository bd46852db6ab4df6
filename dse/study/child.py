"""The driver's own helper processes."""

import contextlib
import gc
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# New objects between two collections. At Python's 700, a process that keeps every trial spends a fifth of its time so.
FEW_COLLECTIONS = 100_000


def python_module(module: str, *arguments: str, **pipes: Any) -> subprocess.Popen[bytes]:
    """Runs a module of this very copy of the package, whatever lies in the working folder. Ctrl-C does not reach it."""
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        start_new_session=True,
        **pipes,
    )


@contextlib.contextmanager
def loading_for_good() -> Iterator[None]:
    """For imports and workloads, whose many objects stay. Collections that walked them would free nothing."""
    gc.disable()
    try:
        yield
        gc.freeze()
    finally:
        gc.enable()
