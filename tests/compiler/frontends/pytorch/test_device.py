"""The npu device behaves as a device should, and gives the CPU's numbers."""

import copy
import io
import pickle
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import dse
import dse.npu
from compiler.frontends.pytorch import private


def on_cpu(value):
    return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, value)


def small_network():
    torch.manual_seed(0)
    layers = [nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2), nn.Flatten()]
    return nn.Sequential(*layers, nn.Linear(36, 5))


def writes_through_views(x):
    y = x.clone()
    y.t()[1].mul_(2)
    y.as_strided((2, 2), (1, 2), 3).add_(1)
    y.view(-1)[::5] = 7
    return y


def resizes(x):
    out, grown = x.new_empty(0), x.clone()
    alias = grown.view(-1)
    torch.add(x, 1, out=out)
    grown.resize_(100)[:3] = 9
    return out, alias, torch.cat([x, x], out=x.new_empty(0)), torch.nonzero(x > 0.5)


BEHAVIOURS = {
    "views": writes_through_views,
    "resizing": resizes,
    "reinterpreted": lambda x: torch._C._dynamo.guards._reinterpret_tensor(x + 1, (3, 4), (1, 3), 2) * 2,
    "other dtype": lambda x: x.view(torch.int32) >> 3,
    "unfold": lambda x: x.unfold(1, 2, 1).sum(-1),
    "scalars": lambda x: (x.sum().item(), x.tolist(), bool(x[0, 0]), int(x.argmax())),
    "cpu scalar and indices": lambda x: (x * torch.tensor(2.0))[torch.tensor([1, 0])],
    "factories": lambda x: torch.arange(4, device=x.device) + torch.tensor([1.0], device=x.device) + x.new_ones(4),
    "random": lambda x: (
        torch.manual_seed(1) and torch.randn_like(x),
        functional.dropout(x),
        torch.randperm(5, device=x.device),
    ),
    "complex": lambda x: torch.view_as_real(torch.fft.fft(x).conj().mT @ torch.fft.fft(x)),
    "non-blocking": lambda x: x.to("cpu", non_blocking=True).to(x.device, torch.float64, non_blocking=True),
    "linear algebra": lambda x: torch.linalg.inv(x + 4 * torch.eye(4, device=x.device)),
    "empty": lambda x: torch.cat([x[:0], x.new_empty(0, 4)]).sum(0),
    "set_": lambda x: (x.new_empty(0).set_(x), x.new_empty(0).set_(x.untyped_storage()), x.clone().set_()),
    "attention": lambda x: functional.scaled_dot_product_attention(*[x[None, None]] * 3, is_causal=True),
    "vmap": lambda x: torch.vmap(torch.dot)(x, x),
}


@pytest.mark.parametrize("in_session", [False, True])
@pytest.mark.parametrize("name", BEHAVIOURS)
def test_gives_what_the_cpu_gives(name, in_session):
    x = torch.rand(4, 4, generator=torch.Generator().manual_seed(0))
    expected = BEHAVIOURS[name](x.clone())
    if in_session:
        with dse.session():
            actual = BEHAVIOURS[name](x.to("npu") * 1)
    else:
        actual = BEHAVIOURS[name](x.to("npu"))
    assert_close(on_cpu(actual), expected)


def test_printing():
    assert repr(torch.tensor([1.5, 2.0]).to("npu")) == "tensor([1.5000, 2.0000], device='npu:0')"
    assert f"{torch.tensor(1.5).to('npu'):.2f}" == "1.50"


def test_channels_last_is_kept():
    model, x = small_network().eval(), torch.rand(2, 3, 8, 8)
    expected = model(x)
    model.to("npu", memory_format=torch.channels_last)
    assert model[0](x.to("npu")).is_contiguous(memory_format=torch.channels_last)
    assert_close(model(x.to("npu")).cpu(), expected)


def test_moving_keeps_tied_weights_and_parameter_objects():
    model = nn.Sequential(nn.Embedding(9, 4), nn.Linear(4, 9))
    weight = model[1].weight = model[0].weight
    for device in ("npu", "cpu"):
        model.to(device)
        assert model[0].weight is model[1].weight is weight
        assert weight.device.type == device


def test_copies_and_saved_state_are_independent():
    model, x = small_network().eval().to("npu"), torch.rand(1, 3, 8, 8).to("npu")
    expected, file = model(x).cpu(), io.BytesIO()
    torch.save(model.state_dict(), file)
    twins = [copy.deepcopy(model), pickle.loads(pickle.dumps(model))]
    nn.init.zeros_(model[0].weight)
    for twin in twins:
        assert twin[0].weight.device.type == "npu"
        assert_close(twin(x).cpu(), expected)
    for location in (None, "cpu", "npu"):
        state = torch.load(io.BytesIO(file.getvalue()), map_location=location)
        assert state["0.weight"].device.type == (location or "npu")
        model.load_state_dict(state)
        assert_close(model(x).cpu(), expected)


def test_a_padded_batch_under_autocast():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    x, padding = torch.rand(1, 3, 8), torch.tensor([[False, False, True]])
    expected = model(x, src_key_padding_mask=padding)
    model.to("npu")
    for context in (torch.no_grad(), torch.autocast("npu")):
        with context:
            assert_close(model(x.to("npu"), src_key_padding_mask=padding.to("npu")).cpu(), expected)


def test_a_model_left_on_the_cpu_is_refused():
    with pytest.raises(RuntimeError, match="both cpu and npu"):
        nn.Linear(4, 4)(torch.rand(1, 4).to("npu"))


RECURRENT = {
    "lstm": lambda: nn.LSTM(4, 6, 2, bidirectional=True),
    "lstm with dropout": lambda: nn.LSTM(4, 6, 2, dropout=0.5),
    "gru": lambda: nn.GRU(4, 6, batch_first=True),
    "lstm cell": lambda: nn.Sequential(nn.Flatten(0, 1), nn.LSTMCell(4, 6)),
    "gru cell": lambda: nn.Sequential(nn.Flatten(0, 1), nn.GRUCell(4, 6)),
    "transformer": lambda: nn.TransformerEncoderLayer(4, 2, 8, dropout=0, batch_first=True),
    "rms norm": lambda: nn.RMSNorm(4),
}


@pytest.mark.parametrize("name", RECURRENT)
def test_gradients_of_sequence_models_equal_the_cpus(name):
    torch.manual_seed(0)
    model, x = RECURRENT[name](), torch.rand(3, 5, 4)

    def gradients(device):
        moved = copy.deepcopy(model).to(device)
        torch.manual_seed(1)
        output = private.tree_leaves(moved(x.to(device)))[0]
        output.sin().sum().backward()
        return on_cpu([output, *(weight.grad for weight in moved.parameters())])

    expected = gradients("cpu")
    assert_close(gradients("npu"), expected)
    with dse.session() as run:
        assert_close(gradients("npu"), expected)
    assert run.workload.host_ops == []


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.AdamW, torch.optim.RMSprop])
def test_training_equals_the_cpus(optimizer):
    x, labels = torch.rand(4, 3, 8, 8), torch.tensor([0, 1, 2, 3])

    def train(device):
        model = small_network()
        stepper = optimizer(model.parameters(), lr=0.01)
        model.to(device)
        for _ in range(2):
            stepper.zero_grad()
            functional.cross_entropy(checkpoint(model, x.to(device), use_reentrant=False), labels.to(device)).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            stepper.step()
        return on_cpu(dict(model.state_dict()))

    expected = train("cpu")
    assert_close(train("npu"), expected)
    with dse.session() as run:
        assert_close(train("npu"), expected)
    assert run.workload.host_ops == []


class WithGraphBreak(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = small_network().eval()

    def forward(self, x):
        y = self.network(x)
        return y + torch.arange(5, device=y.device) if y.abs().sum().item() > 0 else y


@pytest.mark.parametrize("options", [{"dynamic": False}, {"backend": "npu"}, {"mode": "reduce-overhead"}])
def test_compiled_outside_a_session(options):
    torch.compiler.reset()
    model, x = WithGraphBreak(), torch.rand(1, 3, 8, 8)
    expected = model(x)
    assert_close(torch.compile(**options)(model.to("npu"))(x.to("npu")).cpu(), expected)


def test_another_torch_is_refused_clearly():
    with pytest.raises(dse.InputError, match=r"torch 2\.9\.0 is installed; run: pip install 'torch==2\.14\.\*'"):
        private.version.check_torch_version("2.9.0")


FRESH_PROCESS = """
import torch

def facts():
    loader = torch.utils.data.DataLoader(torch.arange(4.0), batch_size=2, pin_memory=True)
    torch.manual_seed(0)
    x = torch.rand(3, requires_grad=True)
    with torch.random.fork_rng():
        (x * x).sum().backward()
    defaults = torch.accelerator.current_accelerator(), torch.compiler.get_default_backend()
    wrapped = torch.nn.DataParallel(torch.nn.Linear(3, 1))
    return str([wrapped(x), list(loader), x.grad, *defaults])

before = facts()
compiled = torch.compile(lambda x: x + 1, backend="npu")  # Found through its entry point.
assert facts() == before
import dse
with dse.session() as run:
    compiled(torch.rand(2))
assert [op.name for op in run.workload.ops] == ["add"]
x = torch.ones(2, device="npu", requires_grad=True)
(compiled(x) * 3).sum().backward()
assert x.grad.tolist() == [3, 3]
x.register_hook(lambda gradient: 1 / 0)
try:
    x.sum().backward()
except ZeroDivisionError:
    print("survived")
"""


def test_late_registration_changes_nothing_for_the_cpu_and_survives_a_failing_hook(tmp_path):
    done = subprocess.run([sys.executable, "-c", FRESH_PROCESS], capture_output=True, text=True, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "survived\n"), done.stderr


def test_pytorchs_private_modules_are_used_in_one_package():
    package = Path(private.__file__).parent
    sources = [path for top in ("compiler", "dse") for path in (package.parents[3] / top).rglob("*.py")]
    # An operator's name may start with an underscore too; the dispatcher shows those to every recorder.
    uses = re.compile(r"\btorch(?!\.ops\.)(\.\w+)*(\.| import )_[A-Za-z]")
    assert {path.parent for path in sources if uses.search(path.read_text())} == {package}
