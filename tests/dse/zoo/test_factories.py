"""A user's own model, which is built afresh every time."""

from pathlib import Path

import pytest
import torch

import dse
from dse.cli import main
from dse.zoo import build_model, load_workload
from tests.typed_files import write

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

def from_checkpoint():
    return nn.Linear(4, len(torch.load(max(pathlib.Path("checkpoints").iterdir()))))

def from_mapped_file():
    return nn.Linear(4, int(torch.from_file("width.bin", size=1, dtype=torch.uint8)))

def from_environment():
    return nn.Linear(4, int(os.environ["WIDTH"]))

def importing_late():
    def forward(x):
        from late import widths
        return x @ torch.ones(4, widths.WIDTH)
    return forward

def with_state():
    plain()
    rows = []
    def forward(x):
        rows.append(x)
        return torch.cat(rows) @ torch.ones(4, 2)
    return forward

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
def test_an_edit_to_the_file_or_to_its_imports_counts(model):
    assert [load_workload(model, "1x4").macs, load_workload(model, "1x3", depth=3).macs] == [8, 6]
    Path("widths.py").write_text("WIDTH = 3")
    assert load_workload(model, "1x4").macs == 12
    Path("mine.py").write_text(MODELS.replace("depth, WIDTH),", "depth, 1), nn.Linear(1, WIDTH),"))
    assert load_workload(model, "1x4").macs == 7


@pytest.mark.parametrize("factory", ["from_checkpoint", "from_mapped_file", "from_environment", "importing_late"])
def test_a_change_to_anything_that_the_factory_reads_counts(factory, monkeypatch, private_cache):
    Path("checkpoints").mkdir()
    for width in (2, 3):
        torch.save(torch.ones(width), f"checkpoints/epoch{width}.pt")
        Path("width.bin").write_bytes(bytes([width]))
        monkeypatch.setenv("WIDTH", str(width))
        write(Path(), "late/widths.py", f"WIDTH = {width}")
        assert load_workload(f"mine.py:{factory}", "1x4").macs == 4 * width
    assert not private_cache.exists()


def test_a_factory_does_not_import_from_the_folder_of_an_earlier_one():
    for folder in ("first", "second"):
        write(Path(), f"{folder}/net.py", "import torch, only_in_first\nmake = torch.nn.ReLU")
    write(Path(), "first/only_in_first.py", "")
    load_workload("first/net.py:make", "4")
    with pytest.raises(dse.InputError, match="No module named 'only_in_first'"):
        load_workload("second/net.py:make", "4")


def test_a_built_model_can_import_its_neighbours_when_it_runs_later(monkeypatch):
    monkeypatch.syspath_prepend("nowhere")  # So that the path is put back.
    write(Path(), "net.py", "make = lambda: lambda x: x * __import__('imported_later').FACTOR")
    write(Path(), "imported_later.py", "FACTOR = 3")
    assert build_model("net.py:make", "4").model(2) == 6


@pytest.mark.parametrize(
    ("command", "runs"),
    [
        ("simulate mine.py:plain", 1),
        ("simulate mine.py:plain --verify", 1),
        ("simulate mine.py:with_state --verify", 2),
        ("compare edge gemmini tpuv3 --model mine.py:plain --model mine.py:plain", 1),
    ],
)
def test_a_command_runs_a_factory_again_only_for_a_model_that_a_call_has_changed(command, runs):
    assert main([*command.split(), "--input", "1x4", "--json"]) == 0
    assert builds() == runs
