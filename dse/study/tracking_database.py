"""MLflow's SQLite store, written directly: the rows that its client would write, at a small part of the cost.

It imports MLflow, so it is for `tracking` alone, which first sets MLflow's environment.
"""

import contextlib
import os
import shutil
import sqlite3
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import mlflow
from mlflow.store.db.utils import create_sqlalchemy_engine
from mlflow.store.tracking.dbmodels import models as schema

from dse.study.run_records import RunRecord
from simulator.cache_folder import cache_folder, write_to_cache

_TEXT_COLUMNS = ("run_uuid", "key", "value")
_METRIC_COLUMNS = (*_TEXT_COLUMNS, "timestamp", "step", "is_nan")
_COLUMNS: dict[str, tuple[str, ...]] = {
    "params": _TEXT_COLUMNS,
    "tags": _TEXT_COLUMNS,
    "metrics": _METRIC_COLUMNS,
    "latest_metrics": _METRIC_COLUMNS,
}


class RunsInDatabase:
    """Those of one study."""

    def __init__(self, uri: str, study_id: str, home: Any) -> None:
        """`home` is the MLflow experiment."""
        self._engine, self._study_id = create_sqlalchemy_engine(uri), study_id
        self._experiment_id, self._artifacts = int(home.experiment_id), home.artifact_location.rstrip("/")

    @staticmethod
    def knows_the_tables() -> bool:
        """Whether this MLflow has the columns that are written here. If not, its client has to do the writing."""
        tables = schema.SqlRun.metadata.tables
        return all(name in tables and set(tables[name].columns.keys()) == set(own) for name, own in _COLUMNS.items())

    def logged(self) -> list[tuple[int, str, bool]]:
        """Trial, run id and whether it is whole. Also of runs sent through a server, with ids of its choosing."""
        query = """
            SELECT trial.value, runs.run_uuid, runs.status FROM runs
            JOIN tags study ON study.run_uuid = runs.run_uuid AND study.key = 'study'
            JOIN tags trial ON trial.run_uuid = runs.run_uuid AND trial.key = 'trial'
            WHERE study.value = ? AND runs.experiment_id = ?"""
        with self._engine.connect() as connection:
            rows = connection.exec_driver_sql(query, (self._study_id, self._experiment_id)).all()
        return [(int(trial), run_id, status != "RUNNING") for trial, run_id, status in rows]

    def insert(self, records: dict[int, RunRecord]) -> dict[int, str]:
        """Whole runs, in one transaction. Gives their ids."""
        if not records:
            return {}
        # Rising ids keep the inserts near one another in the tables' indexes.
        run_ids = {number: f"{self._study_id}{self._experiment_id:08x}{number:08x}" for number in records}
        runs, params, tags, metrics = [], [], [], []
        for run_id, record in zip(run_ids.values(), records.values(), strict=True):
            runs.append(self._run_row(run_id, record))
            params += [(run_id, *item) for item in record.params.items()]
            tags += [(run_id, *item) for item in (record.tags | {"mlflow.runName": record.name}).items()]
            metrics += [(run_id, key, value, record.time_ms, 0, 0) for key, value in record.metrics.items()]
        with self._engine.begin() as connection:
            connection.execute(schema.SqlRun.__table__.insert(), runs)
            # The many small rows go straight to SQLite: SQLAlchemy takes longer over each than the insert does.
            for (table, columns), rows in zip(_COLUMNS.items(), (params, tags, metrics, metrics), strict=True):
                places = ", ".join("?" * len(columns))
                connection.exec_driver_sql(f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({places})", rows)
        return run_ids

    def _run_row(self, run_id: str, record: RunRecord) -> dict[str, Any]:
        return (
            {"run_uuid": run_id, "name": record.name, "status": record.status, "experiment_id": self._experiment_id}
            | {"start_time": record.time_ms, "end_time": record.time_ms, "user_id": "unknown"}
            | {"source_type": "UNKNOWN", "source_name": "", "entry_point_name": "", "source_version": ""}
            | {"artifact_uri": f"{self._artifacts}/{run_id}/artifacts"}
        )


def create_database(path: Path) -> None:
    """MLflow takes seconds to lay out a database, and a kill in that time ruins it. So a cached one is moved in."""
    template = cache_folder() / f"mlflow-{mlflow.__version__}.db"
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".mlflow", dir=path.parent) as drafts:
        draft = Path(drafts) / "draft.db"
        if template.exists():
            shutil.copyfile(template, draft)
        else:
            mlflow.MlflowClient(f"sqlite:///{draft}").search_experiments()
            with contextlib.closing(sqlite3.connect(draft)) as connection, connection:
                connection.execute("DELETE FROM experiments")  # MLflow adds its default again, for the folder in use.
            write_to_cache(template, partial(shutil.copyfile, draft))
        try:
            os.link(draft, path)  # Unlike a rename, this never replaces what another study has just made.
        except OSError:
            if not path.exists():  # Some file systems have no links.
                draft.rename(path)
