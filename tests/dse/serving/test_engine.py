import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dse.serving import Arrivals
from dse.serving.rules import Rules
from dse.serving.timeline import Launch, Timeline
from tests.dse.serving.synthetic import CHIP, in_ms, model, run


def at(name, *times_ms, queue=0):
    return Arrivals.fixed(name, [time / 1e3 for time in times_ms], queue=queue)


def batchable(size):
    return model([8 + 2 * size])


def test_fifo_serves_in_order_of_arrival_whatever_the_order_given():
    report = run({"a": model([4, 6]), "b": model([3])}, at("a", 30, 0) + at("b", 2))
    assert in_ms(report, "start_s") == [30, 0, 10]
    assert in_ms(report, "finish_s") == [40, 10, 13]
    assert in_ms(report, "queueing_s") == [0, 0, 8]


def test_round_robin_takes_turns_kernel_by_kernel():
    report = run({"a": model([2, 2, 2])}, at("a", 0, 0, 0), policy="round_robin")
    assert in_ms(report, "start_s") == [0, 2, 4]
    assert in_ms(report, "finish_s") == [14, 16, 18]


def test_round_robin_lets_a_short_request_past_a_long_one_at_the_end_of_a_kernel():
    models, arrivals = {"long": model([10] * 10), "short": model([1])}, at("long", 0) + at("short", 25)
    assert in_ms(run(models, arrivals), "finish_s") == [100, 101]
    assert in_ms(run(models, arrivals, policy="round_robin"), "finish_s") == [101, 31]


def test_a_switch_writes_out_and_reads_back_what_was_in_sram():
    models = {"a": model([10, 10], carried_bytes=[3000, 0]), "b": model([5, 5], carried_bytes=[1000, 0])}
    report = run(models, at("a", 0) + at("b", 1), policy="round_robin")
    # a 10, a out 3, b 5, b out 1, a in 3, a 10; then b in 1, b 5.
    assert in_ms(report, "finish_s") == [32, 38]


def test_a_switch_contends_for_dram_with_a_tenant_that_starts_during_it():
    models = {"a": model([10, 10], carried_bytes=[4000, 0]), "b": model([5]), "other": model([2], 1)}
    arrivals = at("a", 0) + at("b", 1) + at("other", 11, queue=1)
    # a 10, a out 4 and 2 more for the other's bytes, b 5; then a in 4, a 10.
    assert in_ms(run(models, arrivals, (2, 2), policy="round_robin"), "finish_s") == [35, 21, 15]


def test_round_robin_costs_a_lone_request_nothing():
    report = run({"a": model([10, 10], carried_bytes=9000)}, at("a", 0, 20), policy="round_robin")
    assert in_ms(report, "latency_s") == [20, 20]


def test_a_backlog_is_batched_up_to_the_largest_size():
    report = run({"a": batchable}, at("a", 0, 1, 2, 3, 4), max_batch=3)
    assert report.requests["batch_size"].to_pylist() == [1, 3, 3, 3, 1]
    assert report.requests["batch_id"].to_pylist() == [0, 1, 1, 1, 2]
    assert in_ms(report, "finish_s") == [10, 24, 24, 24, 34]


def test_a_batch_starts_when_it_is_full_or_its_oldest_has_waited():
    report = run({"a": batchable}, at("a", 0, 1, 2, 100, 103, 106), max_batch=3, max_wait_s=0.005)
    assert in_ms(report, "start_s") == [2, 2, 2, 105, 105, 117]


def test_models_are_not_batched_together_and_a_full_batch_passes_one_that_waits():
    report = run({"a": batchable, "b": batchable}, at("a", 0) + at("b", 1, 2), max_batch=2, max_wait_s=0.05)
    assert in_ms(report, "start_s") == [50, 2, 2]


@pytest.mark.parametrize(
    ("shares", "finishes_ms"),
    [
        ([1, 1], [200, 200]),
        ([0.8, 0.8], [160, 160]),
        ([0.5, 0.5], [100, 100]),
        ([0.1, 0.1], [100, 100]),
        ([1, 0.2], [120, 100]),  # The first has 0.8 of DRAM for 100 ms, and then all of it.
        ([1, 1, 0.2], [220, 220, 100]),
        ([1, 0.4, 0.1], [150, 100, 100]),  # 0.4 is above a third, but below half of what 0.1 leaves.
    ],
)
def test_tenants_share_dram(shares, finishes_ms):
    models = {str(queue): model([30, 70], share) for queue, share in enumerate(shares)}
    streams = [at(name, 0, queue=int(name)) for name in models]
    report = run(models, sum(streams[1:], streams[0]), cores_per_queue=(1,) * len(shares))
    assert in_ms(report, "finish_s") == finishes_ms


def test_contention_is_kernel_by_kernel_and_only_while_both_run():
    models = {"a": model([10, 10, 10], [1, 0, 1]), "b": model([10], 1)}
    # b meets the last 2 ms of a's first kernel, at half speed, and is done before a's third.
    report = run(models, at("a", 0) + at("b", 8, queue=1), cores_per_queue=(2, 2))
    assert in_ms(report, "finish_s") == [32, 20]


@pytest.mark.parametrize("load", [0.3, 0.6, 0.8])
def test_poisson_arrivals_give_the_md1_mean_wait(load):
    rate = load / 0.010
    report = run({"a": model([4, 6])}, Arrivals.poisson("a", rate, duration_s=300_000 / rate))
    (row,) = report.models.to_pylist()
    assert row["mean_queueing_s"] == pytest.approx(load * 0.010 / (2 * (1 - load)), rel=0.05)
    assert row["utilization"] == pytest.approx(load, rel=0.01)
    assert row["throughput_per_s"] == pytest.approx(rate, rel=0.01)


def test_round_robin_over_many_kernels_gives_the_mean_of_processor_sharing():
    report = run({"a": model([1] * 50)}, Arrivals.poisson("a", 10, duration_s=5000), policy="round_robin")
    assert report.models["mean_latency_s"][0].as_py() == pytest.approx(0.050 / (1 - 0.5), rel=0.05)


def test_a_model_with_no_kernels_takes_no_time():
    assert in_ms(run({"a": model([])}, at("a", 0, 5), policy="round_robin"), "finish_s") == [0, 5]


KERNELS = st.lists(
    st.tuples(st.integers(1, 9), st.sampled_from([0, 0.3, 1]), st.integers(0, 2)), min_size=1, max_size=4
)


@settings(max_examples=150)
@given(
    kernels=st.tuples(KERNELS, KERNELS),
    requests=st.lists(st.tuples(st.sampled_from("ab"), st.integers(0, 60), st.integers(0, 1)), min_size=1, max_size=12),
    policy=st.sampled_from(["fifo", "round_robin"]),
    max_batch=st.integers(1, 3),
    wait_ms=st.sampled_from([0, 7]),
)
def test_every_request_is_served_within_what_the_hardware_allows(kernels, requests, policy, max_batch, wait_ms):
    tables = {name: np.array(rows).T for name, rows in zip("ab", kernels, strict=True)}
    models = {name: model(cycles, shares, carried * 1000) for name, (cycles, shares, carried) in tables.items()}
    streams = [at(name, time, queue=queue) for name, time, queue in requests]
    rules = {"policy": policy, "max_batch": max_batch, "max_wait_s": wait_ms / 1e3}
    rows = run(models, sum(streams[1:], streams[0]), (2, 2), **rules).requests.to_pylist()

    batches = {row["batch_id"]: row for row in rows}
    for row in rows:
        mates = [other for other in rows if other["batch_id"] == row["batch_id"]]
        assert row["batch_size"] == len(mates) <= max_batch
        assert {(mate["model"], mate["queue"]) for mate in mates} == {(row["model"], row["queue"])}
        assert row["start_s"] >= row["arrival_s"]
        assert (row["finish_s"] - row["start_s"]) * 1e3 >= tables[row["model"]][0].sum() - 1e-6
    end_ms = max(row["finish_s"] for row in rows) * 1e3 + 1e-6
    assert sum(tables[row["model"]][0] @ tables[row["model"]][1] for row in batches.values()) <= end_ms
    for queue in (0, 1):
        assert sum(tables[row["model"]][0].sum() for row in batches.values() if row["queue"] == queue) <= end_ms


def plain_round_robin(requests, kernels_of):
    """The finish of each (model, arrival), a kernel at a time. A kernel is (cycles, cycles to move what it leaves)."""
    now, running, finishes = 0, None, {}
    waiting = [(arrival, 0, index, 0) for index, (_, arrival) in enumerate(requests)]
    while waiting or running:
        if running is None:
            now = max(now, min(waiting)[0])
        if waiting and min(waiting)[0] <= now:
            _, _, index, done = waiting.pop(waiting.index(min(waiting)))
            switch = kernels_of[requests[index][0]][done - 1][1] if done else 0
            if running:
                waiting.append((now, 1, *running))
                switch += kernels_of[requests[running[0]][0]][running[1] - 1][1]
            now += switch
        else:
            index, done = running
        kernels = kernels_of[requests[index][0]]
        now += kernels[done][0]
        running = (index, done + 1) if done + 1 < len(kernels) else None
        finishes[index] = now
    return [finishes[index] for index in range(len(requests))]


@pytest.mark.parametrize("span_ms", [100, 2000, 6000])
def test_round_robin_matches_a_plain_loop_while_requests_keep_being_added(span_ms):
    random = np.random.default_rng(span_ms)
    kernels_of = [random.integers([1, 0], [9, 3], (count, 2)) for count in (3, 17)]
    times = np.sort(random.integers(0, span_ms, 60)) + 0.5
    requests = list(zip(random.integers(0, 2, 60).tolist(), times.tolist(), strict=True))
    timeline = Timeline(CHIP, Rules("round_robin"), 2)
    first_kernels = [timeline.add_kernels(model(table[:, 0], 0, table[:, 1] * 1000)) for table in kernels_of]
    for partition in (0, 1, 1):
        timeline.add_batch_queue(partition)

    def launch(offered):
        return Launch(1, first_kernels[requests[offered[0]][0]])

    timeline.add_requests(times, [1 + name for name, _ in requests])
    finishes = {}
    for _ in requests:
        (finished,) = timeline.finish_one_batch(launch)
        finishes[finished] = timeline.now
        timeline.add_requests(np.full(9, 1e9), [0] * 9)  # Far off, but the records of paused batches must move.
    assert [finishes[index] for index in range(len(requests))] == plain_round_robin(requests, kernels_of)


def crowded_runs():
    """Two partitions with batches, timeouts, switches and a fight for DRAM, under each policy."""
    models = {
        "a": lambda size: model([3 + size, 5, 2], [0.9, 0.2, 0.7], [2000, 1000, 0]),
        "b": lambda size: model([2 * size, 1], [0.6, 1.0], [500, 0]),
    }
    streams = [Arrivals.poisson(name, 50, duration_s=1, queue=queue) for name in models for queue in (0, 1)]
    arrivals = sum(streams[1:], streams[0])
    return [
        run(models, arrivals, (2, 2), policy=policy, max_batch=3, max_wait_s=0.004).requests.to_pydict()
        for policy in ("fifo", "round_robin")
    ]


def test_plain_python_gives_the_results_of_the_compiled_code():
    program = (
        "import inspect, json; from dse.serving.engine import advance;"
        "from tests.dse.serving.test_engine import crowded_runs;"
        "assert inspect.isfunction(advance); print(json.dumps(crowded_runs()))"
    )
    environment = os.environ | {"NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[3], env=environment)
    assert json.loads(output) == crowded_runs()
