"""Where compiled code and captured workloads are kept between runs."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`DSE_CACHE_DIR`, or `npu-dse` in the user's cache folder. It is safe to delete."""
    if chosen := os.environ.get("DSE_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npu-dse"
