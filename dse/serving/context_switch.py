"""Hands a partition's cores from one batch to another, which pays for what leaves SRAM and what comes back."""

import numpy as np

from dse.serving.state import NONE
from simulator.support.jit import inlined
from simulator.support.records import Record


@inlined
def paused_since(partition: Record, rings: np.ndarray) -> float:
    """Of the paused batch whose turn is next; infinity if there is none."""
    return rings[partition.first_paused].since if partition.paused else np.inf


@inlined
def start_batch(now: float, partition: Record, batch: int, kernel: int, rings: np.ndarray, kernels: np.ndarray) -> None:
    partition.switch_cycles = _pause(now, partition, rings, kernels)
    partition.running, partition.kernel, partition.progress, partition.busy_cycles = batch, kernel, 0.0, 0.0


@inlined
def resume_next(now: float, partition: Record, rings: np.ndarray, kernels: np.ndarray) -> None:
    write_cycles = _pause(now, partition, rings, kernels)
    incoming = rings[partition.first_paused]
    partition.first_paused = _ring_index(partition, 1)
    partition.paused -= 1
    partition.running, partition.kernel = incoming.batch, incoming.kernel
    partition.progress, partition.busy_cycles = incoming.progress, incoming.busy_cycles
    partition.switch_cycles = kernels[incoming.kernel - 1].switch_cycles + write_cycles


@inlined
def take_turns(
    control: Record, partition: Record, requests: np.ndarray, rings: np.ndarray, kernels: np.ndarray, until: float
) -> None:
    """A short cut for the only busy partition: kernels after which nothing can happen but a paused batch's turn."""
    now = control.now
    first_arrival = np.inf if partition.oldest == NONE else requests[partition.oldest].arrival
    while paused_since(partition, rings) < first_arrival:
        kernel = kernels[partition.kernel]
        cycles = partition.switch_cycles + (kernel.end - partition.progress)
        if partition.kernel == kernel.last or kernel.end < partition.progress or now + cycles >= until:
            break
        now += cycles
        partition.busy_cycles += cycles
        partition.kernel, partition.progress = partition.kernel + 1, kernel.end
        resume_next(now, partition, rings, kernels)
    control.now = now


@inlined
def _pause(now: float, partition: Record, rings: np.ndarray, kernels: np.ndarray) -> float:
    """Puts the running batch, if any, behind the paused ones, and gives the cycles to write out its SRAM contents."""
    if partition.running == NONE:
        return 0.0
    outgoing = rings[_ring_index(partition, partition.paused)]
    partition.paused += 1
    outgoing.batch, outgoing.since, outgoing.kernel = partition.running, now, partition.kernel
    outgoing.progress, outgoing.busy_cycles = partition.progress, partition.busy_cycles
    return kernels[partition.kernel - 1].switch_cycles


@inlined
def _ring_index(partition: Record, after_first: int) -> int:
    index = partition.first_paused + after_first
    return index if index < partition.ring_end else index - partition.ring_end + partition.ring_start
