"""Models that generate, in a study."""

import itertools

import pytest
import yaml

import dse
from dse.cli import main
from dse.experiment_file import load_experiment
from dse.reporting import write_report
from simulator.errors import InputError
from tests.dse.reporting.pages import Page
from tests.dse.study.studies import study_in_process, suite_of

CHAT = {"model": "gpt2", "name": "chat", "layers": 2, "prompt_tokens": 100, "output_tokens": 20}
SERVED = CHAT | {"name": "served", "concurrency": 8, "batch": 8, "max_batched_tokens": 128}
SPACE = {"array_size": [16, 32, 64], "dram_gb_s": [8, 32, 128], "chips": [1, 2], "chat.batch": [1, 4]}


def experiment(folder, **keys):
    (path := folder / "study.yaml").write_text(yaml.safe_dump({"space": {"array_size": [32]}, "trials": 1} | keys))
    return load_experiment(path)


@pytest.mark.parametrize(("sampler", "trials"), [("grid", 36), ("auto", 12)])
def test_the_most_tokens_a_dollar_under_a_limit_are_those_of_a_brute_force_search(tmp_path, sampler, trials):
    reports = [
        dse.simulate_generation(
            "gpt2",
            dse.Hardware.load("edge").replace(array_size=side, dram_gb_s=gb_s, chips=chips),
            layers=2,
            prompt_tokens=100,
            output_tokens=20,
            batch=batch,
        )
        for side, gb_s, chips, batch in itertools.product(*SPACE.values())
    ]
    scores = [each.tokens_per_s / each.cost_usd for each in reports]
    best = max(score for score, each in zip(scores, reports, strict=True) if each.tpot_s <= 1e-3)
    assert best < max(scores)
    question = {"metrics": {"value": "chat.tokens_per_s / cost_usd"}, "maximize": "value"}
    question |= {"constraints": ["chat.tpot_s <= 1 ms"], "sampler": sampler, "trials": trials}
    study = study_in_process(tmp_path / "study", experiment(tmp_path, models=[CHAT], space=SPACE, **question))
    assert study.trials["value"][study.best].as_py() == pytest.approx(best)


def test_requests_a_load_a_trace_and_a_vision_model_are_stored_and_reported(tmp_path, capsys):
    (tmp_path / "trace.csv").write_text("time_s,prompt_tokens,output_tokens\n0,50,10\n0.01,200,30\n0.5,20,5\n")
    traced = {"model": "gpt2", "name": "traced", "layers": 2, "trace": "trace.csv", "batch": 4}
    keys = {"space": {"dram_gb_s": [8, 32]}, "sampler": "grid", "trials": 2, "serving": {"requests": 100}}
    study_in_process(tmp_path / "study", experiment(tmp_path, models=[CHAT, SERVED, traced, "ds_cnn"], **keys))
    expected = dse.serve_tokens("gpt2", dse.Hardware(dram_gb_s=32), layers=2, trace=tmp_path / "trace.csv", batch=4)
    (tmp_path / "trace.csv").unlink()

    study = dse.load_study(tmp_path / "study")
    row = study.trials.to_pylist()[study.best]
    assert (row["traced.p99_ttft_s"], row["traced.p99_tpot_s"]) == (expected.p99_ttft_s, expected.p99_tpot_s)
    assert row["p99_ttft_s"] == max(row["traced.p99_ttft_s"], row["served.p99_ttft_s"])
    page = Page(write_report(study.folder))
    assert "stale" not in page.warnings
    assert [(each["model"], each["load"]) for each in page.rows("requests")] == [
        ("chat", "batch 1"),
        ("served", "8 requests in flight"),
        ("traced", "4 requests a second"),
    ]
    assert [each["model"] for each in page.rows("models")] == ["ds_cnn"]
    (bars,) = page.charts["token-time"]
    shares = zip(*(trace["x"] for trace in bars["data"]), strict=True)
    assert list(map(sum, shares)) == pytest.approx([1] * 4, abs=1e-4)
    assert len(page.charts["load"]) == 6
    assert main(["compare", f"{study.folder}:0", f"{study.folder}:1"]) == 0
    assert "p99 time to first token" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("keys", "reason"), [({"dram_gib": 0.01}, "the nearest that would is"), ({"tensor_parallel": 2}, "needs 2 chips")]
)
def test_what_cannot_run_is_an_infeasible_trial_with_its_reason(tmp_path, keys, reason):
    asked = experiment(tmp_path, models=[CHAT], hardware=keys, sampler="grid")
    (row,) = study_in_process(tmp_path / "study", asked).trials.to_pylist()
    assert row["state"] == "infeasible"
    assert reason in row["reason"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"models": [{"model": "gpt2", "prompt_tokens": 5}]}, "give output_tokens too"),
        ({"models": [CHAT | {"model": "resnet18"}]}, "takes no prompt and output tokens"),
        ({"models": [CHAT | {"page_tokens": 8}]}, "is for a model that is served"),
        ({"models": [CHAT | {"phase": "decode"}]}, "leave out the phase"),
        ({"models": [SERVED | {"requests_per_s": 5}]}, "and not both"),
        ({"models": [CHAT], "minimize": "p99_ttft_s"}, "needs a load"),
        ({"models": ["resnet18"], "maximize": "tokens_per_s"}, "prompt_tokens and output_tokens"),
        ({"models": [CHAT], "space": {"chat.prompt_tokens": [10, 2000]}}, "the model has 1,024"),
    ],
)
def test_a_request_that_means_nothing_is_refused_before_any_trial(tmp_path, keys, message):
    with pytest.raises(InputError, match=message):
        suite_of(experiment(tmp_path, **keys))


def test_a_design_that_is_asked_for_twice_is_simulated_once(tmp_path):
    suite = suite_of(experiment(tmp_path, models=[CHAT], space={"dram_gb_s": [8, 32]}))
    slow, again, fast = (suite.experiment.design_at((("dram_gb_s", gb_s),)) for gb_s in (8, 8, 32))
    first = suite.token_reports(slow)["chat"]
    assert suite.token_reports(again)["chat"] is first
    assert suite.token_reports(fast)["chat"].tpot_s < first.tpot_s
