import dataclasses
import functools
import itertools
import math

import pytest

import dse
from dse.experiment import Experiment, ModelEntry, Serving
from dse.experiment_file import load_experiment
from dse.reporting.proof import proof_statement
from dse.study.evaluation import Outcome, State, Suite
from dse.study.provenance import resolve
from dse.study.search.loop import search
from dse.study.search.proof import prover as proving
from dse.study.search.proof.prover import Prover
from simulator.errors import InputError
from simulator.hardware import Hardware
from tests.dse.reporting.pages import Page
from tests.dse.study.studies import chain, mixed_suite, small_experiment, study_of, write_experiment

SPACE = {
    "array_size": (8, 16, 32, 64),
    "clock_mhz": (500.0, 1000.0),
    "cores": (1, 2),
    "dataflow": ("ws", "os"),
    "dram_gb_s": (2.0, 4.0, 8.0, 16.0),
    "sram_kib": (8, 32, 128, 512),
}
WORKLOADS = {"wide": [chain(256)], "thin": [chain(4)]}
QUESTIONS = [
    {"limits": {"area_mm2": 2.0}},
    {"limits": {"power_w": 0.25}},
    {"minimize": ("area_mm2",), "limits": {"wide.latency_s": 150e-6}},
    {"minimize": ("energy_j * latency_s",), "constraints": ("array_size * cores <= 64",)},
    {"minimize": (), "maximize": ("fps / cost_usd",), "combine": "geomean"},
    {"minimize": ("latency_s", "area_mm2")},
]


def suite_with(**changes):
    models = tuple(ModelEntry(name, name) for name in WORKLOADS)
    experiment = dataclasses.replace(Experiment("proof", models, Hardware(), SPACE, trials=512), **changes)
    return Suite(resolve(experiment, WORKLOADS), WORKLOADS)


@functools.cache
def every_result():
    suite = suite_with()
    points = [tuple(zip(SPACE, values, strict=True)) for values in itertools.product(*SPACE.values())]
    return {point: [suite.run_job((point, part)) for part in suite.parts] for point in points}


def outcomes_of(suite, points):
    return (suite.outcome(suite.design_at(point), every_result()[point]) for point in points)


def run(suite, done=(), evaluate=outcomes_of):
    prover = Prover(suite, done)
    return [*done, *search(suite, functools.partial(evaluate, suite), done, prover)], prover.conclude()


def true_gap(suite, trials):
    """By brute force: the largest share by which a design beats whichever trial comes nearest to it."""
    question = suite.experiment.question
    found = [question.scores(trial.outcome) for trial in trials if question.is_met(trial.outcome)]
    every = [question.scores(each) for each in outcomes_of(suite, every_result()) if question.is_met(each)]

    def share(ours, theirs):
        return max((one - other) / min(abs(one), abs(other)) for one, other in zip(ours, theirs, strict=True))

    return max(min(share(ours, theirs) for ours in found) for theirs in every)


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_gap_is_never_less_than_what_a_poor_search_left_to_find(question):
    suite = suite_with(sampler="random", trials=24, **question)
    trials, proof = run(suite)
    assert true_gap(suite, trials) <= proof.gap < math.inf


@pytest.mark.parametrize("question", QUESTIONS)
def test_a_search_stops_at_a_true_gap_with_most_designs_untried(question):
    suite = suite_with(stop_at_gap=0.02, **question)
    trials, proof = run(suite)
    assert true_gap(suite, trials) <= proof.gap <= 0.02
    assert len({trial.point for trial in trials}) == len(trials) < len(every_result()) / 2


def test_a_gap_of_nothing_gives_the_optimum():
    suite = suite_with(stop_at_gap=0.0, **QUESTIONS[0])
    trials, proof = run(suite)
    assert (proof.gap, true_gap(suite, trials)) == (0, 0)


@pytest.mark.parametrize("sampler", ["auto", "random"])
def test_a_resumed_search_has_the_same_trials_and_the_same_proof(sampler):
    suite = suite_with(stop_at_gap=0.05 if sampler == "auto" else 0.5, sampler=sampler, **QUESTIONS[-1])
    trials, proof = run(suite)
    assert 24 < len(trials) < 512
    for kept in (22, len(trials)):
        assert run(suite, trials[:kept]) == (trials, proof)


def test_a_design_whose_trial_failed_keeps_its_gap_and_is_not_tried_again():
    suite = suite_with(stop_at_gap=0.0, trials=60, **QUESTIONS[0])
    question = suite.experiment.question
    best = min(
        (each for each in run(suite)[0] if question.is_met(each.outcome)),
        key=lambda each: question.scores(each.outcome),
    )

    def failing(suite, points):
        for point in points:
            yield Outcome(State.FAILED, "lost", {}, {}) if point == best.point else next(outcomes_of(suite, [point]))

    trials, proof = run(suite, evaluate=failing)
    assert proof.gap >= true_gap(suite, trials) > 0
    assert [trial.point for trial in trials].count(best.point) == 1


def test_a_limit_that_no_design_can_meet_ends_the_study_at_once(tmp_path):
    study = study_of(tmp_path, suite_with(stop_at_gap=0.01, limits={"latency_s": 1e-7}))
    assert (len(study.records), study.proven_gap) == (4, None)
    assert proof_statement(study) == "None of the space's 512 designs is feasible, so more trials would not help."


@pytest.mark.parametrize(
    "question",
    [
        {"minimize": (), "maximize": ("latency_s",)},
        {"minimize": ("own",), "metrics": {"own": lambda design: design.fps}},
    ],
)
def test_nothing_is_proved_of_a_metric_without_a_bound_until_every_design_is_tried(tmp_path, question):
    study = study_of(tmp_path / "some", suite_with(stop_at_gap=0.5, trials=8, **question))
    assert (len(study.records), study.proven_gap) == (8, None)
    assert proof_statement(study).startswith("Nothing is proved, as there is no bound on ")
    whole = suite_with(space={"sram_kib": (32, 64, 128)}, sampler="grid", **question)
    assert study_of(tmp_path / "all", whole).proven_gap == 0


def test_nothing_is_proved_of_more_choices_than_may_be_prepared(tmp_path, monkeypatch):
    monkeypatch.setattr(proving, "VARIANTS", 1)
    study = study_of(tmp_path, suite_with(trials=4))
    assert study.proven_gap is None
    assert "too many choices" in proof_statement(study)


def test_a_hundred_million_designs_are_ruled_out_without_being_listed():
    fine = {"array_rows": range(4, 132, 2), "array_cols": range(4, 132, 2), "vector_lanes": range(8, 264, 8)}
    fine |= {"sram_kib": range(32, 2080, 64), "dram_gb_s": range(2, 27)}
    space = {key: tuple(axis) for key, axis in fine.items()}
    suite = suite_with(space=space, stop_at_gap=0.1, limits={"area_mm2": 1.0})
    assert suite.experiment.designs.size > 10**8
    assert run(suite, evaluate=Suite.evaluate_points)[1].gap <= 0.1


def test_linked_axes_options_of_models_and_streams_are_bounded():
    suite = mixed_suite(sampler="grid", trials=1000)
    question = suite.experiment.question
    every = [trial.outcome for trial in search(suite, suite.evaluate_points)]
    optimum = max(each.value("frames_per_usd") for each in every if question.is_met(each))
    trials, proof = run(mixed_suite(stop_at_gap=0.01, serving=Serving(requests=100)), evaluate=Suite.evaluate_points)
    found = max(trial.outcome.value("frames_per_usd") for trial in trials if question.is_met(trial.outcome))
    assert optimum / found - 1 <= proof.gap <= 0.01
    assert len(trials) < len(every) / 2


@pytest.mark.parametrize("constraint", ["sram_kib // 32 <= 2", "double_buffer - reuse_tiles >= 0"])
def test_a_constraint_that_intervals_leave_open_does_not_stall_the_proof(constraint):
    space = {"array_size": (64, 8, 16), "sram_kib": (32, 64, 96, 128), "reuse_tiles": (False, True)}
    trials, proof = run(
        suite_with(space=space, stop_at_gap=0.0, constraints=(constraint,)), evaluate=Suite.evaluate_points
    )
    assert proof.gap == 0
    assert len(trials) <= 24


def test_a_finished_study_is_bounded_anew_when_it_gets_a_goal(tmp_path, monkeypatch):
    monkeypatch.setattr(proving, "VARIANTS", 1)
    study_of(tmp_path, suite_with(trials=4)).store_proof(None)
    assert dse.load_study(tmp_path).stored_proof.gap is None
    assert study_of(tmp_path, suite_with(trials=4, stop_at_gap=0.5)).proven_gap is not None


@pytest.mark.parametrize(("typed", "share"), [("1%", 0.01), ("2.5 %", 0.025), (0.05, 0.05), (0, 0)])
def test_the_gap_is_read_as_a_share(tmp_path, typed, share):
    path = write_experiment(tmp_path, small_experiment(tmp_path))
    path.write_text(f"{path.read_text()}stop_at_gap: {typed}\n")
    assert load_experiment(path).stop_at_gap == share


@pytest.mark.parametrize(("typed", "cause"), [(2, "such as 2%"), ("-1%", "stop_at_gap"), ("soon", "stop_at_gap")])
def test_a_gap_that_is_no_share_is_refused(tmp_path, typed, cause):
    path = write_experiment(tmp_path, small_experiment(tmp_path))
    path.write_text(f"{path.read_text()}stop_at_gap: {typed}\n")
    with pytest.raises(InputError, match=cause):
        load_experiment(path)


def test_a_run_that_stops_at_its_gap_is_finished_and_says_so_everywhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    experiment = small_experiment(tmp_path, sampler="auto", trials=48, stop_at_gap=0.05)
    study = dse.run(experiment, tmp_path / "study", workers=1)
    assert len(study.records) < 48
    assert dse.load_study(study.folder).proven_gap == study.proven_gap <= 0.05
    page = (study.folder / "report.html").read_text(encoding="utf-8")
    assert "Within the limits, none of the space&#39;s 48 designs is" in page
    assert "unfinished" not in Page(study.folder / "report.html").warnings
    assert dse.run(experiment, study.folder).records == study.records
