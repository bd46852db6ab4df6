import pytest


@pytest.fixture
def private_cache(tmp_path, monkeypatch):
    """An empty workload cache, and a working folder of its own."""
    monkeypatch.setattr("dse.zoo.cache.cache_folder", lambda: tmp_path / "cache")
    monkeypatch.chdir(tmp_path)
    return tmp_path / "cache"
