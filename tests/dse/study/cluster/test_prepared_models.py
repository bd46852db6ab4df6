import os
import pickle
import time
from pathlib import Path

import pytest

from compiler import preparation
from dse.study.cluster import prepared_models as outlines
from dse.study.evaluation import Suite
from simulator.hardware import Hardware
from tests.dse.study.studies import product, small_experiment, suite_of


@pytest.fixture
def fresh_suite(tmp_path, monkeypatch):
    monkeypatch.setattr(outlines, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(outlines, "source_files", lambda: [Path(pickle.__file__)])
    return lambda **changes: suite_of(small_experiment(tmp_path, **changes))


@pytest.fixture
def prepared(fresh_suite, monkeypatch):
    """The cores of each preparation that was really made."""
    fresh_suite().warm_up()
    made, prepare = [], preparation._prepare
    monkeypatch.setattr(preparation, "_prepare", lambda *given: made.append(given[1].cores) or prepare(*given))
    return made


def test_neither_a_worker_nor_a_later_study_prepares_again_and_the_numbers_are_the_same(fresh_suite, prepared):
    expected = fresh_suite().evaluate(Hardware())
    sent = pickle.dumps((first := fresh_suite(), outlines.prepare_outlines(first)))
    prepared.clear()
    workers_suite, shared = pickle.loads(sent)
    outlines.adopt_outlines(workers_suite, shared)
    outlines.prepare_outlines(later := fresh_suite())
    assert workers_suite.evaluate(Hardware()) == later.evaluate(Hardware()) == expected
    assert prepared == []


def test_other_switches_other_code_and_damaged_files_are_prepared_anew(fresh_suite, prepared, tmp_path, monkeypatch):
    outlines.prepare_outlines(fresh_suite())
    outlines.prepare_outlines(fresh_suite(space={"cores": (2, 4)}))
    for path in (tmp_path / "outlines").iterdir():
        path.write_bytes(path.read_bytes().replace(b"mm", b"nn"))
    outlines.prepare_outlines(fresh_suite())
    monkeypatch.setattr(outlines, "code_digest", lambda: "another")
    outlines.prepare_outlines(fresh_suite())
    assert prepared == [1, 1, 2, 2, 1, 1, 1, 1]


def test_nothing_is_stored_by_code_that_was_edited_after_it_was_loaded(fresh_suite, tmp_path, monkeypatch):
    (edited := tmp_path / "fusion.py").touch()
    os.utime(edited, (time.time() + 60,) * 2)
    monkeypatch.setattr(outlines, "source_files", lambda: [edited])
    assert outlines.prepare_outlines(fresh_suite()).keys() == {"square", "thin"}
    assert not (tmp_path / "outlines").exists()


def test_a_model_that_cannot_be_prepared_is_left_to_its_jobs(fresh_suite):
    suite = fresh_suite()
    suite = Suite(suite.experiment, {**suite.workloads, "thin": [product(1 << 20, 1 << 20, 1 << 20)]})
    assert outlines.prepare_outlines(suite).keys() == {"square"}
    assert "thin: InputError: the model has" in suite.evaluate(Hardware()).reason
