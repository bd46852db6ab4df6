"""The fronts of several studies as one table, in which each design stands beside its rivals."""

import math
from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

from dse.axes import values_by_setting
from dse.cli.design_table import Column, key_column, metric_heading, print_columns, spread_over
from dse.cli.options import print_labelled
from dse.experiment import Experiment
from dse.reporting.fronts import measure_alike
from dse.reporting.roles import objective_metrics
from dse.reporting.wording import amount, counted, listed
from dse.study.storage.results import Study

Front = Mapping[str, Any]  # As `compare_fronts` gives it.


def print_fronts(fronts: Sequence[Front], studies: Mapping[str, Study], letters: Mapping[str, str]) -> None:
    print_labelled([(letters[front["name"]], _about(front)) for front in fronts])
    if rows := _rows(fronts, studies):
        print()
        print_columns(_columns(rows, studies, letters))
        print(
            "* is a study's recommended design."
            + " ! is its closest, which is not feasible." * any(f["closest"] for f in fronts)
        )
    print_labelled([("", sentence) for sentence in _conclusions(fronts, studies, letters)])


def _about(front: Front) -> str:
    limits = front["limits"] and f", with {front['limits']}"
    found = f"{counted(front['feasible'], 'feasible design')} in {counted(front['trials'], 'trial')}"
    result = f"{len(front['front']):,} on the front" if front["front"] else front["why_infeasible"]
    return f"{front['name']}: {front['aim']}{limits}; {found}{f'; {result}' * (len(front['front']) != 1)}."


def _rows(fronts: Sequence[Front], studies: Mapping[str, Study]) -> list[tuple[Front, dict[str, Any]]]:
    """In the order of the first study's first objective."""
    rows = []
    for front in fronts:
        shown = spread_over([design["trial"] for design in front["front"]], front["best"])
        rows += [(front, design) for design in front["front"] if design["trial"] in shown]
        rows += [(front, front["closest"])] * bool(front["closest"])
    metric, sign = next(iter(studies.values())).experiment.question.objectives[0]
    return sorted(rows, key=lambda row: math.inf if (value := row[1]["metrics"][metric]) is None else sign * value)


def _columns(
    rows: Sequence[tuple[Front, dict[str, Any]]], studies: Mapping[str, Study], letters: Mapping[str, str]
) -> list[Column]:
    def label(front: Front, design: dict[str, Any]) -> str:
        mark = "! " if front["closest"] else "* " * (design["trial"] == front["best"])
        return f"{mark}{letters[front['name']]}:{design['trial']}"

    def rival(design: dict[str, Any]) -> str:
        name, _, trial = next(iter(design["beaten_by"]), "").rpartition(":")
        return name and f"{letters[name]}:{trial}"

    designs = [design for _, design in rows]
    columns = [Column("trial", [label(*row) for row in rows])]
    values = {key: [design["keys"][key] for design in designs] for key in designs[0]["keys"]}
    differing = {key: key_column(key, values[key]) for key in values if len(set(values[key])) > 1}
    searched = {key for study in studies.values() for key in values_by_setting(study.experiment.space)}
    columns += (column for key, column in differing.items() if key in searched)
    objectives = {metric for study in studies.values() for metric in objective_metrics(study.experiment)}
    for metric in designs[0]["metrics"]:
        known = [(studies[front["name"]].experiment, design["metrics"][metric]) for front, design in rows]
        owner = next((experiment for experiment, value in known if value is not None), None)
        if owner and metric not in designs[0]["keys"]:
            cells = [_cell(metric, value, experiment) for experiment, value in known]
            columns.append(Column(metric_heading(metric, owner), cells, is_needed=metric in objectives))
    columns += (column._replace(is_needed=False) for key, column in differing.items() if key not in searched)
    if any(rivals := list(map(rival, designs))):
        columns.append(Column("beaten\nby", rivals))
    return columns


def _cell(metric: str, value: float | None, experiment: Experiment) -> str:
    return "-" if value is None else amount(metric, value, experiment)


def _conclusions(fronts: Sequence[Front], studies: Mapping[str, Study], letters: Mapping[str, str]) -> list[str]:
    sentences = []
    for pair in combinations(fronts, 2):
        one, other = (letters[front["name"]] for front in pair)
        if not measure_alike(*(studies[front["name"]] for front in pair)):
            sentences.append(
                f"{one} and {other} differ in their models or their simulator, so each row has its own study's figures."
            )
        elif all(len(front["front"]) == 1 for front in pair):
            wins = [
                f"the design of {letters[theirs['name']]} beats that of {letters[ours['name']]}"
                for ours, theirs in (pair, pair[::-1])
                if _beaten(ours, theirs)
            ]
            verdict = listed(wins) or f"neither {one} nor {other} beats the other"
            sentences.append(f"By their own objectives, and leaving the limits aside, {verdict}.")
        elif all(front["front"] for front in pair):
            counts = [
                f"{letters[theirs['name']]} beats {_beaten(ours, theirs):,} of the "
                f"{counted(len(ours['front']), 'design')} on the front of {letters[ours['name']]}"
                for ours, theirs in (pair, pair[::-1])
            ]
            sentences.append(f"By their own objectives, {listed(counts)}.")
    return sentences


def _beaten(ours: Front, theirs: Front) -> int:
    rivals = {f"{theirs['name']}:{design['trial']}" for design in theirs["front"]}
    return sum(not rivals.isdisjoint(design["beaten_by"]) for design in ours["front"])
