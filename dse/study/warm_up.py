"""Compiling the Numba code beside the rest of a study's start, and before any worker needs it."""

import contextlib
import hashlib
import subprocess
import sys
from collections.abc import Callable, Iterator
from importlib import metadata
from pathlib import Path

from dse.study.provenance import code_digest
from dse.study.subprocesses import python_module
from simulator.support.cache_folder import cache_folder


def warm_up(serving: bool, by_token: bool = False) -> None:
    """Compiles the code that a study runs, or loads it from the cache."""
    from compiler import pipeline

    pipeline.warm_up()
    if serving:
        from dse.serving import study

        study.warm_up()
    if by_token:
        from dse.token_serving import schedule

        schedule.warm_up()


@contextlib.contextmanager
def warming_up(serving: bool, by_token: bool = False) -> Iterator[Callable[[Callable[[str], None]], None]]:
    """Compiles in another process, if there is need. Gives a function that waits, and passes on what it says."""
    if _mark(serving, by_token).exists():
        yield lambda say: None
        return
    wanted = (str(int(each)) for each in (serving, by_token))
    with python_module(__name__, *wanted, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as process:

        def wait(say: Callable[[str], None]) -> None:
            assert process.stderr
            _warm_up_bounds()  # Here, as this process would only wait.
            for line in process.stderr:
                say(line.decode(errors="replace").rstrip())

        try:
            yield wait
        finally:
            process.kill()


def _warm_up_bounds() -> None:
    """Only the driver runs these."""
    from compiler.warm_up import warm_up_bounds

    warm_up_bounds()


def _mark(*wanted: bool) -> Path:
    """Says that all is compiled, without the second that importing Numba takes. A stale one only costs time."""
    key = (code_digest(), __file__, sys.version, metadata.version("numba"), wanted)
    return cache_folder() / "code" / f"{hashlib.sha256(repr(key).encode()).hexdigest()[:16]}.compiled"


if __name__ == "__main__":
    asked = [word == "1" for word in sys.argv[1:]]
    warm_up(*asked)
    _warm_up_bounds()
    with contextlib.suppress(OSError):
        _mark(*asked).touch()
