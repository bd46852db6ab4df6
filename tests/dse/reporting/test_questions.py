"""The page and the summary of studies that maximize, use expressions, or vary memories and models."""

import dataclasses
import itertools
import json
import re

import pytest

import dse
from dse.cli.run_summary import print_summary
from dse.reporting import write_report
from dse.reporting.page import write_page
from tests.dse.reporting.pages import Page, number, reported
from tests.dse.study.studies import product, small_experiment, study_in_process

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

MEMORIES = ({"dram_type": "lpddr4x", "dram_channels": 1}, {"dram_type": "lpddr5", "dram_channels": 2})
SPACE = {"array_size": (16, 32, 64), "memory": MEMORIES, "thin.weight_dtype": ("int8", "int4")}
GRID = {"space": SPACE, "sampler": "grid", "limits": {}}


@pytest.fixture(scope="module")
def maximized(tmp_path_factory):
    return reported(
        tmp_path_factory.mktemp("maximized"),
        **GRID,
        metrics={"worth": "thin.fps / cost_usd"},
        minimize=(),
        maximize=("worth",),
        constraints=("array_rows * array_cols <= 1024", "square.fps >= 20000"),
        hardware=dse.Hardware(process_nm=16),
    )


def test_a_users_metric_is_maximized_and_is_an_axis(maximized):
    study, page = maximized
    worths = {}
    for side, memory, dtype in itertools.product((16, 32), MEMORIES, ("int8", "int4")):
        hardware = dse.Hardware(array_size=side, process_nm=16, **memory)
        if dse.simulate(product(256, 256, 256), hardware).fps >= 20000:
            report = dse.simulate(product(4, 1024, 512), hardware.replace(weight_dtype=dtype))
            worths[side, memory["dram_type"], dtype] = report.fps / report.cost_usd
    side, memory, dtype = max(worths, key=worths.get)

    assert re.match(f"Build one {side}×{side} array, .* of {memory.upper()} at .* = {dtype}: ", page.recommendation)
    assert f"the highest worth ({max(worths.values()):,.0f} " in page.recommendation
    assert "square frame rate ≥ 20,000 fps" in page.recommendation
    (designs,) = page.charts["pareto"]
    assert designs["y"] == "worth"
    assert {"worth", "cost_usd", "peak_tops", "peak_power_w"} <= {metric["key"] for metric in designs["metrics"]}
    curve = page.charts["progress"][0]["data"][1]["y"]
    assert curve == sorted(curve)
    assert curve[-1] == pytest.approx(max(worths.values()), rel=1e-5)
    for row in page.rows("steps"):
        if row["per mm²"] != "–":
            assert row["per mm²"].endswith("lost") == ("(−" in row["worth"])
    assert "edge" not in page.warnings
    assert study.best is not None


def test_the_first_screen_and_the_summary_are_in_a_buyers_terms(maximized, capsys):
    study, page = maximized
    print_summary(study)
    hardware = study.hardware()
    tops = 2 * hardware.array_rows**2 * 1e9 / 1e12
    for shown in (page.first_screen, " ".join(capsys.readouterr().out.split())):
        assert f"{tops:.3g} TOPS in int8" in shown
        assert re.search(r"square [\d,]+ frames/s and thin [\d,]+ frames/s", shown)
        assert "int8 and int4 weights, int8 activations" in shown
        assert re.search(r"channels? of LPDDR\w+, [\d.]{3,5} GB/s, \d GiB", shown)
        assert "16 nm at" in shown
        assert f"${study.value(study.best, 'cost_usd'):.2f} (die $" in shown


def test_footprints_formats_and_cost_are_shown_by_part(maximized):
    study, page = maximized
    square, thin = page.rows("footprints")
    assert square == {
        "model": "square",
        "weights": "64 KiB",
        "cache": "0 B",
        "activations": "128 KiB",
        "footprint": "192 KiB",
    }
    assert (thin["weights"], thin["activations"]) == ("256 KiB", "6 KiB")
    assert ["weights", "int4", "weight_dtype is set", "thin"] in page.tables["formats"]
    shares = {trace["name"]: trace["x"][0] for trace in page.charts["cost"][0]["data"]}
    memory_usd = 3 * study.hardware().dram_gib
    assert shares["memory"] == pytest.approx(memory_usd / study.value(study.best, "cost_usd"), rel=1e-5)


def test_each_reason_for_an_infeasible_trial_is_counted(tmp_path):
    space = {"dram_gib": (0.0001, 0.0003, 1.0), "clock_mhz": (100.0, 1000.0, 9000.0)}
    _, page = reported(tmp_path, names=["square"], **GRID | {"space": space}, constraints=("fps >= 20000",))
    counts = {row["such as"]: int(row["trials"]) for row in page.rows("troubles")}
    found = [
        sum(counts[text] for text in counts if words in text) for words in ("past the", "needs 192 KiB", "under on")
    ]
    assert found == [3, 2, 2]


def test_a_step_that_breaks_a_limit_says_so_and_is_no_reason_to_widen_the_space(tmp_path):
    latency_s = dse.simulate(product(256, 256, 256), dse.Hardware(dram_gb_s=2.0)).latency_s
    _, page = reported(
        tmp_path,
        names=["square"],
        **GRID | {"space": {"dram_gb_s": (2.0, 4.0)}, "limits": {"latency_s": latency_s * 1.01}},
        minimize=("cost_usd",),
    )
    assert "The next dollar" in page.reasons
    (back,) = (row for row in page.rows("steps") if row["step"].endswith("→ 1 GB/s"))
    assert back["remarks"] == "breaks the limit on latency; outside the space"
    assert number(back["latency"]) > latency_s * 1.01
    assert "edge" not in page.warnings
    assert "rivals" not in page.warnings


@pytest.mark.parametrize(
    "changes",
    [
        {"minimize": ("latency_s - 1 s",), "constraints": ("dram_type == lpddr5 or array_rows < 32",)},
        {"minimize": ("0 * latency_s",), "constraints": ("thin.latency_s <= 4 * square.latency_s",)},
        {"minimize": (), "maximize": ("fps / (array_rows - 16)", "peak_tops"), "limits": {"footprint_bytes": 2**30}},
        {"constraints": ("utilization == 0.5 or latency_s < 1 ns", "energy_j > 1 J")},
    ],
)
def test_odd_questions_get_a_page_and_a_summary(tmp_path, capsys, changes):
    study, page = reported(tmp_path, **GRID | changes)
    print_summary(study)
    words = f"{page.recommendation} {page.reasons} {page.robustness} {page.tables} {capsys.readouterr().out}"
    assert not re.search(r"\b(nan|inf|None(?! of the space))\b", words)
    assert page.recommendation.startswith("No design" if study.best is None else "Build")


def test_a_function_is_searched_again_only_while_it_is_at_hand(tmp_path):
    metrics = {"worth": lambda design: design.fps / design.area_mm2}
    as_function, as_text = (
        small_experiment(tmp_path, **GRID, minimize=(), maximize=("worth",), metrics=each)
        for each in (metrics, {"worth": "fps / area_mm2"})
    )
    studies = [study_in_process(tmp_path / name, each) for name, each in (("f", as_function), ("t", as_text))]
    write_page(dataclasses.replace(studies[0], experiment=dataclasses.replace(studies[0].experiment, metrics=metrics)))
    write_page(studies[1])
    ours, theirs = (json.loads((study.folder / "robustness.json").read_text()) for study in studies)
    assert ours["statement"] == theirs["statement"]

    page = Page(write_report(studies[0].folder))

    assert "worth is known for its trials alone" in page.warnings["functions"]
    assert not page.robustness
    assert not any("outside" in row["remarks"] for row in page.rows("steps"))
