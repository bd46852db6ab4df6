"""Compiling the Numba code once on each machine, and not once in each worker."""

import contextlib
import hashlib
import platform
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

import filelock

from dse.study.child import python_module
from dse.study.provenance import code_digest
from simulator.cache_folder import cache_folder


def warm_up(serving: bool) -> None:
    """The first process of a machine compiles while the others wait; then they all load at once."""
    mark = _mark(serving)
    with contextlib.suppress(OSError):  # With no cache to write to, each process compiles for itself.
        if not mark.exists():
            mark.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(mark.parent / "compiling.lock"):
                if not mark.exists():
                    _load(serving)
                    mark.touch()
    _load(serving)


@contextlib.contextmanager
def warming_up(serving: bool) -> Iterator[Callable[[Callable[[str], None]], None]]:
    """Compiles in another process, if there is need. Gives a function that waits, and passes on what it says."""
    if _mark(serving).exists():
        yield lambda say: None
        return
    with python_module(__name__, str(int(serving)), stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:

        def wait(say: Callable[[str], None]) -> None:
            assert process.stderr
            for line in process.stderr:
                say(line.decode(errors="replace").rstrip())

        try:
            yield wait
        finally:
            process.kill()


def _mark(serving: bool) -> Path:
    """A file whose name changes with anything that would make Numba compile again."""
    key = (code_digest(), __file__, sys.version, metadata.version("numba"), platform.node(), serving)
    return cache_folder() / "code" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.compiled"


def _load(serving: bool) -> None:
    from compiler import pipeline

    pipeline.warm_up()
    if serving:
        from dse.serving import study

        study.warm_up()


if __name__ == "__main__":
    warm_up(serving=sys.argv[1] == "1")
