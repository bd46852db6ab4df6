"""Charts of the search: the designs tried, its progress, and the effect of each parameter."""

import math
from collections.abc import Sequence
from typing import Any

from dse.metrics import kind_of
from dse.reporting.effects import Effect
from dse.reporting.page import figures
from dse.reporting.page.figures import Figure, Scale, axis, figure, hover, literal, thinned
from dse.reporting.recommended_design import AREA, RecommendedDesign, benefit_metrics, shown_metrics
from dse.reporting.steps import is_ordered
from dse.reporting.wording import limit_amount, listed, metric_name, setting
from dse.study.evaluation import Outcome
from dse.study.objectives import pareto_front
from dse.study.storage.results import Study
from dse.units import quantity

MOST_DESIGNS = 10_000
MOST_BACKGROUND_POINTS = 1_500
MOST_AXIS_VALUES = 64
MOST_TICKS = 5
FARTHEST_LIMIT = 2  # Times the largest value. A line further out would crowd the designs into a corner.


def trade_off(study: Study) -> tuple[str, str, list[int]]:
    """The plot's first x and y, and its front. A lone objective is set against what it is paid for with."""
    experiment = study.experiment
    if len(experiment.minimize) > 1:
        x, y = experiment.minimize[:2]
        return (y, x, study.front) if y == AREA else (x, y, study.front)
    (y,) = experiment.minimize
    first_limited = next((metric for metric in experiment.limits if metric != y), AREA)
    x = benefit_metrics(experiment)[0] if y == AREA else first_limited
    front = pareto_front([(study.value(trial, y), study.value(trial, x)) for trial in study.ranking])
    return x, y, [study.ranking[index] for index in front]


def designs_data(study: Study, chosen: int) -> dict[str, Any]:
    """The complete designs by column, from which the page draws the Pareto plot on any two metrics."""
    experiment = study.experiment
    x, y, front = trade_off(study)
    first = {trial.point: trial.number for trial in reversed(study.records) if trial.outcome.meets({})}
    kept = {chosen, *thinned(front, MOST_DESIGNS)}
    others = sorted(set(first.values()) - set(front) - kept)
    numbers = sorted([*kept, *thinned(others, max(MOST_DESIGNS - len(kept), 2))])
    points = [dict(study.records[trial].point) for trial in numbers]
    metrics = []
    for metric in shown_metrics(experiment):
        values, limit = [study.value(trial, metric) for trial in numbers], experiment.limits.get(metric)
        scale = Scale.of(metric, values)
        column = {
            "key": metric,
            "name": metric_name(metric, experiment),
            "axis": scale.metric_axis(metric, experiment),
            "values": scale(values),
            "texts": [quantity(metric, value) for value in values],
        }
        if limit and limit < FARTHEST_LIMIT * max(values):
            column["limit"] = {"value": limit * scale.factor, "text": f"limit {limit_amount(metric, limit)}"}
        metrics.append(column)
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
        "frontOf": listed(metric_name(metric, experiment) for metric in dict.fromkeys([y, x, *experiment.minimize])),
        "frontIsLine": len(experiment.minimize) <= 2,
    }


def progress_chart(study: Study, metric: str) -> Figure:
    experiment, last = study.experiment, len(study.records) - 1
    steps = study.best_so_far(metric)
    feasible = [trial.number for trial in study.records if trial.outcome.meets(experiment.limits)]
    shown = thinned(feasible, MOST_BACKGROUND_POINTS)
    scale = Scale.of(metric, [*(study.value(trial, metric) for trial in shown), steps[-1][1]])
    curve = [*thinned(steps, MOST_BACKGROUND_POINTS), (last, steps[-1][1])]

    def trace(name: str, points: Sequence[tuple[int, float]], **style: Any) -> dict[str, Any]:
        where = {"x": [trial for trial, _ in points], "y": scale(value for _, value in points)}
        texts = hover([f"{name}, trial {trial}", quantity(metric, value)] for trial, value in points)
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
    bests = [
        {value: min(outcome.value(metric) for outcome in outcomes) for value, outcomes in effect.feasible.items()}
        for effect in effects
    ]
    values = [outcome.value(metric) for effect in effects for outcome in effect.alone.values()]
    values = [value for value in (*values, *(v for best in bests for v in best.values())) if math.isfinite(value)]
    scale = Scale.of(metric, values)
    low, high = (end(values, default=1) * scale.factor for end in (min, max))
    span = [math.log10(low / 1.15), math.log10(high * 1.15)] if scale.decades else [0, high * 1.08 or 1]
    y_axis = scale.axis(kind_of(metric).words) | {"range": span}
    return [
        _effect_chart(design, effect, metric, best, scale, y_axis) for effect, best in zip(effects, bests, strict=True)
    ]


def _effect_chart(
    design: RecommendedDesign, effect: Effect, metric: str, best: dict[Any, float], scale: Scale, y_axis: dict[str, Any]
) -> Figure:
    key, limits = effect.key, design.experiment.limits
    values = design.experiment.space[key]
    position = {value: index for index, value in enumerate(values)}

    def trace(points: dict[Any, float], remarks: Sequence[str], **style: Any) -> dict[str, Any]:
        texts = hover(
            [f"{key} {setting(key, value)}", quantity(metric, points[value]), remark]
            for value, remark in zip(points, remarks, strict=True)
        )
        where = {"x": [position[value] for value in points], "y": scale(points.values())}
        return {"type": "scatter", "mode": "markers", **where, **texts, **style}

    def remark(outcome: Outcome) -> str:
        return "only this changed" + ("" if outcome.meets(limits) else "; not feasible")

    best = {value: best[value] for value in thinned(sorted(best, key=position.__getitem__), MOST_AXIS_VALUES)}
    fills = [figures.BLUE if outcome.meets(limits) else "white" for outcome in effect.alone.values()]
    traces = [
        trace(
            best, ["best feasible design"] * len(best), marker={"color": figures.ORANGE, "symbol": "diamond", "size": 9}
        ),
        trace(
            {value: outcome.value(metric) for value, outcome in effect.alone.items()},
            [remark(outcome) for outcome in effect.alone.values()],
            mode="lines+markers" if is_ordered(values) else "markers",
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
    labels = [literal(setting(key, value)).partition("×")[0].replace(" ", "<br>") for value in ticks]
    x_axis = axis(key, tickvals=[position[value] for value in ticks], ticktext=labels, tickangle=0, showgrid=False)
    margin = 0.06 * len(values) if is_ordered(values) else 0.5
    x_axis["range"] = [-margin, len(values) - 1 + margin]
    return figure(traces, 240, xaxis=x_axis, yaxis=y_axis, showlegend=False, margin={"t": 10, "b": 68})
