import itertools

import numpy as np
import pytest

from dse.study.search.guided.designs import Designs
from dse.study.search.guided.priors import PriorModel
from simulator.cost.area import area_mm2
from tests.dse.study.studies import small_experiment, suite_of
from tests.random_cases import latency_floor_s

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
    logs = PriorModel(experiment, workloads, designs).of(rows, ["latency_s", "thin.latency_s"]).logs
    assert np.exp(logs["latency_s"]) == pytest.approx(combined[combine])
    assert np.exp(logs["thin.latency_s"]) == pytest.approx(thin)


def test_the_few_designs_within_a_budget_are_all_found_in_a_vast_space(tmp_path):
    space = {key: tuple(range(8, 8008, 8)) for key in ("array_rows", "array_cols", "sram_kib", "vector_lanes")}
    experiment = small_experiment(tmp_path, space=space | {"dtype": ("float32", "int8")}, limits={"area_mm2": 2.08})
    designs = Designs(experiment)
    corner = itertools.product(range(9), range(9), range(2), range(9), range(3))
    expected = {row for row in corner if area_mm2(hardware_at(experiment, designs, row)) <= 2.08}
    assert len(expected) > 20
    assert (np.max(list(expected), axis=0) < (8, 8, 2, 8, 2)).all()  # So the corner holds them all.
    assert set(map(tuple, designs.within_budget(np.random.default_rng(0)).tolist())) == expected
