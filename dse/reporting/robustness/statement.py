"""A finding in words."""

import math
from collections.abc import Iterator, Sequence

from dse.axes import Point
from dse.reporting.proof import how_to_search_on
from dse.reporting.robustness.finding import End, Finding
from dse.reporting.roles import objective_metrics
from dse.reporting.wording import changes_text, counted, listed, metric_name, percent
from dse.study.space import size_of
from dse.study.storage.results import Study
from simulator.cost.ranges import PRICE_RANGES

MOST_PRICES_NAMED = 2


def statement(finding: Finding, study: Study) -> str:
    """Whether the winner holds, which prices would change it, and which design is safest."""
    if finding.winner is None:
        return _without_a_winner(finding, study)
    return " ".join([*_missed(finding, study), *_changes(finding, study), *_safest(finding, study)])


def scope(finding: Finding, study: Study) -> str:
    """What was searched."""
    tried, size = finding.from_trials, size_of(study.experiment.space)
    simulated = f"{finding.simulated:,} of the space's {counted(size, 'design')}"
    if finding.is_exhaustive:
        rest = ", and the rest cannot be feasible" * (finding.simulated < size)
        return f"The search at other prices was exhaustive: {simulated} were simulated{rest}."
    further = f" ({finding.simulated - tried:,} beyond the trials)" if 0 < tried < finding.simulated else ""
    return f"The search at other prices was not exhaustive: it rests on {simulated}{further}."


def design_name(point: Point, study: Study) -> str:
    """With how it differs from the design that the report is about."""
    trial = next((each.number for each in study.records if each.point == point), None)
    chosen = study.closest if study.best is None else study.best
    differences = changes_text(point, study.records[chosen or 0].point)
    name = "an untried design" if trial is None else f"trial {trial}"
    return f"{name} ({differences})" if differences else name


def end_text(end: End, finding: Finding, study: Study) -> str:
    """For a cell of the table."""
    if end.build is None:
        return "no design is feasible"
    if end.holds:
        moved = end.knee and not finding.is_unmoved(end) and design_name(end.knee, study)
        return f"holds; the knee moves to {moved}" if moved else "holds"
    if finding.winner is None:
        return f"{design_name(end.build, study)} becomes feasible"
    how = "becomes infeasible" if math.isinf(end.regret) else f"{percent(end.regret)} behind"
    return f"{how}; build {design_name(end.build, study)}"


def _if(ends: Sequence[End]) -> str:
    named = ends if len(ends) <= MOST_PRICES_NAMED + 1 else ends[:MOST_PRICES_NAMED]
    conditions = [f"{PRICE_RANGES[end.scenario.price].words} is {_factor(end.scenario.factor)}" for end in named]
    rest = f", or at {counted(len(ends) - len(named), 'other end')}" * (len(named) < len(ends))
    return f"if {', '.join(conditions) if rest else listed(conditions, 'or')}{rest}"


def _factor(factor: float) -> str:
    return {0.5: "halved", 2.0: "doubled"}.get(factor, f"{factor:g} times our guess")


def _ranges(finding: Finding) -> str:
    prices = len(finding.ends) // 2
    return f"the ranges of the {prices} guessed prices" if prices > 1 else "the range of the one guessed price"


def _behind(regret: float, study: Study, bound: str = "") -> str:
    share = percent(regret).replace("<", "under ") if percent(regret)[0] == "<" else bound + percent(regret)
    metrics = objective_metrics(study.experiment)
    return f"{share} behind in {'every objective' if metrics[1:] else metric_name(metrics[0], study.experiment)}"


def _without_a_winner(finding: Finding, study: Study) -> str:
    if not (opened := [end for end in finding.ends if end.build]):
        return f"No design was found to be feasible at either end of {_ranges(finding)}."
    example = design_name(opened[0].build or (), study)
    return f"A design becomes feasible {_if(opened)}. In the first case it is {example}."


def _missed(finding: Finding, study: Study) -> Iterator[str]:
    if finding.winner and (study.best is None or finding.winner != study.records[study.best].point):
        leads = 0 < finding.lead < math.inf
        how = f"leaves the recommended one {_behind(finding.lead, study)}" if leads else "is feasible"
        yield (
            f"At today's prices, searching again found {design_name(finding.winner, study)}, which {how}; "
            f"{how_to_search_on(study)}. What follows takes it as the winner."
        )


def _changes(finding: Finding, study: Study) -> Iterator[str]:
    has_front = len(study.experiment.question.objectives) > 1
    held = [end for end in finding.ends if end.holds]
    changed = sorted((end for end in finding.ends if not end.holds), key=lambda end: -end.regret)
    if changed:
        verb = "leaves the Pareto front" if has_front else "changes"
        yield f"The winner {verb} at {len(changed)} of the {len(finding.ends)} ends of {_ranges(finding)}."
    else:
        yield f"The winner {'stays on the Pareto front' if has_front else 'holds'} at both ends of {_ranges(finding)}."
    if beaten := [end for end in changed if math.isfinite(end.regret)]:
        yield f"It falls {_behind(beaten[0].regret, study, 'up to ' * (len(beaten) > 1))} {_if(beaten)}."
    if broken := [end for end in changed if math.isinf(end.regret) and end.build]:
        yield f"It becomes infeasible {_if(broken)}."
    if closed := [end for end in changed if end.build is None]:
        yield f"No design is feasible {_if(closed)}."
    if moved := [end for end in held if not finding.is_unmoved(end)]:
        yield f"The knee moves along the front {_if(moved)}."


def _safest(finding: Finding, study: Study) -> Iterator[str]:
    if finding.safest is None:
        return
    name = "the winner itself" if finding.safest == finding.winner else design_name(finding.safest, study)
    if finding.holds:
        yield "So it is also the safest design."
        return
    loss = _behind(finding.worst_regret, study, "at most ") if finding.worst_regret else "never beaten"
    if finding.unsafe_ends:
        record = f"infeasible at {counted(finding.unsafe_ends, 'end')}, the fewest of any, and elsewhere {loss}"
    else:
        where = "wherever any design is" if any(end.build is None for end in finding.ends) else "at every end"
        record = f"feasible {where} and {loss}"
    yield f"The safest design is {name}: it is {record}."
