"""Programs saved by torch.export give the workload of the model that they came from."""

import zipfile

import pytest
import torch
from torch import nn

import dse
from compiler.frontends.importers import import_file
from simulator.errors import InputError


def network():
    block = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
    return nn.Sequential(block, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).eval()


def saved(path, model, *inputs, **options):
    torch.export.save(torch.export.export(model, inputs, **options), path)
    return path


def captured(shape):
    with torch.no_grad():
        return dse.capture(network(), torch.rand(shape))


@pytest.fixture(scope="module")
def open_batch(tmp_path_factory):
    path, batch = tmp_path_factory.mktemp("exported") / "model.pt2", torch.export.Dim("batch", max=10**6)
    return saved(path, network(), torch.rand(2, 3, 8, 8), dynamic_shapes=({0: batch},))


@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_the_workload_is_that_of_the_capture(tmp_path, device):
    path = saved(tmp_path / "model.pt2", network().to(device), torch.rand(1, 3, 8, 8, device=device))
    workload = import_file(path)
    assert workload == captured((1, 3, 8, 8))
    assert [op.module for op in workload.ops] == ["0.0", "0.1", "0.2", "1", "3"]


def test_an_open_size_comes_from_the_input(open_batch):
    assert import_file(open_batch, "5x3x8x8") == captured((5, 3, 8, 8))
    assert import_file(open_batch, "1000000x3x8x8").macs == 10**6 * (4 * 36 * 27 + 8)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (None, r"input 'input' leaves 's\d+' open; give sizes with --input"),
        ("2x3x9x9", "cannot be 2x3x9x9"),
        ("2x3x8x8:int64", "is torch.float32 in the file"),
        ("2x3x8x8;2x3", "2 input shapes are given"),
    ],
)
def test_shapes_that_are_missing_or_wrong_are_refused_by_name(open_batch, spec, message):
    with pytest.raises(InputError, match=message):
        import_file(open_batch, spec)


class Positives(nn.Module):
    def forward(self, x, scale):
        return x[x > 0] * scale


def test_sizes_that_depend_on_data_are_those_of_the_saved_example(tmp_path):
    path = saved(tmp_path / "model.pt2", Positives(), torch.tensor([1.0, -1.0, 2.0, 3.0]), 2)
    for spec in (None, "4"):
        workload = import_file(path, spec)
        assert workload.ops[-1].outputs[0].shape == (3,)
        assert workload.notes


def test_other_and_damaged_files_give_one_line(open_batch, tmp_path, capfd):
    torch.save(network().state_dict(), tmp_path / "checkpoint.pt2")
    (tmp_path / "cut.pt2").write_bytes(open_batch.read_bytes()[:2000])
    with zipfile.ZipFile(open_batch) as whole:
        for lost in ("weight_0", "archive_version", "model.json"):
            with zipfile.ZipFile(tmp_path / f"{lost}.pt2", "w") as damaged:
                for name in whole.namelist():
                    damaged.writestr(name, b"{" if name.endswith(lost) else whole.read(name))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"^[^\n]*export the model again[^\n]*$"):
            import_file(path, "2x3x8x8")
    assert capfd.readouterr().err == ""
