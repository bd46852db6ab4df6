"""What must hold for every layer on every hardware."""

import random

import pytest

from compiler.pipeline import simulate
from dse.zoo import load_workload
from simulator.data_types import DATA_TYPES
from tests.random_cases import latency_floor_s, random_hardware, seeded_cases


def test_no_layer_beats_the_roofline_or_moves_less_than_it_uses():
    for seed, case, hardware in seeded_cases(1500):
        report = simulate(case.workload, hardware)
        assert report.macs == case.macs, seed
        assert report.cycles >= case.macs / hardware.peak_macs_per_cycle, seed
        assert report.latency_s >= report.dram_bytes / (hardware.dram_gb_s * 1e9), seed
        assert report.latency_s >= latency_floor_s(case.workload, hardware), seed
        assert report.dram_bytes >= case.used_elements * DATA_TYPES[hardware.dtype].element_bytes, seed
        assert report.layer_rows["sram_bytes"].max() <= hardware.sram_kib * 1024, seed


@pytest.mark.parametrize("model", ["resnet18", "mobilenet_v2", "ssdlite320_mobilenet_v3_large", "bert_base"])
def test_more_sram_bandwidth_or_lanes_never_cost_more_than_a_percent(model):
    workload, rng = load_workload(model), random.Random(model)
    for _ in range(20):
        hardware = random_hardware(rng, switches=False)
        cycles = simulate(workload, hardware).cycles
        for key in ("sram_kib", "dram_gb_s", "vector_lanes"):
            more = hardware.replace(**{key: round(getattr(hardware, key) * rng.choice([1.3, 2]) + 0.5)})
            assert simulate(workload, more).cycles <= 1.01 * cycles, (key, more)


def test_a_result_does_not_depend_on_what_was_simulated_before():
    workload, rng = load_workload("resnet18"), random.Random(0)
    designs = [random_hardware(rng) for _ in range(6)]
    forward = [simulate(workload, hardware).to_dict() for hardware in designs]
    assert [simulate(workload, hardware).to_dict() for hardware in designs[::-1]] == forward[::-1]
