"""A study as a value: models, a base hardware, a space, a question, a sampler and a seed."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

from dse.axes import Design, Point, from_plain, hardware_keys, is_numeric, models_with, settings_of
from dse.designs import Designs
from dse.metrics import Source
from dse.question import Function, Question
from simulator.hardware import Hardware

SAMPLERS = ("auto", "tpe", "gp", "nsga2", "random", "grid")
COMBINERS = ("mean", "geomean", "worst")
ARRIVALS = ("poisson", "periodic")
RESOLVED_FORMAT = 2  # Of the `experiment.yaml` that a study writes. The hardware of format 1 is in that format too.


@dataclass(frozen=True)
class ModelEntry:
    name: str  # Unique in its experiment; it labels rows and metrics.
    model: str  # What `dse simulate` takes as MODEL, with any path made absolute.
    input: str | None = None  # What `dse simulate` takes as --input.
    options: Mapping[str, Any] = field(default_factory=dict)  # Such as a language model's phase.
    weight: float = 1.0
    requests_per_s: float | None = None
    arrivals: str = "poisson"
    batch: int | None = None  # Replaces the first axis of the inputs. Served by token, the most sequences of a step.
    weight_dtype: str | None = None
    activation_dtype: str | None = None
    kv_dtype: str | None = None
    # Whole requests to a language model have these two lengths, or those of a trace, whose path is absolute.
    prompt_tokens: int | None = None
    output_tokens: int | None = None
    trace: str | None = None
    concurrency: int | None = None  # Of a closed loop.
    max_batched_tokens: int | None = None
    page_tokens: int | None = None
    prefill_chips: int | None = None

    @property
    def generates(self) -> bool:
        """Whether it stands for whole requests to a language model, and not for one run of a workload."""
        return bool(self.prompt_tokens or self.output_tokens or self.trace)

    @property
    def is_served_by_token(self) -> bool:
        return self.generates and bool(self.requests_per_s or self.concurrency or self.trace)

    @property
    def stream_per_s(self) -> float | None:
        """The rate of requests that are each one run, and that share the chip with those of other models."""
        return None if self.generates else self.requests_per_s

    def has(self, source: Source) -> bool:
        """Whether it has the figures that come from there."""
        is_served = self.is_served_by_token
        return {
            Source.SERVING: is_served or bool(self.requests_per_s),
            Source.TOKENS: self.generates,
            Source.TOKEN_SERVING: is_served,
        }.get(source, True)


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
    space: Mapping[str, tuple[Any, ...]]  # Every value of each axis; numbers ascend. `dse/axes.py` has their kinds.
    # Objectives are expressions, most often just the name of a metric: "latency_s", or "<model name>.latency_s".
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
    metrics: Mapping[str, str | Callable[[Any], float]] = field(default_factory=dict)  # The user's own, by name.
    maximize: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    stop_at_gap: float | None = None  # The study ends once no design can be better by more than this share.

    def __post_init__(self) -> None:
        """A linked axis may be given as dicts, numbers in any order, and a metric as a plain function."""
        linked = {name: tuple(map(from_plain, axis)) for name, axis in self.space.items() if isinstance(axis[0], dict)}
        metrics = {name: Function.of(call) for name, call in self.metrics.items() if not isinstance(call, str)}
        ascending = {
            name: tuple(sorted(axis))
            for name, axis in self.space.items()
            if is_numeric(axis) and any(map(operator.gt, axis, axis[1:]))
        }
        vars(self).update(space={**self.space, **linked, **ascending}, metrics={**self.metrics, **metrics})

    @property
    def has_rates(self) -> bool:
        """Whether streams of requests share the chip."""
        return any(model.stream_per_s for model in self.models)

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        """Of the figures that its trials have."""
        return tuple(source for source in Source if any(model.has(source) for model in self.models))

    @cached_property
    def question(self) -> Question:
        """The objectives, constraints and metrics, read and checked."""
        return Question(self)

    @cached_property
    def designs(self) -> Designs:
        return Designs(self)

    def design_at(self, point: Point) -> Design:
        settings = settings_of(point)
        return Design(self.hardware.replace(**hardware_keys(settings)), models_with(self.models, settings))

    def __getstate__(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}
