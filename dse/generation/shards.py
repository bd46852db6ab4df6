"""One chip's workload for a step, and what is known of its layers and its memory before any size or speed is."""

from typing import NamedTuple

import numpy as np

from compiler.partition.experts import expert_products
from compiler.partition.split import Split
from compiler.partition.sums import collective
from compiler.partition.tensor import tensor_shard
from compiler.passes import Target
from compiler.preparation import prepare, summary_of
from compiler.workload import Role, Workload
from dse.generation.model import GeneratingModel
from dse.generation.routing import routed, rows_on_one_chip
from dse.generation.template import Sizes
from simulator.data_types import ACTIVATIONS


class Facts(NamedTuple):
    """Of a shard under one `Target`. A part is the ops before the blocks, a block, or the head."""

    # For each layer.
    parts: np.ndarray
    runs_experts: np.ndarray
    read_bytes: np.ndarray  # [layer, (weights, cache, all else)]: its operands, each counted once.
    # For each part.
    weight_bytes: np.ndarray
    cache_bytes: np.ndarray
    tied_bytes: int  # Of weights that the first part and the head both hold.
    activation_bytes: int  # At their peak, with the constants that grow with the step, such as rotary tables.
    passed_on: Workload  # Sends what one block hands the next.


class StepShard(NamedTuple):
    workload: Workload
    growing: frozenset[int]  # The buffers whose size depends on the step's.
    stacks: frozenset[int]  # Those of the experts' weights.


def shard_of(model: GeneratingModel, split: Split, sizes: Sizes, experts_used: int) -> StepShard:
    """`sizes.batch` is that of a whole replica."""

    def make() -> StepShard:
        own = sizes._replace(batch=-(-sizes.batch // split.expert))
        workload = model.workload(own)
        stacks = frozenset(workload.ops[index].inputs[1].buffer for index in expert_products(workload))
        if model.experts:
            rows = rows_on_one_chip(model, sizes.batch * sizes.new, own.batch * sizes.new, experts_used, split.expert)
            workload = routed(workload, model, rows, split.expert, split.tensor)
        if split.tensor > 1:
            workload = tensor_shard(workload, split.tensor).workload
        return StepShard(workload, model.template_for(sizes).growing_buffers(), stacks)

    return model.remembered((split.tensor, split.expert, sizes, experts_used), make)


def facts_of(model: GeneratingModel, shard: StepShard, target: Target) -> Facts:
    known, key = shard.workload.compiler_cache, (Facts, target)
    if key not in known:
        known[key] = _find_facts(model, *shard, target)
    return known[key]


def _find_facts(
    model: GeneratingModel, shard: Workload, growing: frozenset[int], stacks: frozenset[int], target: Target
) -> Facts:
    prepared, head = prepare(shard, target), len(model.blocks) + 1
    sizes = [
        own.dtype.size_bytes(buffer.elements) for own, buffer in zip(prepared.storage, shard.buffers, strict=False)
    ]
    users: dict[int, set[int]] = {}
    for op, part in zip(shard.ops, model.parts_of([op.module for op in shard.ops]), strict=True):
        for view in (*op.inputs, *op.outputs):
            users.setdefault(view.buffer, set()).add(part)

    weight_bytes, cache_bytes = np.zeros((2, head + 1))
    cached, tied_bytes, growing_bytes = set(), 0, 0
    for index, buffer in enumerate(shard.buffers):
        parts = sorted(users.get(index, {0}))
        if buffer.role is Role.WEIGHT and index in growing:
            growing_bytes += sizes[index]
        elif buffer.role is Role.WEIGHT:
            weight_bytes[parts if parts == [0, head] else parts[:1]] += sizes[index]
            tied_bytes += sizes[index] * (parts == [0, head])
        elif buffer.is_output and index in growing and 0 < parts[0] < head and parts[-1] < head:
            cache_bytes[parts[0]] += sizes[index]
            cached.add(index)

    read_bytes = np.zeros((len(prepared.layers), 3))
    for row, layer in zip(read_bytes, prepared.layers, strict=True):
        for operand in layer.operands:
            is_weight = prepared.graph.buffers[operand.view.buffer].role is Role.WEIGHT
            row[0 if is_weight else 1 if operand.view.buffer in cached else 2] += operand.size_bytes
    layer_parts = np.array(model.parts_of([layer.name for layer in prepared.layers]))
    runs_experts = np.array([any(each.view.buffer in stacks for each in layer.operands) for layer in prepared.layers])
    for part in np.unique(layer_parts[runs_experts]):  # With the layers between their products.
        products = np.flatnonzero(runs_experts & (layer_parts == part))
        runs_experts[products[0] : products[-1]] = True
    return Facts(
        parts=layer_parts,
        runs_experts=runs_experts,
        read_bytes=read_bytes,
        weight_bytes=weight_bytes,
        cache_bytes=cache_bytes,
        tied_bytes=tied_bytes,
        activation_bytes=max(each[ACTIVATIONS] for each in summary_of(shard, target).footprints) + growing_bytes,
        passed_on=_passing_on(shard, [index for index, parts in users.items() if {head - 1, head} <= parts]),
    )


def _passing_on(shard: Workload, crossing: list[int]) -> Workload:
    sent = [shard.buffers[index] for index in crossing if shard.buffers[index].role is Role.ACTIVATION]
    buffers = [
        each._replace(role=role, is_output=role is Role.ACTIVATION)
        for each in sent
        for role in (Role.INPUT, Role.ACTIVATION)
    ]
    ops = [collective("send", at, at + 1, buffers, "to the next stage", peers=2) for at in range(0, len(buffers), 2)]
    return Workload(tuple(buffers), tuple(ops))
