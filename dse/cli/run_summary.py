"""The end of `dse run`: the best designs, and the commands to type next."""

import shlex
from collections import Counter

from rich.console import Console
from rich.text import Text

from dse.cli.options import print_table
from dse.metrics import bare, kind_of
from dse.names import printable
from dse.study.evaluation import State
from dse.study.storage.folder import BEST, REPORT, TRIALS
from dse.study.storage.results import Study, workload_path
from dse.units import quantity
from simulator.keys import Value

RUNNERS_UP = 4
FRONT_ROWS = 12


def print_summary(study: Study) -> None:
    console = Console(highlight=False)

    def say(line: str = "", style: str = "") -> None:
        console.print(Text(printable(line), style), soft_wrap=True)

    records, limits = study.records, study.experiment.limits
    feasible = sum(trial.outcome.meets(limits) for trial in records)
    designs = len({trial.point for trial in records})
    say(f"{study.experiment.name}: {len(records):,} trials of {designs:,} designs, {feasible:,} feasible", "bold")
    for state in (State.INFEASIBLE, State.FAILED):
        if reasons := Counter(trial.outcome.reason for trial in records if trial.outcome.state == state):
            say(f"{reasons.total():,} {state}, such as {reasons.most_common(1)[0][0]}")
    if study.best is None:
        say(f"No design is feasible: {study.why_infeasible}.", "yellow")
    heading, shown = _rows_to_show(study)
    if shown:
        say()
        say(heading)
        _print_designs(study, shown)
    say()
    for label, text in _next_steps(study):
        say(f"{label:<12}{text}")


def _rows_to_show(study: Study) -> tuple[str, list[int]]:
    if study.best is None:
        return "The closest design", [] if study.closest is None else [study.closest]
    if len(study.experiment.minimize) == 1:
        return f"Best designs by {study.experiment.minimize[0]}", study.ranking[: 1 + RUNNERS_UP]
    front = study.front
    spread = {front[round(row * (len(front) - 1) / (FRONT_ROWS - 1))] for row in range(FRONT_ROWS)} | {study.best}
    shown = [trial for trial in front if trial in spread]
    part = f"{len(shown)} of its {len(front):,} designs; " if len(shown) < len(front) else ""
    return f"Pareto front ({part}* is the knee)", shown


def _print_designs(study: Study, trials: list[int]) -> None:
    experiment = study.experiment
    metrics = dict.fromkeys([*experiment.minimize, *experiment.limits, "latency_s", "energy_j", "area_mm2"])
    # The cells of a metric carry its unit. A key's heading takes two lines, to keep the table narrow.
    keys = [key.replace("_", "\n", 1) for key in experiment.space]
    headings = ["trial", *keys, *map(_heading, metrics)]
    rows = [
        [
            f"{'* ' * (trial == study.best)}{trial}",
            *(_setting(dict(study.records[trial].point)[key]) for key in experiment.space),
            *(quantity(metric, study.value(trial, metric)) for metric in metrics),
        ]
        for trial in trials
    ]
    print_table(headings, rows, left=0)


def _heading(metric: str) -> str:
    return printable(metric.removesuffix(bare(metric)) + kind_of(metric).words.replace(" ", "_"))


def _setting(value: Value) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


def _next_steps(study: Study) -> list[tuple[str, str]]:
    folder = study.folder
    steps = [("Trials", str(folder / TRIALS))]
    if (folder / REPORT).exists():
        steps.append(("Report", str(folder / REPORT)))
    if study.best is not None:
        model = min(study.experiment.models, key=lambda model: bool(model.options))
        # The saved workload stands in for a model whose options the command line might not take.
        saved = workload_path(folder, study.experiment.resolved["workloads"][model.name][0])
        what = [str(saved)] if model.options else [model.model, *(["--input", model.input] if model.input else [])]
        steps.append(("Its layers", shlex.join(["dse", "simulate", *what, "--hardware", str(folder / BEST)])))
    return [*steps, ("MLflow", shlex.join(["dse", "ui", str(folder)]))]
