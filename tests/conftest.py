import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

# A shell starts a background job with Ctrl-C ignored, and the commands that the tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The folder of other projects' files beside the checkout; tests that read it skip without it."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("the folder of other projects' files is absent")
    return folder


@pytest.fixture(scope="session")
def missing_tool():
    """Call with the reason: skips on a developer's machine, but fails in CI, which installs every tool."""
    return lambda reason: pytest.fail(reason) if os.environ.get("CI") else pytest.skip(reason)
