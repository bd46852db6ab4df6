"""Whole requests, against whole captures, every step, and hand calculations."""

import json
import pickle
import random
import subprocess
import sys
from statistics import fmean

import pytest

import dse
from compiler.partition.split import Split
from dse.cli import main
from dse.generation.interpolation import weights_of
from dse.generation.loading import load_generating_model
from dse.generation.model import GeneratingModel
from dse.generation.replica import PARTS, Replica
from dse.generation.table import FIGURES, step_table
from dse.generation.template import NotPolynomial, Sizes, fit
from dse.zoo import load_workload
from simulator.errors import InfeasibleError, InputError
from simulator.hardware import Hardware

SERVER = Hardware.load("server")
LLAMA_70B_PARAMETERS, MIXTRAL_PARAMETERS = 70_553_706_496, 46_702_792_704  # As their publishers count them.


def request(model, hardware, prompt=100, output=10, batch=1):
    return dse.simulate_generation(model, hardware, prompt_tokens=prompt, output_tokens=output, batch=batch)


@pytest.mark.parametrize(("past", "chips"), [(30, 1), (200, 1), (200, 2)])
def test_a_step_of_counted_blocks_is_that_of_the_whole_capture(windowed, windowed_name, past, chips):
    hardware = Hardware(chips=chips, tensor_parallel=chips)
    whole = dse.simulate(load_workload(f"{windowed_name}:decode", f"3x{past + 1}"), hardware)
    ours = request(windowed, hardware, past, 2, 3)
    assert len(windowed.blocks) == 2
    assert ours.tpot_s == pytest.approx(whole.latency_s, rel=0.01)


def test_only_the_last_positions_logits_are_computed(windowed):
    block = 2 * 256 * 256 + 2 * 256 * 64 + 3 * 256 * 512
    macs = 3 * (5 * 40 * (block + 2 * 256 * 40) + 256 * 1000)
    assert request(windowed, Hardware(), 40, 1, 3).activity["macs"] == macs


def test_a_request_is_the_sum_of_its_steps(windowed):
    hardware = Hardware(dram_gb_s=200)
    replica, report = Replica(windowed, hardware, Split()), request(windowed, hardware, 10, 60, 16)
    steps_s = [replica.step(16, 1, past).time_s for past in range(10, 69)]
    assert steps_s[-1] > 1.1 * steps_s[0]
    assert report.latency_s == pytest.approx(replica.step(16, 10, 0).time_s + sum(steps_s), rel=0.01)
    assert sum(report.token_parts_s.values()) == pytest.approx(report.tpot_s)
    assert report.tokens_per_s == pytest.approx(16 * 60 / report.latency_s)


@pytest.mark.parametrize("tile", [1, 32, 256])
def test_interpolation_follows_stairs(tile):
    def time_at(length):
        return 100 + -(-length // tile) * tile

    for first, last in [(5, 5), (1, 40), (100, 700), (128, 4096), (250, 270)]:
        weights = weights_of(first, last, time_at)
        total = sum(time_at(length) * weight for length, weight in weights.items())
        assert total == pytest.approx(sum(map(time_at, range(first, last + 1))), rel=0.01)


def test_interpolated_requests_are_within_a_percent_of_every_step_on_seeded_designs():
    model, pick = load_generating_model("llama3_70b"), random.Random(0).choice
    for _ in range(12):
        keys = {"chips": 16, "tensor_parallel": 16, "dram_gib": None, "sram_kib": pick([2048, 131_072])}
        hardware = Hardware.load(pick(["tpuv5e", "tpuv6e", "server"])).replace(**keys)
        prompt, output, batch = pick([(2048, 40, 32), (300, 40, 64), (30, 30, 1)])
        replica = Replica(model, hardware, Split(tensor=16))
        every_s = [replica.step(batch, 1, past).time_s for past in range(prompt, prompt + output - 1)]
        assert request(model, hardware, prompt, output, batch).tpot_s == pytest.approx(fmean(every_s), rel=0.01)


def test_the_cache_grows_to_its_windows(windowed):
    cache_bytes = request(windowed, Hardware(kv_dtype="float16"), 100, 21, 3).footprint_by_use_bytes["cache"]
    assert cache_bytes == pytest.approx(3 * (3 * 48 + 2 * 120) * 2 * 64 * 2, abs=1)


def test_seventy_billion_parameters_on_sixteen_chips():
    report = request("llama3_70b", SERVER.replace(chips=16), 1000, 25, 4)
    repeated = 80 * 2 * 8192 * 1024 + 15 * 161 * 8192  # Each key head twice, and the norms on every chip.
    assert report.split == Split(tensor=16)
    assert report.footprint_by_use_bytes["weights"] == pytest.approx(
        2 * (LLAMA_70B_PARAMETERS + repeated) / 16, rel=1e-4
    )
    assert report.footprint_by_use_bytes["cache"] == 4 * 1024 * 80 * 2 * 128 * 2


def test_stages_take_turns_and_a_slow_host_is_waited_for():
    one, four = SERVER.replace(dram_gib=200), SERVER.replace(chips=4, pipeline_parallel=4)
    whole, staged = request("llama3_70b", one, batch=1), request("llama3_70b", four, batch=4)
    assert staged.tpot_s == pytest.approx(whole.tpot_s, rel=0.05)
    assert staged.ttft_s == pytest.approx(whole.ttft_s * 7 / 4, rel=0.05)
    assert staged.footprint_bytes == pytest.approx(whole.footprint_bytes / 4, rel=0.05)
    slow = request("llama3_70b", one.replace(host_step_ns=1e9))
    assert (slow.tpot_s, slow.token_parts_s["waiting"]) == pytest.approx((1, 1 - whole.tpot_s))


def test_a_static_cache_is_read_whole_at_every_step(windowed):
    static = request(windowed, Hardware(static_cache=True), 10, 100)
    assert static.tpot_s == request(windowed, Hardware(), 108, 2).tpot_s


@pytest.mark.parametrize(("batch", "experts"), [(1, 2), (2, 3.5), (64, 8)])
def test_a_step_reads_the_experts_that_it_expects(batch, experts):
    report = request("mixtral_8x7b", SERVER.replace(dram_gib=200), 1, 1, batch)
    unread = 32 * (8 - experts) * 3 * 4096 * 14336 + 32_000 * 4096
    assert report.activity["dram_bytes"] == pytest.approx(2 * (MIXTRAL_PARAMETERS - unread), rel=0.01)
    assert report.footprint_by_use_bytes["weights"] == pytest.approx(2 * MIXTRAL_PARAMETERS, rel=1e-4)


def test_expert_parallelism_deals_out_the_experts_and_the_sequences():
    report = request("mixtral_8x7b", SERVER.replace(chips=4, expert_parallel=4), 100, 29, 8)
    in_experts = 32 * 8 * 3 * 4096 * 14336
    assert report.footprint_by_use_bytes["weights"] == pytest.approx(
        2 * (MIXTRAL_PARAMETERS - in_experts * 3 / 4), rel=1e-4
    )
    assert report.footprint_by_use_bytes["cache"] == 2 * 128 * 32 * 2 * 1024 * 2
    assert report.token_parts_s["links"] > 64 * 2e-6  # Two all-to-alls in a layer, of two hops each.


@pytest.mark.parametrize("batch", [3, 4, 9])
def test_the_work_of_a_step_is_the_same_however_its_experts_are_dealt_out(batch):
    model, hardware = load_generating_model("mixtral_8x7b", layers=2), SERVER.replace(dram_gib=None)
    alone, dealt = (request(model, hardware.replace(chips=ways, expert_parallel=ways), 1, 2, batch) for ways in (1, 4))
    assert dealt.activity["macs"] == pytest.approx(alone.activity["macs"])


def test_every_block_of_a_shard_pays_for_the_weights_of_its_first_layer():
    hardware = SERVER.replace(chips=2, tensor_parallel=2, dram_gb_s=2.0, dram_gib=None)
    report, block_weights = request("gpt2", hardware, 1, 2), 12 * 768**2
    size_bytes = 2 * (12 * block_weights + 50_257 * 768)  # In bfloat16, with the head.
    assert report.activity["dram_bytes"] / 2 == pytest.approx(size_bytes, rel=0.01)
    assert report.tpot_s == pytest.approx(size_bytes / (2 * 2e9 * hardware.dram_efficiency), rel=0.02)


def test_a_request_that_cannot_fit_says_what_would():
    small = SERVER.replace(chips=2, dram_gib=40)
    (misfit,) = request("llama3_70b", small).misfits
    assert "which has 40 GiB" in misfit
    assert misfit.endswith("or chips=4 tensor_parallel=4 pipeline_parallel=1")
    assert "or chips=3 " in request("llama3_70b", SERVER).misfits[0]  # 131 GiB, and 64 on each chip.
    (misfit,) = request("llama3_70b", small.replace(chips=4, tensor_parallel=4), 4000, 96, 64).misfits
    batch = int(misfit.partition("batch=")[2].partition(",")[0])
    assert [
        request("llama3_70b", small.replace(chips=4, tensor_parallel=4), 4000, 96, size).fits
        for size in (batch, batch + 1)
    ] == [True, False]


@pytest.mark.parametrize(
    ("model", "arguments", "keys", "error", "message"),
    [
        ("resnet18", (1, 1), {}, InputError, "takes no prompt"),
        ("llama3_70b:decode", (1, 1), {}, InputError, "both phases"),
        ("llama3_70b", (0, 1), {}, InputError, "prompt_tokens must be a whole number"),
        ("llama3_70b", (1, 2.5), {}, InputError, "output_tokens must be a whole number"),
        ("llama3_70b", (1, 1), {"chips": 128, "pipeline_parallel": 128}, InfeasibleError, "80 layers.*=64"),
        ("mixtral_8x7b", (1, 1), {"chips": 16, "expert_parallel": 16}, InfeasibleError, "8 experts.*=8"),
        ("llama3_70b", (1, 1), {"dram_type": "flash"}, InfeasibleError, "flash"),
    ],
)
def test_refusals(model, arguments, keys, error, message):
    with pytest.raises(error, match=message):
        request(model, Hardware(**keys), *arguments)


def test_an_op_that_is_no_polynomial_is_found(windowed):
    terms, samples = [Sizes(0, 0, 0), Sizes(0, 0, 1)], []
    for past in (1, 2, 3):
        samples.append((Sizes(1, 1, past), windowed.decode.at(Sizes(1, 1, 2**past))))
    with pytest.raises(NotPolynomial, match="cat in"):
        fit(terms, samples)


def test_a_model_is_stored_and_sent_and_needs_no_torch(windowed, tmp_path):
    windowed.save(path := tmp_path / "model.json")
    assert GeneratingModel.load(path) == pickle.loads(pickle.dumps(windowed)) == windowed
    code = (
        "import sys, dse; from dse.generation.model import GeneratingModel as G;"
        f"report = dse.simulate_generation(G.load({str(path)!r}), prompt_tokens=9, output_tokens=3);"
        "print(report.latency_s, 'torch' in sys.modules)"
    )
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert printed.split() == [repr(request(windowed, "edge", 9, 3).latency_s), "False"]
    text = path.read_text()
    for changed, message in [
        (text.replace("256", "257"), "damaged"),
        (text.replace('model":1', 'model":2'), "upgrade"),
    ]:
        path.write_text(changed)
        with pytest.raises(InputError, match=message):
            GeneratingModel.load(path)


def test_the_table_follows_the_steps():
    replica = Replica(load_generating_model("llama3_70b"), SERVER.replace(chips=8), Split(tensor=8))
    table = step_table(replica, 256, 16, 512)
    assert table.cost([], 4, 128)[0] == pytest.approx(replica.step(4, 1, 128).time_s)
    assert table.cost([], 11, 300)[0] == pytest.approx(replica.step(11, 1, 300).time_s, rel=0.03)
    assert table.cost([(200, 300)])[0] == pytest.approx(replica.step(1, 200, 300).time_s, rel=0.05)
    mixed, alone = table.cost([(200, 300)], 11, 300), table.cost([(200, 300)])
    assert alone[0] < mixed[0] < 1.15 * alone[0]  # The weights are read once.
    assert sum(mixed[FIGURES.index(part)] for part in PARTS) == pytest.approx(mixed[0])


def test_the_commands(windowed_name, windowed, tmp_path, capsys):
    flags = [windowed_name, "--prompt-tokens", "1000", "--output-tokens", "5", "--batch", "2", "--set", "chips=2"]
    expected = request(windowed, Hardware(chips=2), 1000, 5, 2)
    assert main(["simulate", *flags, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["latency_s"] == expected.latency_s
    assert main(["simulate", *flags]) == 0
    assert "tokens a second" in capsys.readouterr().out
    assert main(["simulate", *flags[:3]]) == 2
    assert "--output-tokens" in capsys.readouterr().err

    tpot_ms = request(windowed, Hardware(chips=2, tensor_parallel=2), 64, 2, 2).tpot_s * 1e3
    (path := tmp_path / "rows.csv").write_text(
        f"model,chips,batch,context_tokens,tpot_ms\n{windowed_name},2.0,2,64,{2 * tpot_ms}"
    )
    assert main(["validate", str(path), "--hardware", "edge", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["edge"]["mean_error"] == pytest.approx(0.5)
    path.write_text("model,prompt_tokens,output_tokens,latency_s\nllama3_9b,1,1,1")
    assert main(["validate", str(path), "--hardware", "edge"]) == 2
    assert "rows.csv" in capsys.readouterr().err
