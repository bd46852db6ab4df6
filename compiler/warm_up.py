"""Compiles the hot path once after install, and loads it from the cache ever after."""

import contextlib
import sys
from functools import cache

from compiler.compilation import compile_workload
from compiler.roofline import least_cycles
from compiler.workload import Buffer, Kind, Op, Role, Work, Workload, dense_view
from simulator.hardware import Hardware
from simulator.machine import machine_of
from simulator.support.jit import code_cache_folder
from simulator.support.records import PLAIN_PYTHON


@cache
def warm_up() -> None:
    """Processes that start together wait for the first, so the compiling happens once."""
    if PLAIN_PYTHON:
        return
    folder = code_cache_folder()
    ready = folder and folder / "ready"
    if ready and ready.exists():
        _run_a_tiny_model()
        return
    from filelock import FileLock

    with FileLock(folder / "lock") if folder else contextlib.nullcontext():
        if not (ready and ready.exists()):
            once = "this happens once" if folder else "set DSE_CACHE_DIR to a writable folder to keep it"
            print(f"dse: compiling the simulator, which takes about half a minute; {once}", file=sys.stderr, flush=True)
        _run_a_tiny_model()
        if ready:
            ready.touch()


def _run_a_tiny_model() -> None:
    relu = Op("relu", Kind.ELEMENTWISE, (dense_view(0, (1,)),), (dense_view(1, (1,)),), work=Work(1))
    workload = Workload((Buffer(1, Role.INPUT), Buffer(1, Role.ACTIVATION, is_output=True)), (relu,))
    compilation = compile_workload(workload, Hardware())
    least_cycles(workload, compilation.target, machine_of(compilation.hardware))
