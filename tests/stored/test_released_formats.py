"""Each folder here is a study as a release wrote it. They are never edited or made again: add one for a new format."""

import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import dse
from dse.experiment_file import load_experiment
from dse.reporting import write_report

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
    assert load_experiment(study.folder / "experiment.yaml") == study.experiment
    assert dse.Hardware.load(study.folder / "best.yaml") == study.hardware()


def test_the_workloads_simulate_and_the_report_has_their_layers(study):
    assert dse.simulate(study.workloads["alexnet"], study.hardware()).macs == ALEXNET_MACS
    assert "features.0" in write_report(study.folder).read_text(encoding="utf-8")
