"""Each folder here is a study as a release wrote it. They are never edited or made again: add one for a new format."""

import dataclasses
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import dse
from dse.experiment_file import load_experiment
from dse.reporting import write_report
from dse.reporting.robustness.stored import stored_statement

STUDIES = sorted(path.parent for path in Path(__file__).parent.glob("*/journal.jsonl"))
ALEXNET_MACS = 714_188_480  # PyTorch's FLOP counter gives twice this.


@pytest.fixture(params=STUDIES, ids=lambda path: path.name)
def study(request, tmp_path):
    return dse.load_study(shutil.copytree(request.param, tmp_path / "study"))


def test_there_is_a_stored_study():
    assert STUDIES


@pytest.mark.parametrize("table", ["trials", "pairs"])
def test_the_journal_gives_every_value_of_the_tables_that_were_written_with_it(study, table):
    stored = pq.read_table(study.folder / f"{table}.parquet")
    assert stored.num_rows >= 6
    assert getattr(study, table).select(stored.column_names).to_pylist() == stored.to_pylist()


def test_the_experiment_and_the_best_design_load(study):
    models, path = list(study.experiment.models), study.folder / "experiment.yaml"
    for index, model in enumerate(models):
        if model.trace:  # The user's file is kept beside the study, and not where it was.
            models[index] = dataclasses.replace(model, trace=str(study.folder / Path(model.trace).name))
            path.write_text(path.read_text().replace(model.trace, models[index].trace))
    assert load_experiment(path) == dataclasses.replace(study.experiment, models=tuple(models))
    assert dse.Hardware.load(study.folder / "best.yaml") == study.hardware()


def test_the_workloads_simulate_and_the_report_has_their_layers(study):
    assert dse.simulate(study.workloads["alexnet"], study.hardware()).macs == ALEXNET_MACS
    assert "features.0" in write_report(study.folder).read_text(encoding="utf-8")


def test_the_proof_the_other_prices_the_language_model_and_its_trace_load(tmp_path):
    study = dse.load_study(shutil.copytree(Path(__file__).with_name("0.2.0"), tmp_path / "study"))
    assert study.proven_gap == json.loads((study.folder / "proof.json").read_text())["gap"] > 0
    assert stored_statement(study).startswith("The winner stays on the Pareto front")
    assert study.suite.languages["traced"].trace.prompt_tokens.tolist() == [50, 200, 20]
    again, then = study.evaluate(study.hardware()), study.records[study.best].outcome
    assert again.value("chat.macs") == pytest.approx(then.value("chat.macs"))
