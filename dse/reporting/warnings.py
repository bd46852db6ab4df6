"""Why the recommendation may not be the last word."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dse.metrics import bare
from dse.reporting.advice import NEGLIGIBLE, against, effect_text, step_text
from dse.reporting.recommended_design import AREA, RecommendedDesign, benefit_metrics, broken_limits
from dse.reporting.steps import Step
from dse.reporting.wording import change, counted, listed, metric_name, percent, setting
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
    if done < planned:
        text = f"{done:,} of {counted(planned, 'trial')} are done. The same 'dse run' resumes the study."
        yield ReportWarning("unfinished", "The study is unfinished", text)
    if failures := Counter(trial.outcome.reason for trial in study.records if trial.outcome.state == State.FAILED):
        text = f"A better design may be among them. The most frequent cause: {failures.most_common(1)[0][0]}"
        yield ReportWarning("failed", f"{counted(failures.total(), 'trial')} failed", text)


def design_warnings(design: RecommendedDesign, steps: Sequence[Step]) -> Iterator[ReportWarning]:
    if design.is_stale:
        text = "The layers and the steps were simulated now; the trials' numbers are the study's. Run it anew."
        yield ReportWarning("stale", "The simulator has changed since the study", text)
    yield from _better_neighbour(design, steps)
    yield from _edges(design, steps)
    if design.study.best is not None:
        yield from _close_runners_up(design)
        yield from _thin_margins(design)
    if hosted := [name for name, report in design.reports.items() if report.host_ops]:
        example = design.reports[hosted[0]].host_ops[0]
        text = f"In {listed(hosted)}, ops with no cost model count only as trips to the host, such as {example}."
        yield ReportWarning("host", "Some ops run on the host", text)


def _improves(design: RecommendedDesign, step: Step) -> bool:
    """Whether the step gives a feasible design that beats the recommended one."""
    limits = design.experiment.limits
    changes = [step.change(metric) for metric in design.experiment.minimize]
    beats = max(changes) <= 0 and min(changes) < -NEGLIGIBLE
    return step.outcome.meets(limits) and (beats or not design.outcome.meets(limits))


def _outcome_text(design: RecommendedDesign, step: Step) -> str:
    experiment = design.experiment
    if step.outcome.state == State.FAILED:
        return "could not be simulated"
    if not step.outcome.meets({}):
        return "does not run the suite"
    text = f"gives {effect_text(step, [*experiment.minimize, *benefit_metrics(experiment)], experiment)}"
    if broken := listed(metric_name(metric, experiment) for metric in broken_limits(step.outcome, experiment)):
        return f"{text} and breaks the limit on {broken}"
    return f"{text}, within the limits" if experiment.limits else text


def _better_neighbour(design: RecommendedDesign, steps: Sequence[Step]) -> Iterator[ReportWarning]:
    if better := [step for step in steps if step.in_space and _improves(design, step)]:
        step = min(better, key=lambda step: step.change(design.experiment.minimize[0]))
        text = f"Taking {step_text(step)} {_outcome_text(design, step)}. Run more trials."
        yield ReportWarning("neighbour", "The search missed a better design next to this one", text)


def _edges(design: RecommendedDesign, steps: Sequence[Step]) -> Iterator[ReportWarning]:
    if outside := [step for step in steps if not step.in_space]:
        sentences = [
            f"{step.key} is at the {'top' if step.direction > 0 else 'bottom'} of its axis; "
            f"{setting(step.key, step.value)} {_outcome_text(design, step)}."
            for step in outside
        ]
        if promising := listed(step.key for step in outside if _improves(design, step)):
            sentences.append(f"Widen {promising} and search again.")
        yield ReportWarning("edge", "The design lies on the edge of the space", " ".join(sentences))


def _close_runners_up(design: RecommendedDesign) -> Iterator[ReportWarning]:
    study, best, objectives = design.study, design.trial, design.experiment.minimize
    rivals = [
        trial
        for trial in study.ranking
        if trial != best
        and all(abs(change(study.value(trial, m), study.value(best, m))) < HELD_OUT_TPU_ERROR for m in objectives)
    ]
    if rivals:
        names = listed(metric_name(metric, study.experiment) for metric in objectives)
        text = (
            f"{counted(len(rivals), 'other feasible design')} {'is' if len(rivals) == 1 else 'are'} within "
            f"{percent(HELD_OUT_TPU_ERROR)} of it in {names}, so their order on silicon may differ."
        )
        second = benefit_metrics(study.experiment)[0] if objectives == (AREA,) else AREA
        pick = min(rivals, key=lambda trial: study.value(trial, second))
        if study.value(pick, second) < study.value(best, second):
            text += f" Of them, trial {pick} has {against(study, pick, best, [second, *objectives])}."
        heading = "The runners-up are closer than the simulator's error on TPUs"
        yield ReportWarning("rivals", heading, f"{text} {WHOSE_ERROR}")


def _thin_margins(design: RecommendedDesign) -> Iterator[ReportWarning]:
    margins = {
        metric: change(limit, design.study.value(design.trial, metric))
        for metric, limit in design.experiment.limits.items()
        if bare(metric) != AREA  # Area is a formula; the others all follow from simulated time.
    }
    if thin := listed(
        f"{metric_name(metric, design.experiment)} by {percent(margin)}"
        for metric, margin in margins.items()
        if margin < HELD_OUT_TPU_ERROR
    ):
        text = f"A rise in {thin} would break it. {WHOSE_ERROR}"
        yield ReportWarning("margin", "A limit is met by less than the simulator's error on TPUs", text)
