"""A prepared model as the arrays that the compiled scheduler reads. None depends on a size or a speed of the design."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from compiler.fusion.graph import Graph
from compiler.fusion.layers import Layer, Operand
from compiler.loop_nest.kernel import BY_PIXEL, CHANNELS_FIRST, KERNEL, OUTPUT, UNBROKEN, least_bytes
from compiler.scheduling.cascades import Cascade, Rolling
from compiler.scheduling.residency import Plan, Tensor, stripe_bytes
from compiler.scheduling.rows import Rows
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
# Kernels that differ only in what is resident are variants of one shape.
KERNEL_FACTS = record_type(
    [
        ("shape", "i8"),  # The number of its first variant.
        ("next_variant", "i8"),  # They form a ring.
        ("least_reserved_bytes", "i8"),  # Of the SRAM, under any plan that runs it.
    ]
)
# The traffic that one plan saves and another does not.
TRAFFIC_SAVING = record_type([("size_bytes", "f8"), ("transfers", "f8")])

# A cascade names its rows of the two tables that follow.
CASCADE = record_type(
    [
        ("first_layer", "i8"),
        ("steps", "i8"),
        ("held_bytes", "i8"),  # On one core.
        *((name, "i8") for name in ("first_stripe", "end_stripe", "first_transfer", "end_transfer")),
    ]
)
STRIPE = record_type([("kernel", "i8"), ("repeat", "i8")])
STRIPE_HEIGHTS = 3  # Of one layer: that of a full stripe, of the first and of the last.
# What a cascade moves of one tensor. The slot and the kernel are those of a layer that uses it. All that is
# held whole comes in one run, whose slot is NONE.
TRANSFER = record_type([(name, "i8") for name in ("kernel", "slot", "size_bytes", "step_bytes", "run_elements")])

STREAMED, PREFETCHED = range(2)  # The states of a layer's weights.


class ScheduleInput(NamedTuple):
    kernels: np.ndarray  # Every distinct kernel, for every set of resident operands that occurs.
    least_bytes: np.ndarray  # For each kernel.
    kernel_facts: np.ndarray  # For each kernel.
    kernel_of: np.ndarray  # [plan, layer, prefetched]; NONE where there is nothing to prefetch.
    stack_bytes: np.ndarray  # [plan, layer, end]
    carried_bytes: np.ndarray  # [plan, layer]
    savings: np.ndarray  # [plan, other plan]
    layer_stats: np.ndarray
    plain_plans: int  # The plans after these have cascades.
    cascade_of: np.ndarray  # [plan, layer]; NONE for a layer that runs whole.
    cascades: np.ndarray
    stripes: np.ndarray  # [layer of a cascade, height]
    transfers: np.ndarray

    def peak_stack_bytes(self) -> np.ndarray:
        """For each plan: both stacks together, in the layer where they are tallest."""
        return self.stack_bytes.sum(axis=2).max(axis=1, initial=0)


def tabulate(
    graph: Graph,
    layers: list[Layer],
    tensors: list[Tensor],
    plans: list[Plan],
    prefetchable: list[tuple[int, ...]],
    cores: int,
) -> ScheduleInput:
    numbers = _KernelNumbers()
    cascades = list(dict.fromkeys(cascade for plan in plans for cascade in plan.cascades))
    cascade_of = np.full((len(plans), len(layers)), NONE, np.int64)
    for number, plan in enumerate(plans):
        for cascade in plan.cascades:
            cascade_of[number, cascade.layers.start : cascade.layers.stop] = cascades.index(cascade)
    kernel_of = _kernel_of(graph, layers, plans, prefetchable, cascade_of != NONE, numbers)
    cascade_tables = _cascade_tables(graph, layers, cascades, kernel_of[0, :, STREAMED], numbers)
    kernels = np.frombuffer(bytearray(b"".join(numbers)), KERNEL)
    stack_bytes, layer_stats = np.array([plan.stack_bytes for plan in plans]), _layer_stats(layers, prefetchable, cores)
    facts = _variants(kernels)
    facts["least_reserved_bytes"] = _least_reserved(
        len(kernels), stack_bytes.sum(axis=2), layer_stats, kernel_of, cascade_of, *cascade_tables[:2]
    )
    return ScheduleInput(
        kernels,
        least_bytes(kernels),
        facts,
        kernel_of,
        stack_bytes,
        np.array([plan.carried_bytes for plan in plans]),
        _savings([plan for plan in plans if not plan.cascades], tensors, cores),
        layer_stats,
        sum(not plan.cascades for plan in plans),
        cascade_of,
        *cascade_tables,
    )


class _KernelNumbers(dict[bytes, int]):
    def of(self, kernel: np.ndarray) -> int:
        return self.setdefault(kernel.tobytes(), len(self))


def _variants(kernels: np.ndarray) -> np.ndarray:
    shapes = np.frombuffer(bytearray(kernels.data), KERNEL)  # A copy of an array would leave its padding unset.
    shapes["dram_bytes_each"] = shapes["resident_bytes_each"] = shapes["expanded_bytes"] = 0
    firsts: dict[bytes, int] = {}
    facts, following = np.empty(len(kernels), KERNEL_FACTS), list(range(len(kernels)))
    for number, shape in enumerate(shapes.view(f"V{KERNEL.itemsize}").tolist()):
        facts["shape"][number] = first = firsts.setdefault(shape, number)
        following[number], following[first] = following[first], number
    facts["next_variant"] = following
    return facts


def _least_reserved(
    kernel_count: int,
    resident_bytes: np.ndarray,
    layer_stats: np.ndarray,
    kernel_of: np.ndarray,
    cascade_of: np.ndarray,
    cascades: np.ndarray,
    stripes: np.ndarray,
) -> np.ndarray:
    """For each kernel. `resident_bytes` is by plan and layer."""
    # NONE indexes a last entry of each, which is then dropped.
    least, by_cascade = (np.full(count + 1, np.iinfo(np.int64).max) for count in (kernel_count, len(cascades)))
    np.minimum.at(least, kernel_of[:, :, STREAMED], resident_bytes)
    np.minimum.at(least, kernel_of[:, :, PREFETCHED], resident_bytes + layer_stats["prefetch_stripe_bytes"])
    np.minimum.at(by_cascade, cascade_of, resident_bytes)
    by_row = by_cascade[:-1].repeat(cascades["end_stripe"] - cascades["first_stripe"])
    np.minimum.at(least, stripes["kernel"].ravel(), by_row.repeat(STRIPE_HEIGHTS))
    return least[:-1]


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


def _kernel_of(
    graph: Graph,
    layers: list[Layer],
    plans: list[Plan],
    prefetchable: list[tuple[int, ...]],
    is_striped: np.ndarray,
    numbers: _KernelNumbers,
) -> np.ndarray:
    """A layer of a cascade has all its operands in SRAM. Nothing is prefetched during it."""
    kernel_of = np.full((len(plans), len(layers), 2), NONE, np.int64)
    ever_resident = set().union(*(plan.allocations for plan in plans))
    for index, layer in enumerate(layers):
        roots = [graph.root(operand.view.buffer) for operand in layer.operands]
        may_stay = [(position, root) for position, root in enumerate(roots) if root in ever_resident]
        everything = tuple(range(len(roots)))
        residents = [
            everything if striped else tuple([position for position, root in may_stay if plan.holds(root, index)])
            for plan, striped in zip(plans, is_striped[:, index].tolist(), strict=True)
        ]
        by_residents: dict[tuple[int, ...], list[int]] = {}
        for resident in dict.fromkeys(residents):
            variants = (resident, resident + prefetchable[index]) if prefetchable[index] else (resident,)
            by_residents[resident] = [*(numbers.of(layer.kernel(variant)) for variant in variants), NONE][:2]
        kernel_of[:, index] = [by_residents[resident] for resident in residents]
    kernel_of[is_striped | np.roll(is_striped, 1, axis=1), PREFETCHED] = NONE
    return kernel_of


def _cascade_tables(
    graph: Graph, layers: list[Layer], cascades: list[Cascade], whole_kernels: np.ndarray, numbers: _KernelNumbers
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    records, stripes, transfers = [], list[list[tuple[int, int]]](), list[tuple[int, ...]]()
    known: dict[tuple[int, int], int] = {}
    for cascade in cascades:
        first_stripe, first_transfer = len(stripes), len(transfers)
        for index in cascade.layers:
            counts = cascade.stripe_counts(index)
            for height in counts:
                if (index, height) not in known:
                    known[index, height] = numbers.of(_stripe_kernel(layers[index], cascade.rows_of(index), height))
            found = [(known[index, height], count) for height, count in counts.items()]
            stripes.append(found + [(NONE, 0)] * (STRIPE_HEIGHTS - len(found)))
        transfers += [(whole_kernels[index], *rest) for index, *rest in _transfers(graph, layers, cascade)]
        held_bytes = (
            cascade.size_bytes - cascade.offsets_bytes[cascade.held[0]] if cascade.held else 0
        )  # They lie last.
        table_rows = first_stripe, len(stripes), first_transfer, len(transfers)
        records.append((cascade.layers[0], len(cascade.steps), held_bytes, *table_rows))
    return (
        np.array(records, CASCADE),
        np.array(stripes, STRIPE).reshape(-1, STRIPE_HEIGHTS),
        np.array(transfers, TRANSFER),
    )


def _stripe_kernel(layer: Layer, rows: Rows, height: int) -> np.ndarray:
    """It loads nothing, so where in the image the stripe lies makes no difference."""
    kernel = layer.kernel(range(len(layer.operands)))
    size = kernel["size"][0]
    size[rows.axis] = -(-int(size[rows.axis]) * height // rows.total)
    return kernel


def _transfers(graph: Graph, layers: list[Layer], cascade: Cascade) -> Iterator[tuple[int, ...]]:
    """As TRANSFER, but with the layer in place of its kernel. Each tensor goes with the first operand that needs it."""
    seen, held_bytes = set(), 0
    for index in cascade.layers:
        for operand in layers[index].operands:
            root, is_stored = graph.root(operand.view.buffer), operand.slot == OUTPUT
            if (root, is_stored) in seen:
                continue
            seen.add((root, is_stored))
            if root in cascade.held:
                held_bytes += operand.dtype.size_bytes(graph.buffers[root].elements)
            elif (rolling := cascade.rolling.get(root)) is not None:
                size_bytes = rolling.stored_bytes if is_stored else rolling.loaded_bytes
                step_bytes = min(size_bytes, -(-size_bytes * rolling.flow // rolling.plane))
                if size_bytes:
                    yield index, operand.slot, size_bytes, step_bytes, _run_elements(layers[index], operand, rolling)
    if held_bytes:
        yield cascade.layers[0], NONE, held_bytes, held_bytes, UNBROKEN


def _run_elements(layer: Layer, operand: Operand, rolling: Rolling) -> int:
    """Of a stripe in DRAM."""
    layout, shape = layer.fields["layout"][operand.slot], operand.view.shape
    if layout == CHANNELS_FIRST:
        return max(1, math.prod(shape[2:]) * rolling.flow // rolling.plane)
    return shape[1] if layout == BY_PIXEL else UNBROKEN
