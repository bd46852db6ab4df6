"""Ray: the cluster that a study runs on, and its tasks there."""

import contextlib
import math
import os
import pickle
import sys
import time
import uuid
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from dse.study import StudyError
from dse.study.cluster.address import check_address as check_address
from dse.study.cluster.address import listens_on_loopback_only
from dse.study.cluster.dispatch import Died, Dispatcher, Done
from dse.study.cluster.local_ray import QUIET, private_cluster
from dse.study.cluster.prepared_models import prepare_summaries
from dse.study.cluster.ray_internals import local_node_only
from dse.study.evaluation import Evaluator, Job, JobRunner, Suite
from dse.study.provenance import build
from simulator.errors import StudyWarning

RECOUNT_INTERVAL_S = 2.0
IDLE_FACTOR = 4  # With this many workers for each job of a batch, the user is told.


@contextlib.contextmanager
def connected(address: str | None, workers: int | None, jobs_at_once: int = sys.maxsize) -> Iterator[bool]:
    """Ray, for the length of the block; gives whether the cluster is ours alone. An open connection is left open."""
    import ray

    if ray.is_initialized():
        yield False
    elif address == "local" or (address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ):
        with private_cluster(workers, jobs_at_once):
            yield True
    else:  # Inside `ray job submit`, the job's cluster is meant.
        try:
            # Ray replaces 127.0.0.1 with the machine's outward address, and would wait there for a quarter of an hour.
            with local_node_only() if listens_on_loopback_only(address) else contextlib.nullcontext():
                ray.init(address=address or "auto", **QUIET)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise StudyError(f"cannot join the Ray cluster at {address or 'auto'}: {_why_not_joined(error)}") from None
        try:
            if not ray.cluster_resources().get("CPU"):
                warnings.warn("the cluster has no cores yet; the study waits for some", StudyWarning, stacklevel=1)
            yield False
        finally:
            ray.shutdown()


def _why_not_joined(error: Exception) -> str:
    from ray.exceptions import AuthenticationError

    if isinstance(error, AuthenticationError) and os.environ.get("RAY_AUTH_TOKEN"):  # Ray's advice is for a file.
        return "it does not accept the token in RAY_AUTH_TOKEN; `ray get-auth-token` on its head node prints its own"
    return " ".join(str(error).split())


def ray_evaluator(suite: Suite, workers: int | None = None, private: bool = False) -> Evaluator:
    return partial(suite.evaluate_points, run_jobs=ray_job_runner(suite, workers, private))


def ray_job_runner(suite: Suite, workers: int | None = None, private: bool = False) -> JobRunner:
    """Runs jobs on the connected cluster, on at most `workers` of its cores."""
    with _minding_the_link():
        tasks = _RayTasks(suite, None if private else workers)
        dispatcher = Dispatcher(tasks, suite.experiment.pair_timeout_s)
        # A private cluster starts no more workers than a batch can use, whatever was asked for.
        warn_of_idle_workers(suite, min(workers, os.cpu_count() or 1) if private and workers else tasks.capacity()[0])

    def run_jobs(jobs: Iterable[Job]) -> Iterator[Any]:
        with _minding_the_link():
            yield from dispatcher.map(jobs)

    return run_jobs


def warn_of_idle_workers(suite: Suite, workers: int) -> None:
    experiment, size = suite.experiment, suite.experiment.batch_size
    if size and size < experiment.trials and workers >= IDLE_FACTOR * (jobs := size * len(suite.parts)):
        wanted = min(math.ceil(workers / len(suite.parts)), experiment.trials)
        remark = f"a batch of {size:,} trials keeps only {jobs:,} of the {workers:,} workers busy"
        warnings.warn(f"{remark}; for a new study, raise batch_size to {wanted:,}", StudyWarning, stacklevel=1)


@contextlib.contextmanager
def _minding_the_link() -> Iterator[None]:
    try:
        yield
    except ConnectionError as error:  # To the driver, any other OSError is the disk's.
        raise StudyError(f"lost the connection to the Ray cluster: {error}") from None


class _RayTasks:
    def __init__(self, suite: Suite, most_workers: int | None) -> None:
        import ray

        self._most_workers = most_workers
        self._cores, self._counted_at = 1, -RECOUNT_INTERVAL_S
        task, key = ray.remote(num_cpus=1, max_retries=0)(_checked_task(build())), uuid.uuid4().hex
        for _ in range(self.capacity()[0]):  # The workers load their code while the models are prepared here.
            task.remote(key, None, pickle.dumps([]))
        # As an array the suite reaches each task without a copy, and is unpickled only by a worker's first.
        pickled = ray.put(np.frombuffer(ray.cloudpickle.dumps((suite, prepare_summaries(suite))), np.uint8))
        self._send = partial(task.remote, key, pickled)
        for _ in range(self.capacity()[0]):  # And they unpack it while the sampler loads.
            self.submit([])

    def submit(self, jobs: Sequence[Any]) -> Any:
        return self._send(pickle.dumps(jobs))  # As bytes, which a worker without this package can receive.

    def capacity(self) -> tuple[int, int]:
        import ray

        if time.monotonic() - self._counted_at > RECOUNT_INTERVAL_S:  # Nodes come and go.
            self._cores, self._counted_at = max(1, int(ray.cluster_resources().get("CPU", 0))), time.monotonic()
        if self._most_workers and self._most_workers < self._cores:
            return self._most_workers, self._most_workers
        # A second task waits for each core: no worker idles, and an autoscaler sees demand.
        return self._cores, 2 * self._cores

    def wait(self, handles: Sequence[Any]) -> list[tuple[Any, Done | Died]]:
        import ray

        ready, _ = ray.wait(handles, timeout=RECOUNT_INTERVAL_S)
        if ready and len(handles) > 8:  # One call a task would be quadratic on a large cluster.
            ready, _ = ray.wait(handles, num_returns=len(handles), timeout=0)
        return [(handle, _end_of(handle)) for handle in ready]


def _end_of(handle: Any) -> Done | Died:
    import ray
    from ray import exceptions

    deaths = (exceptions.WorkerCrashedError, exceptions.NodeDiedError, exceptions.OutOfMemoryError)
    try:
        end = ray.get(handle)
    except exceptions.RayTaskError as error:  # A job's own errors are results, so this worker cannot run any.
        raise StudyError(f"a worker could not start: {type(error.cause).__name__}: {error.cause}") from None
    except (*deaths, exceptions.ObjectLostError) as error:
        return Died(type(error).__name__)
    except exceptions.RayError as error:
        raise StudyError(f"the Ray cluster failed: {error}") from None
    if isinstance(end, str):
        raise StudyError(end)
    return end


def _checked_task(driver_build: str) -> Callable[..., Done | str]:
    def evaluate_pairs(key: str, pickled_suite: object, pickled_jobs: bytes) -> "Done | str":
        """Nested, so that it travels by value and runs even where this package is absent or of another version.

        Its annotations travel too, so they may hold no class of ours.
        """
        import pickle
        import socket

        found = "no npu-dse"
        try:
            import dse

            found = f"npu-dse {dse.__version__}"
            from dse.study.provenance import build

            found = f"npu-dse {build()}"
        except (ImportError, AttributeError) as error:
            found += f" ({error})"
        if found != f"npu-dse {driver_build}":
            return (
                f"a worker on {socket.gethostname()} has {found}, but the driver has npu-dse {driver_build}; "
                "install the same version on every node, and do not edit it during a run"
            )
        from dse.study.cluster.worker import run_chunk

        return run_chunk(key, pickled_suite, pickle.loads(pickled_jobs))

    return evaluate_pairs
