"""A study's output folder: claiming it, and writing the views of its journal."""

import contextlib
import dataclasses
import itertools
import os
import shlex
import uuid
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import filelock
import yaml

from dse.experiment import Experiment
from dse.experiment_file import experiment_to_dict
from dse.study import StudyError
from dse.study.evaluation import State, Suite
from dse.study.provenance import changes_to_libraries, changes_to_study
from dse.study.storage.journal import JOURNAL, Journal
from dse.study.storage.proof_file import PROOF
from dse.study.storage.results import WORKLOADS, Study, workload_path
from simulator.config import keys_to_yaml
from simulator.errors import InputError, StudyWarning
from simulator.support.atomic_write import remove_drafts, write_atomically

EXPERIMENT, BEST, REPORT = "experiment.yaml", "best.yaml", "report.html"
TRIALS, PAIRS, PARETO = "trials.parquet", "pairs.parquet", "pareto.parquet"
OUTPUTS = (EXPERIMENT, BEST, REPORT, "robustness.json", PROOF, TRIALS, PAIRS, PARETO)
TABLES_FORMAT = 1  # Columns may be added within a format.
MOST_CHANGES_NAMED = 6


@contextlib.contextmanager
def claimed(folder: Path, suite: Suite, source: str = "EXPERIMENT") -> Iterator[Journal]:
    """The journal of a new study or of this one's earlier runs, with no other driver able to write to it.

    `source` is how the user named the experiment.
    """
    if not (folder / JOURNAL).exists() and (taken := [name for name in OUTPUTS if (folder / name).exists()]):
        raise InputError(f"{folder} already holds {taken[0]}, which would be overwritten; choose another with --out")
    lock = _drivers_lock(folder)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise InputError(f"another run is writing to {folder}; wait for it, or choose another folder") from None
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}; choose another folder with --out") from None
    try:
        try:
            journal = _open_journal(folder, suite, source)
            journal.experiment = dataclasses.replace(journal.experiment, metrics=suite.experiment.metrics)
            _write_inputs(folder, suite, journal.experiment)
        except OSError as error:
            raise StudyError(f"cannot write to {folder}: {error}") from error
        yield journal
    finally:
        lock.release()


def free_folder(usual: Path, suite: Suite) -> Path:
    """The first of `usual`, `usual-2` and so on that is empty, or that holds this very study."""

    def is_free(folder: Path) -> bool:
        try:
            return not (folder.exists() and any(folder.iterdir())) or not _changes(Journal(folder), suite)
        except (InputError, OSError):
            return False

    stem = usual if usual.name not in ("", "..") else usual.resolve()
    numbered = (stem.with_name(f"{stem.name}-{number}") for number in itertools.count(2))
    return next(filter(is_free, itertools.chain([usual], numbered)))


def is_being_written(folder: Path) -> bool:
    try:
        with _drivers_lock(folder):
            return False
    except OSError as error:  # A folder that cannot be written at all has no driver either.
        return isinstance(error, filelock.Timeout)


def mlflow_lock(folder: Path) -> contextlib.AbstractContextManager[object]:
    """Held by whoever logs the study to MLflow."""
    return filelock.FileLock(folder / ".mlflow.lock") if os.access(folder, os.W_OK) else contextlib.nullcontext()


def write_results(study: Study) -> None:
    import pyarrow.parquet as pq

    front = study.trials.take(study.front) if study.front else study.trials.slice(0, 0)
    for name, table in ((TRIALS, study.trials), (PAIRS, study.pairs), (PARETO, front)):
        versioned = table.replace_schema_metadata({"npu-dse.format": str(TABLES_FORMAT)})
        write_atomically(study.folder / name, partial(pq.write_table, versioned))
    if study.best is not None:
        write_file(study.folder / BEST, f"# Trial {study.best}\n{keys_to_yaml(study.hardware().to_dict())}".encode())


def _write_inputs(folder: Path, suite: Suite, experiment: Experiment) -> None:
    (folder / WORKLOADS).mkdir(exist_ok=True)
    remove_drafts(folder)
    remove_drafts(folder / WORKLOADS)
    for workload in (workload for batches in suite.workloads.values() for workload in batches):
        write_atomically(workload_path(folder, workload.digest), workload.save)  # This also mends a damaged one.
    for language in suite.languages.values():
        language.save([workload_path(folder, part.digest) for part in language.parts])
    resolved = yaml.safe_dump(
        experiment_to_dict(experiment), sort_keys=False, allow_unicode=True, default_flow_style=None
    )
    write_file(folder / EXPERIMENT, resolved.encode())


def _drivers_lock(folder: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(folder / ".lock", timeout=0)  # The system frees it when its holder dies.


def _open_journal(folder: Path, suite: Suite, source: str) -> Journal:
    experiment = suite.experiment
    if (folder / JOURNAL).exists():
        journal = Journal(folder)
        if changes := _changes(journal, suite):
            more = f"; and {len(changes) - MOST_CHANGES_NAMED} more" if len(changes) > MOST_CHANGES_NAMED else ""
            raise InputError(
                f"{folder} holds a different study ({'; '.join(changes[:MOST_CHANGES_NAMED])}{more}); "
                f"to reuse its results that still hold, run: dse run {shlex.quote(source)} --from "
                f"{shlex.quote(str(folder))} --out {shlex.quote(str(free_folder(folder, suite)))}"
            )
        if changes := changes_to_libraries(journal.experiment, experiment):
            remark = f"since this study began, {'; '.join(changes)}: its next trials may differ from an unbroken run's"
            warnings.warn(remark, StudyWarning, stacklevel=1)
        # A study that stopped because all its trials failed starts again, as the cause may have been mended.
        if not journal.trials or any(trial.outcome.state != State.FAILED for trial in journal.trials):
            experiment = dataclasses.replace(experiment, trials=max(experiment.trials, len(journal.trials)))
            if experiment != journal.experiment:
                journal.append_header(experiment)
            return journal
        journal.keep_copy_if_damaged()
    write_file(folder / JOURNAL, Journal.header_line(uuid.uuid4().hex[:16], experiment))
    return Journal(folder)


def _changes(journal: Journal, suite: Suite) -> list[str]:
    """A function is not stored, so it is taken to be the same if it gives the same values."""
    functions = suite.experiment.question.names.functions
    if (changes := changes_to_study(journal.experiment, suite.experiment)) or not functions:
        return changes
    for trial in (trial for trial in journal.trials if trial.outcome.state != State.FAILED):
        then = trial.outcome
        now = suite.outcome(suite.design_at(trial.point), [*then.pairs.values(), *filter(None, [then.served])])
        for name in functions:
            if now.value(name) != then.value(name):
                return [f"the function {name} gave {then.value(name)} in trial {trial.number}, now {now.value(name)}"]
    return []


def write_file(path: Path, content: bytes) -> None:
    write_atomically(path, lambda draft: draft.write_bytes(content))
