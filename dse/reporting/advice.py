"""The recommendation and its reasons, as sentences made from the data."""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

from dse.experiment import Experiment
from dse.metrics import bare
from dse.question import Constraint
from dse.reporting.causes import suite_time_by_cause, time_by_cause
from dse.reporting.per_model_best import ModelBest
from dse.reporting.recommended_design import RecommendedDesign
from dse.reporting.roles import AREA, benefit_metrics, currency_of, objective_metrics
from dse.reporting.steps import Step
from dse.reporting.wording import (
    CAUSE_NAMES,
    TOKEN_PART_NAMES,
    amount,
    change,
    design_text,
    limit_amount,
    limits_named,
    limits_text,
    listed,
    metric_name,
    more_or_less,
    percent,
    setting,
)
from dse.study.evaluation import Outcome, State
from dse.study.storage.results import Study

NEGLIGIBLE = 0.005  # A change that is not worth a sentence.
NOTABLE_CAUSE = 0.1
MOST_MODELS_NAMED = 3
MOST_LIMITS_NAMED = 3


def recommendation(study: Study) -> str:
    experiment, best = study.experiment, study.best
    if best is None:
        return _why_none(study)

    def valued(metrics: Iterable[str]) -> str:
        return listed(
            f"{metric_name(metric, experiment)} ({amount(metric, study.value(best, metric), experiment)})"
            for metric in metrics
        )

    question, values = experiment.question, valued(objective_metrics(experiment))
    limits = limits_text(experiment) if len(question.constraints) <= MOST_LIMITS_NAMED else ""
    within = (f" within the limits ({limits})" if limits else " within the limits") if question.constraints else ""
    if len(study.ranking) == 1:
        reason = f"it is the only {'' if within else 'working '}design tried{within}, and was judged by its {values}"
    elif len(study.front) == 1:
        extremes = listed(
            f"the {'highest' if sign < 0 else 'lowest'} {valued(each.metric for each in objectives)}"
            for sign, objectives in groupby(question.objectives, lambda each: each.sign)
        )
        reason = f"it has {extremes} of the {len(study.ranking):,} designs tried{within}"
    else:
        reason = f"of the {len(study.front):,} designs on the Pareto front{within}, it best balances {values}"
    return f"Build {design_text(experiment, study.records[best].point)}: {reason}."


def reasons(design: RecommendedDesign, steps: Sequence[Step], model_bests: Sequence[ModelBest]) -> dict[str, str]:
    """By heading. One that the data has nothing to say on is left out."""
    described = design_text(design.experiment, design.study.records[design.trial].point)
    found = {
        "The closest design": f"Trial {design.trial} has {described}." if design.study.best is None else "",
        "What it gives up": " ".join(_gives_up(design, model_bests)),
        "What limits it": " ".join(_limited_by(design)),
        f"The next {currency_unit(design.experiment)}": " ".join(_next_step(design, steps)),
    }
    return {heading: text for heading, text in found.items() if text}


def currency_unit(experiment: Experiment) -> str:
    return "mm²" if currency_of(experiment) == AREA else "dollar"


def step_text(step: Step) -> str:
    return f"{step.key} from {setting(step.key, step.start)} to {setting(step.key, step.value)}"


def against(outcome: Outcome, other: Outcome, metrics: Iterable[str], experiment: Experiment) -> str:
    """How a design stands to another: "12% less latency and 3% more area"."""
    return listed(
        f"{more_or_less(change(outcome.value(metric), other.value(metric)))} {metric_name(metric, experiment)}"
        for metric in dict.fromkeys(metrics)
    )


def miss_text(constraint: Constraint, outcome: Outcome, experiment: Experiment) -> str:
    """By how much it is broken: "25% over on area (10.00 mm² against 8 mm²)"."""
    metric, value, limit = constraint.metric, outcome.value(constraint.metric), constraint.limit_at(outcome)
    if constraint.is_condition or not math.isfinite(value - limit) or value == limit:
        return f"against '{constraint.text}'"
    sides = f"{amount(metric, value, experiment)} against {limit_amount(metric, limit, experiment)}"
    way = "over" if value > limit else "under"
    return f"{percent(constraint.excess(outcome))} {way} on {metric_name(metric, experiment)} ({sides})"


def _why_none(study: Study) -> str:
    experiment, closest = study.experiment, study.closest
    if closest is None:
        return f"There is nothing to recommend: {study.why_infeasible}."
    outcome, unmet = study.records[closest].outcome, study.unmet_constraints
    misses = listed(miss_text(each, outcome, experiment) for each in experiment.question.broken(outcome))
    binding = f"the limit on {' or '.join(limits_named([each], experiment) for each in unmet)}"
    return f"No design tried meets {binding if unmet else 'all the limits at once'}: the closest is {misses}."


def _gives_up(design: RecommendedDesign, model_bests: Sequence[ModelBest]) -> Iterator[str]:
    study, experiment, question = design.study, design.experiment, design.experiment.question
    if study.best is None:
        return
    objectives, best = objective_metrics(experiment), study.records[design.trial].outcome
    if len(objectives) > 1:
        scores = {trial: study.scores(trial) for trial in study.front}
        ends = {min(scores, key=lambda trial: scores[trial][index]): index for index in range(len(objectives))}
        others = [
            f"trial {end} has {against(study.records[end].outcome, best, [objectives[index], *objectives], experiment)}"
            for end, index in ends.items()
            if scores[end][index] < scores[design.trial][index]
        ]
        if others:
            yield f"At the front's {'ends' if len(others) > 1 else 'other end'}, {'; '.join(others)}."
    elif question.constraints:
        complete = (trial for trial in study.records if trial.outcome.state == State.COMPLETE)
        free = min(complete, key=lambda trial: (question.scores(trial.outcome), trial.outcome.value(AREA)))
        if change(question.scores(free.outcome)[0], question.scores(best)[0]) < -NEGLIGIBLE:
            broken = (each.metric for each in question.broken(free.outcome) if not each.is_condition)
            differences = against(free.outcome, best, [*objectives, *broken], experiment)
            yield f"Trial {free.number}, the best of those that break a limit, has {differences}."
    asked = {bare(metric) for metric in benefit_metrics(experiment)}  # No one gives up what they did not ask for.
    losses = (own for own in model_bests if bare(own.metric) in asked)
    worst = max(losses, key=lambda own: abs(own.cost_of_sharing), default=None)
    if worst and abs(worst.cost_of_sharing) > NEGLIGIBLE and worst.metric not in objectives:
        cost = f"{more_or_less(worst.cost_of_sharing)} {question.kind(worst.metric).words}"
        yield f"Sharing costs {worst.model} most: {cost}, against its own best design."


def _limited_by(design: RecommendedDesign) -> Iterator[str]:
    experiment, question = design.experiment, design.experiment.question
    named = [name for name in design.reports if name in map(question.owner, objective_metrics(experiment))]
    if 0 < len(named) <= MOST_MODELS_NAMED:
        splits = {f"the time of {name}": time_by_cause(design.reports[name]) for name in named}
    else:
        splits = {"the time": suite_time_by_cause(experiment, design.reports)}
    for whose, shares in splits.items():
        notable = sorted((cause for cause in shares if shares[cause] >= NOTABLE_CAUSE), key=lambda c: -shares[c])
        if notable:
            first, *others = notable
            parts = [f"{percent(shares[first])} of {whose} is bound by {CAUSE_NAMES[first]}"]
            yield listed([*parts, *(f"{percent(shares[cause])} by {CAUSE_NAMES[cause]}" for cause in others)]) + "."
    for name, report in list(design.token_reports.items())[:MOST_MODELS_NAMED]:
        total_s = sum(report.token_parts_s.values()) or math.inf
        largest = sorted(report.token_parts_s.items(), key=lambda item: -item[1])
        if parts := [
            f"{percent(each_s / total_s)} {TOKEN_PART_NAMES[part]}"
            for part, each_s in largest
            if each_s >= NOTABLE_CAUSE * total_s
        ]:
            yield f"Of the time for a token of {name}, {listed(parts)}."
    bounds = [each for each in question.constraints if not each.is_condition and each.op[0] in "<>"]
    if bounds and question.is_met(design.outcome):
        tightest = max(bounds, key=lambda each: each.excess(design.outcome))
        excess, name = tightest.excess(design.outcome), metric_name(tightest.metric, experiment)
        if tightest.op[0] == "<" and tightest.limit_at(design.outcome) > 0 and excess >= -1:
            yield f"It uses {percent(1 + excess)} of the limit on {name}."
        else:
            yield f"It has {percent(excess)} to spare on {name}."


def _next_step(design: RecommendedDesign, steps: Sequence[Step]) -> Iterator[str]:
    experiment = design.experiment
    metrics, currency = benefit_metrics(experiment), currency_of(experiment)
    priced = [step for step in steps if step.outcome.state == State.COMPLETE and step.spent]

    def rate(step: Step) -> float:
        """Over all the objectives, or what one of them does not need would look free."""
        return sum(step.gain_rate(metric) or 0.0 for metric in metrics)

    def parts(step: Step) -> tuple[str, str, str]:
        broken = limits_named(experiment.question.broken(step.outcome), experiment)
        effect = against(step.outcome, step.before, metrics, experiment)
        return effect, amount(currency, abs(step.spent), experiment), broken and f", which breaks the limit on {broken}"

    larger = [step for step in priced if step.spent > 0]
    if best := max((step for step in larger if rate(step) * step.spent > NEGLIGIBLE), key=rate, default=None):
        effect, price, breach = parts(best)
        yield f"Take {step_text(best)}: {effect} for {price}{breach}."
    elif larger:
        yield f"No single step to a larger design gains as much as {percent(NEGLIGIBLE)}."
    cheapest = min((step for step in priced if step.spent < 0), key=rate, default=None)
    if cheapest and not (best and best.key == cheapest.key):
        effect, price, breach = parts(cheapest)
        yield f"The cheapest to give back is {step_text(cheapest)}: {price} for {effect}{breach}."
