import pytest

from dse.study.tracking.uri import sqlite_uri


@pytest.fixture
def uri(tmp_path):
    return sqlite_uri(tmp_path / "a b%20?" / "mlflow.db")
