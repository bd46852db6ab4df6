"""A softmax takes in x * c and x / c for nothing, and no other product or quotient."""

import numpy as np
import pytest
import torch

import dse
from compiler.fusion.attention import work_on_scores
from compiler.workload import Work
from tests.compiler.frontends.onnx.models import reader

FREE, PRODUCTS, DIVISIONS = Work(), Work(simple=32), Work(special=32)  # Of 4 x 8 scores.
EIGHT = torch.tensor(8.0)
CAPTURED = {
    "x * c": (lambda x: x * 8, FREE),
    "c * x": (lambda x: EIGHT * x, FREE),
    "x / c": (lambda x: x / 8, FREE),
    "x /= tensor": (lambda x: x.div_(EIGHT), FREE),
    "x * x": (lambda x: x * x, PRODUCTS),
    "x * row": (lambda x: x * x[0], PRODUCTS),
    "c / x": (lambda x: torch.div(8, x), DIVISIONS),
    "tensor / x": (lambda x: EIGHT / x, DIVISIONS),
    "floor": (lambda x: x.div(8, rounding_mode="floor"), DIVISIONS),
    "trunc": (lambda x: x.div(8, rounding_mode="trunc"), DIVISIONS),
}


@pytest.mark.parametrize("name", CAPTURED)
def test_captured(name):
    function, work = CAPTURED[name]
    (op,) = dse.capture(function, torch.rand(4, 8)).ops
    assert work_on_scores(op) == work


@pytest.mark.parametrize(
    ("dtype", "node", "work"),
    [
        ("float", "Mul(x, c)", FREE),
        ("float", "Mul(c, x)", FREE),
        ("float", "Div(x, c)", FREE),
        ("float", "Mul(x, x)", PRODUCTS),
        ("float", "Div(c, x)", DIVISIONS),
        ("int32", "Div(x, c)", PRODUCTS),
    ],
)
def test_imported(tmp_path, dtype, node, work):
    eight = np.array(8, np.float32 if dtype == "float" else np.int32)
    (op,) = reader(tmp_path)(f"({dtype}[4,8] x) => (y) {{ y = {node} }}", c=eight).ops
    assert work_on_scores(op) == work
