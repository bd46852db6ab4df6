import itertools

import numpy as np
import pytest

from dse.designs import Designs
from dse.expressions.tree import Name
from dse.study.evaluation import Suite
from dse.study.search.guided.priors import PriorModel
from simulator.cost.area import area_mm2
from simulator.hardware import Hardware
from tests.dse.study.studies import small_experiment, suite_of
from tests.random_cases import Builder, latency_floor_s

SPACE = {
    "array_size": (8, 24, 64),
    "dataflow": ("ws", "os", "is"),
    "dram_type": ("ddr", "hbm"),
    "dtype": ("float32", "int8"),
    "mac_um2": (None, 50.0),
    "overlap_drain": (True, False),
    "sram_kib": (64, 8192),
}


def hardware_at(experiment, designs, row):
    return experiment.hardware.replace(
        **{key: experiment.space[key][i] for key, i in zip(designs.keys, row, strict=True)}
    )


@pytest.mark.parametrize("combine", ["mean", "geomean", "worst"])
def test_many_designs_at_once_get_the_area_and_floor_of_each_alone(tmp_path, combine):
    suite = suite_of(small_experiment(tmp_path, space=SPACE, combine=combine))
    experiment, workloads = suite.experiment, {name: batches[0] for name, batches in suite.workloads.items()}
    rows = (designs := Designs(experiment)).everything()
    chips = [hardware_at(experiment, designs, row) for row in rows]
    assert designs.area_mm2(rows).tolist() == [area_mm2(chip) for chip in chips]
    square, thin = np.array([[latency_floor_s(workload, chip) for chip in chips] for workload in workloads.values()])
    combined = {"mean": (square + 3 * thin) / 4, "geomean": (square * thin**3) ** 0.25, "worst": np.fmax(square, thin)}
    names = [Name("latency_s"), Name("latency_s", "thin")]
    values = PriorModel(Suite(experiment, suite.workloads)).of(rows, {name: name for name in names}).values
    assert values[names[0]] == pytest.approx(combined[combine])
    assert values[names[1]] == pytest.approx(thin)


def test_the_prior_of_energy_and_of_busy_shares_is_a_count_made_by_hand(tmp_path):
    builder = Builder()
    workload = builder.finish(builder.relu(builder.linear(builder.tensor((1000, 64)), 32)))
    prices = {"mac_pj": 2, "vector_op_pj": 3, "sram_pj_per_byte": 5, "dram_pj_per_byte": 7, "static_w_per_mm2": 0}
    chip = Hardware(launch_ns=0, dram_latency_ns=0, dram_efficiency=1, **prices)
    experiment = small_experiment(tmp_path, names=["layer"], hardware=chip, space={"dram_gb_s": (16.0, 1000.0)})
    designs, energy = Designs(experiment), Name("energy_j")
    priors = PriorModel(Suite(experiment, {"layer": [workload]})).of(designs.everything(), {energy: energy})

    macs, results, dram_bytes = 1000 * 64 * 32, 1000 * 32, 1000 * 64 + 64 * 32 + 1000 * 32
    sram_bytes = 2 * dram_bytes + macs / 32 + macs / 32 * 2 * 4  # An input feeds 32 columns, and 32 rows feed a sum.
    energy_j = (macs * 2 + results * 3 + sram_bytes * 5 + dram_bytes * 7) * 1e-12
    assert priors.values[energy] * 1e6 == pytest.approx([energy_j * 1e6] * 2)
    busy_cycles = np.array([[2 * 1000, results / 64, dram_bytes / bandwidth, 0, 0] for bandwidth in (16, 1000)])
    assert priors.shares == pytest.approx(busy_cycles / busy_cycles.max(axis=1, keepdims=True), rel=1e-4)


def test_the_few_designs_within_a_budget_are_all_found_in_a_vast_space(tmp_path):
    space = {key: tuple(range(8, 8008, 8)) for key in ("array_rows", "array_cols", "sram_kib", "vector_lanes")}
    experiment = small_experiment(tmp_path, space=space | {"dtype": ("float32", "int8")}, limits={"area_mm2": 2.33})
    designs = Designs(experiment)
    corner = itertools.product(range(9), range(9), range(2), range(9), range(9))
    expected = {row for row in corner if area_mm2(hardware_at(experiment, designs, row)) <= 2.33}
    assert len(expected) > 20
    assert (np.max(list(expected), axis=0) < (8, 8, 2, 8, 8)).all()  # So the corner holds them all.
    assert set(map(tuple, designs.within_budget(np.random.default_rng(0)).tolist())) == expected
