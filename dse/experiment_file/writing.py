"""An experiment as plain data that needs no preset, space file or default to load again."""

import math
from collections.abc import Sequence
from dataclasses import asdict
from decimal import Decimal
from typing import Any

from dse.axes import FORMAT_KEYS, REQUEST_KEYS, is_numeric, to_plain
from dse.experiment import Experiment, ModelEntry
from dse.experiment_file.space import by_step
from dse.metrics import Source
from dse.question import Function
from simulator.support.parsing.limits import MAX_FACTOR_VALUES


def experiment_to_dict(experiment: Experiment) -> dict[str, Any]:
    """Dump it with `sort_keys=False`: the order of a space's axes is part of the experiment."""
    return _without_none(
        {
            "name": experiment.name,
            "models": [_model_to_dict(model) for model in experiment.models],
            "hardware": experiment.hardware.to_dict(),
            "space": {key: _axis_to_data(values) for key, values in experiment.space.items()},
            "metrics": {name: metric_to_data(metric) for name, metric in experiment.metrics.items()} or None,
            **{key: list(getattr(experiment, key)) or None for key in ("minimize", "maximize", "constraints")},
            "limits": dict(experiment.limits),
            "combine": experiment.combine,
            "sampler": experiment.sampler,
            "trials": experiment.trials,
            "stop_at_gap": experiment.stop_at_gap,
            "seed": experiment.seed,
            "batch_size": experiment.batch_size,
            "pair_timeout_s": experiment.pair_timeout_s,
            "serving": asdict(experiment.serving) if Source.SERVING in experiment.sources else None,
            "resolved": dict(experiment.resolved) or None,
        }
    )


def metric_to_data(metric: Any) -> str | dict[str, str]:
    return {"python": metric.label} if isinstance(metric, Function) else metric


def _axis_to_data(values: Sequence[Any]) -> list[Any] | dict[str, Any]:
    """A long, evenly spaced axis is written as its range, since its list could be past a file's limits."""
    if len(values) > MAX_FACTOR_VALUES and is_numeric(values):
        low, high = values[0], values[-1]
        step = type(low)(Decimal(str(values[1])) - Decimal(str(low)))
        if math.isclose(low + step * (len(values) - 1), high) and by_step(low, high, step) == list(values):
            return {"low": low, "high": high, "step": step}
    return list(map(to_plain, values))


def _model_to_dict(model: ModelEntry) -> dict[str, Any]:
    named = {"name": model.name, "model": model.model, "input": model.input, **model.options}
    rest = {key: getattr(model, key) for key in ("batch", *FORMAT_KEYS, "weight", *REQUEST_KEYS, "trace")}
    return _without_none({**named, **rest, "arrivals": model.arrivals if model.requests_per_s else None})


def _without_none(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}
