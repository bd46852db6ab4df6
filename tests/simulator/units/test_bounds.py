"""Each unit's bound lies under its cost, however the work is cut. The roofline and the mapper rely on that."""

import itertools
import random

import numba
import pytest

from simulator.hardware import Hardware
from simulator.machine import machine_of
from simulator.units.dataflow import DATAFLOWS
from simulator.units.dram import dram_cycles, least_byte_cycles, least_dram_cycles
from simulator.units.systolic_array import (
    array_cycles,
    least_array_cycles,
    least_latency_cycles,
    product_latency_cycles,
)
from simulator.units.vector_unit import least_vector_cycles, vector_cycles
from tests.random_cases import FREE_MOVERS, random_movers

UNDER = 1 + 1e-12


def callable_from_python(function):
    """Only compiled code can call an inner function."""
    return numba.njit(lambda *arguments: function(*arguments))


def random_machines(count, with_movers=False):
    rng = random.Random(0)
    for _ in range(count):
        keys = {side: rng.choice([1, 3, 8, 32]) for side in ("array_rows", "array_cols")}
        keys |= {switch: rng.random() < 0.5 for switch in ("overlap_weight_load", "overlap_drain")}
        keys |= {"dataflow": rng.choice(list(DATAFLOWS)), "arrays_per_core": rng.choice([1, 1, 3])}
        keys |= {"weight_rows_per_cycle": rng.choice([0.25, 1, 8]), "array_efficiency": rng.choice([0.7, 1])}
        keys |= {"vector_lanes": rng.choice([1, 7, 64]), "dram_burst_bytes": rng.choice([1, 32])}
        keys |= FREE_MOVERS | (random_movers(rng) if with_movers else {})
        yield rng, machine_of(Hardware(**keys))


def pieces(rng, size):
    tile = rng.choice([size, rng.randint(max(1, size // 4), size)])
    return [min(tile, size - start) for start in range(0, size, tile)]


def test_the_array():
    cost, bound = map(callable_from_python, (array_cycles, least_array_cycles))
    plain, with_movers = ([(flag, *case) for case in random_machines(1000, flag)] for flag in (False, True))
    for has_movers, rng, machine in plain + with_movers:
        sizes, side_by_side = [round(2 ** rng.uniform(0, 7)) for _ in "pmkn"], rng.random() < 0.5
        tiles = itertools.product(*(pieces(rng, size) for size in sizes))
        least = bound(machine, *sizes, side_by_side, 1.0)
        assert least <= UNDER * sum(cost(machine, *tile, side_by_side, 1.0) for tile in tiles), (machine, sizes)
        if machine["arrays"] == 1 and not (side_by_side or has_movers):  # It is reached, so it is no trivial bound.
            assert least == pytest.approx(cost(machine, *sizes, False, 1.0))


def test_the_latency_of_a_product():
    latency, bound = map(callable_from_python, (product_latency_cycles, least_latency_cycles))
    for rng, machine in random_machines(300, with_movers=True):
        assert bound(machine) <= UNDER * latency(machine, *(round(2 ** rng.uniform(0, 7)) for _ in "mkn"))


def test_the_vector_unit():
    cost, bound = map(callable_from_python, (vector_cycles, least_vector_cycles))
    for rng, machine in random_machines(200):
        elements = rng.randint(1, 1000)
        cycles = sum(cost(machine, piece, 2.0, 1.0) for piece in pieces(rng, elements))
        assert elements * 4 / machine["lanes"] == pytest.approx(bound(machine, float(elements), 2.0, 1.0))
        assert bound(machine, float(elements), 2.0, 1.0) <= UNDER * cycles


def test_dram():
    cost, bound = map(callable_from_python, (dram_cycles, least_dram_cycles))
    for rng, machine in random_machines(200):
        size_bytes = float(rng.randint(1, 10_000))
        assert bound(machine, size_bytes) == pytest.approx(size_bytes / (16 * 0.9))
        assert bound(machine, size_bytes) <= UNDER * cost(machine, size_bytes, rng.uniform(1, size_bytes), 1.0)


def test_a_byte_of_dram_in_runs_of_at_most_some_length():
    cost, bound = map(callable_from_python, (dram_cycles, least_byte_cycles))
    for rng, machine in random_machines(300, with_movers=True):
        longest_run = rng.randint(1, 300)
        run_bytes = float(rng.choice([longest_run, rng.randint(1, longest_run)]))
        assert 4 * run_bytes * bound(machine, float(longest_run)) <= UNDER * cost(
            machine, 4 * run_bytes, run_bytes, 1.0
        )
