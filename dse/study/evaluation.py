"""One design on one suite: a job for each model, one more where requests are served, and their sum."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import lru_cache
from itertools import islice, tee
from typing import NamedTuple

from compiler.workload import Workload
from dse.experiment import Experiment
from dse.metrics import Source, metrics_from
from dse.study.objectives import combine
from dse.study.space import Point, hardware_at
from dse.study.warm_up import warm_up
from simulator.cost.area import area_mm2
from simulator.errors import InfeasibleError
from simulator.hardware import Hardware

COMBINED_METRICS = metrics_from(Source.REPORT)
# What is kept of each `Report`.
PAIR_FIGURES = tuple(dict.fromkeys(["cycles", "latency_s", "macs", "dram_bytes", "utilization", *COMBINED_METRICS]))


class State(StrEnum):
    COMPLETE = "complete"
    INFEASIBLE = "infeasible"  # A model cannot be mapped onto the design, or the design cannot keep up with requests.
    FAILED = "failed"  # The simulation raised, ran out of time or killed its worker.


class Pair(NamedTuple):
    """One model on one design."""

    state: str = State.COMPLETE
    reason: str | None = None
    figures: Mapping[str, float] = {}  # PAIR_FIGURES if it is complete, and "p99_latency_s" if it was served.


class Served(NamedTuple):
    p99_latency_s: float
    by_model: dict[str, float]


@dataclass(frozen=True, slots=True)
class Outcome:
    """One design on the whole suite."""

    state: str
    reason: str | None
    metrics: dict[str, float]  # Of the suite. Area is always there; the others where they are known.
    pairs: dict[str, Pair]  # By model name.

    def value(self, metric: str) -> float:
        """A metric as `minimize` and `limits` name it, "latency_s" or "<model name>.latency_s"; infinite if unknown."""
        model, _, name = metric.rpartition(".")
        return (self.pairs[model].figures if model else self.metrics).get(name, math.inf)

    def meets(self, limits: Mapping[str, float]) -> bool:
        """Whether the design is feasible: complete, and within every limit."""
        return self.state == State.COMPLETE and all(self.value(name) <= limit for name, limit in limits.items())


Job = tuple[Point, str | None]  # A design, and the name of a model or None for serving the requests.
Evaluator = Callable[[Iterable[Point]], Iterator[Outcome]]


@dataclass(frozen=True)
class Suite:
    """All that a worker needs. It is sent once and kept, as the compiler caches its analyses on the workloads."""

    experiment: Experiment
    # By model name, and then by batch size from 1 up. Only a model whose requests are batched has more than one.
    workloads: Mapping[str, Sequence[Workload]]

    @property
    def rates(self) -> dict[str, float]:
        return {model.name: model.requests_per_s for model in self.experiment.models if model.requests_per_s}

    @property
    def parts(self) -> list[str | None]:
        return [*(model.name for model in self.experiment.models), *([None] if self.rates else [])]

    def warm_up(self) -> None:
        """Loads the compiled code, so that no job's time limit covers that."""
        warm_up(serving=bool(self.rates))

    def evaluate(self, hardware: Hardware) -> Outcome:
        """Any design, in this process."""
        return self._outcome(hardware, [self._run_part(hardware, part) for part in self.parts])

    def evaluate_points(
        self, points: Iterable[Point], run_jobs: Callable[[Iterable[Job]], Iterator[Pair | Served]] | None = None
    ) -> Iterator[Outcome]:
        """The outcomes, in order. `run_jobs` maps `run_job` over jobs, in order; it may read ahead."""
        points, ahead = tee(points)
        parts = self.parts
        jobs = ((point, part) for point in ahead for part in parts)
        results = run_jobs(jobs) if run_jobs else map(self.run_job, jobs)
        for point in points:
            yield self._outcome(self.hardware_at(point), list(islice(results, len(parts))))

    def hardware_at(self, point: Point) -> Hardware:
        return _design(self.experiment.hardware, point)

    def run_job(self, job: Job) -> Pair | Served:
        point, part = job
        return self._run_part(self.hardware_at(point), part)

    def _run_part(self, hardware: Hardware, part: str | None) -> Pair | Served:
        try:
            return self._serve(hardware) if part is None else self._simulate(hardware, part)
        except InfeasibleError as error:
            return Pair(State.INFEASIBLE, str(error))
        except Exception as error:  # One bad corner of the space must not end a study of hours.
            return failure(f"{type(error).__name__}: {error}")

    def _simulate(self, hardware: Hardware, model: str) -> Pair:
        from compiler.pipeline import simulate

        report = simulate(self.workloads[model][0], hardware)
        return Pair(figures={figure: getattr(report, figure) for figure in PAIR_FIGURES})

    def _serve(self, hardware: Hardware) -> Served:
        from dse.serving.study import tail_latency

        tail = tail_latency(self.workloads, self.rates, hardware, self.experiment.serving, self.experiment.seed)
        return Served(tail.p99_latency_s, dict(tail.by_model))

    def _outcome(self, hardware: Hardware, results: Sequence[Pair | Served]) -> Outcome:
        named = {part: result for part, result in zip(self.parts, results, strict=True) if isinstance(result, Pair)}
        pairs = {part: pair for part, pair in named.items() if part is not None}
        metrics = {}
        if all(pair.state == State.COMPLETE for pair in pairs.values()):
            weights = [model.weight for model in self.experiment.models]
            for metric in COMBINED_METRICS:
                values = [pair.figures[metric] for pair in pairs.values()]
                metrics[metric] = combine(values, weights, self.experiment.combine)
        metrics["area_mm2"] = area_mm2(hardware)
        if isinstance(served := results[-1], Served):
            metrics["p99_latency_s"] = served.p99_latency_s
            for name, tail_s in served.by_model.items():
                pairs[name] = pairs[name]._replace(figures={**pairs[name].figures, "p99_latency_s": tail_s})
        for state in (State.INFEASIBLE, State.FAILED):  # What rules a design out stands, whatever else went wrong.
            for part, pair in named.items():
                if pair.state == state:
                    return Outcome(state, f"{part or 'serving'}: {pair.reason}", metrics, pairs)
        return Outcome(State.COMPLETE, None, metrics, pairs)


_design = lru_cache(maxsize=8)(hardware_at)  # Every model of the suite asks for it in turn.


def failure(reason: str) -> Pair:
    return Pair(State.FAILED, " ".join(reason.split())[:2000])


@dataclass(frozen=True, slots=True)
class Trial:
    number: int
    point: Point
    outcome: Outcome
    finished_ms: int = field(default=0, compare=False)  # Since 1970. It dates the MLflow run, and is in no table.
