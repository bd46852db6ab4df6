"""A prepared model as the arrays from which its bounds are worked out."""

from typing import NamedTuple

import numpy as np

from compiler.bounds.kernels import KERNEL_TRAFFIC
from compiler.bounds.traffic import COLUMNS, ROWS, Rules, traffic_table
from compiler.loop_nest.kernel import HOST_TRIP, MATRIX, PER_CHANNEL, least_elements
from compiler.scheduling.schedule_input import PREFETCHED, STREAMED, ScheduleInput
from simulator.program import NONE

TrafficTables = dict[bytes, tuple[float, np.ndarray]]  # By kernel.


class Shapes(NamedTuple):
    """Kernels that compute alike."""

    kernels: np.ndarray
    of_kernel: np.ndarray
    of_layer: np.ndarray


class BoundTables(NamedTuple):
    facts: np.ndarray  # For each kernel.
    traffic: np.ndarray  # [table, row, column]
    pool_bytes: np.ndarray  # For each plan, the most that it keeps in a core's SRAM.
    # The layers that a plan's cost is summed over, and for how many each stands.
    layers: np.ndarray
    repeats: np.ndarray


def shapes_of(model: ScheduleInput) -> Shapes:
    examples, of_kernel = np.unique(model.kernel_facts["shape"], return_inverse=True)
    return Shapes(model.kernels[examples], of_kernel, of_kernel[model.kernel_of[0, :, STREAMED]])


def tabulate(model: ScheduleInput, shapes: Shapes, rules: Rules, known: TrafficTables) -> BoundTables:
    """`known` keeps each kernel's table, since most kernels are the same under every `Target`."""
    kernels, facts = model.kernels, np.zeros(len(model.kernels), KERNEL_TRAFFIC)
    elements = least_elements(kernels)
    size_bytes = elements * kernels["dram_bytes_each"] * (kernels["peers"] == 0)[:, None]
    is_tiled = (kernels["kind"] == MATRIX) & (np.delete(size_bytes, PER_CHANNEL, axis=1).sum(axis=1) > 0)
    size_bytes[is_tiled] *= np.arange(size_bytes.shape[1]) == PER_CHANNEL
    runs = size_bytes / kernels["longest_run_bytes"].clip(1e-9)
    is_on_bus = kernels["kind"] != HOST_TRIP
    facts["shape"], facts["size_bytes"], facts["runs"] = (
        shapes.of_kernel,
        size_bytes.sum(axis=1),
        runs.sum(axis=1) * is_on_bus,
    )
    facts["padded_bytes"] = np.maximum(size_bytes, runs * rules.burst_bytes).sum(axis=1) * is_on_bus
    facts["resident_bytes"] = (elements * kernels["resident_bytes_each"]).sum(axis=1)
    facts["table"] = np.where(is_tiled, is_tiled.cumsum() - 1, NONE)
    traffic = np.empty((is_tiled.sum(), ROWS, COLUMNS))
    for number, index in enumerate(np.flatnonzero(is_tiled)):
        if (key := kernels[index].tobytes()) not in known:
            known[key] = traffic_table(kernels[index], rules)
        facts["roomy_bytes"][index], traffic[number] = known[key]
    return BoundTables(facts, traffic, model.peak_stack_bytes(), *_distinct_layers(model, is_tiled))


def _distinct_layers(model: ScheduleInput, is_tiled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of the equal layers that neither a budget nor a neighbour affects, the first stands for all."""
    prefetches = (model.kernel_of[:, :, PREFETCHED] != NONE).any(axis=0)
    streamed = model.kernel_of[:, :, STREAMED]
    is_tied = prefetches | np.roll(prefetches, -1) | (is_tiled[streamed] | (model.cascade_of != NONE)).any(axis=0)
    traits = np.vstack([streamed, np.where(is_tied, np.arange(len(is_tied)), NONE)])
    _, firsts, counts = np.unique(traits, axis=1, return_index=True, return_counts=True)
    return np.sort(firsts), counts[np.argsort(firsts)]
