"""What is proved of the untried designs, in a sentence or two."""

import math

from dse.reporting.roles import objective_metrics
from dse.reporting.wording import counted, listed, metric_name
from dse.study.space import size_of
from dse.study.storage.results import Study

WIDE_GAP = 0.02  # Past this, the statement says how to narrow it.


def stopped_at_gap(study: Study) -> bool:
    """Whether the study has proved the gap that it was to stop at, so that more trials would not be run."""
    goal = study.experiment.stop_at_gap
    return goal is not None and study.best is not None and study.proof.reaches(goal)


def how_to_search_on(study: Study) -> str:
    return "lower stop_at_gap" if stopped_at_gap(study) else "run more trials"


def proof_statement(study: Study) -> str:
    experiment, proof, goal = study.experiment, study.proof, study.experiment.stop_at_gap
    space = f"the space's {counted(size_of(experiment.space), 'design')}"
    names = [metric_name(metric, experiment) for metric in objective_metrics(experiment)]
    more = "Set stop_at_gap" if goal is None else "Raise trials"
    if proof.none_is_feasible:
        return f"None of {space} is feasible, so more trials would not help."
    if proof.obstacle == "other code":
        return "Nothing is proved, as another version of npu-dse made these trials."
    if proof.obstacle == "error":
        return "Nothing is proved, as the bounds could not be worked out."
    if study.best is None:
        return "Nothing is proved: an untried design may still be feasible."
    if proof.obstacle == "no bound":
        return f"Nothing is proved, as there is no bound on {listed(names, 'or')} for some untried designs."
    if proof.gap is None:
        advice = (
            "Set stop_at_gap to bound more" if goal is None else "Fewer switches, formats or counts of cores would help"
        )
        return f"Nothing is proved, as the space has too many choices to bound them all. {advice}."
    none = "Within the limits, none" if experiment.question.constraints else "None"
    if proof.gap == 0:
        return f"{none} of {space} is better{' than the front' * (len(names) > 1)}."
    share = f"{math.ceil(proof.gap * 1000 - 1e-9) / 10:,.1f}%"  # Rounded up, so that it stays true.
    rival = f"than the front in {listed(names)}" if len(names) > 1 else f"in {names[0]}"
    advice = f" {more} to prove more." if proof.gap > (WIDE_GAP if goal is None else goal) else ""
    return f"{none} of {space} is more than {share} better {rival}.{advice}"
