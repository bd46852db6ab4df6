"""Any MLflow store, through MLflow's own client."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from dse.study import StudyError
from dse.study.tracking.run_records import EXPERIMENT_TAGS, RunRecord, Summary, flag, name_in_bin
from dse.study.tracking.uri import OFFLINE_ENVIRONMENT, artifacts_beside, database_of, sqlite_uri

# A failed request is repeated from the journal, after a look at what arrived. MLflow's own retries could log twice.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}
for _name, _value in (OFFLINE_ENVIRONMENT | _IMPATIENT).items():
    os.environ.setdefault(_name, _value)

import mlflow  # noqa: E402 (It reads the environment as it is imported.)
from mlflow.entities import Metric, Param, RunTag, ViewType  # noqa: E402

METRICS_IN_A_REQUEST = 800  # MLflow takes 1,000 metrics, parameters and tags at a time.


class ClientStore:
    """A `tracker.Store`. It tells of its progress after every request or few, as a server may be slow."""

    def __init__(self, uri: str, study_id: str, name: str, on_progress: Callable[[], None]) -> None:
        self._study_id, self._on_progress = study_id, on_progress
        self._client = mlflow.MlflowClient(uri)
        self._experiment = self._find_or_create_experiment(name, database_of(uri))

    def tag_experiment(self, key: str, value: str) -> None:
        if key not in self._experiment.tags:
            self._client.set_experiment_tag(self._experiment.experiment_id, key, value)

    def logged(self) -> Iterator[tuple[int, str, bool]]:
        for run in self._runs("tags.trial != ''"):
            cut_short = run.info.status == "RUNNING" and run.info.lifecycle_stage == "active"
            yield int(run.data.tags["trial"]), run.info.run_id, not cut_short

    def write(self, records: Mapping[int, RunRecord], begun: Mapping[int, str]) -> dict[int, str]:
        run_ids = {}
        for number, record in records.items():
            if (run_id := begun.get(number)) is None:
                run = self._client.create_run(self._experiment.experiment_id, record.time_ms, record.tags, record.name)
                run_id = run.info.run_id
            metrics = [Metric(key, value, record.time_ms, 0) for key, value in record.metrics.items()]
            self._log_batches(run_id, metrics, record.params, {})
            self._client.set_terminated(run_id, record.status, record.time_ms)
            run_ids[number] = run_id
            self._on_progress()
        return run_ids

    def move_tag(self, tag: str, run_ids: set[str]) -> None:
        for run_id in run_ids ^ {run.info.run_id for run in self._runs(f"tags.{tag} = 'true'")}:
            with _unless_deleted():
                self._client.set_tag(run_id, tag, flag(run_id in run_ids))
            self._on_progress()

    def write_summary(self, summary: Summary) -> None:
        run = next(self._runs("tags.summary = 'true'", ViewType.ACTIVE_ONLY), None)
        run = run or self._client.create_run(self._experiment.experiment_id, None, summary.tags, "summary")
        run_id = run.info.run_id
        try:
            self._log_batches(run_id, [Metric(*point) for point in summary.curves], {}, summary.tags)
            for file in summary.files:
                self._client.log_artifact(run_id, str(file))
        finally:
            self._client.set_terminated(run_id, summary.status)

    def _find_or_create_experiment(self, name: str, database: Path | None) -> Any:
        client = self._client
        found = client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":
            client.restore_experiment(found.experiment_id)
            client.rename_experiment(found.experiment_id, name_in_bin(name))
            client.delete_experiment(found.experiment_id)
            found = None
        artifacts = artifacts_beside(database) if database else None
        return found or client.get_experiment(client.create_experiment(name, artifacts, EXPERIMENT_TAGS))

    def _runs(self, condition: str, view: int = ViewType.ALL) -> Iterator[Any]:
        token = None
        while True:
            query = f"tags.study = '{self._study_id}' and {condition}"
            page = self._client.search_runs([self._experiment.experiment_id], query, view, page_token=token)
            self._on_progress()
            yield from page
            if not (token := page.token):
                return

    def _log_batches(self, run_id: str, metrics: list[Any], params: dict[str, str], tags: dict[str, str]) -> None:
        texts = [Param(*item) for item in params.items()], [RunTag(*item) for item in tags.items()]
        self._client.log_batch(run_id, metrics[:METRICS_IN_A_REQUEST], *texts)
        for start in range(METRICS_IN_A_REQUEST, len(metrics), METRICS_IN_A_REQUEST):
            self._client.log_batch(run_id, metrics[start : start + METRICS_IN_A_REQUEST])


def runs_page(uri: str, study_id: str | None = None) -> str:
    """The UI's page, below its root, with the runs table of a study: by default, of the one that ended last."""
    try:
        client = mlflow.MlflowClient(uri)
        experiment_ids = [experiment.experiment_id for experiment in client.search_experiments()]
        query = f"tags.study = '{study_id}'" if study_id else "tags.study != ''"
        runs = client.search_runs(experiment_ids, query, max_results=1, order_by=["attributes.end_time DESC"])
    except Exception as error:  # Each kind of store has errors of its own.
        raise StudyError(f"cannot read MLflow at {uri}: {error}") from None
    if not runs:
        return "#/experiments"
    view = runs[0].data.tags["study"]
    return f"#/experiments/{runs[0].info.experiment_id}/runs?workflowType=machine_learning&viewStateShareKey={view}"


@contextlib.contextmanager
def _unless_deleted() -> Iterator[None]:
    """A run that someone deleted in the UI stays deleted, and takes no tags."""
    try:
        yield
    except mlflow.MlflowException as error:
        if error.error_code != "INVALID_PARAMETER_VALUE":
            raise


def lay_out_database(path: Path) -> None:
    mlflow.MlflowClient(sqlite_uri(path)).search_experiments()
