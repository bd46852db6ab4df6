import random

import numpy as np
import pytest
import torch
from torch import nn

import dse
from compiler.bounds.workloads import bounds_of
from compiler.compilation import compile_workload
from compiler.preparation import target_of
from compiler.workload import Workload
from simulator.errors import InfeasibleError
from simulator.hardware import Hardware
from simulator.machine import machines_of
from tests.compiler.test_roofline import CHOICES, convolutions, host_trip, transformer
from tests.random_cases import (
    FREE_MOVERS,
    MOVERS,
    gemm,
    random_formats,
    random_hardware,
    random_layer,
    random_network,
)

ROUNDING = 1 + 1e-9


def residual_blocks(pick):
    width, expansion = pick((8, 24, 64)), pick((1, 4))
    wide = width * expansion
    body = [nn.Conv2d(width, wide, 1), nn.ReLU(), nn.Conv2d(wide, wide, 3, 1, 1, groups=pick((1, wide)))]
    body = nn.Sequential(*body, nn.ReLU(), nn.Conv2d(wide, width, 1)).eval()
    stem, head = nn.Conv2d(3, width, pick((3, 7)), 2, 1), nn.Linear(width, pick((10, 1000)))

    def model(image):
        x = stem(image)
        return head((x + body(x + body(x))).mean((2, 3)))

    with torch.no_grad():
        return dse.capture(model, torch.zeros(pick((1, 2)), 3, pick((31, 96)), 64))


def one_layer(pick):
    return random_layer(random.Random(pick(range(1 << 30))), largest=700).workload


def any_hardware(rng):
    if rng.random() < 0.3:
        return Hardware(**{key: rng.choice(values) for key, values in (CHOICES | MOVERS).items()})
    keys = {"sram_kib": round(2 ** rng.uniform(1, 10)), **random_network(rng)}
    keys |= random_formats(rng) if rng.random() < 0.3 else {}
    keys |= {"weight_sparsity": "2:4"} if rng.random() < 0.1 else {}
    keys |= {"dram_type": "flash", "weight_compression": rng.choice((1, 1.7))} if rng.random() < 0.1 else {}
    return random_hardware(rng).replace(**keys)


def ratios_to_the_bounds(build, seed):
    rng = random.Random(seed)
    workload = build(rng.choice)
    for hardware in (any_hardware(rng) for _ in range(6)):
        try:
            compilation = compile_workload(workload, hardware)
        except InfeasibleError:
            continue
        bounds, machines, rows = bounds_of(workload, compilation.target), machines_of(hardware), compilation.rows
        (plans,), (work,) = bounds.of_plans(machines), bounds.of_work(machines)
        assert max(plans["cycles"], work["computing_cycles"] - 0.01 * len(rows)) <= compilation.cycles, (seed, hardware)
        least = {name: work[name] for name in ("array_macs", "vector_ops", "sum_traffic_bytes")}
        least |= {
            "dram_bytes": plans["dram_bytes"],
            "sram_traffic_bytes": work["sram_traffic_bytes"] + plans["dram_bytes"],
        }
        for name, count in least.items():
            assert count <= rows[name].sum() * ROUNDING, (name, seed, hardware)
        operations = work["array_macs"] + work["vector_ops"] + work["either_macs"]
        assert operations <= (rows["array_macs"].sum() + rows["vector_ops"].sum()) * ROUNDING, (seed, hardware)
        yield compilation.cycles / max(plans["cycles"], 1)


BUILDS = [(one_layer, 60), (convolutions, 10), (residual_blocks, 10), (transformer, 5), (host_trip, 2)]


@pytest.mark.parametrize(("build", "count"), BUILDS)
def test_the_engine_never_goes_under_a_bound(build, count):
    ratios = sorted(ratio for seed in range(count) for ratio in ratios_to_the_bounds(build, seed))
    assert ratios[len(ratios) // 2] < 1.6  # A bound of 0 would be true too.


def test_an_array_that_waits_for_its_port_has_emptied_by_then():
    assert min(ratios_to_the_bounds(transformer, 1034)) >= 1


def plan_bounds(workload, hardware):
    return bounds_of(workload, target_of(hardware)).of_plans(machines_of(hardware))[0]


def test_a_product_waits_for_its_first_operands_its_drain_and_its_last_results():
    hardware = Hardware(dram_gb_s=1e6, launch_ns=200, dram_latency_ns=100, **FREE_MOVERS)
    folds, block_load, drain = 2 * 3, 32, 32 + 32 - 2
    expected = 200 + 100 + folds * 1000 + block_load + drain + 100
    assert plan_bounds(gemm(1000, 40, 70), hardware)["cycles"] == pytest.approx(expected, abs=0.02)


def test_traffic_is_each_operand_once_with_room_and_grows_as_the_root_of_a_small_sram():
    side = 2048
    workload = gemm(side, side, side)
    assert plan_bounds(workload, Hardware(sram_kib=1 << 16))["dram_bytes"] == 3 * side**2
    for sram_kib in (8, 32):
        # A square tile of t outputs has 4 bytes of sum and twice 1 of result for each, and loads 2t bytes for a term.
        tile = (sram_kib * 1024 / 6) ** 0.5
        by_hand = 2 * side**3 / tile + side**2
        assert 0.7 * by_hand < plan_bounds(workload, Hardware(sram_kib=sram_kib))["dram_bytes"] <= by_hand


def test_each_machine_is_bounded_by_its_own_rules():
    designs = Hardware(stream_operands=False, reuse_tiles=False, dram_gb_s=1).with_arrays(
        resident_share=np.array([0, 0.9])
    )
    workload = gemm(512, 512, 512)
    unstaged, staged = bounds_of(workload, target_of(designs)).of_plans(machines_of(designs))["dram_bytes"]
    assert unstaged > staged == 3 * 512**2


def test_activations_that_cannot_stay_in_sram_beside_flash_have_no_bound():
    assert plan_bounds(gemm(4096, 64, 64), Hardware(dram_type="flash", sram_kib=64))["cycles"] == float("inf")


def test_a_workload_without_ops_has_a_bound_of_nothing():
    assert plan_bounds(Workload((), ()), Hardware())["cycles"] == 0
