"""Keeping Python's garbage collector from walking, again and again, many objects that hold no cycles."""

import atexit
import contextlib
import gc
from collections.abc import Iterator

OBJECTS_BETWEEN_COLLECTIONS = 100_000  # Python's own number is 700.


@contextlib.contextmanager
def without_collecting() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def freeze_after_loading() -> Iterator[None]:
    """Later collections pass over all that exists at its end, so it is only for processes of our own."""
    with without_collecting():
        yield
        gc.freeze()


def collect_seldom() -> None:
    """For a process of our own that keeps every trial."""
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)


def skip_collecting_at_exit() -> None:
    """With Numba or Ray loaded, the last collections are a good part of a short command."""
    atexit.unregister(gc.freeze)
    atexit.register(gc.freeze)
