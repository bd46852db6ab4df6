"""What is known of a design before it is simulated: its area, and the roofline's latency and energy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from compiler.preparation import target_of
from compiler.roofline import roofline_of
from compiler.workload import Workload
from dse.experiment import Experiment
from dse.metrics import METRICS, bare
from dse.study.search.guided.designs import Designs
from simulator.cost.area import area_mm2
from simulator.cost.energy import energy_by_unit_j
from simulator.cost.technology import technology_of
from simulator.errors import InputError
from simulator.keys import formats_of
from simulator.machine import machines_of
from simulator.units.table import UNIT_COUNT

LOAD = "load"  # The share of the chip's time that the requests would need if none were batched.
TINY = 1e-30


class Priors(NamedTuple):
    logs: dict[str, np.ndarray]  # By metric, an entry for each design.
    shares: np.ndarray  # [design, unit]: how much of the time each kind of unit is busy.


class PriorModel:
    def __init__(self, experiment: Experiment, workloads: Mapping[str, Workload], designs: Designs) -> None:
        self._experiment, self._workloads, self._designs = experiment, workloads, designs
        # Preparing a workload takes as long as many trials, so one core with every searched switch on stands for all.
        switches = {key: True for key, axis in experiment.space.items() if any(value is True for value in axis)}
        self._stand_in = target_of(experiment.hardware.replace(cores=1, **switches))
        self._weights = np.array([[model.weight] for model in experiment.models])
        self._rates = np.array([[model.requests_per_s or 0.0] for model in experiment.models])

    def of(self, rows: np.ndarray, metrics: list[str]) -> Priors:
        """A metric of the tail of latency gets the latency of a request that meets no queue."""
        models = self._experiment.models
        latency_s, energy_j = np.full((2, len(models), len(rows)), TINY)
        areas_mm2, busy = np.empty(len(rows)), np.zeros((len(models), len(rows), UNIT_COUNT))
        needs_energy = any(bare(metric) not in ("latency_s", "p99_latency_s", "area_mm2", LOAD) for metric in metrics)
        for indices, hardware in self._designs.hardware(rows):
            areas_mm2[indices] = area_mm2(hardware)
            machines, technology = machines_of(hardware), technology_of(hardware)
            target = self._stand_in._replace(formats=formats_of(hardware))
            for index, model in enumerate(models):
                try:
                    bounds = roofline_of(self._workloads[model.name], target).bounds(machines)
                except InputError:  # The compiler refuses this model; its trials will say why.
                    continue
                latency_s[index, indices] += bounds["cycles"].clip(0) / (hardware.clock_mhz * 1e6)
                busy[index, indices] = bounds["busy_cycles"] / bounds["cycles"].clip(1)[:, None]
                if needs_energy:
                    by_unit_j = energy_by_unit_j(technology, hardware.clock_mhz, areas_mm2[indices], bounds)
                    energy_j[index, indices] += sum(by_unit_j.values())
        values = {metric: self._value(metric, latency_s, energy_j) for metric in metrics if metric != "area_mm2"}
        logs = {metric: np.log(value.clip(TINY)) for metric, value in (values | {"area_mm2": areas_mm2}).items()}
        times = self._weights * (1 if self._experiment.combine == "geomean" else latency_s)
        return Priors(logs, (busy * (times / times.sum(axis=0))[:, :, None]).sum(axis=0))

    def _value(self, metric: str, latency_s: np.ndarray, energy_j: np.ndarray) -> np.ndarray:
        """The arrays are [model, design]. A metric with no guess is put so low that it rules no design out."""
        owner, _, name = metric.rpartition(".")
        if name == LOAD:
            return (latency_s * self._rates).sum(axis=0)
        guess = METRICS[name].guess
        values = guess(latency_s, energy_j) if guess else np.full_like(latency_s, TINY)
        if owner:
            return values[[model.name for model in self._experiment.models].index(owner)]
        if name == "p99_latency_s":
            return values[self._rates[:, 0] >= 0.01 * self._rates.max()].max(axis=0)
        shares = self._weights / self._weights.sum()
        if self._experiment.combine == "worst":
            return values[shares[:, 0] > 0].max(axis=0)
        if self._experiment.combine == "geomean":
            return np.exp((np.log(values) * shares).sum(axis=0))
        return (values * shares).sum(axis=0)
