"""All of compiling that does not depend on the sizes and speeds of the hardware, done once for a workload."""

from dataclasses import dataclass
from operator import attrgetter
from types import SimpleNamespace
from typing import NamedTuple, cast

import numpy as np

from compiler.fusion import elementwise as fusion
from compiler.fusion import layers
from compiler.fusion.graph import Graph
from compiler.fusion.layers import Layer
from compiler.loop_nest.kernel import ATTENTION, HOST_TRIP, KERNEL
from compiler.scheduling.residency import Plan, Tensor, candidates, plan_ladder, stripe_bytes
from compiler.scheduling.schedule import FACTS, LEAD, Problem
from compiler.workload import Role, Workload
from simulator.hardware import DTYPE_BYTES, Hardware
from simulator.program import NONE
from simulator.support.gc_control import without_collecting

# Designs that agree in these share a preparation.
SWITCHES = (*fusion.SWITCHES, *layers.SWITCHES, "keep_activations", "prefetch_weights", "cores")
switches_of = attrgetter(*SWITCHES)


@dataclass(frozen=True)
class Prepared:
    graph: Graph
    layers: list[Layer]
    plans: list[Plan]
    prefetchable: list[tuple[int, ...]]  # For each layer, positions among its operands.
    problem: Problem


class PreparedSummary(NamedTuple):
    """The part of `Prepared` that a report needs. It is quick to store, and to hand to another process."""

    problem: Problem
    layer_names: list[str]
    layer_ops: list[str]


def prepare(workload: Workload, hardware: Hardware) -> Prepared:
    known, key = workload.compiler_cache, (Prepared, switches_of(hardware))
    if key not in known:
        with without_collecting():
            # It is shown no other key, so reading one that is not listed fails, and shares no wrong result.
            switches = SimpleNamespace(**{name: getattr(hardware, name) for name in SWITCHES})
            known[key] = _prepare(workload, cast(Hardware, switches))
    return known[key]


def summary_of(workload: Workload, hardware: Hardware) -> PreparedSummary:
    known, key = workload.compiler_cache, (PreparedSummary, switches_of(hardware))
    if key not in known:
        prepared = prepare(workload, hardware)
        ops = ["+".join(op.name for op, _ in layer.group) for layer in prepared.layers]
        known[key] = PreparedSummary(prepared.problem, [layer.name for layer in prepared.layers], ops)
    return known[key]


def summaries_to_share(workload: Workload, hardware: Hardware) -> dict[object, PreparedSummary]:
    """Entries for the `compiler_cache` of a copy of the workload, with which it is simulated without preparing."""
    return {
        (PreparedSummary, switches_of(way)): summary_of(workload, way) for way in compile_variants(workload, hardware)
    }


def compile_variants(workload: Workload, hardware: Hardware) -> list[Hardware]:
    """Tiled attention holds whole keys and values, so with wide heads on a small SRAM its three kernels are faster."""
    has_attention = ATTENTION in summary_of(workload, hardware).problem.kernels["kind"]
    return [hardware, hardware.replace(tile_attention=False)] if has_attention else [hardware]


def _prepare(workload: Workload, hardware: Hardware) -> Prepared:
    workload.check_sizes()
    graph = fusion.fuse(workload, hardware)
    all_layers = layers.layers_of(graph, hardware)
    tensors = (
        candidates(graph, all_layers, DTYPE_BYTES[hardware.dtype], hardware.cores) if hardware.keep_activations else []
    )
    plans = plan_ladder(tensors, len(all_layers))
    _, writers = graph.accesses()
    not_prefetched = {*writers, *(tensor.buffer for tensor in tensors)}
    prefetchable = [
        _prefetchable(graph, layer, not_prefetched) if index > 0 and hardware.prefetch_weights else ()
        for index, layer in enumerate(all_layers)
    ]
    facts = np.zeros(len(all_layers), FACTS)
    for index, layer in enumerate(all_layers):
        weights = [layer.operands[position] for position in prefetchable[index]]
        facts[index] = (
            layer.macs,
            sum(operand.size_bytes for operand in layer.operands),
            sum(operand.size_bytes for operand in weights),
            sum(stripe_bytes(op.size_bytes // op.element_bytes, op.element_bytes, hardware.cores) for op in weights),
        )
    kernels, kernel_of = _distinct_kernels(graph, all_layers, plans, prefetchable)
    stacks, carried = np.array([plan.stack_bytes for plan in plans]), np.array([plan.carried_bytes for plan in plans])
    problem = Problem(kernels, kernel_of, stacks, carried, _leads(plans, tensors, hardware.cores), facts)
    return Prepared(graph, all_layers, plans, prefetchable, problem)


def _prefetchable(graph: Graph, layer: Layer, excluded: set[int]) -> tuple[int, ...]:
    return tuple(
        position
        for position, operand in enumerate(layer.operands)
        if graph.buffers[operand.view.buffer].role is Role.WEIGHT
        and not (operand.indexed or operand.view.buffer in excluded or layer.fields["kind"] == HOST_TRIP)
    )


def _leads(plans: list[Plan], tensors: list[Tensor], cores: int) -> np.ndarray:
    keeps = np.array([[tensor.buffer in plan.homes for tensor in tensors] for plan in plans], bool)
    transfers = np.array([tensor.transfers_saved for tensor in tensors])
    size_bytes = transfers * [tensor.size_bytes * cores for tensor in tensors]
    only_first = keeps[:, None] & ~keeps[None, :]
    leads = np.empty((len(plans), len(plans)), LEAD)
    leads["size_bytes"], leads["transfers"] = (
        (only_first * size_bytes).sum(axis=2),
        (only_first * transfers).sum(axis=2),
    )
    return leads


def _distinct_kernels(
    graph: Graph, all_layers: list[Layer], plans: list[Plan], prefetchable: list[tuple[int, ...]]
) -> tuple[np.ndarray, np.ndarray]:
    numbers: dict[bytes, int] = {}
    kernel_of = np.full((len(plans), len(all_layers), 2), NONE, np.int64)
    for index, layer in enumerate(all_layers):
        roots = [graph.root(operand.view.buffer) for operand in layer.operands]
        may_stay = [(position, root) for position, root in enumerate(roots) if root in plans[-1].homes]
        residents = [tuple([position for position, root in may_stay if plan.holds(root, index)]) for plan in plans]
        by_residents: dict[tuple[int, ...], list[int]] = {}
        for resident in dict.fromkeys(residents):
            variants = (resident, resident + prefetchable[index]) if prefetchable[index] else (resident,)
            found = [numbers.setdefault(layer.kernel(variant).tobytes(), len(numbers)) for variant in variants]
            by_residents[resident] = [*found, NONE][:2]
        kernel_of[:, index] = [by_residents[resident] for resident in residents]
    return np.frombuffer(bytearray(b"".join(numbers)), KERNEL), kernel_of
