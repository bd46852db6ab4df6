"""The shortcuts of the mapper's search keep the mappings that matter."""

import numpy as np
import pytest
import torch
from torch import nn

import dse
from compiler.compilation import compile_workload
from compiler.mapper.tile_lists import MOST_KEPT_CHOICES
from compiler.mapper.tile_sizes import MOST_CHOICES
from compiler.mapper.workspace import new_workspace
from simulator.hardware import Hardware
from tests.compiler.small_models import conv
from tests.random_cases import gemm, seeded_cases


def captured(make_model, *shape):
    with torch.device("meta"):
        return dse.capture(make_model(), torch.rand(shape))


def test_the_bounds_and_the_cutoff_cost_next_to_nothing_on_average():
    exhaustive, ratios = {cores: new_workspace(cores, exhaustive=True) for cores in (1, 2, 3, 4)}, []
    for _, case, hardware in seeded_cases(300, largest=64):
        if hardware.stream_operands:
            best = compile_workload(case.workload, hardware, exhaustive[hardware.cores])
            ratios.append(compile_workload(case.workload, hardware).cycles / best.cycles)
    assert np.mean(ratios) < 1.002


def test_few_positions_that_let_groups_share_the_array_are_not_ruled_out():
    workload = captured(lambda: conv(192, 192, 3, groups=192), 1, 192, 28, 28)
    hardware = Hardware().replace(array_size=256, dataflow="os", vector_lanes=8, sram_kib=1024, dram_gb_s=400)
    best = compile_workload(workload, hardware, new_workspace(1, exhaustive=True))
    assert compile_workload(workload, hardware).cycles <= 1.01 * best.cycles


def test_of_mappings_that_are_fast_enough_the_one_that_moves_least_wins():
    report = dse.simulate(gemm(1024, 1024, 1024), Hardware().replace(array_size=8, sram_kib=4096, dram_gb_s=64))
    assert report.cycles == pytest.approx(1024**3 / 64, rel=0.0011)
    assert report.dram_bytes == 3 * 1024**2


def test_layers_are_mapped_alike_once_no_more_lists_of_tiles_can_be_kept():
    widths = range(64, 64 + 600)
    hardware, work = Hardware(keep_activations=False, prefetch_weights=False), new_workspace(1)
    many = captured(lambda: nn.Sequential(*(conv(width, width + 1, 3) for width in widths)), 1, 64, 28, 28)
    last = captured(lambda: conv(widths[-1], widths[-1] + 1, 3), 1, widths[-1], 28, 28)
    cycles = compile_workload(many, hardware, work).rows["cycles"][-1]
    assert work.tile_lists.kept_count[0] > MOST_KEPT_CHOICES - MOST_CHOICES
    assert cycles == pytest.approx(compile_workload(last, hardware).cycles, rel=0.005)
