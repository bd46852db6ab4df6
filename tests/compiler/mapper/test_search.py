"""Each choice of the mapper moves the bytes that it should, counted by hand."""

import pytest

import dse
from compiler.compilation import compile_workload
from compiler.loop_nest.mapping import SPILLING
from tests.compiler.small_models import ROOMY, conv, run
from tests.random_cases import gemm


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
