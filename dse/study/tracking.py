"""MLflow: bringing its view of a study up to date with the journal. Any step may be cut short and done again."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from dse.experiment import Experiment
from dse.study import StudyError
from dse.study.evaluation import Trial
from dse.study.folder import BEST, EXPERIMENT, REPORT
from dse.study.results import Study
from dse.study.run_records import RunRecord, flag, summary_curves, summary_tags, table_view, trial_record
from dse.study.search import planned_trials
from dse.study.tracking_place import OFFLINE_ENVIRONMENT, database_of

# A failed request is repeated from the journal, after a look at what arrived. MLflow's own retries could log twice.
_IMPATIENT = {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "MLFLOW_HTTP_REQUEST_TIMEOUT": "20"}
for _name, _value in (OFFLINE_ENVIRONMENT | _IMPATIENT).items():
    os.environ.setdefault(_name, _value)

import mlflow  # noqa: E402 (It reads the environment as it is imported.)
from mlflow.entities import Metric, Param, RunTag, ViewType  # noqa: E402

from dse.study.tracking_database import RunsInDatabase, create_database  # noqa: E402

VIEW_TAG = "mlflow.sharedViewState."  # Where the UI keeps saved views.
TRIALS_IN_A_TRANSACTION = 250
METRICS_IN_A_REQUEST = 800  # MLflow takes 1,000 metrics, parameters and tags at a time.


class Tracker:
    """One study in one tracking store. After an error, make a new one: it finds out what is missing."""

    def __init__(self, uri: str, study_id: str, experiment: Experiment, on_progress: Callable[[], None]) -> None:
        self._study_id, self._experiment, self._on_progress = study_id, experiment, on_progress
        database = database_of(uri)
        if database and not database.exists():
            create_database(database)
        self._client = mlflow.MlflowClient(uri)
        self._home = self._find_or_create_experiment(database)
        if (view_tag := VIEW_TAG + study_id) not in self._home.tags:
            view = json.dumps(table_view(experiment, study_id))
            self._client.set_experiment_tag(self._home.experiment_id, view_tag, view)
        is_direct = database and RunsInDatabase.knows_the_tables()
        self._direct = RunsInDatabase(uri, study_id, self._home) if is_direct else None
        logged = self._direct.logged() if self._direct else list(self._logged_by_client())
        self._run_ids = {trial: run_id for trial, run_id, whole in logged if whole}
        self._unfinished = {trial: run_id for trial, run_id, whole in logged if not whole}  # Left so by a crash.

    def log(self, trials: Sequence[Trial]) -> None:
        """Logs those that MLflow lacks."""
        missing = [trial for trial in trials if trial.number not in self._run_ids]
        step = TRIALS_IN_A_TRANSACTION if self._direct else 1
        for start in range(0, len(missing), step):
            records = {
                trial.number: trial_record(self._experiment, self._study_id, trial)
                for trial in missing[start : start + step]
            }
            if self._direct:
                begun = {number: records.pop(number) for number in records.keys() & self._unfinished.keys()}
                self._run_ids |= self._send(begun) | self._direct.insert(records)
            else:
                self._run_ids |= self._send(records)
            self._on_progress()

    def conclude(self, study: Study) -> None:
        """Moves the tags `best` and `pareto`, and writes the summary run."""
        for tag, trials in (("pareto", study.front), ("best", [] if study.best is None else [study.best])):
            tagged = {run.info.run_id for run in self._runs(f"tags.{tag} = 'true'")}
            wanted = {self._run_ids[trial] for trial in trials}
            for run_id in tagged ^ wanted:
                with _unless_deleted():
                    self._client.set_tag(run_id, tag, flag(run_id in wanted))
                self._on_progress()
        tags = {"study": self._study_id, "summary": "true"}
        summary = next(self._runs("tags.summary = 'true'", ViewType.ACTIVE_ONLY), None)
        summary = summary or self._client.create_run(self._home.experiment_id, tags=tags, run_name="summary")
        run_id = summary.info.run_id
        try:
            curves = [
                Metric(key, value, study.records[trial].finished_ms, trial)
                for key, steps in summary_curves(study).items()
                for trial, value in steps
            ]
            self._log_batches(run_id, curves, {}, summary_tags(study))
            for name in (EXPERIMENT, BEST, REPORT):
                if (study.folder / name).exists():
                    self._client.log_artifact(run_id, str(study.folder / name))
        finally:
            whole = len(study.records) >= planned_trials(study.experiment)
            self._client.set_terminated(run_id, "FINISHED" if whole else "KILLED")

    def _find_or_create_experiment(self, database: Path | None) -> Any:
        client, name = self._client, self._experiment.name
        found = client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":  # It keeps its name, which no other can then have.
            client.restore_experiment(found.experiment_id)
            client.rename_experiment(found.experiment_id, f"{name} (deleted {time.strftime('%Y-%m-%d %H:%M:%S')})")
            client.delete_experiment(found.experiment_id)
            found = None
        # Without a location of its own, a local store's artifacts would follow the working folder.
        artifacts = str(database.parent / "mlartifacts") if database else None
        tags = {"mlflow.experimentKind": "custom_model_development"}  # The UI then opens on runs, not on traces.
        return found or client.get_experiment(client.create_experiment(name, artifacts, tags))

    def _runs(self, condition: str, view: int = ViewType.ALL) -> Iterator[Any]:
        token = None
        while True:
            query = f"tags.study = '{self._study_id}' and {condition}"
            page = self._client.search_runs([self._home.experiment_id], query, view, page_token=token)
            self._on_progress()
            yield from page
            if not (token := page.token):
                return

    def _logged_by_client(self) -> Iterator[tuple[int, str, bool]]:
        for run in self._runs("tags.trial != ''"):
            cut_short = run.info.status == "RUNNING" and run.info.lifecycle_stage == "active"
            yield int(run.data.tags["trial"]), run.info.run_id, not cut_short

    def _send(self, records: dict[int, RunRecord]) -> dict[int, str]:
        run_ids = {}
        for number, record in records.items():
            if (run_id := self._unfinished.pop(number, None)) is None:
                run = self._client.create_run(self._home.experiment_id, record.time_ms, record.tags, record.name)
                run_id = run.info.run_id
            metrics = [Metric(key, value, record.time_ms, 0) for key, value in record.metrics.items()]
            self._log_batches(run_id, metrics, record.params, {})
            self._client.set_terminated(run_id, record.status, record.time_ms)
            run_ids[number] = run_id
        return run_ids

    def _log_batches(self, run_id: str, metrics: list[Any], params: dict[str, str], tags: dict[str, str]) -> None:
        texts = [Param(*item) for item in params.items()], [RunTag(*item) for item in tags.items()]
        self._client.log_batch(run_id, metrics[:METRICS_IN_A_REQUEST], *texts)
        for start in range(METRICS_IN_A_REQUEST, len(metrics), METRICS_IN_A_REQUEST):
            self._client.log_batch(run_id, metrics[start : start + METRICS_IN_A_REQUEST])


def runs_page(uri: str, study_id: str | None = None) -> str:
    """The UI's page, below its root, with the runs table of a study: by default, of the one that ended last."""
    try:
        client = mlflow.MlflowClient(uri)
        homes = [experiment.experiment_id for experiment in client.search_experiments()]
        query = f"tags.study = '{study_id}'" if study_id else "tags.study != ''"
        runs = client.search_runs(homes, query, max_results=1, order_by=["attributes.end_time DESC"])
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
