"""Charts of the search: the designs tried, its progress, and the effect of each parameter."""

import math
from collections.abc import Sequence
from typing import Any

from dse.axes import Linked, is_numeric
from dse.experiment import Experiment
from dse.reporting.effects import Effect
from dse.reporting.page import figures
from dse.reporting.page.figures import Figure, Scale, axis, figure, hover, literal, thinned
from dse.reporting.recommended_design import RecommendedDesign
from dse.reporting.roles import (
    AREA,
    COST,
    benefit_metrics,
    limited_metrics,
    objective_metrics,
    offered_metrics,
    sign_of,
)
from dse.reporting.wording import amount, limit_amount, listed, metric_name, setting
from dse.study.evaluation import Outcome, State
from dse.study.objectives import pareto_front
from dse.study.storage.results import Study
from dse.units import quantity
from simulator.keys import KEYS

MOST_DESIGNS = 10_000
MOST_BACKGROUND_POINTS = 1_500
MOST_AXIS_VALUES = 64
MOST_TICKS = 5
FARTHEST_LIMIT = 2  # Times the largest value. A line further out would crowd the designs into a corner.


def trade_off(study: Study) -> tuple[str, str, list[int]]:
    """The plot's first x and y, and its front. A lone objective is set against what it is paid for with."""
    experiment = study.experiment
    y, *others = objective_metrics(experiment)
    if others:
        return (others[0], y, study.front) if others[0] in (AREA, COST) else (y, others[0], study.front)
    limited = [metric for metric in limited_metrics(experiment) if metric != y and metric not in KEYS]
    x = _tightest(study, benefit_metrics(experiment) if y in (AREA, COST) else limited or [AREA])
    x_sign = sign_of(x, experiment)
    front = pareto_front([(*study.scores(trial), x_sign * study.value(trial, x)) for trial in study.ranking])
    return x, y, [study.ranking[index] for index in front]


def _tightest(study: Study, metrics: Sequence[str]) -> str:
    """The metric whose limit the chosen design comes nearest to, or is furthest past; the first if none has one."""
    chosen = study.closest if study.best is None else study.best
    bounds = [each for each in study.experiment.question.constraints if each.metric in metrics and each.op[0] in "<>"]
    if chosen is None or not bounds:
        return metrics[0]
    return max(bounds, key=lambda each: each.excess(study.records[chosen].outcome)).metric


def designs_data(study: Study, chosen: int) -> dict[str, Any]:
    """The complete designs by column, from which the page draws the Pareto plot on any two metrics."""
    experiment, objectives = study.experiment, objective_metrics(study.experiment)
    x, y, front = trade_off(study)
    first = {trial.point: trial.number for trial in reversed(study.records) if trial.outcome.state == State.COMPLETE}
    kept = {chosen, *thinned(front, MOST_DESIGNS)}
    others = sorted(set(first.values()) - set(front) - kept)
    numbers = sorted([*kept, *thinned(others, max(MOST_DESIGNS - len(kept), 2))])
    points = [dict(study.records[trial].point) for trial in numbers]
    outcomes = [study.records[trial].outcome for trial in numbers]
    metrics = [
        _metric_column(metric, [outcome.value(metric) for outcome in outcomes], experiment)
        for metric in offered_metrics(experiment)
        if metric in (x, y) or any(math.isfinite(outcome.value(metric)) for outcome in outcomes)
    ]
    kinds = dict.fromkeys(study.ranking, "feasible") | dict.fromkeys(front, "front")
    return {
        "trials": numbers,
        "of": len(first),
        "kinds": [kinds.get(trial, "over") for trial in numbers],
        "chosen": numbers.index(chosen),
        "chosenName": "closest" if study.best is None else "recommended",
        "settings": [
            {"name": key, "texts": [setting(key, point[key]) for point in points]} for key in experiment.space
        ],
        "metrics": metrics,
        "x": x,
        "y": y,
        "frontOf": listed(metric_name(metric, experiment) for metric in dict.fromkeys([y, x, *objectives])),
        "frontIsLine": len(objectives) <= 2,
    }


def _metric_column(metric: str, values: Sequence[float], experiment: Experiment) -> dict[str, Any]:
    kind = experiment.question.kind(metric)
    scale, known = Scale.of(kind, values), [value for value in values if math.isfinite(value)] or [0.0]
    limits = [
        each.limit
        for each in experiment.question.constraints
        if each.metric == metric and each.limit is not None and (each.limit > 0 or not scale.decades)
        if abs(each.limit) < FARTHEST_LIMIT * max(map(abs, known))
    ]
    return {
        "key": metric,
        "name": metric_name(metric, experiment),
        "sign": sign_of(metric, experiment),
        "axis": scale.metric_axis(metric, experiment),
        "values": scale(values),
        "texts": [quantity(kind, value) for value in values],
        "limits": [
            {"value": limit * scale.factor, "text": literal(f"limit {limit_amount(metric, limit, experiment)}")}
            for limit in limits
        ],
    }


def progress_chart(study: Study, metric: str) -> Figure:
    experiment, last = study.experiment, len(study.records) - 1
    steps = study.best_so_far(metric)
    feasible = [trial.number for trial in study.records if experiment.question.is_met(trial.outcome)]
    shown = thinned(feasible, MOST_BACKGROUND_POINTS)
    scale = Scale.of(experiment.question.kind(metric), [*(study.value(trial, metric) for trial in shown), steps[-1][1]])
    curve = [*thinned(steps, MOST_BACKGROUND_POINTS), (last, steps[-1][1])]

    def trace(name: str, points: Sequence[tuple[int, float]], **style: Any) -> dict[str, Any]:
        where = {"x": [trial for trial, _ in points], "y": scale(value for _, value in points)}
        texts = hover([f"{name}, trial {trial}", amount(metric, value, experiment)] for trial, value in points)
        return {"type": "scatter", "name": name, **where, **texts, **style}

    tried = [(trial, study.value(trial, metric)) for trial in shown]
    traces = [
        trace("feasible", tried, mode="markers", marker={"color": figures.SKY, "size": 5, "opacity": 0.7}),
        trace("best so far", curve, mode="lines", line={"color": figures.BLUE, "shape": "hv", "width": 2.5}),
    ]
    trials_axis = axis("trial", **({"dtick": 1} if last < 8 else {}))
    return figure(traces, 290, xaxis=trials_axis, yaxis=scale.metric_axis(metric, experiment))


def effect_charts(design: RecommendedDesign, effects: Sequence[Effect], metric: str) -> list[Figure]:
    """A chart for each parameter. They share their vertical scale, so that a steeper line is a stronger effect."""
    kind, best_of = design.experiment.question.kind(metric), min if sign_of(metric, design.experiment) > 0 else max
    bests = [
        {value: best_of(outcome.value(metric) for outcome in outcomes) for value, outcomes in effect.feasible.items()}
        for effect in effects
    ]
    values = [outcome.value(metric) for effect in effects for outcome in effect.alone.values()]
    values = [value for value in (*values, *(v for best in bests for v in best.values())) if math.isfinite(value)]
    scale = Scale.of(kind, values)
    low, high = (end(values, default=1) * scale.factor for end in (min, max))
    linear = [min(low * 1.08, 0), max(high * 1.08, 0) if low or high else 1]
    span = [math.log10(low / 1.15), math.log10(high * 1.15)] if scale.decades else linear
    y_axis = scale.axis(kind.words) | {"range": span}
    return [
        _effect_chart(design, effect, metric, best, scale, y_axis) for effect, best in zip(effects, bests, strict=True)
    ]


def _effect_chart(
    design: RecommendedDesign, effect: Effect, metric: str, best: dict[Any, float], scale: Scale, y_axis: dict[str, Any]
) -> Figure:
    key, is_met = effect.key, design.experiment.question.is_met
    values = design.experiment.space[key]
    position = {value: index for index, value in enumerate(values)}

    def trace(points: dict[Any, float], remarks: Sequence[str], **style: Any) -> dict[str, Any]:
        texts = hover(
            [f"{key} {setting(key, value)}", amount(metric, points[value], design.experiment), remark]
            for value, remark in zip(points, remarks, strict=True)
        )
        where = {"x": [position[value] for value in points], "y": scale(points.values())}
        return {"type": "scatter", "mode": "markers", **where, **texts, **style}

    def remark(outcome: Outcome) -> str:
        return "only this changed" + ("" if is_met(outcome) else "; not feasible")

    best = {value: best[value] for value in thinned(sorted(best, key=position.__getitem__), MOST_AXIS_VALUES)}
    fills = [figures.BLUE if is_met(outcome) else "white" for outcome in effect.alone.values()]
    traces = [
        trace(
            best, ["best feasible design"] * len(best), marker={"color": figures.ORANGE, "symbol": "diamond", "size": 9}
        ),
        trace(
            {value: outcome.value(metric) for value, outcome in effect.alone.items()},
            [remark(outcome) for outcome in effect.alone.values()],
            mode="lines+markers" if is_numeric(values) else "markers",
            line={"color": figures.BLUE, "width": 1.5},
            marker={"color": fills, "size": 7, "line": {"color": figures.BLUE, "width": 1.5}},
        ),
        trace(
            {design.point[key]: design.outcome.value(metric)},
            [f"trial {design.trial}"],
            marker={"color": figures.RED, "symbol": "star", "size": 14},
        ),
    ]
    ticks = values[:: -(-len(values) // MOST_TICKS)]
    labels = [_tick_label(key, value) for value in ticks]
    x_axis = axis(key, tickvals=[position[value] for value in ticks], ticktext=labels, tickangle=0, showgrid=False)
    margin = 0.06 * len(values) if is_numeric(values) else 0.5
    x_axis["range"] = [-margin, len(values) - 1 + margin]
    return figure(traces, 240, xaxis=x_axis, yaxis=y_axis, showlegend=False, margin={"t": 10, "b": 68})


def _tick_label(key: str, value: Any) -> str:
    text = literal(setting(key, value))
    if isinstance(value, Linked):
        return "<br>".join(literal(setting(*part)) for part in value) or text
    return text.partition("×")[0].replace(" ", "<br>")
