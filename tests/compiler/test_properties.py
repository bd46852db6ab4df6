"""What must hold for every layer on every hardware."""

import random

import numpy as np
import pytest

from compiler.compilation import compile_workload
from compiler.mapper.workspace import EXHAUSTIVE_LENGTH, new_workspace
from compiler.pipeline import simulate
from compiler.programs import layer_program, tile_count
from dse.zoo import load_workload
from simulator.data_types import DATA_TYPES
from simulator.program import LOAD, NONE
from tests.random_cases import latency_floor_s, random_hardware, random_layer


def cases(count, largest=256, switches=True):
    for seed in range(count):
        rng = random.Random(seed)
        yield seed, random_layer(rng, largest), random_hardware(rng, switches)


def test_no_layer_beats_the_roofline_or_moves_less_than_it_uses():
    for seed, case, hardware in cases(1500):
        report = simulate(case.workload, hardware)
        assert report.macs == case.macs, seed
        assert report.cycles >= case.macs / hardware.peak_macs_per_cycle, seed
        assert report.latency_s >= report.dram_bytes / (hardware.dram_gb_s * 1e9), seed
        assert report.latency_s >= latency_floor_s(case.workload, hardware), seed
        assert report.dram_bytes >= case.used_elements * DATA_TYPES[hardware.dtype].element_bytes, seed
        assert report.layer_rows["sram_bytes"].max() <= hardware.sram_kib * 1024, seed


def test_every_address_lies_in_sram_and_fast_forwarding_matches_the_full_walk():
    errors = []
    for seed, case, hardware in cases(500):
        compilation = compile_workload(case.workload, hardware)
        if tile_count(compilation, 0) > 50_000:
            continue
        full, timed = layer_program(compilation, 0), compilation.rows[0]
        commands = full.program.commands
        loads = commands[commands["opcode"] == LOAD]
        assert loads["target"].min(initial=0) > NONE, seed
        assert (loads["target"] + loads["size_bytes"]).max(initial=0) <= hardware.sram_kib * 1024, seed
        assert (commands["repeat"] == 1).all(), seed
        assert full.outcome["dram_bytes"] == timed["dram_bytes"], seed
        errors.append(abs(timed["cycles"] / np.ceil(full.outcome["cycles"]) - 1))
    assert len(errors) > 450
    assert np.quantile(errors, 0.99) < 0.005
    assert max(errors) < 0.03


@pytest.mark.parametrize("model", ["resnet18", "mobilenet_v2", "bert_base"])
def test_fast_forwarding_a_whole_model_is_within_half_a_percent(model):
    workload, rng = load_workload(model), random.Random(model)
    for _ in range(3):
        compilation = compile_workload(workload, random_hardware(rng).replace(sram_kib=rng.choice([64, 256, 2048])))
        layers = [layer for layer in range(len(compilation.rows)) if tile_count(compilation, layer) < 50_000]
        full = sum(layer_program(compilation, layer).outcome["cycles"] for layer in layers)
        assert compilation.rows["cycles"][layers].sum() == pytest.approx(full, rel=0.005)


def test_on_small_layers_the_mapper_is_within_two_percent_of_simulating_every_candidate():
    exhaustive = {cores: new_workspace(cores, exhaustive=True) for cores in (1, 2, 3, 4)}
    for seed, case, hardware in cases(200, largest=96, switches=False):
        best = compile_workload(case.workload, hardware, exhaustive[hardware.cores]).rows["cycles"].sum()
        assert 0 < exhaustive[hardware.cores].search["count"][0] < EXHAUSTIVE_LENGTH, seed
        assert simulate(case.workload, hardware).cycles <= 1.02 * best, seed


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
