import contextlib
import dataclasses
import sqlite3

import pytest

from dse.study import StudyError
from dse.study.tracking import logger_process
from dse.study.tracking.sqlite_template import create_database
from dse.study.tracking.uri import sqlite_uri
from simulator.errors import StudyWarning
from tests.dse.study.studies import (
    assert_mlflow_holds,
    small_experiment,
    study_in_process,
    trial_rows,
    wait_until,
)
from tests.dse.study.tracking.stores import log


def test_the_logger_catches_up_when_a_broken_database_comes_back(tmp_path, monkeypatch):
    study = study_in_process(tmp_path / "out", small_experiment(tmp_path))
    (tmp_path / "store").write_text("a file, where the database's folder should be")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := sqlite_uri(tmp_path / "store" / "mlflow.db"))
    with logger_process.MlflowLogger() as logger:
        logger.follow(study.folder)
        wait_until(lambda: logger._error)
        with pytest.warns(StudyWarning, match="the study goes on"):
            logger.warn_of_trouble()
        (tmp_path / "store").unlink()
        create_database(tmp_path / "store" / "mlflow.db")
        assert logger.conclude() is None
    assert_mlflow_holds(uri, "small", trial_rows(study.folder))


def test_a_locked_database_is_given_up_on_and_caught_up_with_later(tmp_path, uri, monkeypatch):
    study = study_in_process(tmp_path / "out", small_experiment(tmp_path))
    log(uri, dataclasses.replace(study, records=study.records[:3]))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setattr(logger_process, "PATIENCE_S", 6.0)
    with contextlib.closing(sqlite3.connect(tmp_path / "a b%20?" / "mlflow.db")) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        with pytest.raises(StudyError, match="is behind"):
            logger_process.catch_up(study.folder)
    log(uri, study)
    assert_mlflow_holds(uri, "small", trial_rows(study.folder))
