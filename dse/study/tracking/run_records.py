"""What MLflow shows of a study: a run for each trial, and one that sums them up."""

import math
import time
from pathlib import Path
from typing import NamedTuple

from dse.axes import settings_of
from dse.experiment import Experiment
from dse.metrics import model_metrics
from dse.names import safe_name
from dse.study.evaluation import State, Trial
from dse.study.space import hardware_at
from dse.study.storage.folder import BEST, EXPERIMENT, REPORT
from dse.study.storage.results import Study
from simulator.keys import KEYS, MAIN_KEYS

LONGEST_TEXT = 4000
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}  # The UI then opens on runs, not on traces.


class RunRecord(NamedTuple):
    name: str
    status: str
    time_ms: int
    params: dict[str, str]
    metrics: dict[str, float]
    tags: dict[str, str]


class Summary(NamedTuple):
    status: str
    tags: dict[str, str]
    curves: list[tuple[str, float, int, int]]  # Key, value, time and step.
    files: list[Path]


def trial_record(experiment: Experiment, study_id: str, trial: Trial) -> RunRecord:
    outcome = trial.outcome
    hardware = hardware_at(experiment.hardware, trial.point)
    metrics = {metric_key(name, experiment): value for name, value in outcome.metrics.items()}
    for model, pair in outcome.pairs.items():
        known = ((name, pair.figures.get(name)) for name in model_metrics())
        metrics.update({f"{safe_name(model)}.{name}": value for name, value in known if value is not None})
    feasible = experiment.question.is_met(outcome)
    # Sorted by latency, the table begins with designs that are too large, and its tag columns may be out of sight.
    verdict = "" if feasible else " (over a limit)" if outcome.state == State.COMPLETE else f" ({outcome.state})"
    shape = f"{hardware.array_rows}x{hardware.array_cols}, {hardware.sram_kib} KiB, {hardware.dram_gb_s:g} GB/s"
    shape = f"{hardware.chips} chips of {shape}" if hardware.chips > 1 else shape
    tags = {"trial": str(trial.number), "study": study_id, "state": str(outcome.state)}
    tags |= {"feasible": flag(feasible), "pareto": flag(False), "best": flag(False)}
    params = dict(trial.point) | settings_of(trial.point)
    params |= {key: getattr(hardware, key) for key in (*params, *MAIN_KEYS) if key in KEYS}
    return RunRecord(
        name=f"trial {trial.number}{verdict}: {shape}",
        status="FAILED" if outcome.state == State.FAILED else "FINISHED",
        time_ms=trial.finished_ms,
        params={metric_key(key, experiment): str(value)[:LONGEST_TEXT] for key, value in params.items()},
        metrics={key: float(value) for key, value in metrics.items() if math.isfinite(value)},
        tags=tags | ({"reason": outcome.reason[:LONGEST_TEXT]} if outcome.reason else {}),
    )


def summary_of(study: Study) -> Summary:
    curves = [
        (key, value, study.records[trial].finished_ms, trial)
        for key, steps in _summary_curves(study).items()
        for trial, value in steps
    ]
    files = [file for name in (EXPERIMENT, BEST, REPORT) if (file := study.folder / name).exists()]
    return Summary("FINISHED" if study.is_finished else "KILLED", _summary_tags(study), curves, files)


def name_in_bin(name: str) -> str:
    """A deleted MLflow experiment keeps its name, which no other can then have. So it is given this one."""
    return f"{name} (deleted {time.strftime('%Y-%m-%d %H:%M:%S')})"


def _summary_tags(study: Study) -> dict[str, str]:
    """Tags and not parameters, which MLflow would not let an extended study change."""
    experiment, proof = study.experiment, study.stored_proof
    return {
        "study": study.id,
        "summary": flag(True),
        "trials": str(len(study.records)),
        "best_trial": "none" if study.best is None else str(study.best),
        "proven_gap": "none" if proof is None or proof.gap is None else str(proof.gap),
        "minimize": ", ".join(experiment.minimize)[:LONGEST_TEXT] or "none",
        "maximize": ", ".join(experiment.maximize)[:LONGEST_TEXT] or "none",
        "constraints": ", ".join(experiment.constraints)[:LONGEST_TEXT] or "none",
        "limits": ", ".join(f"{metric} <= {limit:g}" for metric, limit in experiment.limits.items()) or "none",
        "sampler": experiment.sampler,
        "seed": str(experiment.seed),
        "folder": str(study.folder.absolute()),
    }


def _summary_curves(study: Study) -> dict[str, list[tuple[int, float]]]:
    """For each objective, the best value so far by trial number, carried on to the last trial."""
    curves = {}
    for metric, _ in study.experiment.question.objectives:
        if steps := study.best_so_far(metric):
            key = f"best_{metric_key(metric, study.experiment)}"
            curves[key] = list(dict([*steps, (len(study.records) - 1, steps[-1][1])]).items())
    return curves


def table_view(experiment: Experiment, study_id: str) -> dict[str, object]:
    """How the runs table opens. Left alone, it shows every study of that name, and no parameter or metric."""
    question = experiment.question
    metrics = dict.fromkeys(metric_key(metric, experiment) for metric in (*question.metrics, "latency_s", "area_mm2"))
    return {
        "searchFilter": f"tags.study = '{study_id}'",
        "orderByKey": f"metrics.`{next(iter(metrics))}`",
        "orderByAsc": not question.objectives[0].maximized,
        "selectedColumns": [
            *(f"metrics.`{metric}`" for metric in metrics),
            *(f"params.`{metric_key(key, experiment)}`" for key in experiment.space),
            *(f"tags.`{tag}`" for tag in ("feasible", "pareto", "best")),
        ],
    }


def metric_key(metric: str, experiment: Experiment) -> str:
    """MLflow's key for a metric as the question names it, or for an axis."""
    owner, dot, name = metric.rpartition(".")
    is_a_models = dot and name.isidentifier() and any(model.name == owner for model in experiment.models)
    return f"{safe_name(owner)}.{name}" if is_a_models else safe_name(metric)


def flag(truth: bool) -> str:
    return "true" if truth else "false"
