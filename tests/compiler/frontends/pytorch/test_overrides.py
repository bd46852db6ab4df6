"""Ops outside the table go to the host, unless the user gives them a cost."""

import pytest
import torch
from torch import nn

import dse
import dse.npu
from compiler.frontends.pytorch import capture_call
from compiler.workload import Kind, Work


@torch.library.custom_op("dse_tests::gram", mutates_args=())
def gram(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy() @ x.numpy().T + 1)


class Gram(nn.Module):
    def forward(self, x):
        return gram(x)


MODEL = nn.Sequential(nn.ReLU(), Gram(), nn.Tanh())
X = torch.rand(3, 5)
EXPECTED = (X @ X.T + 1).tanh()


@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_an_unknown_op_computes_and_is_named(device):
    output, workload = capture_call(MODEL, X.to(device))
    torch.testing.assert_close(output.cpu(), EXPECTED)
    assert workload.host_ops == ["dse_tests::gram in 1"]


def test_a_strict_session_refuses_it():
    with pytest.raises(dse.InputError, match="dse_tests::gram in 1"), dse.session(strict=True):
        MODEL(X.to("npu"))


@pytest.mark.parametrize("op", [gram, "dse_tests::gram", torch.ops.dse_tests.gram, torch.ops.dse_tests.gram.default])
def test_a_registered_cost_holds_until_it_is_removed(op):
    with dse.register_op(op, simple=5, special=1):
        costed = dse.capture(MODEL, X).ops[1]
    assert (costed.kind, costed.work) == (Kind.VECTOR, Work(45, 9))
    assert dse.capture(MODEL, X).host_ops


def test_an_op_costed_like_a_function_keeps_its_own_numbers():
    with dse.register_op(gram, like=lambda x: x @ x.T):
        output, workload = capture_call(MODEL, X)
    torch.testing.assert_close(output, EXPECTED)
    assert (workload.macs, workload.host_ops) == (45, [])
    with dse.register_op(gram, like=lambda x: x + 1), pytest.raises(dse.InputError, match="shapes"):
        dse.capture(MODEL, X)


@pytest.mark.parametrize(
    ("op", "label"),
    [("relu", "relu in 1"), (torch.relu, "relu in 1"), ("aten::linear", "linear in 0"), ("softmax", "softmax in 2")],
)
@pytest.mark.parametrize("device", ["cpu", "npu"])
def test_any_op_can_be_forced_to_the_host(op, label, device):
    model = nn.Sequential(nn.Linear(5, 2), nn.ReLU(inplace=True), nn.Softmax(-1))
    expected = model(X)
    with dse.force_host(op):
        output, workload = capture_call(model.to(device), X.to(device))
    assert workload.host_ops == [label]
    torch.testing.assert_close(output.cpu(), expected)


def test_wrong_registrations_are_refused():
    with pytest.raises(dse.InputError, match="did you mean 'gelu'"):
        dse.force_host("geluu")
    with pytest.raises(dse.InputError, match="is a view"):
        dse.force_host("transpose")
    with pytest.raises(dse.InputError, match="whole numbers"):
        dse.register_op(gram, simple=-1)
    with pytest.raises(dse.InputError, match="either"):
        dse.register_op(gram, simple=1, like=torch.relu)


@pytest.mark.parametrize("name", ["aten.relu", "aten.relu.default", "torch.ops.aten.relu", "aten::relu.out"])
def test_an_op_may_be_named_as_pytorch_prints_it(name):
    with dse.force_host(name):
        assert dse.capture(torch.relu, X).host_ops == ["relu"]


@torch.library.custom_op("dse_tests::rank", mutates_args=())
def rank(x: torch.Tensor) -> int:
    return int(torch.linalg.matrix_rank(x))


def test_an_op_that_gives_python_a_number_is_not_free():
    assert dse.capture(lambda x: x * rank(x), X).host_ops == ["dse_tests::rank"]
    with dse.register_op(rank, simple=2):
        assert dse.capture(rank, X).ops[0].work == Work(30)
    workload = dse.capture(torch.equal, X, X + 1)
    assert [(op.name, op.work) for op in workload.ops] == [("equal", Work(15))]
    assert dse.simulate(workload, "edge").latency_s > 0
