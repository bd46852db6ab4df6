"""Trials as Arrow tables. They hold no time of day and no duration, so equal studies give equal tables."""

from collections.abc import Sequence

import pyarrow as pa

from dse.experiment import Experiment
from dse.metrics import Source, metrics_from
from dse.study.evaluation import COMBINED_METRICS, PAIR_FIGURES, Trial
from dse.study.space import hardware_at
from simulator.keys import KEYS

_ARROW_TYPES = {int: pa.int64(), float: pa.float64(), str: pa.string(), bool: pa.bool_()}
_COUNTS = ("cycles", "macs", "dram_bytes")


def trials_table(experiment: Experiment, trials: Sequence[Trial]) -> pa.Table:
    """A row for each trial. The keys that the space varies come before the metrics, and the fixed ones after."""
    designs = [hardware_at(experiment.hardware, trial.point) for trial in trials]
    hardware = {
        key: pa.array([getattr(design, key) for design in designs], _ARROW_TYPES[KEYS[key].type]) for key in KEYS
    }
    metrics = (*COMBINED_METRICS, "area_mm2", *_tail_metrics(experiment))
    return pa.table(
        {
            "trial": pa.array([trial.number for trial in trials], pa.int64()),
            "state": pa.array([trial.outcome.state for trial in trials], pa.string()),
            "feasible": pa.array([trial.outcome.meets(experiment.limits) for trial in trials], pa.bool_()),
            **{key: hardware.pop(key) for key in experiment.space},
            **{name: pa.array([trial.outcome.metrics.get(name) for trial in trials], pa.float64()) for name in metrics},
            "reason": pa.array([trial.outcome.reason for trial in trials], pa.string()),
            **hardware,
        }
    )


def pairs_table(experiment: Experiment, trials: Sequence[Trial]) -> pa.Table:
    """A row for each trial and model."""
    names = [model.name for model in experiment.models]
    pairs = [trial.outcome.pairs[name] for trial in trials for name in names]
    figures = {name: pa.int64() if name in _COUNTS else pa.float64() for name in PAIR_FIGURES}
    figures |= dict.fromkeys(_tail_metrics(experiment), pa.float64())
    return pa.table(
        {
            "trial": pa.array([trial.number for trial in trials for _ in names], pa.int64()),
            "model": pa.array(names * len(trials), pa.string()),
            "state": pa.array([pair.state for pair in pairs], pa.string()),
            **{name: pa.array([pair.figures.get(name) for pair in pairs], kind) for name, kind in figures.items()},
            "reason": pa.array([pair.reason for pair in pairs], pa.string()),
        }
    )


def _tail_metrics(experiment: Experiment) -> tuple[str, ...]:
    return metrics_from(Source.SERVING) if experiment.has_rates else ()
