import json
import re
import subprocess
import sys

import jsonschema
import pytest
import yaml

from dse.cli import main
from dse.experiment_file import load_experiment


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("words", "written"),
    [([], "experiment.yaml"), (["mine"], "mine.yaml"), (["new/"], "new/experiment.yaml"), (["a: b.yml"], "a: b.yml")],
)
def test_init_writes_an_experiment_that_loads_and_fits_its_schema(tmp_path, capsys, words, written):
    assert main(["init", *words]) == 0
    path = tmp_path / written
    assert re.search(f"dse run '?{written}", capsys.readouterr().out)
    assert load_experiment(path).name == path.stem
    schema = path.parent / re.search(r"\$schema=(\S+)", path.read_text())[1]
    jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(schema.read_text()))


def test_init_copies_a_shipped_experiment_under_a_new_name(capsys):
    assert main(["init", "mine", "--like", "camera"]) == 0
    mine, shipped = load_experiment("mine.yaml"), load_experiment("camera")
    assert (mine.name, mine.space, mine.constraints) == ("mine", shipped.space, shipped.constraints)
    assert main(["init", "other", "--like", "kamera"]) == 2
    assert "choose one of always_on, camera" in capsys.readouterr().err


def test_init_never_overwrites(tmp_path, capsys):
    (tmp_path / "experiment.yaml").write_text("mine")
    (tmp_path / "experiment.schema.json").write_text("mine")
    assert main(["init"]) == 2
    assert "exists already" in capsys.readouterr().err
    assert main(["init", "second.yaml"]) == 0
    assert [path.read_text() for path in tmp_path.glob("experiment.*")] == ["mine", "mine"]


def test_list_names_everything_without_heavy_imports():
    code = "import sys, dse.cli; dse.cli.main(['list']); assert not {'torch', 'numba', 'ray'} & set(sys.modules)"
    words = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout.split()
    assert {"resnet18", "yolov5s", "edge", "tpuv3", "datacenter", "quickstart"} <= set(words)


def test_list_one_kind(capsys):
    assert main(["list", "hardware"]) == 0
    presets = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert list(presets) == sorted(
        ["camera", "edge", "mcu", "phone", "server", "gaudi2", "gemmini", "sauria", "tpuv3", "tpuv5e", "tpuv6e"]
    )
    assert re.search(
        r"TOPS in int8, .* of SRAM; 2 channels of LPDDR4X, 17.07 GB/s, 2 GiB; 16 nm, .*\$", presets["camera"]
    )
    assert main(["list", "model"]) == 2
    assert "did you mean 'models'" in capsys.readouterr().err
