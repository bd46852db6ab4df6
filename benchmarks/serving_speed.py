"""How long the serving simulator takes for 100,000 requests of two models, and for ten times as many."""

import argparse
import contextlib
import functools
import io
import time
from collections.abc import Callable

import numpy as np

from compiler import pipeline
from compiler.workload import Workload
from dse.experiment import Serving
from dse.serving import Arrivals, serve, study
from dse.zoo import load_workload
from simulator.hardware import Hardware

SHARE_OF_REQUESTS = {"ssdlite320_mobilenet_v3_large": 0.3, "resnet18": 0.7}
HARDWARE = Hardware(cores=2)
LOAD = 0.7


def seconds(work: Callable[[], object], repeats: int) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def rates_at_load(models: dict[str, Workload], policy: str) -> dict[str, float]:
    load = study.tail_latency(models, SHARE_OF_REQUESTS, HARDWARE, Serving(policy=policy), 0).load
    return {name: share * LOAD / load for name, share in SHARE_OF_REQUESTS.items()}


def poisson(rates: dict[str, float], requests: int, queues: int) -> Arrivals:
    duration_s = requests / sum(rates.values())
    first, second = (
        Arrivals.poisson(name, rate, duration_s=duration_s, queue=index % queues)
        for index, (name, rate) in enumerate(rates.items())
    )
    return first + second


def serve_streams(
    models: dict[str, Workload], rates: dict[str, float], policy: str, queues: int, requests: int
) -> None:
    """Arrivals, compilation, the run and both tables."""
    arrivals, cores = poisson(rates, requests, queues), [HARDWARE.cores // queues] * queues
    report = serve(models, arrivals, HARDWARE, policy=policy, cores_per_queue=cores)
    assert report.requests.num_rows == np.sum(report.models["finished"]) == len(arrivals)


def scheduler_loop(rates: dict[str, float]) -> Callable[[int], None]:
    """A script's loop over `Request` objects. The time includes one real call of each model, to capture it."""
    import torch
    from torchvision.models import get_model

    from dse.scheduler import Request, Scheduler, SchedulerDNNModel

    images = [torch.rand(1, 3, side, side).to("npu") for side in (320, 224)]
    for name, options in zip(rates, ({"weights_backbone": None}, {}), strict=True):
        SchedulerDNNModel.register_model(name, get_model(name, **options).eval().to("npu"))

    def loop(requests: int) -> None:
        scheduler, arrivals = Scheduler(togsim_config=HARDWARE, compute_outputs=False), poisson(rates, requests, 1)
        for time_s, model in zip(arrivals.time_s.tolist(), arrivals.model.tolist(), strict=True):
            scheduler.add_request(Request(arrivals.model_names[model], [images[model]], []), time_s * 1e3)
        with torch.no_grad(), contextlib.redirect_stdout(io.StringIO()):
            while not scheduler.is_finished():
                scheduler.schedule()
        assert all(request.error is None for request in scheduler.finish_queue)

    return loop


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3, help="the fastest counts")
    arguments = parser.parse_args()
    models = {name: load_workload(name) for name in SHARE_OF_REQUESTS}
    pipeline.warm_up()
    study.warm_up()
    rates_of = {policy: rates_at_load(models, policy) for policy in ("fifo", "round_robin")}

    for policy, rates in rates_of.items():
        serving = Serving(policy=policy)
        design_s = seconds(functools.partial(study.tail_latency, models, rates, HARDWARE, serving, 0), 5)
        print(f"p99 of one design, {policy}: {design_s * 1e3:.1f} ms")

    cases: dict[str, Callable[[int], None]] = {
        "FIFO": functools.partial(serve_streams, models, rates_of["fifo"], "fifo", 1),
        "two partitions": functools.partial(serve_streams, models, rates_of["fifo"], "fifo", 2),
        "round-robin": functools.partial(serve_streams, models, rates_of["round_robin"], "round_robin", 1),
        # The simulator's worst case: a switch after every kernel.
        "round-robin, overloaded": functools.partial(serve_streams, models, rates_of["fifo"], "round_robin", 1),
        "Scheduler, no outputs": scheduler_loop(rates_of["fifo"]),
    }
    counts = (arguments.requests, 10 * arguments.requests)
    print(f"{'requests':24}{counts[0]:12,}{counts[1]:12,}{'ratio':>8}")
    for name, case in cases.items():
        few_s, many_s = (seconds(functools.partial(case, count), arguments.repeats) for count in counts)
        print(f"{name:24}{few_s:10.2f} s{many_s:10.2f} s{many_s / few_s:8.1f}", flush=True)


if __name__ == "__main__":
    main()
