"""One design on one suite: a job for each model, one more where requests are served, and what they add up to."""

import contextlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property, lru_cache
from itertools import islice, tee
from typing import Any, NamedTuple

from compiler.workload import Workload
from dse.axes import Design, Point, workload_name
from dse.experiment import Experiment
from dse.expressions.tree import Name, why_undefined
from dse.figures import ACTIVITY, Figures
from dse.metrics import Source, metrics_from
from dse.study.languages import Language, TokenReport, token_figures
from dse.study.warm_up import warm_up
from simulator.cost.limits import broken_limits
from simulator.data_types import USES
from simulator.errors import InfeasibleError
from simulator.hardware import Hardware
from simulator.report import Report

COMBINED_METRICS = metrics_from(Source.REPORT)
# The columns of each pair, and all that is kept of each `Report`.
PAIR_FIGURES = tuple(dict.fromkeys(["cycles", "latency_s", "macs", "dram_bytes", "utilization", *COMBINED_METRICS]))
_PLAIN_FIGURES = tuple(name for name in (*PAIR_FIGURES, "batch", "fits") if name != "peak_power_w")
KEPT_FIGURES = tuple(dict.fromkeys([*PAIR_FIGURES, *_PLAIN_FIGURES, *ACTIVITY, *(f"{use}_bytes" for use in USES)]))


class State(StrEnum):
    COMPLETE = "complete"
    # The chip cannot be built, a model does not fit it, it cannot keep up with requests, or a metric has no value.
    INFEASIBLE = "infeasible"
    FAILED = "failed"  # The simulation raised, ran out of time or killed its worker.


class Pair(NamedTuple):
    """One model on one design; or else all the requests."""

    state: str = State.COMPLETE
    reason: str | None = None
    # KEPT_FIGURES if it was simulated, even though it does not fit, and "p99_latency_s" if it was served.
    # A model that generates has the TOKEN_FIGURES too.
    figures: Mapping[str, float] = {}


@dataclass(frozen=True, slots=True)
class Outcome:
    """One design on the whole suite."""

    state: str
    reason: str | None
    metrics: dict[str, float]  # The suite's columns and all that the question names, where they are known.
    pairs: dict[str, Pair]  # By model name.
    served: Pair | None = None

    def value(self, metric: str, unknown: float = math.inf) -> float:
        """A metric as the question names it, such as "latency_s" or "<model name>.latency_s"."""
        if metric in self.metrics:
            return self.metrics[metric]
        model, _, name = metric.rpartition(".")
        return self.pairs[model].figures.get(name, unknown) if model in self.pairs else unknown

    def meets(self, limits: Mapping[str, float]) -> bool:
        """Whether it is complete and within these upper bounds. `Question.is_met` knows the other constraints too."""
        return self.state == State.COMPLETE and all(self.value(name) <= limit for name, limit in limits.items())


Job = tuple[Point, str | None]  # A design, and the name of a model or None for serving the requests.
JobRunner = Callable[[Iterable[Job]], Iterator[Pair]]  # Maps `Suite.run_job` over jobs, in order. It may read ahead.
Evaluator = Callable[[Iterable[Point]], Iterator[Outcome]]


@dataclass(frozen=True)
class Suite:
    """All that a worker needs. It is sent once and kept, as the compiler caches its analyses on the workloads."""

    experiment: Experiment
    # By `workload_name`, and then by the number of requests from 1 up. Only batched requests need more than one.
    workloads: Mapping[str, Sequence[Workload]]
    languages: Mapping[str, Language] = field(default_factory=dict)  # In their place, for models that generate.

    @property
    def rates(self) -> dict[str, float]:
        return {model.name: model.stream_per_s for model in self.experiment.models if model.stream_per_s}

    @property
    def parts(self) -> list[str | None]:
        return [*(model.name for model in self.experiment.models), *([None] if self.rates else [])]

    def warm_up(self) -> None:
        """Loads the compiled code, so that no job's time limit covers that."""
        warm_up(serving=bool(self.rates), by_token=Source.TOKEN_SERVING in self.experiment.sources)

    def design_at(self, point: Point) -> Design:
        return self._recent_designs(point)

    def hardware_at(self, point: Point) -> Hardware:
        return self.design_at(point).hardware

    def workload_names(self, design: Design) -> dict[str, str]:
        """For each model that has one, its key in `workloads`."""
        pairs = zip(self.experiment.models, design.models, strict=True)
        return {given.name: workload_name(given, varied) for given, varied in pairs if not given.generates}

    def languages_of(self, design: Design) -> dict[str, Language]:
        """For each model that generates."""
        pairs = zip(self.experiment.models, design.models, strict=True)
        return {given.name: self.languages[workload_name(given, varied)] for given, varied in pairs if given.generates}

    def token_reports(self, design: Design) -> dict[str, TokenReport]:
        """Of each model that generates and can run on the design."""
        last = self._last_token_reports  # A run's report and its summary ask for the same design.
        if not last or last[0][0] != design:
            last[:] = [(design, self._simulate_tokens(design))]
        return dict(last[0][1])

    def _simulate_tokens(self, design: Design) -> dict[str, TokenReport]:
        reports = {}
        for model, language in self.languages_of(design).items():
            with contextlib.suppress(InfeasibleError):
                reports[model] = language.run(self.experiment, design, model)
        return reports

    def reports(self, design: Design) -> dict[str, Report]:
        """Of each model that can be mapped onto the design."""
        from compiler.pipeline import simulate

        reports = {}
        for model, name in self.workload_names(design).items():
            try:
                reports[model] = simulate(self.workloads[name][0], design.hardware_for(model))
            except InfeasibleError:
                continue
        return reports

    def evaluate(self, design: Hardware | Design) -> Outcome:
        """Any design, in this process. Hardware alone gets the models that the first value of each axis gives."""
        if isinstance(design, Hardware):
            design = self.design_at(self.first_point)._replace(hardware=design)
        return self.outcome(design, [self._run_part(design, part) for part in self.parts])

    @property
    def first_point(self) -> Point:
        return tuple((key, self.experiment.space[key][0]) for key in sorted(self.experiment.space))

    def evaluate_points(self, points: Iterable[Point], run_jobs: JobRunner | None = None) -> Iterator[Outcome]:
        """The outcomes, in order."""
        points, ahead = tee(points)
        parts = self.parts
        jobs = ((point, part) for point in ahead for part in parts)
        results = run_jobs(jobs) if run_jobs else map(self.run_job, jobs)
        for point in points:
            done = list(islice(results, len(parts)))
            yield self.outcome(self.design_at(point), done)

    def run_job(self, job: Job) -> Pair:
        point, part = job
        return self._run_part(self.design_at(point), part)

    def outcome(self, design: Design, results: Sequence[Pair]) -> Outcome:
        """From the result of each of `parts`."""
        experiment, by_part = self.experiment, dict(zip(self.parts, results, strict=True))
        pairs, served = {part: pair for part, pair in by_part.items() if part is not None}, by_part.get(None)
        figures = Figures(
            experiment, design, {name: pair.figures for name, pair in pairs.items()}, served and served.figures
        )
        values = {metric: float(figures.of(tree)) for metric, tree in self._recorded.items()}
        for name in self.rates if served and served.figures else ():
            tail_s = figures.named(Name("p99_latency_s", name))
            pairs[name] = pairs[name]._replace(figures={**pairs[name].figures, "p99_latency_s": tail_s})
        state, reason = next(self._faults(design, by_part, figures, values), (State.COMPLETE, None))
        return Outcome(state, reason, {name: value for name, value in values.items() if value == value}, pairs, served)

    @cached_property
    def _recorded(self) -> dict[str, Any]:
        return {name: Name(name) for name in metrics_from(*self.experiment.sources)} | self.experiment.question.trees

    @cached_property
    def _recent_designs(self) -> Callable[[Point], Design]:
        return lru_cache(maxsize=8)(self.experiment.design_at)  # Every model of the suite asks for it in turn.

    @cached_property
    def _last_token_reports(self) -> list[tuple[Design, dict[str, TokenReport]]]:
        return []

    @cached_property
    def _report_of(self) -> Callable[[Workload, Hardware], Report]:
        """Serving needs the layers of the pairs that were simulated just before it."""
        from compiler.pipeline import simulate

        return lru_cache(maxsize=len(self.experiment.models))(simulate) if self.rates else simulate

    def __getstate__(self) -> dict[str, Any]:
        return {"experiment": self.experiment, "workloads": self.workloads, "languages": self.languages}

    def _faults(
        self, design: Design, results: Mapping[str | None, Pair], figures: Figures, values: Mapping[str, float]
    ) -> Iterator[tuple[State, str]]:
        """The gravest first. What rules a design out stands, whatever else went wrong."""

        def parts_in(state: State) -> Iterator[tuple[State, str]]:
            return (
                (state, f"{part or 'serving'}: {pair.reason}") for part, pair in results.items() if pair.state == state
            )

        if broken := broken_limits(design.hardware, values["area_mm2"]):
            yield State.INFEASIBLE, "; ".join(broken)
        yield from parts_in(State.INFEASIBLE)
        yield from parts_in(State.FAILED)
        capacity_gib = design.hardware.dram_gib
        if len(self.rates) > 1 and capacity_gib and (needed := figures.shared_stored_bytes()) > capacity_gib * 2**30:
            sizes = f"need {needed / 2**20:,.6g} MiB of memory together and the chip has {capacity_gib * 1024:,.6g} MiB"
            yield State.INFEASIBLE, f"the models that are served {sizes}, so they do not fit"
        for name, error in figures.errors.items():
            if isinstance(error, ZeroDivisionError):
                yield State.INFEASIBLE, f"{name} divides by zero"
            yield State.FAILED, failure(f"{name}: {type(error).__name__}: {error}").reason or ""
        question = self.experiment.question
        for metric in question.needed:
            value = values[metric]
            if math.isnan(value) or (math.isinf(value) and metric in dict(question.objectives)):
                why = why_undefined(question.tree(metric), figures.named).replace(f"needs {metric}, which has", "has")
                yield State.INFEASIBLE, f"{metric} {why}"

    def _run_part(self, design: Design, part: str | None) -> Pair:
        try:
            if part is None:
                return self._serve(design)
            if self.languages and (language := self.languages_of(design).get(part)):
                return _pair_of(language.run(self.experiment, design, part))
            name = part if design.models is self.experiment.models else self.workload_names(design)[part]
            return self._simulate(design.hardware_for(part), name)
        except InfeasibleError as error:
            return Pair(State.INFEASIBLE, str(error))
        except Exception as error:  # One bad corner of the space must not end a study of hours.
            return failure(f"{type(error).__name__}: {error}")

    def _simulate(self, hardware: Hardware, workload_name: str) -> Pair:
        report = self._report_of(self.workloads[workload_name][0], hardware)
        if report.misfits:
            return Pair(State.INFEASIBLE, "; ".join(report.misfits), _figures_of(report))
        return Pair(figures=_figures_of(report))

    def _serve(self, design: Design) -> Pair:
        from dse.serving.study import serve_design

        workloads = {model: self.workloads[name] for model, name in self.workload_names(design).items()}
        experiment = self.experiment
        return Pair(figures=serve_design(workloads, design, experiment.serving, experiment.seed, self._report_of))


def _pair_of(report: TokenReport) -> Pair:
    figures, troubles = token_figures(report)
    return Pair(State.INFEASIBLE, "; ".join(troubles), figures) if troubles else Pair(figures=figures)


def _figures_of(report: Report) -> dict[str, float]:
    rows = report.layer_rows
    figures = {name: value for name in _PLAIN_FIGURES if (value := getattr(report, name)) is not None}
    figures |= {name: float(rows[name].sum()) for name in ACTIVITY if name not in figures}
    figures |= {f"{use}_bytes": size for use, size in report.footprint_by_use_bytes.items()}
    most_j_per_cycle = float((rows["energy_j"] / rows["cycles"].clip(1)).max(initial=0))
    figures["peak_power_w"] = max(most_j_per_cycle * report.hardware.clock_mhz * 1e6, figures["power_w"])
    return figures


def failure(reason: str) -> Pair:
    return Pair(State.FAILED, " ".join(reason.split())[:2000])


@dataclass(frozen=True, slots=True)
class Trial:
    number: int
    point: Point
    outcome: Outcome
    finished_ms: int = field(default=0, compare=False)  # Since 1970. It dates the MLflow run, and is in no table.
