"""A study read back: its tables, its best designs, and why there are none."""

import math
import numbers
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from compiler.workload import Workload
from dse.experiment import Experiment
from dse.metrics import METRICS, model_metrics
from dse.study.evaluation import PAIR_FIGURES, Outcome, State, Suite, Trial
from dse.study.objectives import knee, pareto_front
from dse.study.space import hardware_at
from dse.study.storage.journal import Journal
from simulator.errors import InputError, nearest_choice
from simulator.hardware import Hardware

if TYPE_CHECKING:
    import optuna
    import pyarrow as pa

WORKLOADS = "workloads"


def load_study(folder: str | os.PathLike[str]) -> "Study":
    """The study in a folder that `dse run` wrote, as far as it has come."""
    return Study.of(Journal(Path(folder).expanduser()))


@dataclass(frozen=True, repr=False)
class Study:
    folder: Path
    id: str  # The tag `study` of its MLflow runs.
    experiment: Experiment
    records: Sequence[Trial]  # By trial number.

    @staticmethod
    def of(journal: Journal, suite: Suite | None = None) -> "Study":
        """A suite that is at hand need not be read from the folder and prepared again."""
        study = Study(journal.path.parent, journal.study_id, journal.experiment, tuple(journal.trials))
        if suite:
            vars(study)["suite"] = Suite(study.experiment, suite.workloads)
        return study

    @cached_property
    def trials(self) -> "pa.Table":
        """What `trials.parquet` holds."""
        from dse.study.storage.tables import trials_table

        return trials_table(self.experiment, self.records)

    @cached_property
    def pairs(self) -> "pa.Table":
        """What `pairs.parquet` holds."""
        from dse.study.storage.tables import pairs_table

        return pairs_table(self.experiment, self.records)

    @cached_property
    def ranking(self) -> list[int]:
        """The first trial of each feasible design, by its objectives in turn; among equals, the smaller design."""
        first = {trial.point: trial for trial in reversed(self.records)}.values()
        feasible = [trial for trial in first if trial.outcome.meets(self.experiment.limits)]
        order = (*self.experiment.minimize, "area_mm2", "latency_s", "energy_j")
        feasible.sort(key=lambda trial: (*map(trial.outcome.value, order), trial.number))
        return [trial.number for trial in feasible]

    @cached_property
    def front(self) -> list[int]:
        """The trials of the feasible Pareto front, by rising first objective. With one objective it is the best."""
        return [self.ranking[index] for index in pareto_front([self.objectives(trial) for trial in self.ranking])]

    @cached_property
    def best(self) -> int | None:
        """The number of the best trial, which with several objectives is the front's knee; None if none is feasible."""
        by_size = sorted(self.front, key=lambda trial: self.value(trial, "area_mm2"))
        return by_size[knee([self.objectives(trial) for trial in by_size])] if by_size else None

    def hardware(self, trial: int | None = None) -> Hardware:
        """The design of a trial, by default the best."""
        if trial is None and (trial := self.best) is None:
            raise InputError(f"{self.folder}: {self.why_infeasible}")
        return hardware_at(self.experiment.hardware, self._record(trial).point)

    def value(self, trial: int, metric: str) -> float:
        """A metric as `minimize` and `limits` name it; infinite where the trial has none."""
        if metric not in self._metrics:
            raise InputError(f"this study has no metric '{metric}'; {nearest_choice(metric, self._metrics)}")
        return self._record(trial).outcome.value(metric)

    def objectives(self, trial: int) -> tuple[float, ...]:
        return tuple(self.value(trial, metric) for metric in self.experiment.minimize)

    def best_so_far(self, metric: str) -> list[tuple[int, float]]:
        """Each feasible trial that improved on `metric`, with its value."""
        steps: list[tuple[int, float]] = []
        for trial in self.records:
            value = trial.outcome.value(metric)
            if value < (steps[-1][1] if steps else math.inf) and trial.outcome.meets(self.experiment.limits):
                steps.append((trial.number, value))
        return steps

    @cached_property
    def closest(self) -> int | None:
        """The complete trial whose worst excess over a limit is least."""
        complete = [trial.number for trial in self.records if trial.outcome.state == State.COMPLETE]
        return min(complete, key=lambda trial: max(self._excesses(trial).values(), default=0), default=None)

    @cached_property
    def unmet_limits(self) -> list[str]:
        """Those that no design that ran the suite is within."""
        complete = [trial.outcome for trial in self.records if trial.outcome.state == State.COMPLETE]
        limits = self.experiment.limits
        return [name for name in limits if all(outcome.value(name) > limits[name] for outcome in complete)]

    @cached_property
    def why_infeasible(self) -> str | None:
        """Which limit binds and how near the closest design came; None if some design is feasible."""
        if self.ranking:
            return None
        if not self.records:
            return "no trial has finished yet"
        if self.closest is None:
            reason, count = Counter(trial.outcome.reason for trial in self.records).most_common(1)[0]
            return f"no design could run the suite; in {count:,} of {len(self.records):,} trials, {reason}"
        limits, excesses = self.experiment.limits, self._excesses(self.closest)
        misses = " and ".join(
            f"{metric} {self.value(self.closest, metric):.4g}, {excess:,.1%} over its limit of {limits[metric]:g}"
            for metric, excess in sorted(excesses.items(), key=lambda item: -item[1])
        )
        unmet = self.unmet_limits
        binding = f"the limit on {' or '.join(unmet)}" if unmet else "all the limits at once"
        if len(limits) == 1 and any(
            trial.outcome.value(name) <= limit for trial in self.records for name, limit in limits.items()
        ):
            binding += " and also ran the suite"
        return f"no design met {binding}; the closest, trial {self.closest}, has {misses}"

    @cached_property
    def suite(self) -> Suite:
        """The workloads as they were simulated, from the folder: it takes neither torch nor the models' files."""
        digests = self.experiment.resolved["workloads"]
        paths = {name: [workload_path(self.folder, digest) for digest in digests[name]] for name in digests}
        return Suite(self.experiment, {name: tuple(map(Workload.load, paths[name])) for name in paths})

    @property
    def workloads(self) -> dict[str, Workload]:
        return {name: batches[0] for name, batches in self.suite.workloads.items()}

    def evaluate(self, hardware: Hardware) -> Outcome:
        """Any design on this study's suite, simulated now, with the numbers that a trial of it would have."""
        return self.suite.evaluate(hardware)

    def to_optuna(self) -> "optuna.Study":
        from dse.study.search.optuna_samplers import to_optuna

        return to_optuna(self.experiment, self.records)

    @cached_property
    def _metrics(self) -> dict[str, None]:
        own = (f"{model.name}.{name}" for model in self.experiment.models for name in (*model_metrics(), *PAIR_FIGURES))
        return dict.fromkeys([*METRICS, *own])

    def _record(self, trial: int) -> Trial:
        if not (isinstance(trial, numbers.Integral) and 0 <= trial < len(self.records)):
            raise InputError(f"{self.folder} has no trial {trial!r}; it has {len(self.records):,}, numbered from 0")
        return self.records[trial]

    def _excesses(self, trial: int) -> dict[str, float]:
        """The limits that a trial breaks, each with the share by which."""
        shares = {metric: self.value(trial, metric) / limit for metric, limit in self.experiment.limits.items()}
        return {metric: share - 1 for metric, share in shares.items() if share > 1}

    def __repr__(self) -> str:
        return f"<Study {self.experiment.name!r} of {len(self.records):,} trials in {self.folder}>"


def workload_path(folder: Path, digest: str) -> Path:
    return folder / WORKLOADS / f"{digest}.arrow"
