"""Each optimization moves the bytes that it should, counted by hand, and its switch takes it away."""

import pytest
import torch
from torch import nn
from torch.nn import functional

import dse
from compiler.compilation import compile_workload
from compiler.loop_nest.mapping import SPILLING
from tests.random_cases import gemm

ROOMY = dse.Hardware().replace(sram_kib=16384)


def run(model, *shapes, hardware=ROOMY, **keys):
    if isinstance(model, nn.Module):
        model.eval()
    return dse.simulate(dse.capture(model, *(torch.rand(shape) for shape in shapes)), hardware.replace(**keys))


def ops_of(report):
    return report.layers["ops"].to_pylist()


def conv(inputs, outputs, window=1, **options):
    return nn.Conv2d(inputs, outputs, window, padding=window // 2, bias=False, **options)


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


def test_activations_stay_in_sram_where_they_fit():
    model, shape = nn.Sequential(conv(8, 64), conv(64, 8)), (1, 8, 32, 32)
    least, middle = 2 * 8 * 1024 + 2 * 512, 64 * 1024
    assert run(model, shape).dram_bytes == least
    assert run(model, shape, keep_activations=False).dram_bytes == least + 2 * middle
    assert run(model, shape, sram_kib=48).dram_bytes == least + 2 * middle


def test_weights_are_prefetched_while_the_layer_before_computes():
    model = nn.Sequential(conv(64, 64, 3), nn.Flatten(), nn.Linear(64 * 24 * 24, 8, bias=False))
    on, off = (
        run(model, (1, 64, 24, 24), prefetch_weights=switch, array_cols=8, weight_rows_per_cycle=32, dram_gb_s=8)
        for switch in (True, False)
    )
    assert on.layers["dram_bytes"].to_pylist()[1] == 8
    assert off.layers["dram_bytes"].to_pylist()[1] == 64 * 24 * 24 * 8 + 8
    assert on.cycles < 0.8 * off.cycles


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


def test_convolution_reads_halos_and_not_an_expanded_matrix():
    model, shape, image, weights = conv(32, 32, 3), (1, 32, 40, 40), 32 * 1600, 9 * 1024
    assert 2 * image + weights <= run(model, shape).dram_bytes < 2.5 * image + weights
    assert run(model, shape, halo_reads=False).dram_bytes == 9 * image + image + weights


@pytest.mark.parametrize(
    ("lanes", "allowed", "unit"), [(256, True, "vector"), (4, True, "array"), (256, False, "array")]
)
def test_depthwise_layers_take_the_faster_unit(lanes, allowed, unit):
    report = run(
        conv(64, 64, 3, groups=64), (1, 64, 56, 56), vector_lanes=lanes, vector_depthwise=allowed, dram_gb_s=500
    )
    assert report.layers["mapping"][0].as_py().startswith(unit)


def test_a_thin_first_layer_packs_its_taps():
    # 27 products a position fit one fold of 32 rows; apart, each of the nine taps takes one.
    packed, apart = (run(conv(3, 32, 3), (1, 3, 64, 64), pack_thin_layers=switch) for switch in (True, False))
    assert packed.layers["array_cycles"].to_pylist() == [4096]
    assert apart.layers["array_cycles"].to_pylist() == [9 * 4096]


def test_without_double_buffering_loading_and_computing_take_turns():
    on, off = (
        dse.simulate(gemm(512, 512, 512), dse.Hardware().replace(sram_kib=64, double_buffer=s)) for s in (True, False)
    )
    (busy,) = off.layer_rows
    assert off.cycles >= busy["array_cycles"] + busy["dram_cycles"]
    assert on.cycles < 0.8 * off.cycles


def test_without_streaming_the_operands_arrive_before_the_array_starts():
    hardware = ROOMY.replace(dram_efficiency=1)
    streamed, staged = (dse.simulate(gemm(512, 512, 512), hardware.replace(stream_operands=s)) for s in (True, False))
    computing, loading = 512**3 / 1024, 2 * 512**2 / 16
    assert streamed.cycles == pytest.approx(computing, rel=0.05)
    assert staged.cycles == pytest.approx(computing + loading, rel=0.02)


def test_a_small_accumulator_without_reuse_reloads_both_operands():
    hardware = ROOMY.replace(accumulator_kib=16, reuse_tiles=False, dram_gb_s=1)
    # 4,096 sums make a tile of 64 by 64, so each operand is read eight times.
    assert dse.simulate(gemm(512, 512, 512), hardware).dram_bytes == (8 + 8 + 1) * 512**2


def test_spilled_sums_cross_dram_at_32_bits():
    hardware = dse.Hardware().replace(array_size=16, sram_kib=48, accumulator_kib=1, dram_gb_s=1)
    compilation = compile_workload(gemm(4096, 4096, 16), hardware)
    (mapping,), (row,) = compilation.mappings, compilation.rows
    assert mapping["order"] == SPILLING
    spills = -(-4096 // mapping["tile"][-1]) - 1
    assert row["dram_bytes"] == 4096 * 4096 + 2 * 4096 * 16 + spills * 2 * 4 * 4096 * 16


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
