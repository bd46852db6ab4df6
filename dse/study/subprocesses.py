"""The driver's own helper processes."""

import os
import subprocess
import sys
from pathlib import Path
from typing import Any


def python_module(module: str, *arguments: str, **pipes: Any) -> subprocess.Popen[bytes]:
    """Runs a module of this very copy of the package, whatever lies in the working folder. Ctrl-C does not reach it."""
    paths = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
        start_new_session=True,
        **pipes,
    )
