"""What is known of a design before it is simulated: its area, and floors under its latency and energy."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from compiler.roofline import Bounds, Roofline, roofline_of
from compiler.workload import Workload
from dse.experiment import Experiment
from dse.metrics import METRICS, bare
from dse.study.search.guided.designs import Designs
from simulator.cost.area import area_mm2
from simulator.cost.energy import energy_by_unit_j
from simulator.errors import InputError
from simulator.hardware import Hardware

LOAD = "load"  # The share of the chip's time that the requests would need if none were batched.
DESIGNS_AT_ONCE = 256  # So that the roofline's tables stay in the processor's cache.
TINY = 1e-30


class Priors(NamedTuple):
    logs: dict[str, np.ndarray]  # By metric, an entry for each design.
    shares: np.ndarray  # [design, unit]: how much of the time the arrays, the vector unit and DRAM are busy.


class PriorModel:
    def __init__(self, experiment: Experiment, workloads: Mapping[str, Workload], designs: Designs) -> None:
        self._experiment, self._workloads, self._designs = experiment, workloads, designs
        # Preparing a workload takes as long as many trials, so one core with every searched switch on stands for all.
        switches = {key: True for key, axis in experiment.space.items() if any(value is True for value in axis)}
        self._stand_in = experiment.hardware.replace(cores=1, **switches)
        self._weights = np.array([[model.weight] for model in experiment.models])
        self._rates = np.array([[model.requests_per_s or 0.0] for model in experiment.models])

    def of(self, rows: np.ndarray, metrics: list[str]) -> Priors:
        """A metric of the tail of latency gets the latency of a request that meets no queue."""
        models = self._experiment.models
        latency_s, energy_j = np.full((2, len(models), len(rows)), TINY)
        areas_mm2, busy = np.empty(len(rows)), np.zeros((len(models), len(rows), 3))
        needs_energy = any(bare(metric) not in ("latency_s", "p99_latency_s", "area_mm2", LOAD) for metric in metrics)
        for start in range(0, len(rows), DESIGNS_AT_ONCE):
            for places, hardware in self._designs.hardware(rows[start : start + DESIGNS_AT_ONCE]):
                places = places + start
                areas_mm2[places] = area_mm2(hardware)
                for index, model in enumerate(models):
                    workload = self._workloads[model.name]
                    try:
                        roofline = roofline_of(workload, self._stand_in.replace(dtype=hardware.dtype))
                    except InputError:  # The compiler refuses this model; its trials will say why.
                        continue
                    bounds = roofline.bounds(hardware)
                    latency_s[index, places] += bounds.cycles.clip(0) / (hardware.clock_mhz * 1e6)
                    for unit, cycles in enumerate((bounds.array_cycles, bounds.vector_cycles, bounds.dram_cycles)):
                        busy[index, places, unit] = cycles / bounds.cycles.clip(1)
                    if needs_energy:
                        energy_j[index, places] += _energy_j(workload, roofline, bounds, hardware, areas_mm2[places])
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


def _energy_j(
    workload: Workload, roofline: Roofline, bounds: Bounds, hardware: Hardware, areas_mm2: np.ndarray
) -> np.ndarray:
    """The least counts at the simulator's prices. An operand that enters an array is shared by a row or a column."""
    counts = {
        "array_macs": workload.macs,
        "vector_ops": roofline.simple_ops + roofline.special_ops * hardware.special_op_cycles,
        "sram_traffic_bytes": bounds.dram_bytes + roofline.least_sram_bytes(hardware),
        "dram_bytes": bounds.dram_bytes,
        "cycles": bounds.cycles,
    }
    columns = {name: np.broadcast_to(count, len(areas_mm2)) for name, count in counts.items()}
    return energy_by_unit_j(hardware, areas_mm2, columns).sum(axis=0)  # type: ignore[arg-type]
