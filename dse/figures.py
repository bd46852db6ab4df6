"""The value of every name and expression on a design, from its hardware and each model's own figures.

It works alike on one simulated design, and on arrays of designs whose figures are estimates or have other prices.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from dse.axes import REQUEST_KEYS, Design
from dse.expressions.tree import Name, Tree, evaluate
from dse.metrics import METRICS, Source
from dse.question.names import MODEL_SETTINGS
from simulator.cost.area import area_by_unit_mm2
from simulator.cost.elementwise import is_plain
from simulator.cost.energy import energy_by_unit_j, idle_power_w, link_power_w
from simulator.cost.limits import is_buildable
from simulator.cost.price import cost_by_part_usd
from simulator.cost.technology import Technology, technology_of
from simulator.cost.voltage import supply_v
from simulator.data_types import USES
from simulator.errors import InputError
from simulator.hardware import Hardware
from simulator.keys import KEYS

if TYPE_CHECKING:
    from dse.experiment import Experiment

# The counts that energy and utilization follow from. No price changes them.
ACTIVITY = (
    *("cycles", "dram_bytes", "array_macs", "vector_ops", "sram_traffic_bytes", "sum_traffic_bytes"),
    *("noc_bytes", "executed_macs"),
)

Own = Mapping[str, Any]  # One model's figures, by name.


def priced(hardware: Hardware, counts: Own) -> dict[str, Any]:
    """A model's figures, from its ACTIVITY and its `macs` and `batch`. Any others in `counts` are kept.

    A peak of power that is among them keeps its ratio to the mean. A model that is served by token has a `busy_share`.
    Its counts are then those of the whole run for each request, idle time included, and its latency is its own.
    """
    technology = technology_of(hardware)
    die_mm2 = sum(area_by_unit_mm2(hardware, technology).values())
    links_w = link_power_w(hardware, technology)
    by_unit_j = energy_by_unit_j(technology, hardware.clock_mhz, die_mm2, counts, links_w)
    if is_served := "busy_share" in counts:
        by_unit_j["clock"] = by_unit_j["clock"] * counts["busy_share"]
    cycles, energy_j = np.maximum(counts["cycles"], 1e-20), sum(by_unit_j.values())
    latency_s = cycles / (hardware.clock_mhz * 1e6)
    peak_ratio = counts["peak_power_w"] / np.maximum(counts["power_w"], 1e-300) if "peak_power_w" in counts else 1.0
    return {
        **counts,
        **{f"{unit}_energy_j": joules for unit, joules in by_unit_j.items()},
        "latency_s": counts["latency_s"] if is_served else latency_s,
        "energy_j": energy_j,
        "power_w": energy_j / latency_s,
        "peak_power_w": energy_j / latency_s * peak_ratio,
        "fps": counts["fps"] if "fps" in counts else (1 if is_served else counts["batch"]) / latency_s,
        "utilization": counts["executed_macs"] / (cycles * hardware.peak_macs_per_cycle * hardware.chips),
    }


def combine(values: Sequence[Any], weights: Sequence[float], how: str) -> Any:
    """One figure for a suite, of which more is worse. A suite of one model gives that model's figure exactly."""
    total = math.fsum(weights)
    shares = [(value, weight / total) for value, weight in zip(values, weights, strict=True) if weight]
    match how:
        case "mean":
            return _sum(value * share for value, share in shares)
        case "geomean":
            return math.prod(value**share for value, share in shares)
        case "worst":
            return _most(value for value, _ in shares)
    raise ValueError(f"unknown way to combine: {how!r}")


class Figures:
    """`own` has the figures of each model that ran, and `served` what serving the requests gave.

    Without `served`, a request is taken to meet no other. What is not known is NaN.
    """

    def __init__(
        self, experiment: "Experiment", design: Design, own: Mapping[str, Own], served: Own | None = None
    ) -> None:
        self._experiment, self._design, self._own, self._served = experiment, design, own, served
        self._known: dict[Name, Any] = {}
        self.errors: dict[str, Exception] = {}  # Of the user's functions.

    def __getitem__(self, metric: str) -> Any:
        return self.of(self._experiment.question.tree(metric))

    def of(self, tree: Tree) -> Any:
        return evaluate(tree, self.named)

    def named(self, name: Name) -> Any:
        if name not in self._known:
            value = self._of_model(name.owner, name.name) if name.owner else self._of_suite(name.name)
            is_ready = isinstance(value, float | str)
            self._known[name] = value if is_ready else np.asarray(value, float) if np.ndim(value) else float(value)
        return self._known[name]

    def is_met(self) -> Any:
        """Whether the design can be built and meets the question. That its models fit and keep up is not asked."""
        question = self._experiment.question
        met = self.is_buildable()
        for metric in question.user_metrics:
            met = met & ~np.isnan(self[metric])
        for metric, _ in question.objectives:
            met = met & np.isfinite(self[metric])
        for constraint in question.constraints:
            met = met & (self.of(constraint.tree) == 1)
        return met

    def is_buildable(self) -> Any:
        return is_buildable(self._design.hardware, self._areas["area_mm2"])

    @property
    def load(self) -> Any:
        """The share of the chip's time that the requests would need, if each ran alone."""
        return _sum(rate * self._of_model(name, "latency_s") for name, rate in self._rates.items())

    def shared_bytes(self) -> dict[str, Any]:
        """By use, what the models with request rates hold at once. Entries of one model share its weights."""
        models = [model for model in self._design.models if model.stream_per_s]
        by_use = {use: [self._of_model(model.name, f"{use}_bytes") for model in models] for use in USES}
        weights: dict[object, Any] = {}
        for model, size in zip(models, by_use["weights"], strict=True):
            options = sorted((key, str(value)) for key, value in model.options.items() if key != "phase")
            key = (model.model, model.weight_dtype, *options)
            weights[key] = _most([weights.get(key, 0.0), size])
        in_flight = _sum if self._experiment.serving.policy == "round_robin" else _most
        sizes = _sum(weights.values()), _sum(by_use["cache"]), in_flight(by_use["activations"])
        return dict(zip(USES, sizes, strict=True))

    def shared_stored_bytes(self) -> Any:
        """The part of those that `dram_gib` must hold."""
        by_use = self.shared_bytes()
        return by_use["weights"] if self._design.hardware.dram_type == "flash" else _sum(by_use.values())

    @cached_property
    def _technology(self) -> Technology:
        return technology_of(self._design.hardware)

    @cached_property
    def _areas(self) -> dict[str, Any]:
        by_unit = area_by_unit_mm2(self._design.hardware, self._technology)
        return {"area_mm2": sum(by_unit.values())} | {f"{unit}_area_mm2": area for unit, area in by_unit.items()}

    @cached_property
    def _rates(self) -> dict[str, float]:
        return {model.name: model.stream_per_s for model in self._design.models if model.stream_per_s}

    @cached_property
    def _served_by_token(self) -> list[str]:
        return [model.name for model in self._design.models if model.is_served_by_token]

    def _of_suite(self, name: str) -> Any:
        if name in KEYS:
            return self._key(self._design.hardware, name)
        if name not in METRICS or name in self._experiment.metrics:
            return self._called(name)
        metric = METRICS[name]
        if metric.source is Source.CHIP:
            return self._of_chip(name)
        if metric.source is Source.SERVING:
            return self._average_power_w() if name == "average_power_w" else self._tail(name)
        if not (models := [model for model in self._design.models if model.has(metric.source)]):
            return math.nan
        values = [self._of_model(model.name, name) for model in models]
        if name.endswith("_bytes") and metric.is_peak and len(self._rates) > 1:
            by_use = self.shared_bytes()
            values.append(_sum(by_use.values()) if name == "footprint_bytes" else by_use[name.removesuffix("_bytes")])
        if metric.is_peak or self._experiment.combine == "worst":
            return -_most(-value for value in values) if metric.more_is_better else _most(values)
        return combine(values, [model.weight for model in models], self._experiment.combine)

    def _of_chip(self, name: str) -> Any:
        hardware = self._design.hardware
        if name.endswith("area_mm2"):
            return self._areas.get(name, 0.0)  # A single chip has no links.
        if name.endswith("cost_usd"):
            parts = cost_by_part_usd(hardware, self._areas["area_mm2"], self._technology)
            return sum(parts.values()) if name == "cost_usd" else parts[name.partition("_")[0]]
        return idle_power_w(hardware) if name == "idle_power_w" else getattr(hardware, name)

    def _key(self, hardware: Hardware, name: str) -> Any:
        if name == "array_size":
            return np.where(hardware.array_rows == hardware.array_cols, hardware.array_rows, np.nan)
        if (value := getattr(hardware, name)) is not None:
            return value
        if name in Technology._fields:
            return getattr(self._technology, name)
        if name == "noc_gb_s":
            return hardware.network_gb_s()
        if name == "voltage_v":
            return supply_v(hardware)
        return "none" if KEYS[name].type is str else math.inf if name in ("dram_gib", "reticle_mm2") else math.nan

    def _of_model(self, model: str, name: str) -> Any:
        if name == "batch" and (given := self._design.model(model).batch):
            return given
        if name in REQUEST_KEYS:
            return math.nan if (given := getattr(self._design.model(model), name)) is None else given
        if name in MODEL_SETTINGS:
            return self._key(self._design.hardware_for(model), name)
        if not (own := self._own.get(model)):
            return math.nan
        if name == "p99_latency_s" and model not in self._served_by_token:
            return own["latency_s"] if self._served is None else self._served.get(f"{model}.{name}", math.nan)
        if name not in own and name.endswith("_energy_j"):
            return priced(self._design.hardware_for(model), own).get(name, 0.0)
        return own.get(name, math.nan)

    def _tail(self, name: str) -> Any:
        tails = [self._of_model(model, name) for model in self._served_by_token]
        if self._rates and self._served is not None:
            tails.append(self._served.get(name, math.nan))
        elif self._rates:
            least_rate = 0.01 * max(self._rates.values())
            tails += (self._of_model(model, name) for model, rate in self._rates.items() if rate >= least_rate)
        return _most(tails or [math.nan])

    def _average_power_w(self) -> Any:
        """Each request adds its energy, less what the chip would have drawn in that time anyway."""
        idle_w, served, terms = self.named(Name("idle_power_w")), self._served, []
        for model, rate in self._rates.items():
            energy_j, time_s = (
                self._of_model(model, figure) * (1.0 if served is None else served.get(f"{model}.{share}", math.nan))
                for figure, share in (("energy_j", "energy_share"), ("latency_s", "time_share"))
            )
            terms.append(rate * (energy_j - idle_w * time_s))
        terms += (self._of_model(model, "power_w") - idle_w for model in self._served_by_token)
        return _sum([idle_w, *terms])

    def _called(self, name: str) -> Any:
        if not all(self._own.get(model.name) for model in self._design.models):
            return math.nan
        values = [*vars(self._design.hardware).values(), *(own["latency_s"] for own in self._own.values())]
        if count := max((len(value) for value in values if isinstance(value, np.ndarray) and value.ndim), default=0):
            return np.array([self._call(name, index) for index in range(count)])
        return self._call(name, 0)

    def _call(self, name: str, index: int) -> float:
        try:
            return float(self._experiment.question.names.functions[name](_View(self, index)))
        except Exception as error:  # It is the user's code, and ends only this trial.
            self.errors[name] = error
            return math.nan

    @cached_property
    def _for_functions(self) -> Any:
        return functools.cache(lambda text: self.of(self._experiment.question.names.read(text).tree))


class _View:
    """What a user's function is given: `design.cost_usd`, `design.chat.fps`, or `design["chat.fps"]` for any name."""

    def __init__(self, figures: Figures, index: int, prefix: str = "") -> None:
        self._figures, self._index, self._prefix = figures, index, prefix

    def __getitem__(self, name: str) -> Any:
        if not self._prefix and any(model.name == name for model in self._figures._design.models):
            return _View(self._figures, self._index, f"{name}.")
        value = self._figures._for_functions(self._prefix + name)
        return value if isinstance(value, str) else float(value[self._index] if np.ndim(value) else value)

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except InputError as error:
            raise AttributeError(str(error)) from None


def _sum(values: Iterable[Any]) -> Any:
    values = list(values)
    return math.fsum(values) if all(map(is_plain, values)) else sum(values)


def _most(values: Iterable[Any]) -> Any:
    values = list(values)
    if not all(map(is_plain, values)):
        return functools.reduce(np.maximum, values)
    return math.nan if any(map(math.isnan, values)) else max(values)
