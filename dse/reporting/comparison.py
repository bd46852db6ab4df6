"""Designs side by side on the same models, with the layers that account for the difference."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from compiler.compilation import compile_workload
from compiler.pipeline import simulate
from compiler.workload import Workload
from dse.reporting.designs import Design
from dse.reporting.recommended_design import AREA, shown_metrics
from dse.study.storage.results import Study
from simulator.cost.area import area_mm2
from simulator.errors import InfeasibleError
from simulator.report import BOUNDS, TOTALS, Report


def compare(designs: Sequence[Design], workloads: Mapping[str, Workload], study: Study | None) -> dict[str, Any]:
    """What `dse compare --json` prints. Each list of figures has an entry a design. `study` owns the models, if any."""
    outcomes = [study.evaluate(design.hardware) for design in designs] if study else []
    metrics = [metric for metric in shown_metrics(study.experiment) if metric != AREA] if study else []
    return {
        "designs": [
            {"name": name, "hardware": hardware.to_dict(), AREA: area_mm2(hardware)} for name, hardware, _ in designs
        ],
        "suite": {
            metric: [value if math.isfinite(value := outcome.value(metric)) else None for outcome in outcomes]
            for metric in metrics
        },
        "models": [_compare_on(name, workload, designs) for name, workload in workloads.items()],
    }


def _compare_on(model: str, workload: Workload, designs: Sequence[Design]) -> dict[str, Any]:
    reports = []
    for design in designs:
        try:
            reports.append(simulate(workload, design.hardware))
        except InfeasibleError as error:
            raise InfeasibleError(f"{model} cannot run on {design.name}: {error}") from None
    return {
        "name": model,
        **{total: [getattr(report, total) for report in reports] for total in TOTALS if total != AREA},
        "host_ops": workload.host_ops,
        "layers": _aligned_layers(workload, reports),
    }


def _aligned_layers(workload: Workload, reports: Sequence[Report]) -> list[dict[str, Any]]:
    """A row for each set of ops that some design runs as one layer, so that each row is the same work on all.

    With equal compiler switches these are simply the layers. A row's bound is None where it costs a design nothing.
    """
    origins = [
        [[node.origin for node in layer.group] for layer in compile_workload(workload, report.hardware).prepared.layers]
        for report in reports
    ]
    leader = _join([ops for layers in origins for ops in layers])
    members: dict[int, list[int]] = {}
    for op in sorted(leader):
        members.setdefault(leader[op], []).append(op)
    cycles: dict[int, list[Counter[str]]] = {row: [Counter() for _ in reports] for row in members}
    for design, (report, layers) in enumerate(zip(reports, origins, strict=True)):
        for ops, layer in zip(layers, report.layer_rows, strict=True):
            cycles[leader[ops[0]]][design][BOUNDS[layer["bound"]]] += int(layer["cycles"])
    return [
        {
            "name": workload.ops[ops[0]].module or workload.ops[ops[0]].name,
            "ops": "+".join(workload.ops[op].name for op in ops),
            "latency_s": [
                by_cause.total() / (report.hardware.clock_mhz * 1e6)
                for by_cause, report in zip(cycles[row], reports, strict=True)
            ],
            "bound": [max(by_cause, key=by_cause.__getitem__, default=None) for by_cause in cycles[row]],
        }
        for row, ops in members.items()
    ]


def _join(groups: Sequence[Sequence[int]]) -> dict[int, int]:
    """For each member of a group, one that stands for all that overlapping groups connect it with."""
    parent = {member: member for group in groups for member in group}

    def root(member: int) -> int:
        while parent[member] != member:
            parent[member] = parent[parent[member]]
            member = parent[member]
        return member

    for first, *others in groups:
        for other in others:
            parent[root(other)] = root(first)
    return {member: root(member) for member in parent}
