"""What is tiled, what is refused, and what must not raise a false alarm."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from compiler.executor import check_size, verify
from compiler.frontends.pytorch import capture, record
from simulator.errors import InputError
from simulator.hardware import Hardware

SMALL = Hardware(array_rows=8, array_cols=8, sram_kib=4, cores=2)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def verified(model, *inputs, hardware=SMALL):
    verification = verify(record(model, *inputs), hardware)
    assert verification.matches, verification
    return verification


def test_layers_are_named_by_how_they_ran():
    verification = verified(lambda x: (x @ x).sort().values.softmax(1), torch.randn(20, 20))
    assert verification.tiled_layers == ("mm", "softmax")
    assert verification.reference_layers == ("sort",)
    assert str(verification).endswith("layers: 2 through their tiles, 1 by the reference op")


def test_a_row_that_does_not_fit_uses_the_reference_op():
    assert verified(lambda x: x.softmax(1), torch.randn(2, 20_000)).reference_layers == ("softmax",)


def test_a_training_step():
    model = nn.Sequential(nn.Conv2d(3, 6, 3, 2), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
    model.extend([nn.LayerNorm(96), nn.Dropout(), nn.Linear(96, 5)])
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)

    def step(images, labels):
        functional.cross_entropy(model(images), labels).backward()
        optimizer.step()

    assert verified(step, torch.randn(4, 3, 17, 17), torch.tensor([0, 3, 1, 4])).reference_layers


def test_a_cache_that_grows_in_place():
    def decode(x, keys):
        keys = torch.cat([keys, x * 2], 2)
        return functional.scaled_dot_product_attention(x, keys, keys), keys

    verified(decode, torch.randn(1, 2, 1, 8), torch.randn(1, 2, 50, 8))


def test_a_host_op():
    recording = record(lambda x: torch.linalg.inv(x @ x.T + 20 * torch.eye(20)) @ x, torch.randn(20, 20))
    assert recording.workload.host_ops
    assert verify(recording, SMALL).matches


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_a_model_in_another_precision(dtype):
    model = nn.Sequential(nn.Linear(40, 40), nn.GELU(), nn.LayerNorm(40), nn.Linear(40, 8)).to(dtype)
    verified(model.requires_grad_(False), torch.randn(30, 40, dtype=dtype))


def test_near_ties_in_a_sort_are_no_fault():
    x, weights = 1 + 1e-7 * torch.randn(200, 50), torch.rand(50, 1)
    verified(lambda x, table: table[(x @ weights).flatten().argsort()], x, torch.randn(200, 3))


def test_a_result_that_cancels_to_rounding_is_no_fault():
    verified(lambda x, y: (x @ y).softmax(1).sum(1) - 1, torch.randn(30, 40), torch.randn(40, 30))


def test_rounding_that_a_chaotic_model_magnifies_is_removed_and_reported():
    weights = torch.randn(32, 32)

    def chaotic(x):
        for _ in range(40):
            x = (x @ weights * 0.5).sin()
        return x

    verification = verified(chaotic, torch.randn(8, 32))
    assert verification.realigned_layers
    assert "rounding drift was removed" in str(verification)


def test_an_sram_larger_than_this_computers_memory():
    verified(lambda x: (x @ x).relu() @ x, torch.randn(20, 20), hardware=Hardware(sram_kib=1 << 30))


def test_a_model_with_no_ops():
    assert verified(lambda x: x.T, torch.randn(2, 3)).tiled_layers == ()


def test_complex_numbers_are_refused():
    with pytest.raises(InputError, match="complex numbers"):
        verify(record(lambda x: torch.fft.fft(x).abs(), torch.randn(8)), SMALL)


@pytest.mark.parametrize(
    ("side", "hardware", "cause"),
    [(16_384, Hardware(), "MACs"), (4096, Hardware(array_rows=2, array_cols=2, sram_kib=1), "tiles")],
)
def test_a_model_too_large_is_refused_from_its_shapes(side, hardware, cause):
    x = torch.empty(side, side, device="meta")
    with pytest.raises(InputError, match=f"^too large to verify: it has [0-9,]+ {cause} .*; use a smaller input.*$"):
        check_size(capture(torch.mm, x, x), hardware)
