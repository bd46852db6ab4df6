import json
import subprocess
import sys

import pytest

from compiler import pipeline
from compiler.workload import Buffer, Kind, Op, Role, Workload, dense_view
from dse.experiment import Serving
from dse.serving import Arrivals, serve
from dse.serving.study import tail_latency
from simulator.errors import InputError
from simulator.hardware import Hardware

TWO_CORES = Hardware(cores=2)


def linear_layers(rows, width, layers=3):
    buffers, ops = [Buffer(rows * width, Role.INPUT)], []
    for layer in range(layers):
        x = len(buffers) - 1
        buffers += [Buffer(width * width, Role.WEIGHT), Buffer(rows * width, Role.ACTIVATION, 0, layer == layers - 1)]
        inputs = (dense_view(x, (rows, width)), dense_view(x + 1, (width, width)))
        ops.append(Op("mm", Kind.MATMUL, inputs, (dense_view(x + 2, (rows, width)),)))
    return Workload(tuple(buffers), tuple(ops))


SMALL = linear_layers(64, 256)


def slowdown_of_two_tenants(workload, hardware):
    arrivals = Arrivals.fixed("a", [0]) + Arrivals.fixed("a", [0], queue=1)
    together = serve({"a": workload}, arrivals, hardware, cores_per_queue=[1, 1])
    return together.duration_s / pipeline.simulate(workload, hardware.replace(cores=1)).latency_s


@pytest.mark.parametrize("policy", ["fifo", "round_robin"])
@pytest.mark.parametrize("hardware", ["edge", "tpuv3", TWO_CORES])
def test_a_request_alone_takes_exactly_the_simulated_latency(hardware, policy):
    report = serve({"a": SMALL}, Arrivals.fixed("a", [0, 0.123456789123]), hardware, policy=policy)
    assert report.requests["latency_s"].to_pylist() == [pipeline.simulate(SMALL, hardware).latency_s] * 2


def test_memory_bound_tenants_take_as_long_as_their_bytes_need():
    hardware, workload = TWO_CORES.replace(dram_gb_s=2), linear_layers(1, 2048)
    alone_s = pipeline.simulate(workload, hardware.replace(cores=1)).latency_s
    both_weights_s = 2 * 3 * 2048**2 / (2e9 * hardware.dram_efficiency)
    assert slowdown_of_two_tenants(workload, hardware) * alone_s == pytest.approx(both_weights_s, rel=0.05)
    assert slowdown_of_two_tenants(workload, hardware) == pytest.approx(2, rel=0.03)


def test_compute_bound_tenants_hardly_slow_each_other():
    assert 1 <= slowdown_of_two_tenants(linear_layers(1024, 1024), TWO_CORES) < 1.01


def test_round_robin_pays_for_activations_that_leave_sram():
    def duration_s(policy):
        return serve({"a": SMALL}, Arrivals.fixed("a", [0, 0]), policy=policy).duration_s

    # Each of two requests has two activations written out and read back.
    assert duration_s("round_robin") - duration_s("fifo") >= 2 * 2 * 2 * 64 * 256 / 16e9


def test_a_model_is_compiled_once_for_each_batch_size_and_partition(monkeypatch):
    compiled, simulate = [], pipeline.simulate

    def counting(workload, hardware):
        compiled.append((workload.ops[0].inputs[0].shape[0], hardware.cores))
        return simulate(workload, hardware)

    monkeypatch.setattr(pipeline, "simulate", counting)
    streams = [Arrivals.fixed("a", [0] * 41, queue=queue) for queue in range(3)]
    models = {"a": lambda size: linear_layers(size, 64)}
    serve(models, sum(streams[1:], streams[0]), Hardware(cores=4), max_batch=4, cores_per_queue=[1, 1, 2])
    assert sorted(compiled) == [(1, 1), (1, 2), (4, 1), (4, 2)]


def test_the_report_sums_up_each_model():
    latency_s = pipeline.simulate(SMALL, TWO_CORES.replace(cores=1)).latency_s
    arrivals = Arrivals.fixed("a", [1] * 101) + Arrivals.fixed("idle", [])
    report = serve({"a": SMALL, "idle": SMALL}, arrivals, TWO_CORES, cores_per_queue=[1])
    busy, idle = json.loads(json.dumps(report.to_dict(), allow_nan=False))["models"]
    percentiles = [busy[f"p{percent}_latency_s"] / latency_s for percent in (50, 95, 99)]
    assert percentiles == pytest.approx([51, 96, 100])
    assert (busy["throughput_per_s"], busy["utilization"]) == pytest.approx((1 / latency_s, 0.5))
    assert (idle["requests"], idle["p99_latency_s"]) == (0, None)
    assert "Served 101 of 101 requests" in str(report)


def test_at_a_light_load_the_tail_is_the_latency_of_one_request():
    result = tail_latency({"a": [SMALL]}, {"a": 1}, TWO_CORES, Serving(), seed=0)
    assert result.p99_latency_s == result.by_model["a"] == pipeline.simulate(SMALL, TWO_CORES).latency_s


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"arrivals": Arrivals.fixed("resnte", [0])}, "did you mean 'resnet'"),
        ({"arrivals": Arrivals.fixed("resnet", [0], queue=1)}, "queue 1 does not exist"),
        ({"arrivals": Arrivals.fixed("resnet", [1.7e9])}, "from the start of the run"),
        ({"arrivals": [0.0]}, "Arrivals.fixed"),
        ({"models": {"resnet": "resnet18"}}, "dse.capture"),
        ({"policy": "round-robin"}, "did you mean 'round_robin'"),
        ({"max_batch": 2}, "no workload for a batch of 2"),
        ({"max_batch": 0}, "max_batch"),
        ({"max_wait_s": -1}, "max_wait_s"),
        ({"cores_per_queue": [1, 1]}, "adds up to 2"),
    ],
)
def test_bad_input_is_refused(changes, message):
    with pytest.raises(InputError, match=message):
        serve(**{"models": {"resnet": SMALL}, "arrivals": Arrivals.fixed("resnet", [0]), **changes})


def test_workers_need_no_torch():
    script = "import sys, dse.serving.study as study; study.warm_up(); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("policy", ["fifo", "round_robin"])
def test_the_cost_of_starting_a_model_is_paid_once_a_batch(policy):
    models, arrivals = {"a": [SMALL, linear_layers(128, 256)]}, Arrivals.fixed("a", [0] * 6)
    free, costly = (
        serve(models, arrivals, Hardware(start_ns=start_ns), policy=policy, max_batch=2).duration_s
        for start_ns in (0, 1e6)
    )
    assert costly - free == pytest.approx(3 * 1e-3)


@pytest.mark.parametrize(("requests_per_s", "excess"), [(1 / 3600, 1e-3), (1e-12, 0.2)])
def test_requests_too_rare_to_meet_have_the_p99_of_one_alone(requests_per_s, excess):
    """At the second rate the run holds no request, so the figure is theory's upper bound."""
    tail = tail_latency({"a": SMALL}, {"a": requests_per_s}, TWO_CORES, Serving(), 0)
    assert tail.p99_latency_s == pytest.approx(pipeline.simulate(SMALL, TWO_CORES).latency_s, rel=excess)
