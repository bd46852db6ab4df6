"""The compiler's passes, in the order in which they run."""

from dataclasses import dataclass
from typing import NamedTuple

from compiler.fusion.attention import expand_attention, fuse_attention
from compiler.fusion.concatenation import drop_free_concatenations, place_concatenations
from compiler.fusion.elementwise import fuse_elementwise
from compiler.fusion.graph import Graph
from compiler.fusion.layers import Layer, layers_of
from compiler.scheduling.prefetch import prefetchable_weights
from compiler.scheduling.residency import Plan, plan_ladder, residency_candidates
from compiler.scheduling.schedule_input import ScheduleInput, tabulate
from compiler.workload import Workload
from simulator.data_types import Formats
from simulator.keys import GraphOptions


class Target(NamedTuple):
    """All that the passes before the scheduler are told of a design. Designs that agree in it share their results."""

    options: GraphOptions
    formats: Formats
    cores: int


@dataclass(frozen=True)
class Prepared:
    graph: Graph
    layers: list[Layer]
    plans: list[Plan]
    prefetchable: list[tuple[int, ...]]  # For each layer, positions among its operands.
    schedule_input: ScheduleInput


def run_passes(workload: Workload, target: Target) -> Prepared:
    options, formats, cores = target
    workload.check_sizes()
    graph = Graph.of(workload)

    # Fuse: which ops run as one kernel.
    if not options.tile_attention:
        graph = expand_attention(graph)
    elif options.fuse_attention:
        graph = fuse_attention(graph)
    graph = place_concatenations(graph, options.concat_in_place)
    if options.fuse_elementwise:
        graph = fuse_elementwise(graph)
    graph = drop_free_concatenations(graph)

    # Each kernel becomes a loop nest, with a data type for each operand.
    layers = layers_of(graph, options, formats)

    # Place: which tensors could stay in SRAM between layers, and which weights could come a layer early.
    tensors = residency_candidates(graph, layers, formats, cores) if options.keep_activations else []
    plans = plan_ladder(tensors, len(layers))
    prefetchable = prefetchable_weights(graph, layers, tensors, options.prefetch_weights)

    # Schedule, map and lower need sizes and speeds, so they run for each design, on these tables: `schedule_layers`
    # picks a plan and the prefetches, `map_kernel` tiles each layer, and `lower` writes the commands that are timed.
    schedule_input = tabulate(graph, layers, tensors, plans, prefetchable, cores)
    return Prepared(graph, layers, plans, prefetchable, schedule_input)
