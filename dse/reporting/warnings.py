"""Why the recommendation may not be the last word."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dse.reporting.advice import NEGLIGIBLE, against, step_text
from dse.reporting.proof import how_to_search_on
from dse.reporting.recommended_design import RecommendedDesign
from dse.reporting.roles import benefit_metrics, currency_of, is_timing, objective_metrics
from dse.reporting.steps import Step
from dse.reporting.wording import change, counted, limits_named, listed, metric_name, percent, setting
from dse.study.evaluation import State
from dse.study.search.loop import planned_trials
from dse.study.storage.results import Study
from dse.validation import HELD_OUT_TPU_ERROR

WHOSE_ERROR = (
    f"The fitted TPU presets miss held-out latencies by {percent(HELD_OUT_TPU_ERROR)} on average; "
    "the error for this design has not been measured."
)


class ReportWarning(NamedTuple):
    kind: str
    heading: str
    text: str


def study_warnings(study: Study) -> Iterator[ReportWarning]:
    done, planned = len(study.records), planned_trials(study.experiment)
    if not study.is_finished:
        text = f"{done:,} of {counted(planned, 'trial')} are done. The same 'dse run' resumes the study."
        yield ReportWarning("unfinished", "The study is unfinished", text)
    if failures := Counter(trial.outcome.reason for trial in study.records if trial.outcome.state == State.FAILED):
        text = f"A better design may be among them. The most frequent cause: {failures.most_common(1)[0][0]}"
        yield ReportWarning("failed", f"{counted(failures.total(), 'trial')} failed", text)
    for remark in study.experiment.question.remarks:
        yield ReportWarning("question", "The question may not be the one that was meant", f"{remark}.")


def design_warnings(design: RecommendedDesign, steps: Sequence[Step]) -> Iterator[ReportWarning]:
    if design.is_stale:
        text = "The layers and the steps were simulated now; the trials' numbers are the study's. Run it anew."
        yield ReportWarning("stale", "The simulator has changed since the study", text)
    if not design.can_evaluate:
        text = (
            f"A study does not store Python functions, so {listed(design.experiment.question.lost_metrics)} is known "
            "for its trials alone. The report that dse.run writes has every step, and the search at other prices."
        )
        yield ReportWarning("functions", "No new design could be judged", text)
    yield from _better_neighbour(design, steps)
    yield from _edges(design, steps)
    if design.study.best is not None:
        yield from _close_runners_up(design)
        yield from _thin_margins(design)
    if hosted := [name for name, report in design.all_reports.items() if report.host_ops]:
        example = design.all_reports[hosted[0]].host_ops[0]
        text = f"In {listed(hosted)}, ops with no cost model count only as trips to the host, such as {example}."
        yield ReportWarning("host", "Some ops run on the host", text)


def _improves(design: RecommendedDesign, step: Step) -> bool:
    """Whether the step gives a feasible design that beats the recommended one."""
    question = design.experiment.question
    losses = [step.loss(metric) for metric in objective_metrics(design.experiment)]
    beats = max(losses) <= 0 and min(losses) < -NEGLIGIBLE
    return question.is_met(step.outcome) and (beats or not question.is_met(design.outcome))


def _feasible_step_text(step: Step) -> str:
    experiment = step.experiment
    metrics = [*objective_metrics(experiment), *benefit_metrics(experiment)]
    within = ", within the limits" if experiment.question.constraints else ""
    return f"gives {against(step.outcome, step.before, metrics, experiment)}{within}"


def _better_neighbour(design: RecommendedDesign, steps: Sequence[Step]) -> Iterator[ReportWarning]:
    if better := [step for step in steps if step.in_space and _improves(design, step)]:
        step = min(better, key=lambda step: design.experiment.question.scores(step.outcome))
        text = f"Taking {step_text(step)} {_feasible_step_text(step)}. {how_to_search_on(design.study).capitalize()}."
        yield ReportWarning("neighbour", "The search missed a better design next to this one", text)


def _edges(design: RecommendedDesign, steps: Sequence[Step]) -> Iterator[ReportWarning]:
    """An edge is none if the limits would stop the search there anyway, or if nothing is gained beyond it."""
    experiment = design.experiment
    metrics = [*objective_metrics(experiment), *benefit_metrics(experiment)]

    def gains(step: Step) -> bool:
        return _improves(design, step) or any(step.loss(metric) < 0 for metric in metrics)

    if outside := [
        each for each in steps if not each.in_space and experiment.question.is_met(each.outcome) and gains(each)
    ]:
        sentences = [
            f"{step.key} is at the {'top' if step.direction > 0 else 'bottom'} of its axis; "
            f"{setting(step.key, step.value)} {_feasible_step_text(step)}."
            for step in outside
        ]
        if promising := listed(step.key for step in outside if _improves(design, step)):
            sentences.append(f"Widen {promising} and search again.")
        yield ReportWarning("edge", "The design lies on the edge of the space", " ".join(sentences))


def _close_runners_up(design: RecommendedDesign) -> Iterator[ReportWarning]:
    """Designs that an error in time alone could put ahead. Area, energy and cost have their prices' ranges instead."""
    study, experiment, best = design.study, design.experiment, design.trial
    objectives = objective_metrics(experiment)
    if not (timed := [metric for metric in objectives if is_timing(metric, experiment)]):
        return

    def is_close(trial: int) -> bool:
        return all(
            abs(change(theirs, ours)) < HELD_OUT_TPU_ERROR if metric in timed else theirs <= ours
            for metric, theirs, ours in zip(objectives, study.scores(trial), study.scores(best), strict=True)
        )

    if rivals := [trial for trial in study.ranking if trial != best and is_close(trial)]:
        names = listed(metric_name(metric, experiment) for metric in timed)
        others = listed(metric_name(metric, experiment) for metric in objectives if metric not in timed)
        text = (
            f"{counted(len(rivals), 'other feasible design')} {'is' if len(rivals) == 1 else 'are'} within "
            f"{percent(HELD_OUT_TPU_ERROR)} of it in {names}{others and f' and no worse in {others}'}, "
            "so their order on silicon may differ."
        )
        currency = currency_of(experiment)
        pick = min(rivals, key=lambda trial: study.value(trial, currency))
        if study.value(pick, currency) < study.value(best, currency):
            outcomes = study.records[pick].outcome, study.records[best].outcome
            text += f" Of them, trial {pick} has {against(*outcomes, [currency, *objectives], experiment)}."
        heading = "The runners-up are closer than the simulator's error on TPUs"
        yield ReportWarning("rivals", heading, f"{text} {WHOSE_ERROR}")


def _thin_margins(design: RecommendedDesign) -> Iterator[ReportWarning]:
    experiment, outcome = design.experiment, design.study.records[design.trial].outcome
    margins = {
        each: change(each.limit_at(outcome), outcome.value(each.metric))
        for each in experiment.question.constraints
        if not each.is_condition and each.op[0] in "<>" and is_timing(each.metric, experiment)
    }
    if thin := listed(
        (
            f"a {'rise' if each.op[0] == '<' else 'fall'} in {limits_named([each], experiment)} by {percent(margin)}"
            for each, margin in margins.items()
            if abs(margin) < HELD_OUT_TPU_ERROR
        ),
        "or",
    ):
        text = f"It would be broken by {thin}. {WHOSE_ERROR}"
        yield ReportWarning("margin", "A limit is met by less than the simulator's error on TPUs", text)
