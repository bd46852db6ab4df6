"""The search maps few kernels, and loses next to nothing by those that it leaves out."""

import random

import numpy as np
import pytest

from compiler.mapper.workspace import new_workspace
from compiler.preparation import summary_of, target_of
from compiler.scheduling import schedule
from compiler.scheduling.schedule import schedule_layers
from dse.zoo import load_workload
from simulator.hardware import Hardware
from simulator.machine import machine_of
from simulator.program import NONE
from tests.random_cases import seeded_cases


@pytest.fixture(scope="module")
def mobilenet():
    return summary_of(load_workload("mobilenet_v2"), target_of(Hardware())).schedule_input


@pytest.fixture
def memos(monkeypatch):
    """Of each design that is scheduled."""
    made, new_memo = [], schedule.new_memo
    monkeypatch.setattr(schedule, "new_memo", lambda model: made.append(new_memo(model)) or made[-1])
    return made


def designs(count):
    rng = random.Random(0)
    for _ in range(count):
        sizes = {"array_size": 2 ** rng.randint(3, 7), "sram_kib": round(2 ** rng.uniform(5, 12))}
        yield Hardware().replace(dram_gb_s=2 ** rng.randint(2, 6), **sizes)


def test_no_plan_that_was_ruled_out_is_much_faster_on_its_own(mobilenet):
    work, plans = new_workspace(1), range(len(mobilenet.kernel_of))
    for hardware in designs(20):
        machine = machine_of(hardware)
        cycles = schedule_layers(mobilenet, machine, work)[1].rows["cycles"].sum()
        for only in plans:
            plan, layers = schedule_layers(mobilenet, machine, work, [other for other in plans if other != only])
            assert plan == NONE or cycles <= 1.005 * layers.rows["cycles"].sum(), (hardware, only)


def test_a_shape_of_layer_is_mapped_only_a_few_times(mobilenet, memos):
    for hardware in designs(20):
        schedule_layers(mobilenet, machine_of(hardware), new_workspace(1))
    shapes = len(set(mobilenet.kernel_facts["shape"][mobilenet.kernel_of[0, :, 0]]))
    assert np.mean([memo.solution_count[0] for memo in memos]) < 2.5 * shapes


def test_variants_form_a_ring_and_differ_only_in_what_is_resident(mobilenet):
    facts, kernels = mobilenet.kernel_facts, mobilenet.kernels
    assert sorted(facts["next_variant"]) == list(range(len(kernels)))
    assert (facts["shape"][facts["next_variant"]] == facts["shape"]).all()
    assert (kernels["size"][facts["shape"]] == kernels["size"]).all()
    assert len(set(facts["shape"])) < len(kernels) / 2


def test_no_kernel_beats_the_bound_that_it_starts_with(memos):
    """With all plans barred, the bounds stay as they start."""
    for seed, case, hardware in seeded_cases(400):
        model, work = summary_of(case.workload, target_of(hardware)).schedule_input, new_workspace(hardware.cores)
        schedule_layers(model, machine_of(hardware), work, range(len(model.kernel_of)))
        schedule_layers(model, machine_of(hardware), work)
        unmapped, mapped = memos[-2:]
        for kernel in np.flatnonzero(mapped.latest != NONE):
            cycles = mapped.solutions[mapped.latest[kernel]]["outcome"]["cycles"]
            assert unmapped.bounds[kernel]["cycles"] <= cycles * (1 + 1e-9), seed
