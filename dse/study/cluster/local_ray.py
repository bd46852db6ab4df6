"""A Ray cluster on loopback that lives as long as one study, and starts and ends in about a second."""

import contextlib
import logging
import os
import secrets
import site
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from dse.study import StudyError
from simulator.errors import StudyWarning
from simulator.support.cache_folder import cache_folder

LONGEST_TEMP_PATH = 25  # Ray adds some 80 characters, and the path of a Unix socket holds about 105.
QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
RUNS_WITHOUT_AGENTS = ("2.61.",)  # The versions of Ray that this is tested with. Any other gets its agents.
PORT_NOT_IN_USE = -1  # As Ray's minimal install marks the services that it lacks.


@contextlib.contextmanager
def private_cluster(workers: int | None, jobs_at_once: int) -> Iterator[None]:
    import ray

    workers = _local_workers(workers, jobs_at_once)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(_cluster(workers, with_agents=not ray.__version__.startswith(RUNS_WITHOUT_AGENTS)))
        except Exception:  # On a very busy machine, Ray can miss its own fixed deadline. It raises the base class.
            try:
                stack.enter_context(_cluster(workers, with_agents=True))
            except Exception as error:
                raise StudyError(f"Ray did not start on this machine: {error}") from None
        yield


def _local_workers(wanted: int | None, jobs_at_once: int) -> int:
    """Each takes seconds to start and memory to keep, so no more are started than can be kept busy."""
    try:
        from ray._private.utils import get_num_cpus

        cores = get_num_cpus(override_docker_cpu_warning=True)  # It knows a container's quota.
    except (ImportError, TypeError):  # A later Ray may keep it elsewhere.
        cores = os.cpu_count() or 1
    cores = max(1, min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores)
    if wanted and wanted > 2 * cores:
        warnings.warn(f"this machine has {cores} cores, so {cores} workers are used", StudyWarning, stacklevel=1)
        wanted = None
    return min(wanted or cores, jobs_at_once)


@contextlib.contextmanager
def _cluster(workers: int, with_agents: bool) -> Iterator[None]:
    import ray
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    parent = tempfile.gettempdir() if len(tempfile.gettempdir()) <= LONGEST_TEMP_PATH - 12 else "/tmp"
    others = set(psutil.Process().children())
    with tempfile.TemporaryDirectory(prefix="dse", dir=parent, ignore_cleanup_errors=True) as home:
        started: set[psutil.Process] | None = None
        try:
            with loopback_only(Path(home)), contextlib.nullcontext() if with_agents else _idle_agents():
                AuthenticationTokenLoader.instance().reset_cache()
                ray.init(
                    address="local",
                    num_cpus=workers,
                    num_gpus=0,
                    include_dashboard=False,
                    _temp_dir=home,
                    _system_config={"enable_metrics_collection": False, "task_events_report_interval_ms": 0},
                    **QUIET,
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
        # Workers share this process's environment. Under `uv run`, Ray would copy the working folder and build another.
        stack.enter_context(mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        for name in (ray_constants.RAY_RUNTIME_ENV_HOOK, "RAY_JOB_CONFIG_JSON_ENV_VAR"):
            os.environ.pop(name, None)
        # A private cluster needs no autoscaler, dashboard or log forwarder, and they are half of its start-up.
        for start in ("start_monitor", "start_api_server", "start_log_monitor"):
            stack.enter_context(mock.patch.object(node.Node, start, return_value=None, create=True))
        yield


@contextlib.contextmanager
def _idle_agents() -> Iterator[None]:
    """Ray's two agents serve metrics and runtime environments, which a study never asks for, and take 2 s to start.

    A node must have them, so they become processes that only wait for it to end.
    """
    from ray import _raylet
    from ray._private import node, services, utils
    from ray._raylet import persist_port  # type: ignore[attr-defined]

    start_raylet = node.Node.start_raylet

    def start_with_no_ports(self: Any, *arguments: Any, **options: Any) -> None:
        for agent in ("METRICS_AGENT", "METRICS_EXPORT", "DASHBOARD_AGENT_LISTEN", "RUNTIME_ENV_AGENT"):
            port_name = getattr(_raylet, f"{agent}_PORT_NAME")
            persist_port(self.get_session_dir_path(), self.node_id, port_name, PORT_NOT_IN_USE)
        start_raylet(self, *arguments, **options)

    waits_for_node = [sys.executable, "-I", "-S", "-c", "input()"]  # The node closes their input as it ends.
    with (
        mock.patch.object(node.Node, "start_raylet", start_with_no_ports),
        mock.patch.object(services, "_build_python_executable_command_memory_profileable", return_value=waits_for_node),
        mock.patch.object(utils, "get_dashboard_dependency_error", return_value=None),  # It imports all they need.
    ):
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
