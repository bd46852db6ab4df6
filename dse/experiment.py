"""A study as a value: models, a base hardware, a space, objectives, limits, a sampler and a seed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from simulator.hardware import Hardware
from simulator.keys import Value

SAMPLERS = ("auto", "tpe", "gp", "nsga2", "random", "grid")
COMBINERS = ("mean", "geomean", "worst")
RESOLVED_FORMAT = 1  # Of the `experiment.yaml` that a study writes.


@dataclass(frozen=True)
class ModelEntry:
    name: str  # Unique in its experiment; it labels rows and metrics.
    model: str  # What `dse simulate` takes as MODEL, with any path made absolute.
    input: str | None = None  # What `dse simulate` takes as --input.
    options: Mapping[str, Any] = field(default_factory=dict)  # Such as a language model's phase.
    weight: float = 1.0
    requests_per_s: float | None = None


@dataclass(frozen=True)
class Serving:
    """How requests are served, for experiments whose models have request rates."""

    policy: str = "fifo"  # Or "round_robin".
    max_batch: int = 1
    max_wait_s: float = 0.0
    requests: int = 20_000  # Simulated for each design.


@dataclass(frozen=True)
class Experiment:
    name: str
    models: tuple[ModelEntry, ...]
    hardware: Hardware
    space: Mapping[str, tuple[Value, ...]]  # Every value of each hardware key; numbers ascend.
    # A metric of the suite is one of `dse.metrics.METRICS`; that of one model is "<model name>.<metric>".
    minimize: tuple[str, ...] = ("latency_s",)
    limits: Mapping[str, float] = field(default_factory=dict)  # Upper bounds, by metric.
    combine: str = "mean"
    sampler: str = "auto"
    trials: int = 100
    seed: int = 0
    batch_size: int | None = None  # Trials asked at a time; None leaves it to the sampler.
    pair_timeout_s: float = 300.0
    serving: Serving = field(default_factory=Serving)
    # Written into a resolved experiment: format version, package versions and workload hashes.
    resolved: Mapping[str, Any] = field(default_factory=dict)

    @property
    def has_rates(self) -> bool:
        """Whether requests are served."""
        return any(model.requests_per_s for model in self.models)
