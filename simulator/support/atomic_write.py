"""Writing a file so that a reader, or a run after a crash, finds the old one or the new one and never a part."""

import os
import uuid
from collections.abc import Callable
from pathlib import Path


def write_atomically(path: Path, write: Callable[[Path], object]) -> None:
    """`write` fills a draft beside `path`, which then replaces it."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.draft")
    try:
        write(draft)
        with draft.open("rb") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(folder: Path) -> None:
    """Those that a killed process left. Nothing else may be writing to the folder."""
    for draft in folder.glob(".*.*.draft"):
        draft.unlink(missing_ok=True)
