import dataclasses
import itertools
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import dse
from compiler.workload import Buffer, Kind, Op, Role, Workload, dense_view
from dse.names import safe_name
from simulator.keys import KEYS
from tests.dse.study.studies import SPACE, product, small_experiment, study_in_process, trial_rows

SQUARE, THIN = product(256, 256, 256), product(4, 1024, 512)


def grid_study(folder, **changes):
    study_in_process(folder / "out", small_experiment(folder, **{"sampler": "grid", "trials": 48} | changes))
    return dse.load_study(folder / "out")


def test_the_tables_hold_what_separate_simulations_give(tmp_path):
    study = grid_study(tmp_path)
    pairs = pq.read_table(study.folder / "pairs.parquet").to_pylist()
    assert (study.trials.to_pylist(), study.pairs.to_pylist()) == (trial_rows(study.folder), pairs)
    for row in trial_rows(study.folder):
        hardware = dse.Hardware().replace(**{key: row[key] for key in KEYS})
        square, thin = (dse.simulate(workload, hardware) for workload in (SQUARE, THIN))
        for metric in ("latency_s", "energy_j", "power_w"):
            assert row[metric] == pytest.approx((getattr(square, metric) + 3 * getattr(thin, metric)) / 4, rel=1e-14)
        assert (row["state"], row["area_mm2"], row["feasible"]) == ("complete", thin.area_mm2, thin.area_mm2 <= 4)
        mine = [(pair["model"], pair["cycles"], pair["macs"]) for pair in pairs if pair["trial"] == row["trial"]]
        assert mine == [("square", square.cycles, 256**3), ("thin", thin.cycles, 4 * 1024 * 512)]


def test_best_yaml_is_the_fastest_design_within_the_limit(tmp_path):
    study = grid_study(tmp_path, names=("square",))
    rows = trial_rows(study.folder)
    fastest = min(row["latency_s"] for row in rows if row["feasible"])
    assert fastest > min(row["latency_s"] for row in rows)
    assert dse.simulate(SQUARE, dse.Hardware.load(study.folder / "best.yaml")).latency_s == fastest
    assert study.best_so_far("latency_s")[-1][1] == fastest


def test_among_equal_latencies_the_smaller_design_wins(tmp_path):
    study = grid_study(tmp_path, space={"sram_kib": (1 << 17, 1 << 18, 1 << 19, 1 << 20)}, limits={})
    assert len(set(study.trials["latency_s"].to_pylist())) == 1
    assert study.hardware().sram_kib == 1 << 17


def test_the_front_under_a_limit_on_one_model_equals_a_brute_force_one(tmp_path):
    designs = [dse.Hardware().replace(**dict(zip(SPACE, at, strict=True))) for at in itertools.product(*SPACE.values())]
    reports = [(dse.simulate(SQUARE, design), dse.simulate(THIN, design)) for design in designs]
    limit_s = sorted(thin.latency_s for _, thin in reports)[30]
    scores = {(max(a.latency_s, b.latency_s), b.area_mm2) for a, b in reports if b.latency_s <= limit_s}
    expected = sorted(p for p in scores if not any(q != p and q[0] <= p[0] and q[1] <= p[1] for q in scores))

    study = grid_study(
        tmp_path, minimize=("latency_s", "area_mm2"), combine="worst", limits={"thin.latency_s": limit_s}
    )
    written = pq.read_table(study.folder / "pareto.parquet").to_pylist()
    assert [(row["latency_s"], row["area_mm2"]) for row in written] == expected
    assert study.best in study.front[1:-1]
    assert dse.Hardware.load(study.folder / "best.yaml") == study.hardware(study.best)
    assert {trial.number for trial in study.to_optuna().best_trials} >= set(study.front)


def test_a_limit_that_nothing_meets_is_named_with_the_closest_design(tmp_path):
    smallest = dse.simulate(THIN, dse.Hardware().replace(array_size=8, sram_kib=64, dram_gb_s=4)).area_mm2
    study = grid_study(tmp_path, limits={"area_mm2": smallest / 1.25, "latency_s": 10.0})
    assert (study.best, study.front, (study.folder / "best.yaml").exists()) == (None, [], False)
    assert study.value(study.closest, "area_mm2") == smallest
    assert "no design met the limit on area_mm2;" in study.why_infeasible
    assert "25.0% over" in study.why_infeasible
    with pytest.raises(dse.InputError, match="area_mm2"):
        study.hardware()


def test_limits_that_can_only_be_met_one_at_a_time_are_told_apart(tmp_path):
    rows = trial_rows(grid_study(tmp_path).folder)
    (other := tmp_path / "other").mkdir()
    limits = {metric: min(row[metric] for row in rows) for metric in ("area_mm2", "latency_s")}
    assert "all the limits at once" in grid_study(other, limits=limits).why_infeasible


def test_a_design_that_a_model_does_not_fit_is_an_infeasible_trial_with_its_reason(tmp_path):
    shapes = [(1, 2, 64, 64), (2, 2, 32, 32), (1, 2, 2, 2)]  # One filter alone takes 1 KiB.
    roles = [Role.INPUT, Role.WEIGHT, Role.ACTIVATION]
    x, weight, y = views = [dense_view(at, shape) for at, shape in enumerate(shapes)]
    buffers = tuple(Buffer(view.elements, role, is_output=view is y) for view, role in zip(views, roles, strict=True))
    attrs = {"stride": [32, 32], "padding": [0, 0], "dilation": [1, 1], "groups": 1}
    patches = Workload(buffers, (Op("conv", Kind.CONV, (x, weight), (y,), attrs=attrs),))
    with pytest.raises(dse.InfeasibleError) as refusal:
        dse.simulate(patches, dse.Hardware(sram_kib=1))
    experiment = small_experiment(tmp_path, space={"sram_kib": (1, 64)}, sampler="grid", limits={})
    patches.save(experiment.models[0].model)
    study = study_in_process(tmp_path / "out", experiment)
    small, large = sorted(trial_rows(study.folder), key=lambda row: row["sram_kib"])
    assert (small["state"], small["feasible"], small["latency_s"]) == ("infeasible", False, None)
    assert small["reason"] == f"square: {refusal.value}"
    assert study.best == large["trial"]
    assert study.records[small["trial"]].outcome.pairs["thin"].state == "complete"


def test_a_design_that_cannot_keep_up_is_infeasible_and_has_no_tail_latency(tmp_path):
    experiment = small_experiment(tmp_path, names=("square",), space={"array_size": (8, 64)}, sampler="grid")
    slow_s = dse.simulate(SQUARE, dse.Hardware().replace(array_size=8)).latency_s
    served = dataclasses.replace(experiment.models[0], requests_per_s=1.1 / slow_s)
    experiment = dataclasses.replace(
        experiment, models=(served,), minimize=("area_mm2",), limits={"p99_latency_s": 1.0}
    )
    study = study_in_process(tmp_path / "out", experiment)
    slow, fast = sorted(trial_rows(study.folder), key=lambda row: row["array_size"])
    assert (slow["state"], slow["p99_latency_s"], slow["latency_s"]) == ("infeasible", None, slow_s)
    assert "cannot keep up" in slow["reason"]
    assert fast["latency_s"] < fast["p99_latency_s"] == study.value(study.best, "square.p99_latency_s")


def test_a_study_loads_as_an_optuna_study(tmp_path):
    study = grid_study(tmp_path)
    loaded = study.to_optuna()
    assert [trial.value for trial in loaded.trials] == study.trials["latency_s"].to_pylist()
    assert loaded.best_value == study.value(study.best, "latency_s")
    assert loaded.trials[5].params == {key: study.trials[key][5].as_py() for key in SPACE}


def test_a_folder_is_simulated_again_without_its_model_files_or_the_heavy_libraries(tmp_path):
    study = grid_study(tmp_path)
    for path in tmp_path.glob("*.arrow"):
        path.unlink()
    script = f"""
import sys, dse
study = dse.load_study({str(study.folder)!r})
assert study.evaluate(study.hardware()) == study.records[study.best].outcome
assert not {{"torch", "ray", "optuna", "mlflow"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_any_name_makes_one_folder_of_its_own():
    names = ["<script>alert(1)</script>", "=1+1", "=1-1", "[red]", "../up", "..", ".", "-rf", "a/b", "a b", "é" * 300]
    safe = [safe_name(name) for name in names]
    assert len(set(safe)) == len(names)
    assert all(name[0].isalnum() and not set(name) & set("/<>=[] ") and len(name.encode()) < 255 for name in safe)
    assert safe_name("edge-vision_2.1") == "edge-vision_2.1"


def test_a_metric_or_a_trial_that_does_not_exist_is_refused(tmp_path, monkeypatch):
    grid_study(tmp_path, trials=3)
    monkeypatch.setenv("HOME", str(tmp_path))
    study = dse.load_study("~/out")
    assert study.value(0, "thin.macs") == 4 * 1024 * 512
    for metric, meant in (("latency", "latency_s"), ("thin.latency", "thin.latency_s"), ("thim.macs", "thin.macs")):
        with pytest.raises(dse.InputError, match=f"did you mean '{meant}'"):
            study.value(0, metric)
    for trial in (-1, 3, "best"):
        with pytest.raises(dse.InputError, match="has no trial"):
            study.hardware(trial)
