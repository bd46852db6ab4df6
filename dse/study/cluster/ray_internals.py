"""The only private names of Ray that the package uses, and the reason that pyproject.toml allows one minor version.

Ray reads some settings once in a process, and has no public call to read them again. The environment reaches the
processes that Ray starts, but comes too late for this one, which may have imported Ray or joined a cluster before.
"""

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def local_node_only() -> Iterator[None]:
    """Within the block, `ray.init` binds to loopback and gives workers this Python environment, even under `uv run`.

    `ray.init(_node_ip_address="127.0.0.1")` is no substitute: Ray replaces it with the machine's outward address.
    """
    from ray._private import ray_constants

    before = ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV
    ray_constants.ENABLE_RAY_CLUSTER = ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        yield
    finally:  # The script may go on to a real cluster.
        ray_constants.ENABLE_RAY_CLUSTER, ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = before


def forget_token() -> None:
    """Ray keeps the first token that it reads, even past `ray.shutdown`, and would offer it to the next cluster."""
    from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

    AuthenticationTokenLoader.instance().reset_cache()
