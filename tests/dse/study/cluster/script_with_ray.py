"""A user's script that imports Ray first and starts two private clusters. test_local_ray.py runs it sealed off."""

import os
import subprocess
import sys
from pathlib import Path

import grpc
import psutil
import ray
from ray._private import ray_constants

from dse.study.cluster.ray_tasks import connected
from tests.dse.study.studies import wait_until


def is_accepted(token):
    with grpc.insecure_channel(ray.get_runtime_context().gcs_address) as channel:
        list_nodes = channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetAllNodeInfo")
        try:
            list_nodes(b"", metadata=[("authorization", f"Bearer {token}")])
        except grpc.RpcError as error:
            if error.code() != grpc.StatusCode.UNAUTHENTICATED:
                raise
            return False
    return True


def use_a_cluster(other_token):
    """Returns its token."""
    with connected(None, workers=1):
        assert not ray.get_runtime_context().runtime_env
        settings = ray.get(ray.remote(lambda: dict(os.environ)).remote())
        assert is_accepted(settings["RAY_AUTH_TOKEN"])
        assert not is_accepted(other_token)

        # Ray logs this just after the point at which it would ask for cloud metadata, so a short run cannot hide that.
        log = Path(settings["RAY_TMPDIR"], "ray/session_latest/logs/dashboard.log")
        wait_until(lambda: "Usage reporting is disabled" in log.read_text())
        log_reader = subprocess.Popen([sys.executable, "-c", "import signal; signal.pause()", log])
    assert psutil.Process().children(recursive=True) == [psutil.Process(log_reader.pid)]
    assert log_reader.poll() is None
    log_reader.kill()
    log_reader.wait()
    return settings["RAY_AUTH_TOKEN"]


if __name__ == "__main__":
    environment = dict(os.environ)
    first_token = use_a_cluster(os.environ["RAY_AUTH_TOKEN"])
    use_a_cluster(first_token)
    assert {name: os.environ.get(name) for name in environment} == environment
    assert "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER" not in os.environ
    assert ray_constants.ENABLE_RAY_CLUSTER  # The script could now join a real cluster.
