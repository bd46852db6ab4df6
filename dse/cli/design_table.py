"""Designs as the rows of a table, for the summary of a run and for comparing fronts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from dse.axes import Linked
from dse.cli.options import print_table, terminal_width
from dse.experiment import Experiment
from dse.metrics import METRICS
from dse.names import printable
from dse.reporting.wording import setting
from dse.units import rounded_text

FRONT_ROWS = 12
GAP = 2


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_needed: bool = True  # Any other is left out of a terminal that is too narrow.

    @property
    def width(self) -> int:
        return GAP + max(map(len, [*self.heading.split("\n"), *self.cells]))


def print_columns(columns: Sequence[Column]) -> None:
    shown = list(columns)
    for column in reversed(columns):
        if not column.is_needed and sum(each.width for each in shown) > terminal_width() + GAP:
            shown.remove(column)
    print_table([column.heading for column in shown], zip(*(column.cells for column in shown), strict=True), left=0)


def key_column(key: str, values: Sequence[Any]) -> Column:
    """Its heading takes two lines, to keep the table narrow."""
    name = printable(key)
    heading = name.replace(".", ".\n", 1) if "." in name else name.replace("_", "\n", 1)
    return Column(heading, [_plain(key, value) for value in values])


def metric_heading(metric: str, experiment: Experiment) -> str:
    """The cells carry the unit."""
    owner, words = experiment.question.owner(metric), experiment.question.kind(metric).words
    if owner:
        return f"{printable(owner)}.\n{printable(words)}"
    return printable(words).replace(" " if metric in METRICS else "_", "\n", 1)


def spread_over(front: Sequence[int], best: int | None) -> list[int]:
    """About FRONT_ROWS of its trials, with both ends and the best."""
    places = {round(row * (len(front) - 1) / (FRONT_ROWS - 1)) for row in range(FRONT_ROWS)}
    return [trial for place, trial in enumerate(front) if place in places or trial == best]


def _plain(key: str, value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, float):
        return rounded_text(value).replace(",", "")
    return setting(key, value) if isinstance(value, Linked) else str(value).lower()
