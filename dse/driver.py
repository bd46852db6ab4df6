"""One run of a study, from the experiment to the files, with each slow start overlapping the others."""

import contextlib
import dataclasses
import functools
import math
import numbers
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dse.experiment import Experiment
from dse.experiment_file import load_experiment
from dse.metrics import Source
from dse.names import safe_name
from dse.study import StudyError
from dse.study.cluster import ray_tasks
from dse.study.evaluation import Evaluator, Job, JobRunner, Pair, Suite, Trial
from dse.study.load_suite import load_suite
from dse.study.search.loop import search
from dse.study.storage.folder import REPORT, claimed, free_folder, write_results
from dse.study.storage.journal import Journal
from dse.study.storage.results import Study
from dse.study.storage.reuse import KnownResults, may_repeat, read_earlier
from dse.study.tracking.logger_process import MlflowLogger
from dse.study.warm_up import warming_up
from simulator.errors import InputError, ModelingWarning, StudyWarning
from simulator.support.parsing.limits import MAX_TRIALS

if TYPE_CHECKING:
    from dse.study.search.proof.prover import Prover

MOST_WORKERS = 100_000
CATCH_UP_AFTER_STOP_S = 8.0

Folder = str | os.PathLike[str]


class Observer:
    """Told how a run is going. This one shows nothing but the compiler's notices."""

    def stage(self, text: str) -> None:
        pass

    def notice(self, line: str) -> None:
        print(line, file=sys.stderr)

    def searching(self, study: Study) -> None:
        """The search begins, or goes on from the trials of `study`."""

    def trial(self, trial: Trial) -> None:
        pass

    def proved(self, gap: float) -> None:
        """The gap so far, in a study with a `stop_at_gap`. Otherwise it is infinite."""


class Terminated(KeyboardInterrupt):
    """SIGTERM, which stops a study as Ctrl-C does."""


def run(
    experiment: str | os.PathLike[str] | Experiment,
    out: str | os.PathLike[str] | None = None,
    *,
    workers: int | None = None,
    address: str | None = None,
    trials: int | None = None,
    from_study: Folder | Sequence[Folder] | None = None,
    metrics: Mapping[str, str | Callable[[Any], float]] | None = None,
) -> Study:
    """Runs or resumes a study as `dse run` does. If `ray.init` has been called, it runs on that cluster.

    `from_study` names earlier studies whose results are reused where they still hold. `metrics` are added to the
    experiment's own, and each is an expression or a function of the design.
    """
    observer = Observer()
    study = run_observed(observer, experiment, out, workers, address, trials, from_study, metrics)
    if study.reuse:
        observer.notice(str(study.reuse))
    return study


def run_observed(
    observer: Observer,
    source: str | os.PathLike[str] | Experiment,
    out: str | os.PathLike[str] | None,
    workers: int | None,
    address: str | None,
    trials: int | None,
    from_study: Folder | Sequence[Folder] | None = None,
    metrics: Mapping[str, str | Callable[[Any], float]] | None = None,
) -> Study:
    _check_count("workers", workers, MOST_WORKERS)
    _check_count("trials", trials, MAX_TRIALS)
    experiment = _experiment_of(source, metrics or {})
    experiment = dataclasses.replace(experiment, trials=int(trials or experiment.trials))
    earlier = read_earlier([from_study] if isinstance(from_study, str | os.PathLike) else from_study or [])
    folder = Path(out).expanduser() if out is not None else Path("results", safe_name(experiment.name))
    ray_tasks.check_address(address)
    with (
        _stopping_on_sigterm() as despite_rays_handler,
        warming_up(experiment.has_rates, Source.TOKEN_SERVING in experiment.sources) as wait_for_compiler,
        MlflowLogger() as logger,
    ):
        file = None if isinstance(source, Experiment) else Path(source)
        suite = load_suite(experiment, file, lambda name: observer.stage(f"Reading {name}"))
        folder = free_folder(folder, suite) if earlier and out is None else folder
        with claimed(
            folder, suite, str(file or "EXPERIMENT")
        ) as journal:  # From here on the input is known to be right.
            logger.follow(folder)
            with _keeping_what_is_done(journal, logger), contextlib.ExitStack() as cluster:
                on_private_cluster: list[Evaluator] = []  # Another cluster may have lost its cores by the report.

                @functools.cache
                def started() -> JobRunner:
                    observer.stage("Starting Ray")
                    with despite_rays_handler():
                        private = cluster.enter_context(ray_tasks.connected(address, workers, _jobs_at_once(suite)))
                    observer.stage("Starting the workers")
                    wait_for_compiler(observer.notice)
                    run_jobs = ray_tasks.ray_job_runner(suite, workers, private)
                    on_private_cluster.extend([functools.partial(suite.evaluate_points, run_jobs=run_jobs)] * private)
                    return run_jobs

                def run_jobs(jobs: Iterable[Job]) -> Iterator[Pair]:
                    return started()(jobs)

                known = KnownResults(suite, journal.trials, earlier) if may_repeat(suite, earlier) else None
                prover = None
                if not Study.of(journal).is_finished:
                    if not (known and known.has_results):  # Otherwise no worker may be needed at all.
                        started()
                    sparing = known.sparing(run_jobs) if known else run_jobs
                    evaluate = functools.partial(suite.evaluate_points, run_jobs=sparing)
                    prover = _search(suite, journal, evaluate, observer, logger)
                observer.stage("Bounding the untried designs")
                study = Study.of(journal, suite, known.reuse if known else None)
                study.store_proof(prover)
                observer.stage("Writing the results")
                write_results(study)
                observer.stage("Writing the report")
                _write_report(study, next(iter(on_private_cluster), None))
            observer.stage("Logging to MLflow")
            if behind := logger.conclude():
                remark = f"{behind}; the results are safe in {folder}, and running the study again logs the rest"
                warnings.warn(remark, StudyWarning, stacklevel=1)
    return study


def _experiment_of(source: str | os.PathLike[str] | Experiment, metrics: Mapping[str, Any]) -> Experiment:
    if not isinstance(metrics, Mapping) or not all(isinstance(name, str) for name in metrics):
        raise InputError("metrics must map names to functions, such as {'score': lambda design: design.fps}")
    if not isinstance(source, Experiment):
        return load_experiment(source, metrics)
    experiment = dataclasses.replace(source, metrics={**source.metrics, **metrics})
    if not (experiment.stop_at_gap is None or 0 <= experiment.stop_at_gap < 1):
        raise InputError(f"stop_at_gap must be a share from 0 to below 1, such as 0.02, not {experiment.stop_at_gap!r}")
    if lost := experiment.question.lost_metrics:
        raise InputError(f"{lost[0]} needs a Python function that was not stored; give it again with metrics=")
    for remark in experiment.question.remarks:
        warnings.warn(remark, ModelingWarning, stacklevel=1)
    return experiment


def _search(suite: Suite, journal: Journal, evaluate: Evaluator, observer: Observer, logger: MlflowLogger) -> "Prover":
    from dse.study.search.proof.prover import Prover

    begun = Study.of(journal)
    (begun.folder / REPORT).unlink(missing_ok=True)  # It would be of fewer trials, should this run be stopped.
    observer.searching(begun)
    prover = Prover(suite, begun.records)
    for trial in search(suite, evaluate, begun.records, prover):
        journal.append(trial)
        observer.proved(prover.gap)
        observer.trial(trial)
        logger.warn_of_trouble()
    return prover


def _jobs_at_once(suite: Suite) -> int:
    experiment = suite.experiment
    return min(experiment.batch_size or experiment.trials, experiment.trials) * len(suite.parts)


def _write_report(study: Study, evaluate: Evaluator | None) -> None:
    from dse.reporting.page import write_page

    try:
        write_page(study, evaluate)
    except Exception as error:  # The trials are safe, and still to be shown and logged.
        warnings.warn(f"no report was written: {type(error).__name__}: {error}", StudyWarning, stacklevel=1)


@contextlib.contextmanager
def _keeping_what_is_done(journal: Journal, logger: MlflowLogger) -> Iterator[None]:
    """When a study stops early, its files and MLflow show the trials so far, and the user learns how to go on."""
    try:
        yield
    except (KeyboardInterrupt, StudyError, OSError) as error:
        journal.read_on()  # A signal can fall between a trial's line and its place in the list.
        with contextlib.suppress(OSError):
            write_results(Study.of(journal))
        logger.conclude(CATCH_UP_AFTER_STOP_S if isinstance(error, KeyboardInterrupt) else math.inf)
        kept = f"{len(journal.trials):,} trials are kept in {journal.path.parent}; the same command resumes the study"
        if isinstance(error, OSError):
            raise StudyError(f"cannot write the results: {error}; {kept}") from error
        if isinstance(error, KeyboardInterrupt):
            raise KeyboardInterrupt(kept) from None
        raise


@contextlib.contextmanager
def _stopping_on_sigterm() -> Iterator[Callable[[], contextlib.AbstractContextManager[None]]]:
    """Makes SIGTERM act as Ctrl-C. Gives a context to start Ray in, because `ray.init` puts in a handler of its own."""
    before, received = signal.getsignal(signal.SIGTERM), []
    if before is None or threading.current_thread() is not threading.main_thread():
        yield contextlib.nullcontext
        return

    def stop(number: int, frame: object) -> None:
        received.append(number)
        raise KeyboardInterrupt  # The one exception that Ray's waits let through, though as a new one.

    @contextlib.contextmanager
    def despite_rays_handler() -> Iterator[None]:
        try:
            yield
        except SystemExit as error:
            if error.code == signal.SIGTERM:  # Ray's handler exits with the number of the signal.
                stop(signal.SIGTERM, None)
            raise
        finally:
            signal.signal(signal.SIGTERM, stop)

    signal.signal(signal.SIGTERM, stop)
    try:
        yield despite_rays_handler
    except KeyboardInterrupt as interrupt:
        if received:
            raise Terminated(*interrupt.args) from None
        raise
    finally:
        signal.signal(signal.SIGTERM, before)


def _check_count(name: str, count: object, most: int) -> None:
    if count is not None and not (isinstance(count, numbers.Integral) and 1 <= int(count) <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {count!r}")
