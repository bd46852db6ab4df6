"""Compiles the hot path once after install, and loads it from the cache ever after."""

from functools import cache

from compiler.bounds.workloads import bounds_of
from compiler.compilation import compile_workload
from compiler.preparation import target_of
from compiler.roofline import least_cycles
from compiler.workload import Buffer, Kind, Op, Role, Workload, dense_view
from simulator.hardware import Hardware
from simulator.machine import machine_of, machines_of
from simulator.support.code_cache import compiling_once
from simulator.support.records import PLAIN_PYTHON


@cache
def warm_up() -> None:
    """Processes that start together wait for the first, so the compiling happens once."""
    if not PLAIN_PYTHON:
        with compiling_once():
            _run_a_tiny_model()


def warm_up_bounds() -> None:
    bounds, machines = bounds_of(_tiny_model(), target_of(Hardware())), machines_of(Hardware())
    bounds.of_plans(machines)
    bounds.of_work(machines)


def _run_a_tiny_model() -> None:
    compilation = compile_workload(_tiny_model(), Hardware())
    least_cycles(compilation.workload, compilation.target, machine_of(compilation.hardware))


def _tiny_model() -> Workload:
    buffers = (Buffer(1, Role.INPUT), Buffer(1, Role.WEIGHT), Buffer(1, Role.ACTIVATION, is_output=True))
    views = [dense_view(index, (1, 1)) for index in range(len(buffers))]
    return Workload(buffers, (Op("mm", Kind.MATMUL, tuple(views[:2]), (views[2],)),))
