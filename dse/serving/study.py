"""Serving as a metric of a search: the 99th percentile of the latency of one design."""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compiler.workload import Workload
from dse.experiment import Serving
from dse.serving.arrivals import Arrivals
from dse.serving.kernel_times import kernel_times, service_cycles
from dse.serving.queueing import fifo_tails, round_robin_tails
from dse.serving.rules import MOST_REQUESTS, Rules, check_rate, check_whole
from dse.serving.streams import Compiler, check_models, compile_once, run_streams
from dse.serving.timeline import LAST_CYCLE
from simulator.errors import InfeasibleError
from simulator.hardware import Hardware
from simulator.report import LAYER

# From here on a queue forgets its past so slowly that a run tends to miss its longest backlogs.
HEAVY_LOAD = 0.7
# With fewer requests than this, a run says too little about a model's slowest hundredth.
FEWEST_SAMPLES = 200


class TailLatency(NamedTuple):
    p99_latency_s: float  # Of all requests.
    by_model: dict[str, float]
    load: float  # The share of the chip's time that the requests need when a backlog has filled every batch.


class OverloadError(InfeasibleError):
    """Requests arrive faster than the design serves them, so their latency has no bound."""


def tail_latency(
    workloads_by_name: Mapping[str, Workload | Sequence[Workload]],
    rates_by_name: Mapping[str, float],
    hardware: Hardware,
    serving: Serving,
    seed: int,
) -> TailLatency:
    """Poisson requests, at the given rates a second, in one queue for the whole chip. A pure function.

    With `serving.max_batch` above 1, a model needs the workloads that `load_batches` gives.
    """
    check_models(workloads_by_name, list(rates_by_name), serving.max_batch)
    return tail_latency_compiled(compile_once(workloads_by_name, hardware), rates_by_name, hardware, serving, seed)


def tail_latency_compiled(
    kernels_of: Compiler, rates_by_name: Mapping[str, float], hardware: Hardware, serving: Serving, seed: int
) -> TailLatency:
    rules = Rules(serving.policy, serving.max_batch, serving.max_wait_s)
    names = list(rates_by_name)
    rates = np.array([check_rate(f"the requests_per_s of {name}", rates_by_name[name]) for name in names])

    def seconds(size: int, switching: bool) -> np.ndarray:
        cycles = [service_cycles(kernels_of(name, size, hardware.cores), switching=switching) for name in names]
        return np.array(cycles) / (hardware.clock_mhz * 1e6)

    # Under a backlog every batch is full, and round-robin switches after every kernel.
    work_s = seconds(rules.max_batch, rules.round_robin) / rules.max_batch
    load = float(rates @ work_s)
    if load >= 1:
        needs = " + ".join(f"{n} {r:g}/s × {w * 1e3:.4g} ms" for n, r, w in zip(names, rates, work_s, strict=True))
        raise OverloadError(f"cannot keep up: the requests need {load:.0%} of the chip's time ({needs})")

    duration_s = check_whole("requests", serving.requests, 1, MOST_REQUESTS) / sum(rates.tolist())
    duration_s = min(duration_s, LAST_CYCLE / (hardware.clock_mhz * 1e6))  # Rare requests could outlast the clock.
    arrivals = _poisson_streams(tuple(zip(names, rates.tolist(), strict=True)), duration_s, seed)
    timeline = run_streams(kernels_of, arrivals, hardware, rules, (hardware.cores,))
    requests = timeline.requests
    latencies_s = (timeline.batches["finish"][requests["batch"]] - requests["arrival"]) / timeline.cycles_per_s

    alone_s = seconds(1, switching=False)
    tails = (round_robin_tails if rules.round_robin else fifo_tails)(rates, work_s, alone_s)
    unhindered_s = alone_s + (rules.max_wait_s if rules.max_batch > 1 else 0.0)

    def p99_s(samples_s: np.ndarray, theory_s: float, least_s: float) -> float:
        simulated_s = float(np.percentile(samples_s, 99)) if len(samples_s) else 0.0
        if len(samples_s) < FEWEST_SAMPLES:
            return float(max(simulated_s, theory_s, least_s))
        return float(max(simulated_s, theory_s)) if load >= HEAVY_LOAD else simulated_s

    by_model = {
        name: p99_s(latencies_s[arrivals.model == index], theory_s, unhindered_s[index])
        for index, (name, theory_s) in enumerate(zip(names, tails.p99_by_model_s(), strict=True))
    }
    return TailLatency(p99_s(latencies_s, tails.p99_s(rates), unhindered_s.min()), by_model, load)


@functools.lru_cache(maxsize=1)
def _poisson_streams(rates: tuple[tuple[str, float], ...], duration_s: float, seed: int) -> Arrivals:
    """Every design of a study meets the same arrivals, so chance does not decide between two of them."""
    streams = [Arrivals.poisson(name, rate, duration_s=duration_s, seed=seed) for name, rate in rates]
    return functools.reduce(operator.add, streams)


def warm_up() -> None:
    """Compiles the engine, or loads it, so that workers find it in the cache."""
    kernels = kernel_times(np.ones(1, LAYER), Hardware())
    run_streams(lambda *_: kernels, Arrivals.fixed("any", [0.0]), Hardware(), Rules(), (1,))
