"""A session holds all that ran on the npu device, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import dse
import dse.npu
from benchmarks.device_matrix import check_model
from compiler.frontends.pytorch import capture_call
from dse.zoo import load_workload

MACS = 4 * 6 * 6 * 27 + 144 * 5


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.Flatten())
        self.head = nn.Linear(144, 5)
        self.eval()

    def forward(self, x):
        y = self.body(x)
        torch._dynamo.graph_break()
        return self.head(y) + torch.linspace(0, 1, 5).to(y.device)


@pytest.fixture
def x():
    return torch.rand(1, 3, 8, 8)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("prepare", [lambda model: model, torch.compile, torch.compile(backend="npu", dynamic=False)])
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_session_gives_the_report_of_a_capture(x, prepare, mode):
    model = Network()
    captured, expected = dse.capture(model, x), model(x)
    with dse.session("tpuv3") as run, mode():
        output = prepare(model.to("npu"))(x.to("npu"))
    torch.testing.assert_close(output.cpu(), expected)
    assert run.workload == captured
    assert (run.report.macs, run.report.cycles) == (MACS, dse.simulate(captured, "tpuv3").cycles)


def test_the_npu_backend_takes_a_cpu_model_too(x):
    model = Network()
    with dse.session() as run:
        torch.compile(model, backend="npu")(x)
    assert run.workload == dse.capture(model, x)


def test_exported_modules(x):
    model = Network().body
    expected = model(x)
    assert dse.capture(torch.export.export(model, (x,)), x).macs == MACS - 720
    with dse.session() as run:
        program = torch.export.export(model, (x,))  # Tracing is not running.
        for module in (program.module(), program.run_decompositions().module()):
            torch.testing.assert_close(module.to("npu")(x.to("npu")).cpu(), expected)
    assert (run.workload.macs, run.workload.host_ops) == (2 * (MACS - 720), [])


def test_calls_add_up_across_threads_and_nested_recordings(x):
    model, x = Network().to("npu"), x.to("npu")
    with dse.session() as outer:
        model(x)
        with dse.session() as inner:
            model(x)
        _, one_call = capture_call(model, x)
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(model, [x, x]))
    assert (outer.workload.macs, inner.workload.macs, one_call.macs) == (5 * MACS, MACS, MACS)


def test_making_the_model_and_its_input_is_not_counted(x):
    with dse.session() as run:
        with torch.device("npu"):
            layer = nn.Linear(4, 4)
        layer(torch.randn(2, 4, device="npu") * 2).cpu()
    assert [op.name for op in run.workload.ops] == ["addmm"]


def test_a_constant_given_by_keyword_is_an_input_too(x):
    model = Network().to("npu")
    with dse.session() as run:
        model(x.to("npu"))
        model(x=torch.ones(1, 3, 8, 8, device="npu"))
    assert run.workload.macs == 2 * MACS


def test_plain_tensors_are_inputs():
    a = torch.rand(4, 4).to("npu")
    with dse.session() as run:
        kept = a @ a
        (kept * 2 + 1).sum().item()
    outputs = [op.name for op in run.workload.ops if run.workload.buffers[op.outputs[0].buffer].is_output]
    assert outputs == ["mm", "sum"]


def test_a_trip_through_the_cpu_does_not_hide_what_follows():
    class Detour(nn.Linear):
        def forward(self, x):
            return super().forward(x.exp().cpu().sort()[0].to(x.device))

    with dse.session() as run:
        Detour(4, 4).to("npu")(torch.rand(1, 4).to("npu"))
    assert [op.name for op in run.workload.ops] == ["exp", "addmm"]


def test_work_on_the_cpu_is_the_hosts_and_is_mentioned(x):
    with pytest.warns(dse.ModelingWarning, match="nothing ran on the npu"), dse.session() as run:
        Network()(x)
    assert run.workload.ops == ()
    assert "ran on CPU tensors" in run.workload.notes[0]


def test_a_saved_session_is_a_model(x, tmp_path):
    with dse.session() as run:
        Network().to("npu")(x.to("npu"))
        with pytest.raises(dse.InputError, match="has ended"):
            run.report  # noqa: B018
    run.workload.save(tmp_path / "run.arrow")
    assert load_workload(str(tmp_path / "run.arrow")) == run.workload


def test_an_unknown_preset_is_refused_before_anything_runs():
    with pytest.raises(dse.InputError, match="tpuv3"):
        dse.session("tpu3")


@pytest.mark.parametrize(
    ("name", "shape", "macs", "modes"),
    [
        ("resnet18", "1x3x224x224", 1_814_073_344, ("eager", "compile", "script")),
        ("swin_t", "1x3x300x300", 9_287_458_176, ("script",)),
        ("lraspp_mobilenet_v3_large", "1x3x300x300", 694_881_424, ("compile", "script")),
        ("ssdlite320_mobilenet_v3_large", "1x3x320x320", 583_171_904, ("eager", "compile")),
        ("ssdlite320_mobilenet_v3_large", "2x3x320x320", 2 * 583_171_904, ("compile",)),
        ("yolov5s", "1x3x640x640", 8_216_780_800, ("eager", "compile")),
    ],
)
def test_whole_models_equal_the_cpu(name, shape, macs, modes):
    assert check_model(name, shape, modes) == dict.fromkeys(modes, macs)
