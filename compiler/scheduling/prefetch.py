"""Which weights can be loaded during the layer before their own, and where in SRAM they then lie.

They lie on top of a stack of resident tensors: those of even layers on the bottom stack, and those of odd layers on
the top one. So a layer's own weights and the next layer's never meet. In an even layer:

    | resident | own weights |     tile buffers     | next layer's weights | resident |
    0                                                                         sram_bytes
"""

from compiler.fusion.graph import Graph
from compiler.fusion.layers import Layer
from compiler.loop_nest.kernel import HOST_TRIP
from compiler.mapper.search import Budget, budget_beside
from compiler.scheduling.residency import BOTTOM, TOP, Tensor
from compiler.scheduling.schedule_input import ScheduleInput
from compiler.workload import Role
from simulator.support.jit import inlined
from simulator.support.records import Record
from simulator.units.dram import contiguous_cycles


def prefetchable_weights(
    graph: Graph, layers: list[Layer], may_stay: list[Tensor], enabled: bool
) -> list[tuple[int, ...]]:
    """For each layer, positions among its operands. The first layer has no earlier one to load during."""
    _, writers = graph.accesses()
    excluded = {*writers, *(tensor.buffer for tensor in may_stay)}
    return [
        tuple(
            position
            for position, operand in enumerate(layer.operands)
            if graph.buffers[operand.view.buffer].role is Role.WEIGHT
            and not (operand.indexed or operand.view.buffer in excluded)
        )
        if enabled and index > 0 and layer.fields["kind"] != HOST_TRIP
        else ()
        for index, layer in enumerate(layers)
    ]


@inlined
def prefetch_cycles(machine: Record, stats: Record) -> float:
    return weight_cycles(machine, stats.prefetch_bytes)


@inlined
def weight_cycles(machine: Record, size_bytes: int) -> float:
    """Of weights that come whole, as one run."""
    return contiguous_cycles(machine, size_bytes, float(machine.cores)) * machine.weight_slowdown


@inlined
def reserved_bytes(model: ScheduleInput, plan: int, layer: int, prefetched: int, next_prefetched: int) -> int:
    """The SRAM that a layer's tiles cannot have."""
    bottom = _stack_height(model, plan, layer, BOTTOM, prefetched, next_prefetched)
    return bottom + _stack_height(model, plan, layer, TOP, prefetched, next_prefetched)


@inlined
def tile_budget(
    machine: Record, model: ScheduleInput, plan: int, layer: int, prefetched: int, next_prefetched: int
) -> Budget:
    """Resident tensors count as inputs, and what is prefetched as weights."""
    stacks, stats = model.stack_bytes[plan, layer], model.layer_stats
    weight_bytes = stats[layer].prefetch_stripe_bytes if prefetched else 0
    weight_bytes += stats[layer + 1].prefetch_stripe_bytes if next_prefetched else 0
    reserved = reserved_bytes(model, plan, layer, prefetched, next_prefetched)
    return budget_beside(machine, reserved, stacks[BOTTOM] + stacks[TOP], weight_bytes)


@inlined
def most_resident_bytes(machine: Record) -> int:
    """Of the tensors that a plan keeps in SRAM during any one layer."""
    return min(machine.resident_limit_bytes, machine.input_buffer_bytes)


@inlined
def is_overfull(machine: Record, budget: Budget) -> bool:
    """Whether more is set aside beside the tiles than the SRAM, or its buffer for weights, may hold."""
    return machine.sram_bytes - budget.total_bytes > machine.resident_limit_bytes or budget.weight_bytes < 0


@inlined
def _stack_height(model: ScheduleInput, plan: int, layer: int, end: int, prefetched: int, next_prefetched: int) -> int:
    stacks = model.stack_bytes[plan]
    owner, has_weights = (layer, prefetched) if layer % 2 == end else (layer + 1, next_prefetched)
    if not has_weights:
        return stacks[layer, end]
    # The weights stay put for two layers, so they must clear the stack of both.
    return max(stacks[owner - 1, end], stacks[owner, end]) + model.layer_stats[owner].prefetch_stripe_bytes
