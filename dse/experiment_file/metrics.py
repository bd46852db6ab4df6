"""The metrics that `minimize` and `limits` name: the suite's, or `<model>.<metric>`."""

from collections.abc import Sequence
from dataclasses import replace

from dse.experiment import ModelEntry
from dse.experiment_file.fields import Field, Schema, object_schema, one_or_list, quantity_field
from dse.metrics import METRICS, model_metrics
from simulator.errors import nearest_choice
from simulator.support.parsing.nodes import Node, plain_key
from simulator.support.parsing.quantities import unit_of


def _bound_field(metric: str) -> Field:
    """A limit in a unit that the reader of quantities does not know is a plain number."""
    unit = METRICS[metric].unit.replace("²", "2")
    return quantity_field(f"The most, in {unit}.", unit if unit == unit_of(metric) else None)


_BOUNDS = {metric: _bound_field(metric) for metric in METRICS}
_METRIC_SCHEMA: Schema = {
    "anyOf": [{"enum": list(METRICS)}, {"type": "string", "pattern": rf".\.({'|'.join(model_metrics())})$"}]
}
MINIMIZE_SCHEMA: Schema = {
    "description": "One metric, or several for a Pareto front.",
    "anyOf": one_or_list(_METRIC_SCHEMA),
}
MODEL_LIMITS_SCHEMA: Schema = {
    "description": "Upper bounds for this model alone.",
    **object_schema({metric: _BOUNDS[metric].schema for metric in model_metrics()}),
}
LIMITS_SCHEMA: Schema = {
    "description": "Upper bounds for the suite, or for one model as <name>.<metric>.",
    **object_schema({metric: _BOUNDS[metric].schema for metric in METRICS}),
    "patternProperties": {rf".\.{metric}$": _BOUNDS[metric].schema for metric in model_metrics()},
}


def read_minimize(node: Node, models: Sequence[ModelEntry]) -> tuple[str, ...]:
    items = node.items() if isinstance(node.value, list) else node.split_items()
    return tuple(dict.fromkeys(_metric(item.text(), item, models) for item in items))


def read_limits(blocks: Sequence[tuple[str, Node]], models: Sequence[ModelEntry]) -> dict[str, float]:
    """Each block has the prefix of its metrics: none for the experiment's own, `<model>.` for a model's."""
    limits: dict[str, float] = {}
    lines: dict[str, int] = {}
    for prefix, block in blocks:
        for typed, node in block.entries().items() if block.value else ():
            metric = _metric(prefix + typed, replace(node, key=block.key), models)
            if metric in limits:
                raise node.error(f"duplicate limit, also given on line {lines[metric]}; keep one")
            bound = node.with_value(node.text().lstrip("<≤").removeprefix("=").strip())
            limits[metric], lines[metric] = _BOUNDS[metric.rpartition(".")[2]].read(bound), node.line
    return limits


def _metric(typed: str, node: Node, models: Sequence[ModelEntry]) -> str:
    owner, dot, word = typed.rpartition(".")
    metric, known = plain_key(word), model_metrics() if dot else tuple(METRICS)
    if dot and metric == "area_mm2":
        raise node.error("area is the chip's and not a model's; give area_mm2 for the whole experiment")
    if metric not in known:
        unitless = [name for name in known if name.startswith(f"{metric}_")]
        hint = f"did you mean '{unitless[0]}'?" if unitless else nearest_choice(metric, known)
        raise node.error(f"unknown metric '{word:.80}'; {hint}")
    if dot:
        models = [_model_named(owner, node, models)]
    if metric == "p99_latency_s" and all(model.requests_per_s is None for model in models):
        raise node.error(f"p99_latency_s needs a rate of requests; give {owner or 'the models'} requests_per_s")
    return f"{models[0].name}.{metric}" if dot else metric


def _model_named(name: str, node: Node, models: Sequence[ModelEntry]) -> ModelEntry:
    matches = [model for model in models if model.name == name]
    matches = matches or [model for model in models if model.name.lower() == name.lower()]
    if len(matches) != 1:
        hint = nearest_choice(name, [model.name for model in models])
        raise node.error(f"no model of this experiment is named '{name:.80}'; {hint}")
    return matches[0]
