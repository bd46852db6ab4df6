import pytest

from tests.compiler.frontends.onnx.models import reader


@pytest.fixture
def read(tmp_path):
    """Call with a graph's text, to get its workload."""
    return reader(tmp_path)
