"""Each fusion moves the bytes that it should, counted by hand."""

import pytest
import torch
from torch import nn
from torch.nn import functional

from tests.compiler.small_models import conv, ops_of, run


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = conv(8, 8), nn.BatchNorm2d(8)

    def forward(self, x, skip):
        y = self.norm(self.first(x)) + skip
        return y * torch.sigmoid(y)


def test_batch_norm_residual_and_activation_fuse_into_their_producer():
    shapes, image = [(1, 8, 10, 10)] * 2, 800
    fused = run(Residual(), *shapes, keep_activations=False)
    assert ops_of(fused) == ["convolution+batch_norm+add+sigmoid+mul"]
    assert fused.dram_bytes == 3 * image + 64 + 4 * 8
    apart = run(Residual(), *shapes, keep_activations=False, fuse_elementwise=False)
    assert apart.dram_bytes == (2 + 2 + 3 + 2 + 3) * image + 64 + 4 * 8


def test_an_op_that_reads_its_producer_in_two_orders_does_not_fuse():
    def model(a, b):
        product = a @ b
        return product + product.T

    assert ops_of(run(model, (16, 16), (16, 16))) == ["mm", "add"]


def test_a_result_that_others_read_is_stored_even_when_its_reader_fuses():
    def model(a, b):
        product = a @ b
        return product, product.relu()

    report = run(model, (16, 16), (16, 16))
    assert (ops_of(report), report.dram_bytes) == (["mm+relu"], 4 * 256)


def test_producers_write_straight_into_a_concatenation():
    def model(a, b):
        return torch.cat([a.relu(), b.relu()], 1)

    in_place = run(model, (4, 100), (4, 100), keep_activations=False)
    assert (ops_of(in_place), in_place.dram_bytes) == (["relu", "relu"], 1600)
    assert run(model, (4, 100), (4, 100), keep_activations=False, concat_in_place=False).dram_bytes == 3200


def test_joining_two_inputs_is_not_free():
    assert run(lambda a, b: torch.cat([a, b]), (100,), (100,)).dram_bytes == 400


@pytest.mark.parametrize(
    ("model", "switch"),
    [
        (functional.scaled_dot_product_attention, "tile_attention"),
        (lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v, "fuse_attention"),
    ],
)
def test_attention_scores_never_reach_dram(model, switch):
    shapes, operands, scores = [(1, 2, 512, 16)] * 3, 4 * 2 * 512 * 16, 2 * 512 * 512
    tiled, stored = (run(model, *shapes, sram_kib=256, **{switch: on}) for on in (True, False))
    assert (tiled.layers.num_rows, tiled.dram_bytes, tiled.macs) == (1, operands, 2 * scores * 16)
    assert (stored.layers.num_rows, stored.dram_bytes, stored.macs) == (3, operands + 4 * scores, tiled.macs)


@pytest.mark.parametrize(
    "model",
    [
        lambda q, k, v: (q @ k.mT).softmax(-1) @ v,
        lambda q, k, v: functional.scaled_dot_product_attention(q, k.expand(1, 8, -1, -1), v.expand(1, 8, -1, -1)),
    ],
)
def test_heads_that_share_keys_and_values_read_them_once(model):
    assert run(model, (1, 8, 1, 32), (1, 1, 2048, 32), (1, 1, 2048, 32)).dram_bytes == 2 * 2048 * 32 + 2 * 8 * 32


@pytest.mark.parametrize("sram_kib", [1, 32])
def test_attention_is_left_as_three_kernels_where_that_is_faster(sram_kib):
    shapes, keys = [(1, 1, 256, 1024)] * 3, {"sram_kib": sram_kib, "dtype": "float32"}
    chosen, apart = (
        run(functional.scaled_dot_product_attention, *shapes, tile_attention=on, **keys) for on in (True, False)
    )
    assert (chosen.cycles, chosen.layers.num_rows) == (apart.cycles, 3)


def test_an_input_joined_into_the_result_is_copied():
    report = run(lambda a, b: torch.cat([a, b.relu()], 1), (64, 256), (64, 64))
    assert report.dram_bytes == 2 * 64 * (256 + 64)


def test_finely_interleaved_parts_are_not_written_in_place():
    report = run(lambda a, b: torch.stack([a.relu(), b.relu()], -1), (64, 64), (64, 64))
    assert report.layers.num_rows == 3
    assert report.layers["dram_cycles"][2].as_py() < 1.2 * 2 * 4096 / 16


def test_one_image_of_a_batch_costs_what_a_single_image_does_but_a_few_channels_cost_more():
    layer = conv(3, 8, 3)
    alone = run(layer, (1, 3, 64, 64)).cycles
    assert run(lambda x: layer(x[:1]), (2, 3, 64, 64)).cycles == alone
    assert run(lambda x: layer(x[:, :3]), (2, 6, 64, 64)).cycles > 4 * alone


def test_a_weight_gradient_reads_the_image_and_not_its_windows():
    def gradient(image, output_gradient):
        return torch.nn.grad.conv2d_weight(image, (32, 32, 3, 3), output_gradient, padding=1)

    assert run(gradient, *[(2, 32, 28, 28)] * 2).dram_bytes == pytest.approx(2 * 2 * 32 * 784 + 9 * 1024, rel=0.01)
