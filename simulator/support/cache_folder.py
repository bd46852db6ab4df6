"""Where compiled code, captured workloads and their fused outlines are kept between runs."""

import contextlib
import os
import uuid
from collections.abc import Callable
from pathlib import Path


def cache_folder() -> Path:
    """`DSE_CACHE_DIR`, or `npu-dse` in the user's cache folder. It is safe to delete."""
    if chosen := os.environ.get("DSE_CACHE_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "npu-dse"


def write_to_cache(path: Path, write: Callable[[Path], object]) -> None:
    """A reader finds the whole file or none. A cache that cannot be written only costs time, so that is no error."""
    draft = path.with_suffix(f".{uuid.uuid4().hex}.tmp")
    with contextlib.suppress(OSError):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            write(draft)
            os.replace(draft, path)
        finally:
            draft.unlink(missing_ok=True)
