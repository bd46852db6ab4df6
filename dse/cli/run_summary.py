"""The end of `dse run`: the best designs, what the winner is in a buyer's terms, and the commands to type next."""

import contextlib
import shlex

from rich.console import Console
from rich.text import Text

from dse.axes import FORMAT_KEYS
from dse.cli.design_table import Column, key_column, metric_heading, print_columns, spread_over
from dse.cli.options import print_labelled
from dse.names import printable
from dse.reporting.datasheet import datasheet
from dse.reporting.proof import proof_statement, stopped_at_gap
from dse.reporting.recommended_design import workloads_of
from dse.reporting.robustness.stored import stored_statement
from dse.reporting.roles import AREA, COST, limited_metrics, objective_metrics
from dse.reporting.troubles import BREAKS_A_LIMIT, troubles_of
from dse.reporting.wording import amount, counted
from dse.study.storage.folder import BEST, REPORT, TRIALS
from dse.study.storage.results import Study, workload_path
from simulator.errors import InputError

RUNNERS_UP = 4
MOST_TROUBLES = 3


def print_summary(study: Study) -> None:
    console = Console(highlight=False)

    def say(line: str = "", style: str = "") -> None:
        console.print(Text(printable(line), style), soft_wrap=True)

    records, question = study.records, study.experiment.question
    feasible = sum(question.is_met(trial.outcome) for trial in records)
    designs = counted(len({trial.point for trial in records}), "design")
    say(f"{study.experiment.name}: {counted(len(records), 'trial')} of {designs}, {feasible:,} feasible", "bold")
    if stopped_at_gap(study):
        say("No more trials are needed, as the gap in stop_at_gap is proved.")
    if study.reuse:
        say(str(study.reuse))
    for trouble in [each for each in troubles_of(study) if each.state != BREAKS_A_LIMIT][:MOST_TROUBLES]:
        say(f"{trouble.trials:,} {trouble.state}, such as {trouble.example}")
    if study.best is None:
        say(f"No design is feasible: {study.why_infeasible}.", "yellow")
    heading, shown = _rows_to_show(study)
    if shown:
        chosen = shown[0] if study.best is None else study.best
        say()
        say(heading)
        _print_designs(study, shown)
        say()
        say(f"Trial {chosen}", "bold")
        print_labelled(_about(study, chosen).items(), indent="  ")
    else:
        say(proof_statement(study))
    say()
    for label, text in _next_steps(study):
        say(f"{label:<12}{text}")


def _rows_to_show(study: Study) -> tuple[str, list[int]]:
    if study.best is None:
        return "The closest design", [] if study.closest is None else [study.closest]
    first, *others = objective_metrics(study.experiment)
    if not others:
        return f"Best designs by {first}", study.ranking[: 1 + RUNNERS_UP]
    shown = spread_over(study.front, study.best)
    part = f"{len(shown)} of its {len(study.front):,} designs; " if len(shown) < len(study.front) else ""
    return f"Pareto front ({part}* is the knee)", shown


def _print_designs(study: Study, trials: list[int]) -> None:
    experiment, records = study.experiment, [study.records[trial] for trial in trials]
    question = experiment.question
    broken = (each.metric for each in question.broken(records[0].outcome) if not each.is_condition)
    needed = [*objective_metrics(experiment), *broken]
    # Those that come last are the first to be left out.
    limited = sorted(limited_metrics(experiment), key=lambda metric: not question.needs_simulation(metric))
    metrics = [*needed, *limited, *question.metrics, "latency_s", "energy_j", AREA]
    columns = [
        Column("trial", [f"{'* ' * (trial == study.best)}{trial}" for trial in trials]),
        *(key_column(key, [dict(trial.point)[key] for trial in records]) for key in experiment.space),
        *(
            Column(
                metric_heading(metric, experiment),
                [amount(metric, trial.outcome.value(metric), experiment) for trial in records],
                is_needed=metric in needed,
            )
            for metric in dict.fromkeys([*metrics, COST])
            if metric not in experiment.space
        ),
    ]
    print_columns(columns)


def _about(study: Study, trial: int) -> dict[str, str]:
    design, workloads, reports, of_tokens = study.design(trial), {}, {}, {}
    with contextlib.suppress(InputError):  # The folder has lost its workloads, which the report says.
        workloads, reports = workloads_of(study, trial), study.suite.reports(design)
        of_tokens = study.suite.token_reports(design)
    power_w = study.records[trial].outcome.value("average_power_w")
    lines = datasheet(design.hardware, workloads, reports, of_tokens, power_w)
    lines["Proof"] = proof_statement(study)
    return lines | ({"Guesses": statement} if (statement := stored_statement(study)) else {})


def _next_steps(study: Study) -> list[tuple[str, str]]:
    folder = study.folder
    steps = [("Trials", str(folder / TRIALS))]
    if (folder / REPORT).exists():
        steps.append(("Report", str(folder / REPORT)))
    if study.best is not None and (arguments := _simulate_arguments(study)):
        label = "A request" if "--prompt-tokens" in arguments else "Its layers"
        steps.append((label, shlex.join(["dse", "simulate", *arguments])))
    return [*steps, ("MLflow", shlex.join(["dse", "ui", str(folder)]))]


def _simulate_arguments(study: Study) -> list[str]:
    """Empty if the command line can name none of the models."""
    models = [model for model in study.design().models if not (model.generates and (model.options or model.trace))]
    if not models:
        return []
    model = min(models, key=lambda model: (model.generates, bool(model.options or model.batch)))
    what = [model.model, *(["--input", model.input] if model.input else [])]
    if model.generates:
        what += ["--prompt-tokens", str(model.prompt_tokens), "--output-tokens", str(model.output_tokens)]
        what += ["--batch", str(model.batch)] if model.batch and not model.is_served_by_token else []
    elif model.options or model.batch:  # The saved workload stands in for options that the command line does not take.
        what = [str(workload_path(study.folder, study.workloads[model.name].digest))]
    formats = (f"--set={key}={dtype}" for key in FORMAT_KEYS if (dtype := getattr(model, key)))
    return [*what, "--hardware", str(study.folder / BEST), *formats]
