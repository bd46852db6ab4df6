"""An experiment file's keys, and the checks between them."""

import math
import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from dse.axes import values_by_setting
from dse.experiment import COMBINERS, RESOLVED_FORMAT, SAMPLERS, Experiment, Serving
from dse.experiment_file.fields import (
    Field,
    choice_field,
    name_field,
    one_or_list,
    quantity_field,
    read_fields,
    table_schema,
    whole_field,
)
from dse.experiment_file.metrics import (
    CONSTRAINTS_SCHEMA,
    LIMITS_SCHEMA,
    MAXIMIZE_SCHEMA,
    METRICS_SCHEMA,
    MINIMIZE_SCHEMA,
    with_question,
)
from dse.experiment_file.models import MODEL_FIELDS, read_models
from dse.experiment_file.space import read_space
from dse.experiment_file.token_requests import check_requests, with_varied_requests
from dse.metrics import Source
from dse.shipped import shipped_folder
from simulator.config import as_written, keys_from_node
from simulator.errors import ModelingWarning
from simulator.hardware import Hardware
from simulator.keys import KEYS
from simulator.support.parsing.limits import MAX_GRID_POINTS, MAX_TRIALS
from simulator.support.parsing.nodes import Node
from simulator.support.parsing.text import find_file
from simulator.support.parsing.yaml_file import plain_data, read_yaml

SERVING_FIELDS = {
    "policy": choice_field("Which request runs next.", ("fifo", "round_robin")),
    "max_batch": whole_field("The most requests that run as one batch.", 1, 4096),
    "max_wait_s": quantity_field("How long a request may wait for its batch to fill.", "s", high=3600, allow_zero=True),
    "requests": whole_field("Requests simulated for each design.", 100, 10_000_000),
}


def _read_resolved(node: Node) -> dict[str, Any]:
    resolved = {key: plain_data(value) for key, value in node.entries().items()}
    versions, workloads = resolved.get("versions", {}), resolved.get("workloads", {})
    are_tables = isinstance(versions, dict) and isinstance(workloads, dict)
    if not (are_tables and all(isinstance(digests, list) for digests in workloads.values())):
        raise node.error("is not as 'dse run' wrote it; delete this block, which only records versions and hashes")
    return resolved


def _format_of(resolved: Node) -> int:
    """Before anything else is read, as a newer file may have keys that this version does not know."""
    if not (node := resolved.entries().get("format")):
        return RESOLVED_FORMAT
    if plain_data(node) not in range(1, RESOLVED_FORMAT + 1):
        raise node.error(f"this npu-dse reads format {RESOLVED_FORMAT}; upgrade it to read the file of a newer one")
    return int(plain_data(node))


_GAP = quantity_field(
    "Ends the study once no design can be better by more than this, such as 1%.", "share", allow_zero=True
)


def _read_gap(node: Node) -> float:
    gap = _GAP.read(node)
    if gap >= 1:
        raise node.error(f"must be below 100%, not {gap:.0%}; write a share with its sign, such as 2%")
    return gap


def _unread(node: Node) -> Node:
    """For keys that can be read only once others are known."""
    return node


_MODEL_SCHEMA = {"anyOf": [MODEL_FIELDS["model"].schema, table_schema(MODEL_FIELDS, ["model"])]}
EXPERIMENT_FIELDS = {
    "name": name_field("Names the study and its MLflow experiment. By default, the file's name."),
    "models": Field(read_models, {"description": "The models to run.", "anyOf": one_or_list(_MODEL_SCHEMA)}),
    "hardware": Field(_unread, {"$ref": "#/definitions/hardware"}),
    "space": Field(_unread, {"$ref": "#/definitions/space"}),
    "metrics": Field(_unread, METRICS_SCHEMA),
    "minimize": Field(_unread, MINIMIZE_SCHEMA),
    "maximize": Field(_unread, MAXIMIZE_SCHEMA),
    "constraints": Field(_unread, CONSTRAINTS_SCHEMA),
    "limits": Field(_unread, LIMITS_SCHEMA),
    "combine": choice_field("How the models' figures become the suite's.", COMBINERS),
    "sampler": choice_field("How the next designs are chosen.", SAMPLERS),
    "trials": whole_field("Designs to try. By default 100, or every point of a grid.", 1, MAX_TRIALS),
    "stop_at_gap": Field(_read_gap, _GAP.schema),
    "seed": whole_field("The same seed gives the same trials.", 0, 2**32 - 1),
    "batch_size": whole_field("Trials asked of the sampler at a time.", 1, 100_000),
    "pair_timeout_s": quantity_field("The time that one model on one design may take.", "s", high=10**6),
    "serving": Field(
        lambda node: Serving(**read_fields(node, SERVING_FIELDS)),
        {"description": "How requests are served, where models have rates.", **table_schema(SERVING_FIELDS)},
    ),
    "resolved": Field(_read_resolved, {"description": "Versions and hashes, written by `dse run`.", "type": "object"}),
}
REQUIRED_KEYS = ("models", "space")


def shipped_experiments() -> list[Path]:
    return sorted(shipped_folder("experiments").glob("*.yaml"))


def load_experiment(
    source: str | os.PathLike[str], metrics: Mapping[str, str | Callable[[Any], float]] | None = None
) -> Experiment:
    """The experiment in a file, or the shipped one of that name. `metrics` are added to the file's own."""
    path = find_file(os.fspath(source), Path(), shipped_experiments(), "experiment")
    root = read_yaml(path)
    if root.fields() and root.fields().keys() <= {*KEYS, "base", "format"}:
        raise root.error("this is a hardware or a space file; an experiment has 'models' and 'space'")
    nodes = root.fields()
    file_format = _format_of(nodes["resolved"]) if "resolved" in nodes else RESOLVED_FORMAT
    values = {key: value for key, value in read_fields(root, EXPERIMENT_FIELDS).items() if not isinstance(value, Node)}
    for key in REQUIRED_KEYS:
        root.required(key)
    if "resolved" in nodes:
        nodes |= {key: as_written(nodes[key]) for key in ("hardware", "space") if key in nodes}

    models = values.pop("models")
    entries = tuple(model.entry for model in models)
    hardware = (
        Hardware(**keys_from_node(nodes["hardware"], file_format)) if "hardware" in nodes else Hardware.load("edge")
    )
    space = read_space(nodes["space"], entries, hardware)
    entries = tuple(with_varied_requests(entry, space) for entry in entries)
    for entry, model in zip(entries, models, strict=True):
        check_requests(entry, model.node)
    experiment = Experiment(**{"name": path.stem, **values}, models=entries, hardware=hardware, space=space)
    if experiment.sampler == "grid" and (points := math.prod(map(len, space.values()))) > MAX_GRID_POINTS:
        raise nodes["sampler"].error(
            f"a grid of {points:,} points is past the limit of {MAX_GRID_POINTS:,}; narrow the space, or use tpe"
        )
    model_limits = [(f"{model.entry.name}.", model.limits) for model in models if model.limits]
    return _checked(with_question(experiment, nodes, model_limits, metrics or {}), nodes)


def _checked(experiment: Experiment, nodes: dict[str, Node]) -> Experiment:
    if "serving" in nodes and Source.SERVING not in experiment.sources:
        raise nodes["serving"].error("has no requests to serve; give the models requests_per_s")
    if not experiment.has_rates and experiment.serving != Serving(requests=experiment.serving.requests):
        raise nodes["serving"].error(
            "only its requests apply to a model that is served token by token; set batch and max_batched_tokens there"
        )
    loaded = [model for model in experiment.models if model.has(Source.SERVING)]
    if experiment.serving.requests != Serving.requests and all(model.trace for model in loaded):
        raise nodes["serving"].error("a trace is served whole, so requests has no effect; shorten the file instead")
    for remark in (*_free_axes(experiment), *experiment.question.remarks):
        warnings.warn(remark, ModelingWarning, stacklevel=1)
    if experiment.sampler == "grid" and "trials" not in nodes:
        return replace(experiment, trials=experiment.designs.allowed_count)
    return experiment


def _free_axes(experiment: Experiment) -> Iterator[str]:
    """A search takes all that it can get of whatever costs nothing."""
    varied, hardware = values_by_setting(experiment.space), experiment.hardware
    if {"dram_gb_s", "dram_channels"} & varied.keys() and hardware.dram_mm2_per_gb_s == 0:
        yield "bandwidth costs no area in this search, since the hardware's dram_mm2_per_gb_s is 0"
    if 0 in varied.get("noc_gb_s", ()):
        yield "a noc_gb_s of 0 stands for a network that is free and has no limit, which this search will prefer"
    if len(set(varied.get("clock_mhz", ()))) > 1 and hardware.voltage_v and "voltage_v" not in varied:
        yield "a faster clock needs no more voltage in this search, since the hardware sets voltage_v; set it to none"
    if len(set(varied.get("voltage_v", ()))) > 1 and "voltage_v" in experiment.space:
        yield "any clock runs at any voltage_v in this search; list the pairs that your process allows as a linked axis"
