"""Ray: a private cluster on loopback or one that is joined, and the tasks that run on it."""

import contextlib
import logging
import os
import secrets
import site
import socket
import sys
import tempfile
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import numpy as np
import psutil

from dse.study import StudyError
from dse.study.dispatch import Died, Dispatcher, Done
from dse.study.evaluation import Evaluator, Suite
from dse.study.provenance import build
from simulator.cache_folder import cache_folder
from simulator.errors import InputError, ModelingWarning

CONNECT_TIMEOUT_S = 10
RECOUNT_INTERVAL_S = 2.0
LONGEST_TEMP_PATH = 25  # Ray adds some 80 characters, and the path of a Unix socket holds about 105.
_QUIET = {"log_to_driver": False, "logging_level": logging.ERROR}


def check_address(address: str | None) -> None:
    """Refuses at once an address that Ray would keep trying for minutes."""
    if address in (None, "auto", "local"):
        return
    try:
        place = urlsplit(address if "://" in address else f"//{address}")
        if place.scheme not in ("", "ray") or not place.hostname or not place.port:
            raise ValueError
        socket.create_connection((place.hostname, place.port), CONNECT_TIMEOUT_S).close()
    except ValueError:
        raise InputError(f"'{address}' is no Ray address; give HOST:PORT, ray://HOST:PORT or auto") from None
    except OSError as error:
        raise InputError(f"no Ray cluster answers at {address} ({error}); start one, or give no address") from None


@contextlib.contextmanager
def connected(address: str | None, workers: int | None, jobs_at_once: int = sys.maxsize) -> Iterator[bool]:
    """Ray, for the length of the block; gives whether the cluster is ours alone. An open connection is left open."""
    import ray

    if ray.is_initialized():
        yield False
    elif address == "local" or (address is None and "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ):
        workers = _local_workers(workers, jobs_at_once)
        with contextlib.ExitStack() as stack:
            for attempts_left in (1, 0):  # On a very busy machine, Ray can miss its own fixed deadline for starting.
                try:
                    stack.enter_context(_private_cluster(workers))
                    break
                except Exception as error:  # Ray raises the base class.
                    if not attempts_left:
                        raise StudyError(f"Ray did not start on this machine: {error}") from None
            yield True
    else:  # Inside `ray job submit`, the job's cluster is meant.
        try:
            ray.init(address=address or "auto", **_QUIET)
        except (ConnectionError, RuntimeError, ValueError) as error:
            raise StudyError(f"cannot join the Ray cluster at {address or 'auto'}: {error}") from None
        try:
            if not ray.cluster_resources().get("CPU"):
                warnings.warn("the cluster has no cores yet; the study waits for some", ModelingWarning, stacklevel=1)
            yield False
        finally:
            ray.shutdown()


def ray_evaluator(suite: Suite, workers: int | None = None, private: bool = False) -> Evaluator:
    """Evaluates points on the connected cluster, on at most `workers` of its cores."""
    dispatcher = Dispatcher(_RayTasks(suite, None if private else workers), suite.experiment.pair_timeout_s)
    return partial(suite.evaluate_points, run_jobs=dispatcher.map)


class _RayTasks:
    def __init__(self, suite: Suite, most_workers: int | None) -> None:
        import ray

        self._most_workers = most_workers
        self._cores, self._counted_at = 1, -RECOUNT_INTERVAL_S
        # As an array the suite reaches each task without a copy, and is unpickled only by a worker's first.
        pickled = ray.put(np.frombuffer(ray.cloudpickle.dumps(suite), np.uint8))
        task = ray.remote(num_cpus=1, max_retries=0)(_checked_task(build()))
        self.submit = partial(task.remote, uuid.uuid4().hex, pickled)
        for _ in range(self.capacity()[0]):  # The workers load their code while the sampler loads its own.
            self.submit([])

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
    def evaluate_pairs(*arguments: Any) -> Done | str:
        """Nested, so that it travels by value and runs even where this package is absent or of another version."""
        import socket

        found = "no npu-dse"
        try:
            import dse

            found = f"npu-dse {dse.__version__}"
            from dse.study.provenance import build

            found = f"npu-dse {build()}"
        except (ImportError, AttributeError):
            pass
        if found != f"npu-dse {driver_build}":
            return (
                f"a worker on {socket.gethostname()} has {found}, but the driver has npu-dse {driver_build}; "
                "install the same version on every node, and do not edit it during a run"
            )
        from dse.study.worker import run_chunk

        return run_chunk(*arguments)

    return evaluate_pairs


def _local_workers(wanted: int | None, jobs_at_once: int) -> int:
    """Each takes seconds to start and memory to keep, so no more are started than can be kept busy."""
    from ray._private.utils import get_num_cpus

    cores = get_num_cpus(override_docker_cpu_warning=True)  # It knows a container's quota.
    cores = max(1, min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores)
    if wanted and wanted > 2 * cores:
        warnings.warn(f"this machine has {cores} cores, so {cores} workers are used", ModelingWarning, stacklevel=1)
        wanted = None
    return min(wanted or cores, jobs_at_once)


@contextlib.contextmanager
def _private_cluster(workers: int) -> Iterator[None]:
    import ray
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= LONGEST_TEMP_PATH - 12 else "/tmp"
    others = set(psutil.Process().children())
    with tempfile.TemporaryDirectory(prefix="dse", dir=parent, ignore_cleanup_errors=True) as home:
        started: set[psutil.Process] | None = None
        try:
            with loopback_only(Path(home)):
                AuthenticationTokenLoader.instance().reset_cache()
                ray.init(
                    address="local",
                    num_cpus=workers,
                    num_gpus=0,
                    include_dashboard=False,
                    _temp_dir=home,
                    _system_config={"enable_metrics_collection": False, "task_events_report_interval_ms": 0},
                    **_QUIET,
                )
            started = set(psutil.Process().children()) - others
            yield
        finally:
            _shut_down(set(psutil.Process().children()) - others if started is None else started)
            AuthenticationTokenLoader.instance().reset_cache()  # The token was this cluster's alone.


@contextlib.contextmanager
def loopback_only(home: Path) -> Iterator[None]:
    """What Ray's processes inherit while they start. This process gets its own settings back afterwards."""
    from ray._private import node, ray_constants

    # Even with usage statistics off, Ray asks cloud metadata addresses where it is, unless its home has this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    environment = {
        "HOME": str(home),
        "DSE_CACHE_DIR": str(cache_folder()),
        "PYTHONUSERBASE": site.getuserbase(),
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this binds Ray to 127.0.0.1.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # At Ray's own 15, any other busy program would starve the study.
    }
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.dict(os.environ, environment))
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        # A private cluster needs no autoscaler, dashboard or log forwarder, and they are half of its start-up.
        for start in ("start_monitor", "start_api_server", "start_log_monitor"):
            stack.enter_context(mock.patch.object(node.Node, start, return_value=None, create=True))
        yield


def _shut_down(started: set[psutil.Process]) -> None:
    """Ray would wait a second for its own processes, and then leave workers and agents running. All are ended here."""
    import ray
    from ray._private.node import Node

    family = list(started)
    for process in started:
        with contextlib.suppress(psutil.Error):
            family += process.children(recursive=True)
    kill_all_processes = Node.kill_all_processes

    def kill_at_once(node: Node, **options: bool) -> None:
        kill_all_processes(node, **options | {"allow_graceful": False, "wait": True})

    try:
        with mock.patch.object(Node, "kill_all_processes", kill_at_once):
            ray.shutdown()
    finally:
        for process in family:
            with contextlib.suppress(psutil.Error):
                process.kill()
        deadline = time.monotonic() + 5
        while any(map(_is_alive, family)) and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
