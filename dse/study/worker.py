"""What runs in a worker process: a chunk of jobs, each under the time limit."""

import faulthandler
import gc
import pickle
import signal
import sys
import time
import warnings
from collections.abc import Sequence
from types import FrameType
from typing import Any

from dse.study.dispatch import Done, overdue
from dse.study.evaluation import Job, Pair, Served, Suite, failure

GRACE_S = 2.0  # For compiled code to return and be interrupted, before the process is ended instead.
LONGEST_TIMER_S = 1e8

_kept: dict[str, Suite] = {}


class _Overdue(BaseException):
    """Not an `Exception`, so that no handler inside the compiler takes it for its own."""


def run_chunk(key: str, pickled_suite: Any, jobs: Sequence[Job]) -> Done:
    if key not in _kept:
        _kept.clear()
        # Workloads and Numba make many objects that live for good. Collections that walked them would free nothing.
        gc.disable()
        try:
            suite = pickle.loads(pickled_suite)
            suite.warm_up()
            gc.freeze()
        finally:
            gc.enable()
        _kept[key] = suite
        warnings.simplefilter("ignore")  # The driver has said what there is to say about each model.
    started = time.perf_counter()
    results = [_run_in_time(_kept[key], job) for job in jobs]
    return Done(results, time.perf_counter() - started)


def _run_in_time(suite: Suite, job: Job) -> Pair | Served:
    limit_s = min(suite.experiment.pair_timeout_s, LONGEST_TIMER_S)
    signal.signal(signal.SIGALRM, _interrupt)
    faulthandler.dump_traceback_later(limit_s + GRACE_S, exit=True, file=sys.__stderr__ or 2)
    try:
        try:
            signal.setitimer(signal.ITIMER_REAL, limit_s)
            return suite.run_job(job)
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
    except _Overdue:
        return failure(overdue(limit_s))
    finally:
        faulthandler.cancel_dump_traceback_later()


def _interrupt(number: int, frame: FrameType | None) -> None:
    raise _Overdue
