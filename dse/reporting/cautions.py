"""Why the recommendation may not be the last word."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from dse.metrics import bare
from dse.reporting.advice import NEGLIGIBLE, against, effect_text, step_text
from dse.reporting.steps import Step
from dse.reporting.subject import AREA, Subject, broken_limits, merits
from dse.reporting.wording import change, counted, listed, metric_name, percent, setting
from dse.study.evaluation import State
from dse.study.search.loop import planned_trials
from dse.study.storage.results import Study


class Caution(NamedTuple):
    kind: str
    heading: str
    text: str


def study_cautions(study: Study) -> Iterator[Caution]:
    done, planned = len(study.records), planned_trials(study.experiment)
    if done < planned:
        text = f"{done:,} of {counted(planned, 'trial')} are done. The same 'dse run' resumes the study."
        yield Caution("unfinished", "The study is unfinished", text)
    if failures := Counter(trial.outcome.reason for trial in study.records if trial.outcome.state == State.FAILED):
        text = f"A better design may be among them. The most frequent cause: {failures.most_common(1)[0][0]}"
        yield Caution("failed", f"{counted(failures.total(), 'trial')} failed", text)


def design_cautions(subject: Subject, steps: Sequence[Step], known_error: float) -> Iterator[Caution]:
    if subject.is_stale:
        text = "The layers and the steps were simulated now; the trials' numbers are the study's. Run it anew."
        yield Caution("stale", "The simulator has changed since the study", text)
    yield from _better_neighbour(subject, steps)
    yield from _edges(subject, steps)
    if subject.study.best is not None:
        yield from _close_rivals(subject, known_error)
        yield from _thin_margins(subject, known_error)
    if hosted := [name for name, report in subject.reports.items() if report.host_ops]:
        example = subject.reports[hosted[0]].host_ops[0]
        text = f"In {listed(hosted)}, ops with no cost model count only as trips to the host, such as {example}."
        yield Caution("host", "Some ops run on the host", text)


def _improves(subject: Subject, step: Step) -> bool:
    """Whether the step gives a feasible design that beats the subject."""
    limits = subject.experiment.limits
    changes = [step.change(metric) for metric in subject.experiment.minimize]
    beats = max(changes) <= 0 and min(changes) < -NEGLIGIBLE
    return step.outcome.meets(limits) and (beats or not subject.outcome.meets(limits))


def _outcome_text(subject: Subject, step: Step) -> str:
    experiment = subject.experiment
    if step.outcome.state == State.FAILED:
        return "could not be simulated"
    if not step.outcome.meets({}):
        return "does not run the suite"
    text = f"gives {effect_text(step, [*experiment.minimize, *merits(experiment)], experiment)}"
    if broken := listed(metric_name(metric, experiment) for metric in broken_limits(step.outcome, experiment)):
        return f"{text} and breaks the limit on {broken}"
    return f"{text}, within the limits" if experiment.limits else text


def _better_neighbour(subject: Subject, steps: Sequence[Step]) -> Iterator[Caution]:
    if better := [step for step in steps if step.in_space and _improves(subject, step)]:
        step = min(better, key=lambda step: step.change(subject.experiment.minimize[0]))
        text = f"Taking {step_text(step)} {_outcome_text(subject, step)}. Run more trials."
        yield Caution("neighbour", "The search missed a better design next to this one", text)


def _edges(subject: Subject, steps: Sequence[Step]) -> Iterator[Caution]:
    if outside := [step for step in steps if not step.in_space]:
        sentences = [
            f"{step.key} is at the {'top' if step.direction > 0 else 'bottom'} of its axis; "
            f"{setting(step.key, step.value)} {_outcome_text(subject, step)}."
            for step in outside
        ]
        if promising := listed(step.key for step in outside if _improves(subject, step)):
            sentences.append(f"Widen {promising} and search again.")
        yield Caution("edge", "The design lies on the edge of the space", " ".join(sentences))


def _close_rivals(subject: Subject, known_error: float) -> Iterator[Caution]:
    study, best, objectives = subject.study, subject.trial, subject.experiment.minimize
    rivals = [
        trial
        for trial in study.ranking
        if trial != best
        and all(abs(change(study.value(trial, m), study.value(best, m))) < known_error for m in objectives)
    ]
    if rivals:
        names = listed(metric_name(metric, study.experiment) for metric in objectives)
        text = (
            f"{counted(len(rivals), 'other feasible design')} {'is' if len(rivals) == 1 else 'are'} within "
            f"{percent(known_error)} of it in {names}. That is the simulator's mean error in latency against "
            "measured chips, so their order on silicon may differ."
        )
        second = merits(study.experiment)[0] if objectives == (AREA,) else AREA
        pick = min(rivals, key=lambda trial: study.value(trial, second))
        if study.value(pick, second) < study.value(best, second):
            text += f" Of them, trial {pick} has {against(study, pick, best, [second, *objectives])}."
        yield Caution("rivals", "The runners-up are closer than the simulator's error", text)


def _thin_margins(subject: Subject, known_error: float) -> Iterator[Caution]:
    margins = {
        metric: change(limit, subject.study.value(subject.trial, metric))
        for metric, limit in subject.experiment.limits.items()
        if bare(metric) != AREA  # Area is a formula; the others all follow from simulated time.
    }
    if thin := listed(
        f"{metric_name(metric, subject.experiment)} by {percent(margin)}"
        for metric, margin in margins.items()
        if margin < known_error
    ):
        text = f"A rise in {thin} would break it, and the simulator's mean error in latency is {percent(known_error)}."
        yield Caution("margin", "A limit is met by less than the simulator's error", text)
