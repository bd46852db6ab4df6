"""How a running study shows itself: a live bar on a terminal, and a line now and then in a log."""

import math
import time
from datetime import timedelta
from typing import Self

from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from dse.driver import Observer
from dse.names import printable
from dse.reporting.wording import amount
from dse.study.evaluation import Trial
from dse.study.search.loop import planned_trials
from dse.study.storage.results import Study

LOG_INTERVAL_S = 10.0


class Progress(Observer):
    def __init__(self) -> None:
        self._console = Console(stderr=True, highlight=False)
        self._spinner = Spinner("dots")
        self._stage: str | None = ""
        self._live = Live(console=self._console, transient=True, redirect_stdout=False, get_renderable=self._render)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def stage(self, text: str) -> None:
        self._stage = text

    def notice(self, line: str) -> None:
        self._console.print(Text(printable(line)), soft_wrap=True)

    def searching(self, study: Study) -> None:
        self._experiment = experiment = study.experiment
        self._goal, self._done = planned_trials(experiment), len(study.records)
        self._objective = experiment.question.objectives[0]
        steps = study.best_so_far(self._objective.metric)
        self._best_score = self._objective.sign * steps[-1][1] if steps else math.inf
        self._first: tuple[float, int] | None = None  # The pace is taken from here on, to leave the start-up out.
        self._logged_at, self._gap = -math.inf, math.inf
        verb = f"Resuming {experiment.name} after {self._done:,} of" if self._done else f"Running {experiment.name}:"
        until = (
            "" if experiment.stop_at_gap is None else f", or until a gap of {experiment.stop_at_gap * 100:g}% is proved"
        )
        self.notice(f"{verb} {self._goal:,} trials{until}")
        self._stage = None

    def trial(self, trial: Trial) -> None:
        self._done = trial.number + 1
        if (question := self._experiment.question).is_met(trial.outcome):
            self._best_score = min(self._best_score, question.scores(trial.outcome)[0])
        now = time.monotonic()
        self._first = self._first or (now, self._done)
        if not self._console.is_interactive and (now - self._logged_at > LOG_INTERVAL_S or self._done == self._goal):
            self._logged_at = now
            self.notice(self._status())

    def proved(self, gap: float) -> None:
        self._gap = gap

    def _status(self) -> str:
        metric, sign = self._objective
        best = "none feasible yet"
        if self._best_score < math.inf:
            best = f"best {metric} {amount(metric, sign * self._best_score, self._experiment)}"
        status = f"{self._done:,}/{self._goal:,} trials, {best}"
        if self._gap < math.inf:  # Such a study may end at any batch, so the time left is not known.
            return f"{status}, gap {self._gap:.1%}"
        if self._first and self._first[1] < self._done < self._goal:
            pace_s = (time.monotonic() - self._first[0]) / (self._done - self._first[1])
            status += f", {timedelta(seconds=math.ceil(pace_s * (self._goal - self._done)))} left"
        return status

    def _render(self) -> RenderableType:
        row = Table.grid(padding=(0, 1))
        if (stage := self._stage) is not None:
            row.add_row(self._spinner, Text(printable(stage)))
        else:
            row.add_row(self._spinner, ProgressBar(self._goal, self._done, width=20), Text(printable(self._status())))
        return row
