"""Users have a `simulator` and a `compiler` of their own. Each of their files here leaves a mark when it is run."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import dse
from dse.zoo import load_workload
from tests.dse.study.studies import assert_mlflow_holds, product, small_experiment, trial_rows, write_experiment
from tests.typed_files import write

ROOT = Path(dse.__file__).parents[1]
COMMAND = Path(sys.executable).with_name("dse")
LAYOUTS = {
    "modules": ["simulator.py", "compiler.py"],
    "packages": ["simulator/__init__.py", "simulator/engine.py", "compiler/__init__.py", "compiler/pipeline.py"],
    "folders": ["simulator/engine.py", "compiler/pipeline.py"],
}
USERS_FILE = """
import os, torch
open(os.path.join({marks!r}, __name__), "w").close()
WIDTH = {width}

class Layer(torch.nn.Linear):
    pass

def make():
    return Layer(4, WIDTH)
"""
FACTORY = r"""
import importlib, inspect, pickle, torch
import {simulator} as at_import

def layer():
    return pickle.loads(b"c{compiler}\nLayer\n.")

class Net(torch.nn.Module):
    def forward(self, x):
        from {simulator} import WIDTH
        assert WIDTH == at_import.WIDTH == importlib.import_module("{compiler}").WIDTH
        return layer()(4, WIDTH)(x)

def make():
    from {compiler} import Layer
    assert pickle.loads(pickle.dumps(at_import.Layer)) is at_import.Layer and layer() is Layer
    inspect.stack()  # As PyTorch does. It reads the file of every module, and remembers it by the module's name.
    return Net()
"""


def project(folder, layout, width=3):
    """Writes the user's files, and a factory in `model.py` that imports them in every way."""
    (folder / "marks").mkdir(parents=True)
    for file in LAYOUTS[layout]:
        write(folder, file, USERS_FILE.format(marks=str(folder / "marks"), width=width))
    names = ("simulator", "compiler") if layout == "modules" else ("simulator.engine", "compiler.pipeline")
    write(folder, "model.py", FACTORY.format(simulator=names[0], compiler=names[1]))
    return folder


def marks(folder):
    return sorted(os.listdir(folder / "marks"))


def run(folder, *command):
    """Python puts the user's folder before PYTHONPATH, as it does before an installed package."""
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    environment["PYTHONPATH"] = str(ROOT)
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("start", [[COMMAND], [sys.executable, "-m", "dse"]], ids=["command", "module"])
def test_the_command_runs_none_of_the_users_files(tmp_path, layout, start):
    product(8, 8, 8).save(project(tmp_path, layout) / "product.arrow")
    done = run(tmp_path, *start, "simulate", "product.arrow", "--json")
    assert (done.returncode, "Warning" in done.stderr, marks(tmp_path)) == (0, False, []), done.stderr
    assert json.loads(done.stdout)["macs"] == 512


def test_a_study_and_its_workers_run_none_of_the_users_files(tmp_path):
    study = write_experiment(project(tmp_path, "packages"), small_experiment(tmp_path, trials=4))
    shutil.copy(ROOT / "experiments/run_sweep.py", tmp_path)
    done = run(tmp_path, sys.executable, "run_sweep.py", study, "--address", "local", "--workers", "1", "--out", "out")
    assert (done.returncode, "Warning" in done.stderr, marks(tmp_path)) == (0, False, []), done.stderr
    rows = trial_rows(tmp_path / "out")
    assert [row["state"] != "failed" for row in rows] == [True] * 4
    assert_mlflow_holds(f"sqlite:///{tmp_path}/mlflow.db", "small", rows)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_script_gets_ours_and_is_told_which_files_they_hide(tmp_path, layout):
    write(project(tmp_path, layout), "script.py", "import dse, dse.zoo, simulator; print(simulator.__file__)")
    done = run(tmp_path, sys.executable, "script.py")
    assert (done.stdout.strip(), marks(tmp_path)) == (str(ROOT / "simulator/__init__.py"), [])
    assert [done.stderr.count(f"not {tmp_path / name}") for name in ("simulator", "compiler")] == [1, 1]


def test_a_script_that_starts_the_command_is_told_only_of_a_name_that_it_uses(tmp_path):
    write(project(tmp_path, next(iter(LAYOUTS))), "script.py", "from dse.cli import main; import simulator")
    done = run(tmp_path, sys.executable, "script.py")
    assert [done.stderr.count(f"not {tmp_path / name}") for name in ("simulator", "compiler")] == [1, 0]


def test_a_script_that_has_imported_its_own_is_refused(tmp_path):
    write(tmp_path, "simulator.py", "")
    done = run(tmp_path, sys.executable, "-c", "import simulator, dse")
    assert done.stderr.splitlines()[-1].startswith(
        f"ImportError: npu-dse needs the name 'simulator', but {tmp_path / 'simulator.py'} is already imported"
    )


def test_our_packages_may_come_first_and_a_folder_without_python_is_no_clash(tmp_path):
    write(tmp_path, "compiler/main.cpp", "")
    done = run(
        tmp_path, sys.executable, "-c", "import simulator.errors as e, dse; assert dse.InputError is e.InputError"
    )
    assert (done.returncode, done.stderr) == (0, "")


def test_each_factory_gets_the_modules_of_its_own_folder_and_ours_come_back(tmp_path):
    def ours():
        return {name: module for name, module in sys.modules.items() if name.startswith(("simulator", "compiler"))}

    load_workload(f"{write(tmp_path, 'plain.py', 'from torch.nn import ReLU')}:ReLU", "4")
    before = ours(), list(sys.meta_path), list(sys.path), __import__
    for width, layout in enumerate([*LAYOUTS, *LAYOUTS], start=1):
        folder = project(tmp_path / str(width), layout, width)
        assert load_workload(f"{folder}/model.py:make", "1x4").macs == 4 * width
    with pytest.raises(dse.InputError, match="cannot be multiplied"):
        load_workload(f"{folder}/model.py:make", "1x5")
    assert (ours(), sys.meta_path, sys.path, __import__) == before


@pytest.mark.parametrize(
    ("layout", "model", "files_run"),
    [
        ("modules", "simulator.py:make", ["dse_model_simulator"]),
        ("modules", "simulator:make", ["simulator"]),
        ("packages", "compiler.pipeline:make", ["compiler", "compiler.pipeline"]),
        ("folders", "compiler.pipeline:make", ["compiler.pipeline"]),
        ("folders", "models/net.py:make", ["simulator.engine"]),
    ],
)
def test_a_factory_may_lie_in_a_module_of_such_a_name(tmp_path, monkeypatch, layout, model, files_run):
    monkeypatch.chdir(project(tmp_path, layout))
    write(tmp_path, "models/net.py", "from simulator.engine import make")
    assert (load_workload(model, "1x4").macs, marks(tmp_path)) == (12, files_run)


@pytest.mark.parametrize("layout", ["packages", "folders"])
def test_a_factory_may_use_npu_dse_beside_its_own_modules(tmp_path, layout):
    """In a new process, so that our modules and their machine code are first loaded in the middle of the factory."""
    uses_both = """
import dse, dse.npu
from dse.zoo import load_workload

with dse.session() as session:
    Layer(4, 2).to("npu")(torch.rand(1, 4).to("npu"))
assert session.report.macs == 8
report = dse.simulate(dse.capture(Layer(4, 2), torch.rand(1, 4)), dse.Hardware.load("gemmini"))
with dse.force_host("addmm"):
    assert load_workload("gpt2", "1x8", layers=1).host_ops
assert report.macs == 8 and dse.verify(dse.record(Layer(4, 2), torch.rand(1, 4)), report.hardware).matches
dse.force_host("addmm")
"""
    engine = project(tmp_path, layout) / "simulator/engine.py"
    engine.write_text(engine.read_text() + uses_both)
    done = run(
        tmp_path, sys.executable, "-m", "dse", "simulate", "model.py:make", "--input", "1x4", "--json", "--verify"
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["host_ops"] == ["addmm"]
