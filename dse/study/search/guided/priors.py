"""What is known of a design before it is simulated: its area, its models' footprints, and their rooflines."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from compiler.capacity import GIB, footprint_on, resident_kib, stored_bytes
from compiler.passes import Target
from compiler.preparation import PreparedSummary, summary_of, target_of
from compiler.roofline import MODEL_BOUNDS, roofline_of
from compiler.workload import Workload
from dse.axes import Design, values_by_setting, workload_name
from dse.expressions.margins import TINY
from dse.expressions.tree import Name, Tree
from dse.figures import ACTIVITY, Figures, priced
from dse.metrics import METRICS
from dse.study.evaluation import Suite
from dse.study.languages import request_of
from dse.study.search.guided.goals import LOAD
from dse.study.search.guided.token_priors import TokenPrior
from simulator.errors import InputError
from simulator.hardware import Hardware
from simulator.machine import machines_of
from simulator.units.table import UNIT_COUNT

MOST_KEPT_BOUNDS = 1 << 19

_Prepared = tuple[str, Workload, Hardware, Target, PreparedSummary | None]
Counts = dict[str, Any]  # What `priced` takes, with an entry for each design.


class Priors(NamedTuple):
    values: dict[Name, np.ndarray]  # An entry for each design.
    shares: np.ndarray  # [design, unit]: how much of the time each kind of unit is busy.

    def at(self, indices: np.ndarray | slice) -> "Priors":
        return Priors({name: values[indices] for name, values in self.values.items()}, self.shares[indices])


def joined(first: Priors, second: Priors) -> Priors:
    values = {name: np.concatenate([values, second.values[name]]) for name, values in first.values.items()}
    return Priors(values, np.vstack([first.shares, second.shares]))


class PriorModel:
    def __init__(self, suite: Suite) -> None:
        self._experiment = experiment = suite.experiment
        self._workloads, self._languages, self._designs = suite.workloads, suite.languages, experiment.designs
        # Preparing a workload takes as long as many trials, so one core with every searched switch at its best stands
        # for all.
        self._stand_in = {"cores": 1}
        for key, values in values_by_setting(experiment.space).items():
            if isinstance(values[0], bool):
                self._stand_in[key] = min(values) if key == "write_sums" else max(values)
        self._weights = np.array([[model.weight] for model in experiment.models])
        self._kept: dict[int, bytes] = {}

    def of(self, rows: np.ndarray, trees: Mapping[Name, Tree]) -> Priors:
        """The tail of the latency is that of a request that meets no queue."""
        values = {name: np.empty(len(rows)) for name in trees}
        latency_s, busy = (
            np.empty((len(self._weights), len(rows))),
            np.zeros((len(self._weights), len(rows), UNIT_COUNT)),
        )
        for indices, design, counts in self.counts(rows):
            own = {name: _guessed(priced(design.hardware_for(name), each)) for name, each in counts.items()}
            figures = Figures(self._experiment, design, own)
            for name, tree in trees.items():
                values[name][indices] = figures.load if tree == LOAD else figures.of(tree)
            for index, each in enumerate(own.values()):
                latency_s[index, indices] = each["latency_s"]
                busy[index, indices] = each["busy_cycles"] / each["cycles"].clip(1)[:, None]
        times = self._weights * (1 if self._experiment.combine == "geomean" else latency_s)
        return Priors(values, (busy * (times / times.sum(axis=0))[:, :, None]).sum(axis=0))

    def counts(self, rows: np.ndarray) -> Iterator[tuple[np.ndarray, Design, dict[str, Counts]]]:
        """For each of `Designs.groups`, the roofline's counts by model. No price changes them."""
        for indices, design in self._designs.groups(rows):
            prepared = list(self._prepared(design))
            counts = {name: prior.counts() for name, prior in self._token_priors(design, len(indices))}
            if prepared:
                bounds = self._bounds(self._designs.ids(rows[indices]).tolist(), design.hardware, prepared)
            for index, (name, workload, hardware, _, summary) in enumerate(prepared):
                counts[name] = {count: bounds[count][:, index].clip(0) for count in (*ACTIVITY, "busy_cycles")}
                counts[name] |= {"macs": workload.macs, "batch": workload.batch, "fits": 1.0}
                counts[name] |= {} if summary is None else _sizes(summary, hardware)
            yield indices, design, {model.name: counts[model.name] for model in design.models}

    def shortfall(self, rows: np.ndarray) -> np.ndarray:
        """For each design, the logarithms of the factors by which its memories are too small, summed."""
        shortfalls = np.zeros(len(rows))
        for indices, design in self._designs.groups(rows):
            chip, own = design.hardware, {}
            shortfalls[indices] += sum(prior.shortfall() for _, prior in self._token_priors(design, len(indices)))
            if chip.dram_gib is None and chip.dram_type != "flash":
                continue
            needs = []
            for name, _, hardware, _, summary in self._prepared(design):
                if summary is not None:
                    own[name] = _sizes(summary, hardware)
                    needs.append(stored_bytes(summary, hardware) / hardware.chips)
                    shortfalls[indices] += np.log(np.maximum(own[name].get("least_sram_kib", 0) / chip.sram_kib, 1))
            if self._experiment.has_rates:
                needs.append(Figures(self._experiment, design, own).shared_stored_bytes())
            capacity_bytes = np.inf if chip.dram_gib is None else chip.dram_gib * GIB
            shortfalls[indices] += sum(np.log(np.fmax(size_bytes / capacity_bytes, 1)) for size_bytes in needs)
        return shortfalls

    def _bounds(self, ids: list[int], hardware: Hardware, prepared: Sequence[_Prepared]) -> np.ndarray:
        """[design, model]. They are kept, as most candidates of a batch were candidates of the one before."""
        if len(self._kept) * len(prepared) > MOST_KEPT_BOUNDS:
            self._kept.clear()
        if new := [index for index, number in enumerate(ids) if number not in self._kept]:
            machines = np.broadcast_to(machines_of(hardware), len(ids))[new]
            bounds = np.zeros((len(new), len(prepared)), MODEL_BOUNDS)
            for index, (_, workload, _, target, summary) in enumerate(prepared):
                if summary is not None:  # Otherwise the compiler refuses this model, and its trials will say why.
                    bounds[:, index] = roofline_of(workload, target).bounds(machines)
            self._kept.update(zip((ids[index] for index in new), map(np.ndarray.tobytes, bounds), strict=True))
        return np.frombuffer(b"".join(map(self._kept.__getitem__, ids)), MODEL_BOUNDS).reshape(len(ids), -1)

    def _token_priors(self, design: Design, count: int) -> Iterator[tuple[str, TokenPrior]]:
        for given, model in zip(self._experiment.models, design.models, strict=True):
            if model.generates:
                language, hardware = self._languages[workload_name(given, model)], design.hardware_for(model.name)
                request = request_of(self._experiment, model)
                yield model.name, TokenPrior(language, request, hardware, hardware.with_arrays(**self._stand_in), count)

    def _prepared(self, design: Design) -> Iterable[_Prepared]:
        for given, model in zip(self._experiment.models, design.models, strict=True):
            if model.generates:
                continue
            workload, hardware = self._workloads[workload_name(given, model)][0], design.hardware_for(model.name)
            target = target_of(hardware.with_arrays(**self._stand_in))
            try:
                summary = summary_of(workload, target)
            except InputError:
                summary = None
            yield model.name, workload, hardware, target, summary


def _sizes(summary: PreparedSummary, hardware: Hardware) -> Counts:
    """The least that one chip could hold."""
    by_use = {use: size / hardware.chips for use, size in footprint_on(summary, hardware).items()}
    sizes = {f"{use}_bytes": size for use, size in by_use.items()} | {"footprint_bytes": sum(by_use.values())}
    return sizes | (
        {"least_sram_kib": resident_kib(summary) / hardware.cores / hardware.chips}
        if hardware.dram_type == "flash"
        else {}
    )


def _guessed(own: Counts) -> Counts:
    """With the table's other figures. One that has no guess is put so low that it rules no design out."""
    for name, metric in METRICS.items():
        if name not in own and metric.of_each_model and not name.endswith("_energy_j"):
            own[name] = metric.guess(own["latency_s"], own["energy_j"]) if metric.guess else TINY
    return own
