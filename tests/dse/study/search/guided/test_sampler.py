import dataclasses
import functools
import itertools

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from compiler.workload import Workload
from dse.experiment import Serving
from dse.expressions.tree import Name
from dse.study import StudyError
from dse.study.evaluation import Outcome, Pair, State, Suite, Trial
from dse.study.objectives import pareto_front
from dse.study.search.guided.priors import PriorModel
from dse.study.search.loop import search
from dse.study.search.optuna_samplers import OptunaProposer
from dse.study.space import grid_points
from tests.dse.study.studies import product, small_experiment, suite_of

SPACE = {
    "array_size": (8, 16, 24, 32, 48, 64, 128),
    "dataflow": ("ws", "os", "is"),
    "double_buffer": (False, True),
    "dram_gb_s": (2.0, 4.0, 8.0, 12.0, 16.0, 24.0, 32.0),
    "sram_kib": (8, 16, 32, 64, 256, 1024),
    "clock_mhz": (500.0, 1000.0),
}


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    return suite_of(small_experiment(tmp_path_factory.mktemp("models"), space=SPACE, sampler="auto"))


@pytest.fixture(scope="module")
def everything(suite):
    points = list(grid_points(SPACE, 0))
    return dict(zip(points, suite.evaluate_points(points), strict=True))


def trials_of(suite, evaluate=None, done=(), workloads=None, **changes):
    suite = Suite(dataclasses.replace(suite.experiment, **changes), workloads or suite.workloads)
    return [*done, *search(suite, evaluate or suite.evaluate_points, done)]


def least(outcomes, metric, limits):
    return min(outcome.value(metric) for outcome in outcomes if outcome.meets(limits))


@pytest.mark.parametrize(
    ("metric", "limits"),
    [
        ("latency_s", {"area_mm2": 2.5}),
        ("latency_s", {"power_w": 1.0}),
        ("area_mm2", {"latency_s": 80e-6}),
        ("area_mm2", {"square.latency_s": 30e-6, "thin.energy_j": 100e-6}),
        ("energy_j", {"area_mm2": 2.0}),
        ("power_w", {"latency_s": 100e-6}),
        ("square.latency_s", {"area_mm2": 1.0}),
    ],
)
def test_forty_trials_of_1764_designs_come_within_a_hundredth_of_the_optimum(suite, everything, metric, limits):
    trials = trials_of(suite, minimize=(metric,), limits=limits, trials=40)
    found = least([trial.outcome for trial in trials], metric, limits)
    assert found <= 1.01 * least(everything.values(), metric, limits)


@pytest.mark.parametrize("minimize", [("latency_s", "area_mm2"), ("latency_s", "area_mm2", "energy_j")])
def test_every_design_of_the_true_front_is_matched_within_a_twentieth(suite, everything, minimize):
    def objectives(outcomes):
        return np.array([[outcome.value(metric) for metric in minimize] for outcome in outcomes])

    found = objectives(trial.outcome for trial in trials_of(suite, minimize=minimize, limits={}, trials=120))
    known = objectives(everything.values())
    for design in known[pareto_front(known.tolist())]:
        assert (found / design).max(axis=1).min() < 1.05


@pytest.mark.parametrize("batch_size", [1, 4, 70])
def test_designs_within_the_budget_come_first_then_the_rest_then_repeats(suite, batch_size):
    space = {
        "array_size": (8, 16, 32, 64, 128),
        "sram_kib": (64, 1024, 4096),
        "dram_gb_s": (4.0, 8.0, 16.0, 32.0, 64.0),
    }
    trials = trials_of(suite, space=space, trials=80, batch_size=batch_size)
    assert len(trials) == 80
    assert len({trial.point for trial in trials[:75]}) == 75
    over = [trial.outcome.value("area_mm2") > 4 for trial in trials[:75]]
    assert over == sorted(over)
    assert 10 < sum(over) < 65


@pytest.mark.parametrize("space", [{}, {"cores": (2,)}, {"double_buffer": (False, True)}])
def test_a_space_with_hardly_a_choice_gives_all_its_trials(suite, space):
    trials = trials_of(suite, space=space, trials=9)
    assert len(trials) == 9
    assert {trial.point for trial in trials} == set(grid_points(space, 0))


def test_a_vast_space_is_searched_within_the_budget_and_beats_a_coarse_grid(suite):
    fine = {"array_rows": 256, "array_cols": 256, "vector_lanes": 1024, "sram_kib": 8192, "dram_gb_s": 64}
    space = {key: tuple(range(1, most + 1)) for key, most in fine.items()}
    trials = trials_of(suite, space=space, trials=40)
    assert len({trial.point for trial in trials}) == 40
    assert all(trial.outcome.value("area_mm2") <= 4 for trial in trials)
    coarse = {"array_size": (16, 32, 64, 128), "sram_kib": (64, 128, 256, 512), "dram_gb_s": (16, 20, 24, 28)}
    limits = suite.experiment.limits
    grid_best = least(suite.evaluate_points(grid_points(coarse, 0)), "latency_s", limits)
    assert least([trial.outcome for trial in trials], "latency_s", limits) < grid_best


@pytest.mark.parametrize("values", [4, 1000])
def test_with_no_design_within_the_budget_the_smallest_comes_first(suite, values):
    space = {key: tuple(range(8, 8 + values)) for key in ("array_size", "sram_kib")} | {"dtype": ("float32", "int8")}
    trials = trials_of(suite, space=space, limits={"area_mm2": 0.01}, trials=12)
    assert dict(trials[0].point) == {"array_size": 8, "dtype": "int8", "sram_kib": 8}
    assert len({trial.point for trial in trials}) == 12


def test_with_a_limit_that_no_design_meets_the_nearest_is_found(suite, everything):
    trials = trials_of(suite, minimize=("area_mm2",), limits={"latency_s": 1e-9}, trials=24)
    nearest = least([trial.outcome for trial in trials], "latency_s", {})
    assert nearest <= 1.01 * least(everything.values(), "latency_s", {})


def test_of_equally_fast_designs_the_smallest_is_found(suite):
    # A bare product has no work for the vector unit, and needs little of this SRAM.
    space = {"vector_lanes": tuple(range(16, 4097, 16)), "sram_kib": tuple(range(256, 65537, 256))}
    trials = trials_of(suite, space=space | {"dram_gb_s": (8.0, 16.0)}, limits={}, trials=40)
    few = space | {"dram_gb_s": (16.0,), "vector_lanes": (16, 32), "sram_kib": space["sram_kib"][:16]}
    grid = trials_of(suite, space=few, limits={}, sampler="grid", trials=32)
    found, smallest = (
        min((trial.outcome.value("latency_s"), trial.outcome.value("area_mm2")) for trial in each)
        for each in (trials, grid)
    )
    assert found == smallest


def test_it_learns_to_avoid_designs_that_look_best_but_do_not_run(suite, everything):
    hole = Outcome(
        State.INFEASIBLE, "a hole", {"area_mm2": 1.0}, dict.fromkeys(suite.workloads, Pair(State.INFEASIBLE))
    )
    outcomes = {point: hole if dict(point)["dram_gb_s"] > 8 else outcome for point, outcome in everything.items()}
    trials = trials_of(suite, functools.partial(map, outcomes.get), limits={}, trials=60)
    found = least([trial.outcome for trial in trials], "latency_s", {})
    assert found <= 1.01 * least(outcomes.values(), "latency_s", {})


def test_it_follows_the_trials_where_the_roofline_misleads(suite, everything):
    """The sampler is shown other models than those that are simulated."""
    others = {"square": (product(2000, 16, 16),), "thin": (product(64, 64, 64),)}
    trials = trials_of(suite, functools.partial(map, everything.get), workloads=others, trials=60)
    limits = suite.experiment.limits
    found = least([trial.outcome for trial in trials], "latency_s", limits)
    assert found <= 1.01 * least(everything.values(), "latency_s", limits)


@pytest.mark.parametrize(("p99_s", "max_batch"), [(4e-4, 1), (1.0, 1), (1.0, 4)])
def test_the_smallest_design_that_serves_the_requests_is_found(suite, p99_s, max_batch):
    space = {key: SPACE[key] for key in ("array_size", "dram_gb_s", "sram_kib")}
    [square, thin] = suite.experiment.models
    changes = {
        "models": (square, dataclasses.replace(thin, requests_per_s=9000.0)),
        "workloads": suite.workloads | {"thin": [product(4 * size, 1024, 512) for size in range(1, max_batch + 1)]},
        "serving": Serving(max_batch=max_batch, requests=300),
        "space": space,
        "minimize": ("area_mm2",),
        "limits": (limits := {"p99_latency_s": p99_s}),
    }
    grid, found = trials_of(suite, sampler="grid", trials=294, **changes), trials_of(suite, trials=32, **changes)
    assert any(trial.outcome.state == State.INFEASIBLE for trial in grid)
    smallest = least([trial.outcome for trial in grid], "area_mm2", limits)
    assert least([trial.outcome for trial in found], "area_mm2", limits) <= 1.01 * smallest


def test_models_that_do_nothing_or_cannot_be_compiled_do_not_stop_the_sampler(suite):
    idle = {"square": (Workload((), ()),), "thin": (Workload((), ()),)}
    assert len(trials_of(suite, workloads=idle, minimize=("latency_s", "energy_j"), trials=12)) == 12
    too_large = suite.workloads | {"thin": (product(1 << 20, 1 << 20, 1 << 20),)}
    with pytest.raises(StudyError, match=r"every trial failed.*use a smaller input"):
        trials_of(suite, workloads=too_large)


@pytest.mark.parametrize("minimize", [("latency_s",), ("latency_s", "area_mm2")])
def test_a_long_study_is_the_same_when_resumed_and_with_more_threads(suite, everything, minimize):
    evaluate = functools.partial(map, everything.get)
    with threadpool_limits(1):
        unbroken = trials_of(suite, evaluate, minimize=minimize, trials=130)
    with threadpool_limits(4):
        pieced = []
        for cut in itertools.accumulate((2, 63, 54, 11)):
            pieced = trials_of(suite, evaluate, pieced, minimize=minimize, trials=cut)
    assert pieced == unbroken


def test_once_no_faster_design_can_meet_a_power_limit_the_trials_go_to_runners_up(suite):
    limits = {"power_w": 1.0}
    space = {
        "array_size": (8, 16, 32, 64),
        "dram_gb_s": tuple(map(float, range(1, 33))),
        "sram_kib": (256, 512, 1024, 2048),
    }
    trials = trials_of(suite, space=space, limits=limits, trials=80)
    assert sum(trial.outcome.meets(limits) for trial in trials[40:]) >= 30


def test_wanted_points_start_a_batch_and_the_sampler_does_not_repeat_them(suite, everything):
    wanted = OptunaProposer(suite, ()).ask()[1::-1]  # Those that it would choose itself.
    points = OptunaProposer(suite, ()).ask(wanted)
    assert points[:2] == wanted
    assert len(set(points)) == 4
    assert OptunaProposer(suite, [Trial(0, points[0], everything[points[0]])]).ask(wanted) == points[1:]


def test_a_batch_of_wanted_points_needs_no_planning(suite, everything):
    wanted = [point for point, outcome in everything.items() if outcome.meets(suite.experiment.limits)][:4]
    assert OptunaProposer(Suite(suite.experiment, workloads={}), ()).ask(wanted) == wanted


@pytest.mark.parametrize("batch_size", [256, 300])
def test_two_large_batches_find_the_optimum_repeat_nothing_and_resume(suite, everything, batch_size):
    evaluate, limits = functools.partial(map, everything.get), {"power_w": 1.0}
    changes = {"limits": limits, "batch_size": batch_size}
    trials = trials_of(suite, evaluate, trials=2 * batch_size, **changes)
    assert len({trial.point for trial in trials}) == 2 * batch_size
    found = least([trial.outcome for trial in trials], "latency_s", limits)
    assert found <= 1.01 * least(everything.values(), "latency_s", limits)
    assert trials_of(suite, evaluate, trials[:400], trials=450, **changes) == trials[:450]


def test_a_batch_takes_no_design_that_cannot_win_while_one_that_can_is_left(suite, everything):
    changes = {"minimize": ("latency_s", "area_mm2"), "limits": {}, "batch_size": 100, "trials": 200}
    trials = trials_of(suite, functools.partial(map, everything.get), **changes)
    names = list(map(Name, changes["minimize"]))
    values = (
        PriorModel(suite).of(suite.experiment.designs.rows(list(everything)), {name: name for name in names}).values
    )
    bounds = np.column_stack([values[name] for name in names])
    results = np.array([[trial.outcome.value(name.name) for name in names] for trial in trials[:100]])
    is_beaten = (results[:, None] <= bounds * (1 + 1e-9)).all(axis=2).any(axis=0)
    can_win = set(itertools.compress(everything, ~is_beaten)) - {trial.point for trial in trials[:100]}
    assert can_win
    assert len(can_win & {trial.point for trial in trials[100:]}) == min(len(can_win), 100)
