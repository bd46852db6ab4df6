"""Every figure that a study's question can name. Files, tables, MLflow, the sampler and the report follow this."""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple

from simulator.data_types import USES


class Source(Enum):
    REPORT = auto()  # Each model has its own, from its `Report`, and the suite's is combined from those.
    CHIP = auto()  # The hardware alone, so no model has its own.
    SERVING = auto()  # Serving the requests, in experiments with request rates.
    TOKENS = auto()  # Whole requests to a language model. The suite's is combined from the models that have them.
    TOKEN_SERVING = auto()  # Likewise, of the language models that are served token by token.
    USER = auto()  # An expression or a function that needs a simulation.


class Metric(NamedTuple):
    """Those of the table are never negative."""

    words: str
    unit: str
    source: Source = Source.REPORT
    # For a figure that `dse/figures.py` does not price: a guess from the roofline's latency and energy, as arrays.
    # Without one, `auto` learns it from trials alone.
    guess: Callable[[Any, Any], Any] | None = None
    prefixed: bool = True  # Whether the unit takes m, µ and n.
    more_is_better: bool = False
    is_peak: bool = False  # The suite's is the worst model's, whatever `combine` says.
    is_column: bool = True  # Of every study. Any other is recorded where the question names it.
    of_each_model: bool = True


def _of_chip(words: str, unit: str, **traits: Any) -> Metric:
    return Metric(words, unit, Source.CHIP, prefixed=False, of_each_model=False)._replace(**traits)


def _detail(words: str, unit: str = "", **traits: Any) -> Metric:
    return Metric(words, unit, prefixed=False, is_column=False)._replace(**traits)


ENERGY_UNITS = ("array", "vector", "sram", "dram", "clock", "static", "noc", "link")
AREA_UNITS = ("array", "vector", "sram", "control", "wiring", "dram", "noc", "link")


def _unit_words(unit: str) -> str:
    return unit.upper() if unit.endswith("ram") else "network" if unit == "noc" else unit


METRICS = {
    "latency_s": Metric("latency", "s"),
    "energy_j": Metric("energy", "J"),
    "power_w": Metric("power", "W"),
    "area_mm2": _of_chip("area", "mm²"),
    "p99_latency_s": Metric("p99 latency", "s", Source.SERVING),
    "average_power_w": Metric("average power", "W", Source.SERVING, of_each_model=False),
    "peak_power_w": Metric("peak power", "W", is_peak=True),
    "fps": Metric("frame rate", "fps", prefixed=False, more_is_better=True),
    "footprint_bytes": Metric("memory footprint", "B", prefixed=False, is_peak=True),
    "least_sram_kib": Metric("least SRAM", "KiB", prefixed=False, is_peak=True),
    "cost_usd": _of_chip("cost", "$"),
    "peak_tops": _of_chip("peak rate", "TOPS", more_is_better=True),
    "ttft_s": Metric("time to first token", "s", Source.TOKENS),
    "tpot_s": Metric("time per token", "s", Source.TOKENS),
    "tokens_per_s": Metric("throughput", "tokens/s", Source.TOKENS, prefixed=False, more_is_better=True),
    "p99_ttft_s": Metric("p99 time to first token", "s", Source.TOKEN_SERVING, is_peak=True),
    "p99_tpot_s": Metric("p99 time per token", "s", Source.TOKEN_SERVING, is_peak=True),
    "p50_ttft_s": Metric("median time to first token", "s", Source.TOKEN_SERVING, is_peak=True, is_column=False),
    "p50_tpot_s": Metric("median time per token", "s", Source.TOKEN_SERVING, is_peak=True, is_column=False),
    "served_per_s": Metric("requests served", "/s", Source.TOKEN_SERVING, prefixed=False, more_is_better=True),
    "preemptions": _detail("preemptions", source=Source.TOKEN_SERVING),
    "cycles": _detail("cycles"),
    "macs": _detail("MACs"),
    "dram_bytes": _detail("DRAM traffic", "B"),
    "utilization": _detail("array use", more_is_better=True),
    "batch": _detail("batch", is_peak=True),
    "fits": _detail("fit", more_is_better=True, is_peak=True),
    **{f"{use}_bytes": _detail(f"footprint of the {use}", "B", is_peak=True) for use in USES},
    **{f"{unit}_energy_j": _detail(f"{_unit_words(unit)} energy", "J", prefixed=True) for unit in ENERGY_UNITS},
    **{f"{unit}_area_mm2": _of_chip(f"{_unit_words(unit)} area", "mm²", is_column=False) for unit in AREA_UNITS},
    **{f"{part}_cost_usd": _of_chip(f"{part} cost", "$", is_column=False) for part in ("die", "memory")},
    "idle_power_w": _of_chip("idle power", "W", is_column=False, prefixed=True),
    "peak_macs_per_cycle": _of_chip("multipliers", "", is_column=False, more_is_better=True),
}


TOKEN_METRICS = tuple(name for name, each in METRICS.items() if each.source in (Source.TOKENS, Source.TOKEN_SERVING))


def metrics_from(*sources: Source) -> tuple[str, ...]:
    """Those that are columns of every study that has them."""
    return tuple(name for name, metric in METRICS.items() if metric.source in sources and metric.is_column)


def model_metrics() -> tuple[str, ...]:
    """The columns that each model has of its own."""
    return tuple(name for name, metric in METRICS.items() if metric.of_each_model and metric.is_column)


def bare(metric: str) -> str:
    """A metric of the table without the name of its model."""
    return metric.rpartition(".")[2]


def kind_of(metric: str) -> Metric:
    """Of "latency_s" and of "<model name>.latency_s" alike. `Question.kind` knows the user's metrics too."""
    return METRICS[bare(metric)]
