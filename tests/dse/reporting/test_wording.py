"""What the summary and the first screen say where a reader could be misled."""

import dse
from dse.cli.run_summary import print_summary
from dse.reporting.datasheet import datasheet, price_text
from dse.reporting.proof import how_to_search_on
from dse.reporting.wording import design_text, limit_amount
from tests.dse.reporting.pages import reported
from tests.dse.study.studies import small_experiment


def test_chips_and_capacity_are_named_in_words(tmp_path):
    space = {"chips": (1, 2), "dram_channels": (1, 2), "dram_gib": (0.25, 0.5)}
    experiment = small_experiment(tmp_path, space=space)
    text = design_text(experiment, (("chips", 2), ("dram_channels", 1), ("dram_gib", 0.25)))
    assert text.startswith("2 chips, each with one 32×32 array")
    assert text.endswith("1 channel of LPDDR4X at 8.534 GB/s (256 MiB)")


def test_a_computed_limit_is_rounded_and_a_typed_one_is_not(tmp_path):
    experiment = small_experiment(tmp_path)
    assert [limit_amount("latency_s", each, experiment) for each in (1 / 30, 0.033335)] == ["33.33 ms", "33.335 ms"]


def test_the_price_says_when_it_pays_for_more_memory_than_was_asked_for():
    phone = dse.Hardware.load("phone")
    assert "memory $17.50 for the 5 GiB" in price_text(phone.replace(dram_channels=5, dram_gib=4))
    assert price_text(phone.replace(dram_channels=4, dram_gib=4)).endswith("memory $14.00)")


def test_only_a_study_with_rates_has_an_idle_power():
    assert "Power" not in datasheet(dse.Hardware(), {}, {}, {})
    assert datasheet(dse.Hardware(), {}, {}, {}, 0.5)["Power"].startswith("500.0 mW on average, ")


def test_an_edge_beyond_which_nothing_is_gained_draws_no_warning(tmp_path):
    _, page = reported(tmp_path, space={"dram_gib": (1.0, 2.0)}, sampler="grid", trials=2, limits={})
    assert "edge" not in page.warnings


def test_the_plot_opens_on_the_tightest_limit(tmp_path):
    _, page = reported(tmp_path, limits={"power_w": 1000.0, "area_mm2": 4.0})
    assert page.charts["pareto"][0]["x"] == "area_mm2"


def test_a_study_that_stopped_at_its_gap_asks_for_no_more_trials(tmp_path, capsys):
    study, _ = reported(tmp_path, sampler="auto", stop_at_gap=0.5, trials=48)
    print_summary(study)
    assert len(study.records) < 48
    assert "No more trials are needed" in capsys.readouterr().out
    assert how_to_search_on(study) == "lower stop_at_gap"
