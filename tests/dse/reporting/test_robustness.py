"""What the report says of other prices, against simulating every design at every price."""

import dataclasses
import itertools
import json
import math
from functools import cache
from types import SimpleNamespace

import pytest

import dse
from dse.cli.run_summary import print_summary
from dse.reporting import write_report
from dse.reporting.robustness import search
from simulator.cost.ranges import PRICE_RANGES, repriced
from tests.dse.reporting.pages import Page
from tests.dse.study.studies import product, small_experiment, study_in_process

MEMORIES = ({"dram_type": "lpddr4x", "dram_channels": 1}, {"dram_type": "lpddr5x", "dram_channels": 2})
SPACE = {
    "array_size": (8, 16, 32, 64, 96),
    "sram_kib": (32, 128, 512),
    "clock_mhz": (500.0, 1200.0),
    "memory": MEMORIES,
}
ENDS = [(price, factor) for price, span in PRICE_RANGES.items() for factor in (span.low, span.high)]
RATE = 1000

# Each is asked in the experiment's words, and again in Python: its scores, of which less is better, and its limits.
QUESTIONS = {
    "fastest in an area": (
        {"constraints": ("area_mm2 <= 4",)},
        lambda f: (f.latency_s,),
        lambda f: f.area_mm2 <= 4,
    ),
    "most for the money": (
        {"metrics": {"worth": "fps / (cost_usd * energy_j)"}, "minimize": (), "maximize": ("worth",)},
        lambda f: (-f.fps / (f.cost_usd * f.energy_j),),
        lambda f: True,
    ),
    "cheapest at a rate": (
        {"minimize": ("cost_usd",), "constraints": ("average_power_w <= 60 mW", "latency_s <= 150 us")},
        lambda f: (f.cost_usd,),
        lambda f: f.average_power_w <= 0.06 and f.latency_s <= 150e-6,
    ),
    "fastest under a peak": (
        {"limits": {"peak_power_w": 1.0}},
        lambda f: (f.latency_s,),
        lambda f: f.peak_power_w <= 1,
    ),
    "a front": (
        {"minimize": ("latency_s", "energy_j"), "limits": {"area_mm2": 6}},
        lambda f: (f.latency_s, f.energy_j),
        lambda f: f.area_mm2 <= 6,
    ),
}


@cache
def two_layers():
    """One layer is bound by the array and one by memory, so that which draws the most depends on the prices."""
    first, second = product(256, 256, 256), product(1, 1024, 512)
    inputs, outputs = (
        [view._replace(buffer=view.buffer + 3) for view in views]
        for views in (second.ops[0].inputs, second.ops[0].outputs)
    )
    moved = dataclasses.replace(second.ops[0], inputs=tuple(inputs), outputs=tuple(outputs))
    return dse.Workload(first.buffers + second.buffers, (*first.ops, moved))


@cache
def figures_at(end, reticle_mm2=858.0):
    """Of every design, from `dse.simulate` on hardware that has that price."""
    figures = {}
    for values in itertools.product(*SPACE.values()):
        point = dict(zip(SPACE, values, strict=True))
        hardware = dse.Hardware(**dict(zip(SPACE, values[:3], strict=False)), **values[3], reticle_mm2=reticle_mm2)
        report = dse.simulate(two_layers(), repriced(hardware, *end) if end else hardware)
        idle_w = report.energy_by_unit_j["static"] / report.latency_s
        layers = report.layer_columns()
        figures[key_of(point)] = SimpleNamespace(
            **{
                name: getattr(report, name) for name in ("latency_s", "energy_j", "area_mm2", "cost_usd", "fps", "fits")
            },
            average_power_w=RATE * report.energy_j + idle_w * (1 - RATE * report.latency_s),
            peak_power_w=max(
                joules / time_s for joules, time_s in zip(layers["energy_j"], layers["latency_s"], strict=True)
            ),
        )
    return figures


def key_of(point):
    return json.dumps(point, sort_keys=True)


def brute_force_regrets(scores_of, is_within, **hardware):
    """By end and then by design; infinite for an infeasible design."""
    regrets = {}
    for end in (None, *ENDS):
        figures = figures_at(end, **hardware)
        feasible = {key: scores_of(each) for key, each in figures.items() if each.fits and is_within(each)}
        regrets[end] = dict.fromkeys(figures, math.inf) | {
            key: max(min((a - b) / abs(b) for a, b in zip(ours, theirs, strict=True)) for theirs in feasible.values())
            for key, ours in feasible.items()
        }
    return regrets


def reported(folder, **changes):
    experiment = small_experiment(folder, names=["model"], **{"space": SPACE, "limits": {}} | changes)
    two_layers().save(experiment.models[0].model)
    if "average_power_w" in str(changes.get("constraints")):
        model = dataclasses.replace(experiment.models[0], requests_per_s=RATE, arrivals="periodic")
        serving = dataclasses.replace(experiment.serving, requests=200)
        experiment = dataclasses.replace(experiment, models=(model,), serving=serving)
    study = study_in_process(folder / "study", experiment)
    page = Page(write_report(study.folder))
    return study, page, json.loads((study.folder / "robustness.json").read_text())


def assert_equals_brute_force(found, regrets):
    winner, safest = (key_of(found[name]["point"]) for name in ("winner", "safest"))
    answerable = [end for end in regrets if min(regrets[end].values()) < math.inf]

    def risk(design):
        theirs = [regrets[end][design] for end in answerable]
        return theirs.count(math.inf), round(max((regret for regret in theirs if regret < math.inf), default=0), 9)

    assert regrets[None][winner] == 0
    assert [(end["price"], end["factor"]) for end in found["ends"]] == ENDS
    for end, said in zip(ENDS, found["ends"], strict=True):
        regret = regrets[end][winner]
        assert said["holds"] == (regret == 0), end
        assert said["regret"] == (None if regret == math.inf else pytest.approx(regret, abs=1e-9)), end
        assert (said["build"] and regrets[end][key_of(said["build"]["point"])]) == (0 if end in answerable else None)
    assert risk(safest) == min(risk(design) for design in regrets[None] if regrets[None][design] < math.inf)
    assert found["worst_regret"] == pytest.approx(risk(safest)[1], abs=1e-8)
    assert found["holds"] == all(regrets[end][winner] == 0 for end in ENDS)


@pytest.mark.parametrize(("sampler", "trials"), [("grid", 60), ("auto", 6)])
@pytest.mark.parametrize("question", QUESTIONS)
def test_the_statement_equals_a_brute_force_one(tmp_path, question, sampler, trials):
    changes, *in_python = QUESTIONS[question]
    regrets = brute_force_regrets(*in_python)

    _, page, found = reported(tmp_path, **changes, sampler=sampler, trials=trials)

    assert_equals_brute_force(found, regrets)
    changing = [end for end in ENDS if regrets[end][key_of(found["winner"]["point"])]]
    assert changing, "the question is too easy to test anything"
    assert f"at {len(changing)} of the {len(ENDS)} ends" in page.robustness
    assert "The search at other prices was exhaustive" in page.robustness
    rows = [(row["price"], row["factor"]) for row in page.rows("ends") if not row["the winner"].startswith("holds")]
    assert rows == [(PRICE_RANGES[price].words, f"× {factor:g}") for price, factor in changing]


@pytest.mark.parametrize("question", ["fastest in an area", "most for the money", "cheapest at a rate"])
def test_the_roofline_finds_the_same_among_a_part_of_the_designs(tmp_path, monkeypatch, question):
    for name, value in {"MOST_PAIRS_TO_FINISH": 0, "MOST_PAIRS": 20, "FEWEST_DESIGNS": 20}.items():
        monkeypatch.setattr(search, name, value)
    changes, *in_python = QUESTIONS[question]

    _, page, found = reported(tmp_path, **changes, sampler="auto", trials=6)

    assert_equals_brute_force(found, brute_force_regrets(*in_python))
    assert found["simulated"] < 45
    assert f"not exhaustive: it rests on {found['simulated']} of the space's 60 designs" in page.robustness


def test_a_die_past_the_reticle_may_win_where_area_is_cheaper(tmp_path):
    reticle_mm2 = 0.97 * min(figures_at(None).values(), key=lambda f: (f.latency_s, f.area_mm2)).area_mm2
    regrets = brute_force_regrets(lambda f: (f.latency_s,), lambda f: True, reticle_mm2=reticle_mm2)
    study, _, found = reported(tmp_path, hardware=dse.Hardware(reticle_mm2=reticle_mm2), sampler="grid", trials=60)
    assert_equals_brute_force(found, regrets)
    built = {end["build"]["trial"] for end in found["ends"]}
    assert any("reticle" in (study.records[trial].outcome.reason or "") for trial in built)


def test_a_winner_that_no_price_moves_holds_and_the_summary_says_so(tmp_path, capsys):
    study, page, found = reported(tmp_path, sampler="grid", trials=60, hardware=dse.Hardware(mac_um2=100.0))
    sentence = f"The winner holds at both ends of the ranges of the {len(PRICE_RANGES) - 1} guessed prices."
    assert found["statement"].startswith(sentence)
    assert found["winner"]["trial"] == found["safest"]["trial"] == study.best
    assert "ends" not in page.tables
    print_summary(study)
    assert sentence in " ".join(capsys.readouterr().out.split())


def test_a_study_with_nothing_feasible_learns_which_price_would_change_that(tmp_path):
    least_mm2 = min(each.area_mm2 for each in figures_at(None).values())
    opening = [end for end in ENDS if min(each.area_mm2 for each in figures_at(end).values()) <= 0.9 * least_mm2]
    _, page, found = reported(tmp_path, sampler="random", trials=3, limits={"area_mm2": 0.9 * least_mm2})
    assert [(end["price"], end["factor"]) for end in found["ends"] if end["build"]] == opening != []
    assert f"A design becomes feasible if {PRICE_RANGES[opening[0][0]].words} is" in page.robustness
