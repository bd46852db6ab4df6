"""The report as one HTML page that holds all it needs."""

import math
import shlex
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from dse.axes import BATCHING_KEYS, FORMAT_KEYS, LENGTH_KEYS, Linked
from dse.names import printable
from dse.reporting import advice, wording
from dse.reporting.datasheet import datasheet
from dse.reporting.effects import effects_around
from dse.reporting.page import design_charts, search_charts, tables, tokens
from dse.reporting.page.figures import Figure
from dse.reporting.per_model_best import per_model_best
from dse.reporting.proof import WIDE_GAP, proof_statement
from dse.reporting.recommended_design import RecommendedDesign
from dse.reporting.robustness.finding import Finding, robustness_of
from dse.reporting.robustness.statement import scope, statement
from dse.reporting.robustness.stored import store
from dse.reporting.roles import benefit_metrics, currency_of, objective_metrics, shown_metrics
from dse.reporting.steps import Step, steps_from
from dse.reporting.warnings import ReportWarning, design_warnings, study_warnings
from dse.study.evaluation import Evaluator, State
from dse.study.space import size_of
from dse.study.storage.folder import REPORT, write_file
from dse.study.storage.results import Study
from dse.units import rounded_text
from dse.validation import HELD_OUT_TPU_ERROR
from simulator.config import keys_to_yaml
from simulator.cost.area import area_by_unit_mm2, area_mm2
from simulator.cost.price import cost_by_part_usd
from simulator.errors import InputError

_MODEL_FACTS = ("batch", *FORMAT_KEYS, *LENGTH_KEYS, "concurrency", *BATCHING_KEYS)
MOST_KEY_FIGURES = 12
MOST_EFFECTS = 4  # Metrics with a chart for every parameter.
MOST_LAYERS_OF_A_MODEL = 600
MOST_LAYERS = 15_000  # Drawn over all models.


def write_page(study: Study, evaluate: Evaluator | None = None) -> Path:
    """`evaluate` simulates the designs around the chosen one; by default in this process."""
    path = study.folder / REPORT
    content, finding = _content(study, evaluate)
    write_file(path, _render(content).encode(errors="replace"))
    store(finding, study)
    return path


def _render(content: dict[str, Any]) -> str:
    from plotly.offline import get_plotlyjs

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False, "ensure_ascii": False}
    files = {name: (resources.files(__name__) / f"report.{name}").read_text("utf-8") for name in ("css", "js")}
    return environment.get_template("report.html.jinja").render(content, plotly=get_plotlyjs(), **files)


def _content(study: Study, evaluate: Evaluator | None) -> tuple[dict[str, Any], Finding | None]:
    experiment = study.experiment
    chosen = study.closest if study.best is None else study.best
    warnings = list(study_warnings(study))
    sections, sheet, finding = None, {}, None
    if chosen is not None:
        try:
            design = RecommendedDesign(study, chosen, evaluate)
        except InputError as error:  # The folder was copied without its workloads. The trials still say much.
            warnings.append(ReportWarning("workloads", "The design could not be simulated again", str(error)))
            sheet = datasheet(study.hardware(chosen), {}, {}, {})
        else:
            steps = steps_from(design)
            warnings += design_warnings(design, steps)
            sections = _design_sections(design, steps)
            power_w = design.outcome.value("average_power_w")
            sheet = datasheet(design.hardware, design.workloads, design.reports, design.token_reports, power_w)
            finding = robustness_of(design)
    content = {
        "name": printable(experiment.name),
        "recommendation": advice.recommendation(study),
        "proof": proof_statement(study),
        "is_proved": study.proven_gap is not None and study.proven_gap <= (experiment.stop_at_gap or WIDE_GAP),
        "feasible": study.best is not None,
        "chosen": chosen,
        "figures": [] if chosen is None else _key_figures(study, chosen),
        "datasheet": sheet,
        "warnings": warnings,
        "designs": None if chosen is None else search_charts.designs_data(study, chosen),
        "progress": [
            search_charts.progress_chart(study, metric) for metric in objective_metrics(experiment) if study.ranking
        ],
        "design": sections,
        "troubles": tables.troubles_table(study),
        "facts": _facts(study),
        "hardware_yaml": None if chosen is None else keys_to_yaml(study.hardware(chosen).to_dict()),
        "folder": shlex.quote(printable(study.folder.resolve().name)),
        "tpu_error": wording.percent(HELD_OUT_TPU_ERROR),
        "robustness": finding and _robustness_section(finding, study),
    }
    return content, finding


def _robustness_section(finding: Finding, study: Study) -> dict[str, Any]:
    return {
        "statement": statement(finding, study),
        "scope": scope(finding, study),
        "holds": finding.holds,
        "table": tables.robustness_table(finding, study),
        "unmoved": wording.listed(tables.unmoved_prices(finding)),
    }


def _key_figures(study: Study, trial: int) -> list[dict[str, Any]]:
    experiment, outcome = study.experiment, study.records[trial].outcome
    aims = {each.metric: "maximized" if each.maximized else "minimized" for each in experiment.question.objectives}
    tiles = []
    asked, (first, *others) = experiment.question.metrics, experiment.models
    for metric in shown_metrics(experiment):
        if not others and metric not in asked and f"{first.name}.{metric}" in asked:
            continue
        limits = [each for each in experiment.question.constraints if each.metric == metric]
        remarks = [aims.get(metric, ""), *(f"limit {wording.bound_text(each, experiment)}" for each in limits)]
        if math.isfinite(outcome.value(metric)):
            tiles.append(
                {
                    "name": wording.metric_name(metric, experiment),
                    "value": wording.amount(metric, outcome.value(metric), experiment),
                    "remarks": ", ".join(filter(None, remarks)),
                    "over": not all(each.holds(outcome) for each in limits),
                }
            )
    return tiles[:MOST_KEY_FIGURES]


def _design_sections(design: RecommendedDesign, steps: Sequence[Step]) -> dict[str, Any]:
    experiment, reports = design.experiment, design.reports
    model_bests, effects, priced = per_model_best(design.study), effects_around(design), benefit_metrics(experiment)
    effect_charts: dict[str, list[Figure]] = {
        wording.metric_name(metric, experiment): search_charts.effect_charts(design, effects, metric)
        for metric in list(dict.fromkeys([*objective_metrics(experiment), *priced]))[:MOST_EFFECTS]
        if effects
    }
    currency = wording.metric_name(currency_of(experiment), experiment)
    most_layers = max(min(MOST_LAYERS_OF_A_MODEL, MOST_LAYERS // max(len(reports), 1)), 1)
    models = []
    for name, report in reports.items():
        layers = report.layer_columns()
        models.append(
            {
                "name": name,
                "layers": design_charts.layers_chart(report, layers, most_layers),
                "roofline": design_charts.roofline_chart(report, layers, most_layers),
                "longest": tables.layers_table(report, layers),
                "notes": report.notes,
            }
        )
    return {
        "reasons": advice.reasons(design, steps, model_bests),
        "effects": effect_charts,
        "totals": tables.models_table(design),
        "causes": design_charts.causes_chart(reports),
        "energy": design_charts.energy_chart(design.all_reports),
        "area": design_charts.area_chart(area_by_unit_mm2(design.hardware)),
        "cost": design_charts.cost_chart(cost_by_part_usd(design.hardware, area_mm2(design.hardware))),
        "footprint": design_charts.footprint_chart(design.all_reports),
        "footprints": tables.footprints_table(design.all_reports),
        "formats": tables.formats_table(design.all_reports),
        "currency": currency,
        "currency_unit": advice.currency_unit(experiment),
        "models": models,
        "tokens": tokens.token_section(design) if design.token_reports else None,
        "steps": tables.steps_table(design, steps),
        "gains": {
            f"{verb} {currency}: {wording.metric_name(metric, experiment)}": design_charts.gains_chart(
                design, steps, metric, sign
            )
            for metric in priced
            for verb, sign in (("Adding", 1), ("Removing", -1))
        },
        "per_model_best": tables.per_model_best_table(design.study, model_bests) if model_bests else None,
    }


def _facts(study: Study) -> dict[str, str]:
    experiment, outcomes = study.experiment, [trial.outcome for trial in study.records]
    feasible = sum(map(experiment.question.is_met, outcomes))
    counts = {
        "feasible": feasible,
        "over a limit": sum(outcome.state == State.COMPLETE for outcome in outcomes) - feasible,
        "infeasible": sum(outcome.state == State.INFEASIBLE for outcome in outcomes),
        "failed": sum(outcome.state == State.FAILED for outcome in outcomes),
    }
    split = wording.listed(f"{count:,} {kind}" for kind, count in counts.items() if count)
    designs = len({trial.point for trial in study.records})

    def axis_text(key: str, values: Sequence[Any]) -> str:
        texts = [wording.setting(key, value) for value in values]
        return (
            ("; " if isinstance(values[0], Linked) else ", ").join(texts)
            if len(texts) <= 8
            else f"{len(texts):,} values from {texts[0]} to {texts[-1]}"
        )

    def model_text(model: Any) -> str:
        rate = model.requests_per_s and f"{rounded_text(model.requests_per_s)} {model.arrivals} requests a second"
        options = {key: getattr(model, key) for key in _MODEL_FACTS} | dict(model.options)
        options["trace"] = model.trace and Path(model.trace).name
        given = (f"{key} {value}" for key, value in options.items() if value is not None)
        details = ", ".join(filter(None, [model.input, *given, model.weight != 1 and f"weight {model.weight:g}", rate]))
        return f"{model.name} ({details})" if details else model.name

    return {
        "Models": ", ".join(map(model_text, experiment.models)),
        **{name: text if isinstance(text, str) else "a Python function" for name, text in experiment.metrics.items()},
        "Aim": wording.aims_text(experiment),
        "Limits": wording.limits_text(experiment) or "none",
        "Trials": f"{len(outcomes):,}: {split}" if outcomes else "none yet",
        "Designs": f"{designs:,} of the space's {size_of(experiment.space):,}",
        "Sampler": f"{experiment.sampler}, seed {experiment.seed}",
        **{key: axis_text(key, values) for key, values in experiment.space.items()},
        "npu-dse": experiment.resolved["versions"]["npu-dse"],
    }
