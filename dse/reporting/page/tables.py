"""The page's tables, as text."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from dse.cli.units import count, quantity
from dse.reporting.page.figures import LABELS
from dse.reporting.specialists import Specialist
from dse.reporting.steps import Step
from dse.reporting.subject import AREA, Subject, broken_limits, merits
from dse.reporting.wording import METRIC_NAMES, bare, gain_text, listed, metric_name, percent, setting, signed_percent
from dse.study.evaluation import State, Trial
from dse.study.results import Study
from simulator.report import Report

LONGEST_LAYERS = 6
MOST_REASONS = 8


class Table(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    sides: str  # For each column, "<" for words and ">" for figures.


def steps_table(subject: Subject, steps: Sequence[Step]) -> Table:
    experiment = subject.experiment
    merit = merits(experiment)[0]
    metrics = [metric for metric in dict.fromkeys([merit, *experiment.minimize, *experiment.limits]) if metric != AREA]

    def cell(step: Step, metric: str) -> str:
        value = step.outcome.value(metric)
        return f"{quantity(metric, value)} ({signed_percent(step.change(metric))})" if math.isfinite(value) else "–"

    def remark(step: Step) -> str:
        broken = listed(metric_name(metric, experiment) for metric in broken_limits(step.outcome, experiment))
        remarks = [
            step.outcome.reason or (broken and f"over on {broken}"),
            "" if step.in_space else "outside the space",
        ]
        return "; ".join(filter(None, remarks))

    def worth(step: Step, gain: float) -> str:
        return f"{gain_text(abs(gain))} {'lost' if step.change(merit) > 0 else 'saved'}"

    rows = [
        [
            f"{step.key} {setting(step.key, step.start)} → {setting(step.key, step.value)}",
            "–" if (gain := step.gain_per_mm2(merit)) is None else worth(step, gain),
            f"{step.added_mm2:+,.2f} mm²".replace("-", "−") if step.added_mm2 else "same",
            *(cell(step, metric) for metric in metrics),
            remark(step),
        ]
        for step in steps
    ]
    names = [metric_name(metric, experiment) for metric in metrics]
    return Table(["step", "per mm²", "area", *names, "remarks"], rows, f"<>>{'>' * len(metrics)}<")


def specialists_table(study: Study, own_bests: Sequence[Specialist]) -> Table:
    shared = dict(study.records[study.best or 0].point)
    kinds = {METRIC_NAMES[bare(own.metric)] for own in own_bests}
    kind = next(iter(kinds)) if len(kinds) == 1 else ""

    def figure(own: Specialist, value: float) -> str:
        return quantity(own.metric, value) + ("" if kind else f" {METRIC_NAMES[bare(own.metric)]}")

    def differences(own: Specialist) -> str:
        point = dict(study.records[own.trial].point)
        changed = [f"{key} {setting(key, point[key])}" for key in study.experiment.space if point[key] != shared[key]]
        return f"trial {own.trial}: {', '.join(changed)}" if changed else "nowhere"

    rows = [
        [
            own.model,
            signed_percent(own.cost_of_sharing),
            figure(own, own.shared),
            figure(own, own.own),
            differences(own),
        ]
        for own in sorted(own_bests, key=lambda own: -own.cost_of_sharing)
    ]
    headings = ["model", "cost of sharing", f"{kind} on the shared", "on its own", "where its own best design differs"]
    return Table(headings, rows, "<>>><")


def models_table(subject: Subject) -> Table:
    served = any(model.requests_per_s for model in subject.experiment.models)
    metrics = ["latency_s", *(["p99_latency_s"] if served else []), "energy_j", "power_w"]
    rows = [
        [
            name,
            *(quantity(metric, subject.outcome.value(f"{name}.{metric}")) for metric in metrics),
            percent(report.utilization),
            count(report.dram_bytes, "B"),
        ]
        for name, report in subject.reports.items()
    ]
    headings = [
        "model",
        "latency",
        *(["p99 latency"] if served else []),
        "energy",
        "power",
        "array use",
        "DRAM traffic",
    ]
    return Table(headings, rows, "<" + ">" * (len(headings) - 1))


def layers_table(report: Report, layers: dict[str, list[Any]]) -> Table:
    longest = sorted(range(len(layers["name"])), key=lambda layer: -layers["cycles"][layer])[:LONGEST_LAYERS]
    rows = [
        [
            layers["name"][layer],
            quantity("latency_s", layers["latency_s"][layer]),
            percent(layers["cycles"][layer] / max(report.cycles, 1)),
            percent(layers["utilization"][layer]),
            LABELS.get(layers["bound"][layer], layers["bound"][layer]),
            layers["ops"][layer][:80],
        ]
        for layer in longest
    ]
    return Table(["longest layers", "time", "share", "array use", "bound by", "ops"], rows, "<>>><<")


def troubles_table(study: Study) -> Table:
    """Why trials did not complete. Reasons that differ only in their numbers count as one."""
    by_kind: dict[tuple[str, str], list[Trial]] = defaultdict(list)
    for trial in study.records:
        if trial.outcome.state != State.COMPLETE:
            by_kind[trial.outcome.state, re.sub(r"\d[\d.,]*", "", trial.outcome.reason or "")].append(trial)
    kinds = sorted(by_kind.values(), key=len, reverse=True)
    rows = [
        [f"{len(trials):,}", str(trials[0].outcome.state), f"trial {trials[0].number}: {trials[0].outcome.reason}"]
        for trials in kinds[:MOST_REASONS]
    ]
    if rest := sum(map(len, kinds[MOST_REASONS:])):
        rows.append([f"{rest:,}", "", "other reasons, which trials.parquet lists"])
    return Table(["trials", "state", "such as"], rows, "><<")
