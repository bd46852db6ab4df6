"""A prepared model as the arrays that the compiled scheduler reads. None depends on a size or a speed of the design."""

from typing import NamedTuple

import numpy as np

from compiler.fusion.graph import Graph
from compiler.fusion.layers import Layer
from compiler.loop_nest.kernel import KERNEL
from compiler.scheduling.residency import Plan, Tensor, stripe_bytes
from simulator.program import NONE
from simulator.support.records import record_type

# What is known of a layer before any choice is made.
LAYER_STATS = record_type(
    [
        ("macs", "i8"),
        ("operand_bytes", "i8"),
        ("prefetch_bytes", "i8"),  # Of its weights that could be loaded a layer early.
        ("prefetch_stripe_bytes", "i8"),  # The same on one core.
    ]
)
# The traffic that one plan saves and another does not.
TRAFFIC_SAVING = record_type([("size_bytes", "f8"), ("transfers", "f8")])


class ScheduleInput(NamedTuple):
    kernels: np.ndarray  # Every distinct kernel, for every set of resident operands that occurs.
    kernel_of: np.ndarray  # [plan, layer, prefetched]; NONE where there is nothing to prefetch.
    stack_bytes: np.ndarray  # [plan, layer, end]
    carried_bytes: np.ndarray  # [plan, layer]
    savings: np.ndarray  # [plan, other plan]
    layer_stats: np.ndarray


def tabulate(
    graph: Graph,
    layers: list[Layer],
    tensors: list[Tensor],
    plans: list[Plan],
    prefetchable: list[tuple[int, ...]],
    cores: int,
) -> ScheduleInput:
    kernels, kernel_of = _distinct_kernels(graph, layers, plans, prefetchable)
    return ScheduleInput(
        kernels=kernels,
        kernel_of=kernel_of,
        stack_bytes=np.array([plan.stack_bytes for plan in plans]),
        carried_bytes=np.array([plan.carried_bytes for plan in plans]),
        savings=_savings(plans, tensors, cores),
        layer_stats=_layer_stats(layers, prefetchable, cores),
    )


def _layer_stats(layers: list[Layer], prefetchable: list[tuple[int, ...]], cores: int) -> np.ndarray:
    stats = np.zeros(len(layers), LAYER_STATS)
    for index, layer in enumerate(layers):
        weights = [layer.operands[position] for position in prefetchable[index]]
        stats[index] = (
            layer.macs,
            sum(operand.size_bytes for operand in layer.operands),
            sum(weight.size_bytes for weight in weights),
            sum(stripe_bytes(weight.elements, weight.dtype, cores) for weight in weights),
        )
    return stats


def _savings(plans: list[Plan], tensors: list[Tensor], cores: int) -> np.ndarray:
    keeps = np.array([[tensor.buffer in plan.allocations for tensor in tensors] for plan in plans], bool)
    transfers = np.array([tensor.transfers_saved for tensor in tensors])
    size_bytes = transfers * [tensor.size_bytes * cores for tensor in tensors]
    only_first = keeps[:, None] & ~keeps[None, :]
    savings = np.empty((len(plans), len(plans)), TRAFFIC_SAVING)
    savings["size_bytes"] = (only_first * size_bytes).sum(axis=2)
    savings["transfers"] = (only_first * transfers).sum(axis=2)
    return savings


def _distinct_kernels(
    graph: Graph, layers: list[Layer], plans: list[Plan], prefetchable: list[tuple[int, ...]]
) -> tuple[np.ndarray, np.ndarray]:
    numbers: dict[bytes, int] = {}
    kernel_of = np.full((len(plans), len(layers), 2), NONE, np.int64)
    for index, layer in enumerate(layers):
        roots = [graph.root(operand.view.buffer) for operand in layer.operands]
        may_stay = [(position, root) for position, root in enumerate(roots) if root in plans[-1].allocations]
        residents = [tuple([position for position, root in may_stay if plan.holds(root, index)]) for plan in plans]
        by_residents: dict[tuple[int, ...], list[int]] = {}
        for resident in dict.fromkeys(residents):
            variants = (resident, resident + prefetchable[index]) if prefetchable[index] else (resident,)
            found = [numbers.setdefault(layer.kernel(variant).tobytes(), len(numbers)) for variant in variants]
            by_residents[resident] = [*found, NONE][:2]
        kernel_of[:, index] = [by_residents[resident] for resident in residents]
    return np.frombuffer(bytearray(b"".join(numbers)), KERNEL), kernel_of
