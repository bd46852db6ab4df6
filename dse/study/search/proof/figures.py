"""The range of every name and expression on boxes of designs. What has no bound has the widest range."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from dse.axes import Design
from dse.experiment import Experiment
from dse.expressions.tree import Name, Tree, interval
from dse.figures import Figures
from dse.metrics import METRICS
from dse.study.search.proof.intervals import Interval, ends_of, no_less_than
from dse.study.search.proof.models import COUNTS, Least
from simulator.cost.energy import energy_by_unit_j, link_power_w
from simulator.hardware import Hardware

ROUNDING = 1 - 1e-9  # Of sums that are equal but for their order.
# A model with this share of the requests, and this many, has more than the slowest hundredth whatever the arrivals.
SURE_SHARE, SURE_REQUESTS = 0.1, 50
_ANY = Interval(0.0, math.inf)


class BoxFigures(Figures):
    """The design's numbers are intervals. Without `add_model`, only what follows from the hardware is bounded."""

    def __init__(self, experiment: Experiment, design: Design) -> None:
        self._models: dict[str, dict[str, Any]] = {}
        super().__init__(experiment, design, self._models)

    def add_model(self, name: str, least: Least, exact: Mapping[str, float], slowdown: Interval) -> None:
        """`slowdown` is the range of its latency, in multiples of the least."""
        hardware, model = self._design.hardware, self._design.model(name)
        cycle_s = ROUNDING * 1e-6 / ends_of(hardware.clock_mhz)[1]
        own: dict[str, Any] = {
            key: no_less_than(value * (cycle_s if key.endswith("_s") else 1)) for key, value in least.figures.items()
        }
        own |= exact
        if not model.is_served_by_token:
            least_s = np.nan_to_num(least.cycles, posinf=0) * cycle_s
            with np.errstate(invalid="ignore"):
                latency_s = Interval(least_s * slowdown.low, np.where(least_s > 0, least_s * slowdown.high, np.inf))
            own |= self._priced(least.counts, latency_s)
            own["fps"] = Interval(0.0, ends_of(exact["batch"] / own.get("interval_s", latency_s))[1])
            if model.generates:
                own["tokens_per_s"] = own["fps"] * (model.output_tokens or 0)
            elif self._experiment.serving.max_batch == 1:
                own["p99_latency_s"] = no_less_than(latency_s)
            if "macs" in exact:
                peak_macs = own["cycles"] * hardware.peak_macs_per_cycle * hardware.chips
                own["utilization"] = Interval(0.0, ends_of(exact["macs"] / peak_macs)[1])
        self._models[name] = own
        self._known.clear()

    def of(self, tree: Tree) -> Interval:
        return Interval(*interval(tree, lambda name: ends_of(self.named(name))))

    def named(self, name: Name) -> Any:
        if name not in self._known:
            value = self._of_model(name.owner, name.name) if name.owner else self._of_suite(name.name)
            if not isinstance(value, str):  # Switches become numbers.
                low, high = (np.asarray(end, float) for end in ends_of(value))
                value = Interval(np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high))
            self._known[name] = value
        return self._known[name]

    def may_be_met(self) -> Any:
        may = ends_of(self.is_buildable())[1] > 0
        for constraint in self._experiment.question.constraints:
            may = may & (self.of(constraint.tree).high > 0)
        if self._rates and self._experiment.serving.max_batch == self._design.hardware.chips == 1:
            may = may & (ends_of(self.load)[0] < 1)
        return may

    def _priced(self, counts: Mapping[str, Any], latency_s: Interval) -> dict[str, Any]:
        """Energy is that of the work, and a power that is drawn for as long as the work takes."""
        work_j = self._energies_j({name: no_less_than(counts[name]) for name in COUNTS})
        either_j = counts["either_macs"] * np.minimum(self._technology.mac_pj, self._technology.vector_op_pj) * 1e-12
        dynamic_j, steady_w = no_less_than(sum(work_j.values()) + either_j) * ROUNDING, sum(self._steady_w.values())
        power_w = dynamic_j / latency_s + steady_w * ROUNDING
        return {
            **{
                f"{unit}_energy_j": no_less_than(work_j[unit] * ROUNDING + self._steady_w[unit] * latency_s)
                for unit in work_j
            },
            "dynamic_j": dynamic_j,
            "dram_bytes": no_less_than(counts["dram_bytes"] * ROUNDING),
            "latency_s": latency_s,
            "cycles": latency_s * self._design.hardware.clock_mhz * 1e6,
            "energy_j": dynamic_j + steady_w * latency_s,
            "power_w": power_w,
            "peak_power_w": power_w,
        }

    @functools.cached_property
    def _steady_w(self) -> dict[str, Any]:
        return self._energies_j({"cycles": 1e6})

    def _energies_j(self, counts: Mapping[str, Any]) -> dict[str, Any]:
        """With a clock of 1 MHz, since that of a box ranges; only the clock's own power needs the true one."""
        hardware, technology = self._design.hardware, self._technology
        activity = dict.fromkeys((*COUNTS, "noc_bytes", "cycles"), 0.0) | dict(counts)
        by_unit = energy_by_unit_j(
            technology, 1.0, self._areas["area_mm2"], activity, link_power_w(hardware, technology)
        )
        return by_unit | {"clock": by_unit["clock"] * hardware.clock_mhz}

    def _key(self, hardware: Hardware, name: str) -> Any:
        return hardware.array_rows if name == "array_size" else super()._key(hardware, name)

    def _of_model(self, model: str, name: str) -> Any:
        if name in METRICS and not (name == "batch" and self._design.model(model).batch):
            return self._models.get(model, {}).get(name, _ANY)
        return super()._of_model(model, name)

    def _tail(self, name: str) -> Any:
        if not self._rates:
            return _ANY
        total_per_s, requests = sum(self._rates.values()), self._experiment.serving.requests
        least_per_s = total_per_s * max(SURE_SHARE, SURE_REQUESTS / requests)
        tails = {model: self._of_model(model, name) for model in self._rates}
        sure = (tails[model] for model, rate in self._rates.items() if rate >= least_per_s)
        return functools.reduce(np.maximum, sure, functools.reduce(np.minimum, tails.values()))

    def _average_power_w(self) -> Any:
        """A request that runs alone adds the energy of its work and, on a single chip, that of the clock."""
        if self._served_by_token:
            return _ANY
        power_w = self.named(Name("idle_power_w"))
        for model, rate in self._rates.items() if self._experiment.serving.max_batch == 1 else ():
            own = self._models.get(model, {})
            clock_j = own.get("clock_energy_j", 0.0) if self._design.hardware.chips == 1 else 0.0
            power_w = power_w + rate * (own.get("dynamic_j", 0.0) + clock_j)
        return no_less_than(power_w * ROUNDING)

    def _called(self, name: str) -> Any:
        return math.nan
