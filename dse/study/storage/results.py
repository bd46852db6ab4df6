"""A study read back: its tables, its best designs, and why there are none."""

import math
import numbers
import os
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compiler.workload import Workload
from dse.axes import Design, variants_of, workload_name
from dse.experiment import Experiment
from dse.expressions.tree import Name, evaluate
from dse.figures import Figures
from dse.metrics import METRICS
from dse.question import Constraint
from dse.study.evaluation import Outcome, State, Suite, Trial
from dse.study.languages import Language
from dse.study.objectives import best_of, front_of, ranked
from dse.study.provenance import is_of_this_code
from dse.study.search.loop import planned_trials
from dse.study.search.proof import Proof
from dse.study.storage.journal import Journal
from dse.study.storage.proof_file import Run, read_proof, write_proof
from simulator.errors import InputError, StudyWarning
from simulator.hardware import Hardware

if TYPE_CHECKING:
    import optuna
    import pyarrow as pa

    from dse.study.search.proof.prover import Prover
    from dse.study.storage.reuse import Reuse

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
    reuse: "Reuse | None" = None  # What the run that returned it took from earlier studies.

    @staticmethod
    def of(journal: Journal, suite: Suite | None = None, reuse: "Reuse | None" = None) -> "Study":
        """A suite that is at hand need not be read from the folder and prepared again."""
        study = Study(journal.path.parent, journal.study_id, journal.experiment, tuple(journal.trials), reuse)
        if suite:
            vars(study)["suite"] = Suite(study.experiment, suite.workloads, suite.languages)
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
        return ranked(self.experiment.question, self._outcomes(self._first_trials))

    @cached_property
    def front(self) -> list[int]:
        """The trials of the feasible Pareto front, best first in the first objective. With one, it is the best."""
        return front_of(self.experiment.question, self._outcomes(self.ranking))

    @cached_property
    def best(self) -> int | None:
        """The number of the best trial, which with several objectives is the front's knee; None if none is feasible."""
        return best_of(self.experiment.question, self._outcomes(self.front))

    @property
    def proven_gap(self) -> float | None:
        """No design of the space is better than the best, or the front, by more than this share. None if not proved."""
        return self.proof.gap

    @cached_property
    def proof(self) -> Proof:
        """That of the run; for a study that was cut short, it is worked out now."""
        if stored := self.stored_proof:
            return stored
        return Proof(obstacle="other code") if self._is_of_other_code else self._concluded(None)

    @property
    def stored_proof(self) -> Proof | None:
        return read_proof(self.folder, self._run)

    def store_proof(self, prover: "Prover | None") -> None:
        """`prover` has been told every trial."""
        vars(self)["proof"] = proof = self._concluded(prover) if prover else self.proof
        if proof.obstacle != "error":
            write_proof(self.folder, self._run, proof)

    @property
    def is_finished(self) -> bool:
        """Whether it has all its trials, or its run ended at `stop_at_gap`."""
        proof = self.stored_proof
        return len(self.records) >= planned_trials(self.experiment) or bool(
            proof and proof.reaches(self.experiment.stop_at_gap)
        )

    def design(self, trial: int | None = None) -> Design:
        """The hardware and the models of a trial, by default the best."""
        if trial is None and (trial := self.best) is None:
            raise InputError(f"{self.folder}: {self.why_infeasible}")
        return self.experiment.design_at(self._record(trial).point)

    def hardware(self, trial: int | None = None) -> Hardware:
        """The design of a trial, by default the best."""
        return self.design(trial).hardware

    def value(self, trial: int, metric: str) -> float:
        """A metric as the question names it, or any other expression; infinite where the trial has none."""
        record = self._record(trial)
        if not math.isnan(value := record.outcome.value(metric, math.nan)):
            return value
        outcome, tree = record.outcome, self.experiment.question.tree(metric)
        own = {name: pair.figures for name, pair in outcome.pairs.items()}
        figures = Figures(self.experiment, self.design(trial), own, outcome.served.figures if outcome.served else {})

        def named(name: Name) -> Any:
            recorded = outcome.value(str(name), math.nan)
            is_final = self._is_of_other_code and name.name in METRICS  # Today's prices would not be its own.
            return recorded if is_final or not math.isnan(recorded) else figures.named(name)

        if isinstance(value := evaluate(tree, named), str):
            raise InputError(f"{metric} is a name and no number; read it from study.design({trial})")
        return math.inf if math.isnan(value) else float(value)

    def objectives(self, trial: int) -> tuple[float, ...]:
        return tuple(self.value(trial, metric) for metric, _ in self.experiment.question.objectives)

    def scores(self, trial: int) -> tuple[float, ...]:
        """The objectives, with those that are maximized made negative."""
        return self.experiment.question.scores(self._record(trial).outcome)

    def best_so_far(self, metric: str) -> list[tuple[int, float]]:
        """Each feasible trial that improved on `metric`, with its value."""
        question = self.experiment.question
        sign = dict(question.objectives).get(metric) or (-1 if question.kind(metric).more_is_better else 1)
        steps: list[tuple[int, float]] = []
        for trial in self.records:
            value = trial.outcome.value(metric, math.nan)
            if sign * value < (sign * steps[-1][1] if steps else math.inf) and question.is_met(trial.outcome):
                steps.append((trial.number, value))
        return steps

    @cached_property
    def closest(self) -> int | None:
        """The complete trial whose worst breach of a constraint is least."""
        constraints = self.experiment.question.constraints

        def worst(trial: Trial) -> float:
            return max([0.0, *(each.violation(trial.outcome) for each in constraints)])

        complete = [trial for trial in self.records if trial.outcome.state == State.COMPLETE]
        return min(complete, key=worst).number if complete else None

    @cached_property
    def unmet_constraints(self) -> list[Constraint]:
        """Those that no design that ran the suite meets."""
        complete = [trial.outcome for trial in self.records if trial.outcome.state == State.COMPLETE]
        return [each for each in self.experiment.question.constraints if not any(map(each.holds, complete))]

    @property
    def unmet_limits(self) -> list[str]:
        return [each.metric for each in self.unmet_constraints]

    @cached_property
    def why_infeasible(self) -> str | None:
        """Which constraint binds and how near the closest design came; None if some design is feasible."""
        if self.ranking:
            return None
        if not self.records:
            return "no trial has finished yet"
        if self.closest is None:
            reason, count = Counter(trial.outcome.reason for trial in self.records).most_common(1)[0]
            return f"no design could run the suite; in {count:,} of {len(self.records):,} trials, {reason}"
        question, outcome = self.experiment.question, self.records[self.closest].outcome
        broken = sorted(question.broken(outcome), key=lambda each: -each.excess(outcome))
        unmet = dict.fromkeys(self.unmet_limits)
        binding = f"the limit on {' or '.join(unmet)}" if unmet else "all the limits at once"
        if len(question.constraints) == 1 and any(broken[0].holds(trial.outcome) for trial in self.records):
            binding += " and also ran the suite"
        misses = " and ".join(_miss(each, outcome) for each in broken)
        return f"no design met {binding}; the closest, trial {self.closest}, has {misses}"

    @cached_property
    def suite(self) -> Suite:
        """The workloads as they were simulated, from the folder: it takes neither torch nor the models' files."""
        experiment = self.experiment
        digests = experiment.resolved["workloads"]
        paths = {name: [workload_path(self.folder, digest) for digest in digests[name]] for name in digests}
        generating = (model for model in experiment.models if model.generates)
        names = {workload_name(model, each) for model in generating for each in variants_of(model, experiment.space)}
        languages = {name: Language.load(paths.pop(name)) for name in sorted(names)}
        return Suite(experiment, {name: tuple(map(Workload.load, paths[name])) for name in paths}, languages)

    @property
    def workloads(self) -> dict[str, Workload]:
        """By model, less those that generate. Where an axis changes a model, it is as the best trial had it."""
        names = self.suite.workload_names(self._models_as_in(None))
        return {model: self.suite.workloads[name][0] for model, name in names.items()}

    def evaluate(self, hardware: Hardware, trial: int | None = None) -> Outcome:
        """Any design on this study's suite, simulated now, with the numbers that a trial of it would have.

        Where an axis changes a model, it is as `trial` had it, by default the best.
        """
        return self.suite.evaluate(self._models_as_in(trial)._replace(hardware=hardware))

    def to_optuna(self) -> "optuna.Study":
        from dse.study.search.optuna_samplers import to_optuna

        return to_optuna(self.experiment, self.records)

    @cached_property
    def _first_trials(self) -> list[int]:
        return sorted({trial.point: trial.number for trial in reversed(self.records)}.values())

    @cached_property
    def _is_of_other_code(self) -> bool:
        return not is_of_this_code(self.experiment)

    @property
    def _run(self) -> Run:
        return Run(self.id, len(self.records), self.experiment.stop_at_gap)

    def _concluded(self, prover: "Prover | None") -> Proof:
        from dse.study.search.proof.prover import Prover

        try:
            return (prover or Prover(self.suite, self.records)).conclude()
        except InputError:  # The folder has lost its workloads, which the report says.
            return Proof(obstacle="error")
        except Exception as error:  # The trials are safe, and still to be shown and logged.
            warnings.warn(f"no bound was found: {type(error).__name__}: {error}", StudyWarning, stacklevel=1)
            return Proof(obstacle="error")

    def _outcomes(self, trials: Sequence[int]) -> dict[int, Outcome]:
        return {trial: self.records[trial].outcome for trial in trials}

    def _models_as_in(self, trial: int | None) -> Design:
        chosen = next((number for number in (trial, self.best) if number is not None), self.closest)
        return self.experiment.design_at(self.suite.first_point) if chosen is None else self.design(chosen)

    def _record(self, trial: int) -> Trial:
        if not (isinstance(trial, numbers.Integral) and 0 <= trial < len(self.records)):
            raise InputError(f"{self.folder} has no trial {trial!r}; it has {len(self.records):,}, numbered from 0")
        return self.records[trial]

    def __repr__(self) -> str:
        return f"<Study {self.experiment.name!r} of {len(self.records):,} trials in {self.folder}>"


def _miss(constraint: Constraint, outcome: Outcome) -> str:
    if constraint.is_condition:
        return f"not {constraint.text}"
    value = f"{constraint.metric} {outcome.value(constraint.metric):.4g}"
    if constraint.op in ("==", "!="):
        return f"{value}, against {constraint.text}"
    side = "over" if constraint.op[0] == "<" else "under"
    return f"{value}, {constraint.excess(outcome):,.1%} {side} its limit of {constraint.limit_at(outcome):g}"


def workload_path(folder: Path, digest: str) -> Path:
    return folder / WORKLOADS / f"{digest}.arrow"
