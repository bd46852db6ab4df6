import copy
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import dse
from compiler import pipeline
from dse.scheduler import PyTorchSimRunner, Request, Scheduler, SchedulerDNNModel, poisson_request_generator

DEVICE = PyTorchSimRunner.setup_device().custom_device()


@pytest.fixture(autouse=True)
def cpu_model(monkeypatch):
    """Leaves a registry that holds only this model's copy on the NPU, as "mlp"."""
    monkeypatch.setattr(SchedulerDNNModel, "MODEL_MAP", {})
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 256), nn.Linear(256, 8)).eval()
    SchedulerDNNModel.register_model("mlp", copy.deepcopy(model).to(DEVICE))
    return model


def add(scheduler, name="mlp", x=None, *shared, time=0, queue=0):
    request = Request(name, [torch.randn(1, 64) if x is None else x], list(shared), request_queue_idx=queue)
    scheduler.add_request(request, request_time=time)
    return request


def drain(scheduler):
    while not scheduler.is_finished():
        with torch.no_grad():
            scheduler.schedule()
    return scheduler.report().requests.to_pydict()


def latency_s(model, rows, hardware):
    return dse.simulate(dse.capture(model, torch.zeros(rows, 64)), hardware).latency_s


def picky(x):
    if x.min().item() < 0:
        raise ValueError("negative\ninput")
    return x * 2


@pytest.mark.parametrize("engine", [Scheduler.FIFO_ENGINE, Scheduler.RR_ENGINE])
def test_a_request_alone_takes_exactly_the_simulated_latency(cpu_model, engine):
    scheduler = Scheduler(engine_select=engine, togsim_config="tpuv3")
    request = add(scheduler, time=5)
    assert drain(scheduler)["latency_s"] == [latency_s(cpu_model, 1, "tpuv3")]
    assert request.start_time == pytest.approx(5)
    assert scheduler.current_time() == request.finish_time == pytest.approx(5 + latency_s(cpu_model, 1, "tpuv3") * 1e3)


def test_the_summary_is_printed_once(capsys):
    scheduler = Scheduler()
    assert scheduler.is_finished()
    scheduler.schedule()
    assert scheduler.report().requests.num_rows == 0
    add(scheduler), add(scheduler)
    drain(scheduler)
    assert scheduler.is_finished()
    assert capsys.readouterr().out == f"{scheduler.report()}\n"


def test_round_robin_interleaves_what_fifo_runs_in_turn():
    for engine, overlap in ((Scheduler.FIFO_ENGINE, False), (Scheduler.RR_ENGINE, True)):
        scheduler = Scheduler(engine_select=engine)
        first, second = add(scheduler), add(scheduler)
        drain(scheduler)
        assert (second.start_time < first.finish_time) == overlap


def test_a_batch_is_one_call_and_each_request_keeps_its_own_rows(cpu_model):
    scheduler = Scheduler(max_batch=3, max_wait_ms=2)
    requests = [add(scheduler, x=torch.randn(rows, 64), time=time) for rows, time in ((1, 0), (2, 0.5), (1, 1), (1, 9))]
    table = drain(scheduler)
    assert table["batch_size"] == [3, 3, 3, 1]
    assert table["start_s"] == pytest.approx([0.001, 0.001, 0.001, 0.011])
    assert table["latency_s"][2] == latency_s(cpu_model, 4, "edge")
    for request in requests:
        torch.testing.assert_close(request.output.cpu(), cpu_model(*request.batchable_input_tensor))


def test_structured_outputs_are_split():
    SchedulerDNNModel.register_model("heads", lambda x: ([x + 1, x + 2], {"each": [{"sum": row.sum()} for row in x]}))
    scheduler = Scheduler(max_batch=2)
    _, second = add(scheduler, "heads", torch.zeros(1, 3)), add(scheduler, "heads", torch.ones(1, 3))
    assert drain(scheduler)["batch_size"] == [2, 2]
    pyramid, named = second.output
    assert [level.tolist() for level in pyramid] == [[[2, 2, 2]], [[3, 3, 3]]]
    assert [item["sum"].item() for item in named["each"]] == [3]


def test_only_requests_with_the_same_shared_inputs_and_row_shape_are_batched():
    SchedulerDNNModel.register_model("scale", torch.mul)
    scheduler, two, three = Scheduler(max_batch=4), torch.tensor(2.0), torch.tensor(3.0)
    cases = ((1, two), (1, three), (2, two), (1, two))
    requests = [add(scheduler, "scale", torch.ones(1, width), factor) for width, factor in cases]
    assert drain(scheduler)["batch_id"] == [0, 1, 2, 0]
    assert [request.output.tolist() for request in requests] == [[[2]], [[3]], [[2, 2]], [[2]]]


def test_a_model_whose_output_has_no_rows_is_served_one_request_at_a_time():
    SchedulerDNNModel.register_model("sum", torch.sum)
    scheduler = Scheduler(max_batch=2)
    requests = [add(scheduler, "sum", torch.full((1, 4), value)) for value in (1.0, 2.0)]
    with pytest.warns(dse.ModelingWarning, match="one at a time"):
        drain(scheduler)
    assert [request.output.item() for request in requests] == [4, 8]


@pytest.mark.filterwarnings("ignore:a batch of 'picky' failed")
@pytest.mark.parametrize("engine", [Scheduler.FIFO_ENGINE, Scheduler.RR_ENGINE])
@pytest.mark.parametrize("max_batch", [1, 4])
@pytest.mark.parametrize("bad", [0, 2])
def test_a_model_that_raises_fails_only_its_own_request(capsys, engine, max_batch, bad):
    SchedulerDNNModel.register_model("picky", picky)
    scheduler = Scheduler(max_batch=max_batch, engine_select=engine)
    requests = [add(scheduler, "picky", torch.full((1, 2), -1.0 if n == bad else float(n))) for n in range(4)]
    table = drain(scheduler)
    failed = requests.pop(bad)
    assert (failed.state, failed.output, table["finish_s"][bad]) == (Request.FAILED, None, None)
    assert "negative" in str(failed.error)
    assert [request.output.tolist() for request in requests] == [[[2 * n] * 2] for n in range(4) if n != bad]
    assert scheduler.report().models.select(["finished", "failed"]).to_pylist() == [{"finished": 3, "failed": 1}]
    assert f"request {bad} failed: ValueError: negative input" in capsys.readouterr().out


def test_a_model_is_compiled_once_and_not_for_each_request(monkeypatch):
    compiled, simulate = [], pipeline.simulate
    monkeypatch.setattr(pipeline, "simulate", lambda *arguments: compiled.append(1) or simulate(*arguments))
    scheduler = Scheduler(max_batch=2)
    for _ in range(11):
        add(scheduler)
    drain(scheduler)
    assert len(compiled) == 2


def test_without_outputs_a_model_runs_once_and_poisson_arrivals_give_the_md1_wait(cpu_model):
    calls, service_s, x = [], latency_s(cpu_model, 1, "edge"), torch.zeros(1, 64)
    SchedulerDNNModel.MODEL_MAP["mlp"].register_forward_hook(lambda *_: calls.append(1))
    scheduler = Scheduler(compute_outputs=False)
    for time in poisson_request_generator(0.5 / service_s, 60_000 * service_s * 1e3, seed=0):
        add(scheduler, x=x, time=time)
    assert np.mean(drain(scheduler)["queueing_s"]) == pytest.approx(service_s / 2, rel=0.05)
    assert len(calls) == 1


def test_requests_can_be_added_while_it_runs(cpu_model):
    scheduler = Scheduler(togsim_config="tpuv3")
    late = add(scheduler, time=50)
    for _ in range(3):
        add(scheduler, time=scheduler.current_time() or None)  # Both ways to say now.
        scheduler.schedule()
    assert scheduler.current_time() == pytest.approx(3 * latency_s(cpu_model, 1, "tpuv3") * 1e3)
    assert (late.state, scheduler.report().requests["finish_s"][0].as_py()) == (Request.QUEUED, None)
    assert drain(scheduler)["queueing_s"] == [0] * 4
    with pytest.warns(dse.ModelingWarning, match="before the current time"):
        add(scheduler, time=40)
    assert drain(scheduler)["queueing_s"][-1] == pytest.approx(0.010, rel=0.01)


def test_a_model_left_on_the_cpu_is_served_too(cpu_model):
    SchedulerDNNModel.register_model("on_cpu", cpu_model)
    scheduler = Scheduler()
    requests = [add(scheduler, "on_cpu", time=time) for time in (0, 1)]
    assert drain(scheduler)["latency_s"] == [latency_s(cpu_model, 1, "edge")] * 2
    for request in requests:
        torch.testing.assert_close(request.output.cpu(), cpu_model(*request.batchable_input_tensor))


def test_queues_divide_the_cores_and_run_side_by_side(cpu_model):
    hardware = dse.Hardware(cores=3)
    scheduler = Scheduler(num_request_queue=2, togsim_config=hardware)
    for queue, time in ((0, 0), (1, 1), (0, 2), (1, 2)):
        add(scheduler, x=torch.zeros(512, 64), queue=queue, time=time)
    table = drain(scheduler)
    assert table["latency_s"][:2] == [latency_s(cpu_model, 512, hardware.replace(cores=cores)) for cores in (2, 1)]
    assert table["queueing_s"] == [0] * 4


def test_more_queues_than_cores_take_turns():
    with pytest.warns(dse.ModelingWarning, match="take turns"):
        scheduler = Scheduler(num_request_queue=2)
    first, second = add(scheduler, queue=1), add(scheduler, queue=0)
    drain(scheduler)
    assert second.start_time == first.finish_time


@pytest.mark.filterwarnings("ignore::simulator.errors.ModelingWarning")
def test_a_pytorchsim_file_gives_each_queue_its_core(shared, cpu_model):
    config = str(shared / "pytorchsim/configs/systolic_ws_128x128_c2_simple_noc_tpuv3_partition.yml")
    scheduler = Scheduler(num_request_queue=3, togsim_config=config)
    add(scheduler, queue=1)
    assert drain(scheduler)["latency_s"] == [latency_s(cpu_model, 1, dse.Hardware.load(config).replace(cores=1))]
    with pytest.raises(dse.InputError, match="no core serves request queue 2"):
        add(scheduler, queue=2)
    with pytest.warns(dse.ModelingWarning, match="stay idle"):
        Scheduler(num_request_queue=1, togsim_config=config)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"name": "mpl"}, "no model is registered as 'mpl'.*'mlp'"),
        ({"queue": 1}, "queue 1 does not exist"),
        ({"queue": -1}, "queue -1 does not exist"),
        ({"time": -1}, "not negative"),
        ({"time": float("nan")}, "finite"),
        ({"time": 1e30}, "from the start of the run"),
    ],
)
def test_a_bad_request_is_refused_when_it_is_added(changes, message):
    scheduler = Scheduler()
    with pytest.raises(dse.InputError, match=message):
        add(scheduler, **changes)
    assert scheduler.is_finished()


def test_a_request_cannot_be_added_twice():
    scheduler = Scheduler()
    with pytest.raises(dse.InputError, match="added before"):
        scheduler.add_request(add(scheduler))


@pytest.mark.parametrize("options", [{"num_request_queue": 0}, {"max_batch": 0}, {"engine_select": 2}])
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(dse.InputError, match=next(iter(options))):
        Scheduler(**options)


def test_the_poisson_generator_counts_milliseconds_and_follows_numpys_seed():
    def times(seed):
        np.random.seed(seed)
        return list(poisson_request_generator(2000, 5000))

    assert times(0) == times(0) == sorted(times(0)) != times(1)
    assert len(times(0)) == pytest.approx(10_000, rel=0.05)
    assert 4990 < times(0)[-1] <= 5000


@pytest.mark.parametrize(
    ("make_model", "shape", "batch_size"),
    [
        (lambda: nn.LSTM(8, 8, 2, batch_first=True), (1, 5, 8), 1),  # Its state is layers × batch × width.
        (lambda: nn.Linear(8, 2), (1, 8), 2),
    ],
)
def test_an_axis_as_long_as_the_batch_is_not_mistaken_for_it(make_model, shape, batch_size):
    model, inputs = make_model().eval(), [torch.randn(shape) for _ in range(2)]
    SchedulerDNNModel.register_model("model", copy.deepcopy(model).to(DEVICE))
    scheduler = Scheduler(max_batch=2)
    requests = [add(scheduler, "model", x) for x in inputs]
    with warnings.catch_warnings(action="ignore", category=dse.ModelingWarning):
        assert drain(scheduler)["batch_size"] == [batch_size] * 2
    for request, x in zip(requests, inputs, strict=True):
        torch.testing.assert_close(request.output, model(x), check_device=False)


def test_requests_added_between_calls_are_served_in_order_of_arrival():
    scheduler, random = Scheduler(compute_outputs=False), np.random.default_rng(0)
    requests = [add(scheduler, time=time) for time in random.uniform(0, 10, 30)]
    for count in random.integers(0, 4, 25):
        scheduler.schedule()
        requests += [add(scheduler, time=scheduler.current_time() + later) for later in random.uniform(0, 3, count)]
    drain(scheduler)
    assert scheduler.finish_queue == sorted(requests, key=lambda request: request.arrival_time)
