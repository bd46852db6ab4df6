"""Every metric that a study can minimize or limit. Files, tables, MLflow, the sampler and the report follow this."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple


class Source(Enum):
    REPORT = auto()  # The property of that name of each model's `Report`, combined over the suite.
    CHIP = auto()  # The hardware alone, so no model has its own.
    SERVING = auto()  # Serving the requests, in experiments with request rates.


class Metric(NamedTuple):
    """A positive figure of which less is better."""

    words: str
    unit: str
    source: Source = Source.REPORT
    # A first guess from the roofline's latency and energy, as arrays. Without one, `auto` learns from trials alone.
    guess: Callable[[Any, Any], Any] | None = None
    prefixed: bool = True  # Whether the unit takes m, µ and n.


METRICS = {
    "latency_s": Metric("latency", "s", guess=lambda latency_s, energy_j: latency_s),
    "energy_j": Metric("energy", "J", guess=lambda latency_s, energy_j: energy_j),
    "power_w": Metric("power", "W", guess=lambda latency_s, energy_j: energy_j / latency_s),
    "area_mm2": Metric("area", "mm²", Source.CHIP, prefixed=False),
    "p99_latency_s": Metric("p99 latency", "s", Source.SERVING, guess=lambda latency_s, energy_j: latency_s),
}


def metrics_from(*sources: Source) -> tuple[str, ...]:
    return tuple(name for name, metric in METRICS.items() if metric.source in sources)


def model_metrics() -> tuple[str, ...]:
    """Those that each model has of its own."""
    return metrics_from(Source.REPORT, Source.SERVING)


# `Suite` works these out by name, so another would be accepted and never known.
assert metrics_from(Source.CHIP, Source.SERVING) == ("area_mm2", "p99_latency_s"), (
    "compute it in Suite._outcome, then list it"
)


def bare(metric: str) -> str:
    """A metric without the name of its model."""
    return metric.rpartition(".")[2]


def kind_of(metric: str) -> Metric:
    """Of "latency_s" and of "<model name>.latency_s" alike."""
    return METRICS[bare(metric)]
