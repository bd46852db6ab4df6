"""A user's own model, and the cache that must never serve it stale."""

import subprocess
import sys
from pathlib import Path

import pytest

import dse
from dse.zoo import load_workload

pytestmark = pytest.mark.usefixtures("private_cache")

MODELS = """
import os, pathlib, torch
from torch import nn
from widths import WIDTH

def plain(depth=4):
    print("from Python")
    os.write(1, b"from C")
    with open("builds.log", "a") as log:
        log.write("x")
    return nn.Sequential(nn.Linear(depth, WIDTH), nn.Dropout(), nn.BatchNorm1d(WIDTH))

def with_examples():
    return nn.Sequential(nn.Linear(4, 2)), (torch.rand(3, 4),)

def with_keywords():
    return torch.matmul, {"input": torch.rand(3, 4), "other": torch.rand(4, 5)}

def with_flag():
    return (lambda x, twice, y: x @ y @ y if twice else x), (torch.rand(3, 4), True, torch.rand(4, 4))

def with_keywords_in_another_order():
    return (lambda x, y, twice=False: x @ y @ y if twice else x), dict(y=torch.rand(4, 4), twice=True, x=torch.rand(4))

def without_relu():
    import dse
    dse.force_host("relu")
    return nn.ReLU()

def relu():
    return nn.ReLU()

def configured():
    return nn.Linear(4, int(pathlib.Path("width.txt").read_text()))

def tokens():
    return nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 2))

def training():
    layer = nn.Linear(4, 2)
    return lambda x: layer(x).sum().backward()

def broken():
    raise KeyError("oops")

def nothing():
    pass
"""


@pytest.fixture(autouse=True)
def files(private_cache):
    Path("mine.py").write_text(MODELS)
    Path("widths.py").write_text("WIDTH = 2")


def builds():
    return len(Path("builds.log").read_text())


@pytest.mark.parametrize(
    ("model", "shape", "macs"),
    [
        ("mine.py:plain", "1x4", 8),
        ("mine:plain", "5x4", 40),
        ("mine.py:with_examples", None, 24),
        ("mine.py:with_examples", "1x4", 8),
        ("mine.py:with_keywords", None, 60),
        ("mine.py:with_flag", "2x5;5x5", 100),
        ("mine.py:with_keywords_in_another_order", "5x5;2x5", 100),
        ("mine.py:tokens", "1x3", 24),
        ("mine.py:training", "3x4", 48),
    ],
)
def test_the_forms_of_a_factory(model, shape, macs):
    assert load_workload(model, shape).macs == macs


def test_what_a_factory_forces_to_the_host_holds_for_its_model_alone():
    assert [bool(load_workload(f"mine.py:{name}", "4").host_ops) for name in ("without_relu", "relu")] == [True, False]


def test_a_model_runs_in_eval_mode_and_keeps_off_standard_output(capfd):
    assert [op.name for op in load_workload("mine.py:plain", "1x4").ops] == ["addmm", "batch_norm"]
    printed = capfd.readouterr()
    assert (printed.out, "from Python" in printed.err, "from C" in printed.err) == ("", True, True)


@pytest.mark.parametrize(
    ("model", "shape", "message"),
    [
        ("mine.py:plane", "1x4", "did you mean 'plain'"),
        ("mine.py:plain", None, "needs an input shape"),
        ("mine.py:plain", "1x5", "on input 1x5 fails in PyTorch.*cannot be multiplied"),
        ("mine.py:broken", "1x4", r"could not be built at line \d+: KeyError: 'oops'"),
        ("mine.py:nothing", "1x4", "must return a model"),
    ],
)
def test_faults_get_one_line(model, shape, message):
    with pytest.raises(dse.InputError, match=message):
        load_workload(model, shape)


@pytest.mark.parametrize("model", ["mine.py:plain", "mine:plain"])
def test_the_cache_follows_the_input_the_options_the_file_and_its_imports(model):
    assert [load_workload(model, "1x4").macs, load_workload(model, "[1, 4]").macs, builds()] == [8, 8, 1]
    assert load_workload(model, "2x4").macs == 16
    assert load_workload(model, "1x3", depth=3).macs == 6
    Path("widths.py").write_text("WIDTH = 3")
    assert load_workload(model, "1x4").macs == 12
    Path("mine.py").write_text(MODELS.replace("depth, WIDTH),", "depth, 1), nn.Linear(1, WIDTH),"))
    assert load_workload(model, "1x4").macs == 7


def test_the_cache_follows_files_that_the_factory_reads():
    for width in (2, 3):
        Path("width.txt").write_text(str(width))
        assert load_workload("mine.py:configured", "1x4").macs == 4 * width


def test_a_factory_that_reads_the_environment_is_not_cached(monkeypatch):
    Path("widths.py").write_text("import os\nWIDTH = int(os.environ['WIDTH'])")
    for width in (2, 3):
        monkeypatch.setenv("WIDTH", str(width))
        assert load_workload("mine.py:plain", "1x4").macs == 4 * width


def test_the_cache_follows_library_versions_and_the_op_table(monkeypatch):
    assert not load_workload("mine.py:plain", "1x4").host_ops
    with dse.force_host("addmm"):
        assert load_workload("mine.py:plain", "1x4").host_ops
    assert not load_workload("mine.py:plain", "1x4").host_ops
    monkeypatch.setattr("importlib.metadata.version", lambda name: "99")
    load_workload("mine.py:plain", "1x4")
    assert builds() == 3


@pytest.mark.parametrize("suffix", ["arrow", "json"])
def test_a_damaged_cache_is_mended(private_cache, suffix):
    expected = load_workload("mine.py:plain", "1x4")
    (path,) = private_cache.glob(f"workloads/*.{suffix}")
    path.write_bytes(path.read_bytes()[:50])
    assert load_workload("mine.py:plain", "1x4") == load_workload("mine.py:plain", "1x4") == expected
    assert builds() == 2


def test_a_cache_that_cannot_be_written_is_harmless(private_cache):
    private_cache.write_text("a file in the folder's place")
    assert load_workload("mine.py:plain", "1x4").macs == 8


def test_a_hit_imports_no_torch(private_cache, monkeypatch):
    digests = [load_workload("mine.py:plain", "1x4").digest, load_workload("alexnet").digest]
    monkeypatch.setenv("DSE_CACHE_DIR", str(private_cache))
    script = """import sys, dse.zoo as zoo
print(zoo.load_workload("mine.py:plain", "1x4").digest, zoo.load_workload("alexnet").digest, "torch" in sys.modules)"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert done.stdout.split() == [*digests, "False"]
