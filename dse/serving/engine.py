"""The event loop: requests arrive, batches form, and partitions run kernels while they share DRAM.

All state is in the arrays of `dse.serving.state`, so the loop can stop and go on later.
"""

import numpy as np

from dse.serving.state import DRAINED, FINISHED, NEEDS_KERNELS, NONE
from dse.serving.turns import paused_since, resume_next, start_batch, take_turns
from simulator.support.jit import compiled, inlined
from simulator.support.records import Record


@compiled
def advance(
    controls: np.ndarray,
    partitions: np.ndarray,
    lines: np.ndarray,
    requests: np.ndarray,
    arrival_order: np.ndarray,
    batches: np.ndarray,
    rings: np.ndarray,
    kernels: np.ndarray,
    first_kernels: np.ndarray,
) -> int:
    """Runs until all is served, a batch needs its kernels, or (if asked for) a batch finishes.

    `first_kernels[line, size]` is where that batch's model starts in `kernels`, or NONE.
    """
    control = controls[0]
    while True:
        next_event = _take_arrivals(control, partitions, lines, requests, arrival_order)

        busy = 0
        for partition in partitions:
            if partition.running == NONE or partition.between_kernels:
                oldest = _oldest_ready(control, partition, lines, requests)
                if oldest != NONE and requests[oldest].arrival <= paused_since(partition, rings):
                    line = requests[oldest].line
                    size, kernel = control.answer_size, control.answer_kernel
                    control.answer_size = 0
                    if not size:
                        size = min(lines[line].length, control.max_batch)
                        kernel = first_kernels[line, size]
                        if kernel == NONE:
                            control.asked_line, control.asked_size = line, size
                            return NEEDS_KERNELS
                    batch = _form_batch(control, lines[line], size, requests, batches)
                    partition.waiting -= size
                    if kernel == NONE:
                        control.finished_batch = batch
                        return FINISHED
                    start_batch(control.now, partition, batch, kernel, rings, kernels)
                elif partition.paused:
                    resume_next(control.now, partition, rings, kernels)
                partition.between_kernels = False
                if partition.running == NONE and partition.oldest != NONE:
                    next_event = min(next_event, requests[partition.oldest].arrival + control.max_wait)
            busy += partition.running != NONE

        if not busy:
            if next_event == np.inf:
                return DRAINED
            control.now = next_event
            continue

        for partition in partitions:
            if partition.running != NONE:
                if busy == 1:
                    take_turns(control, partition, requests, rings, kernels, next_event)
                has_rivals = control.round_robin and (partition.paused > 0 or partition.waiting > 0)
                _plan_step(partition, kernels, busy > 1, has_rivals)
        _share_dram(partitions, busy)
        first_done = _run_to_next_event(control, partitions, next_event)
        if first_done != NONE and _end_step(control, partitions[first_done], batches, kernels):
            return FINISHED


@inlined
def _take_arrivals(
    control: Record, partitions: np.ndarray, lines: np.ndarray, requests: np.ndarray, arrival_order: np.ndarray
) -> float:
    """Queues the requests that are due, and gives the time of the next."""
    while control.arrived < len(arrival_order):
        index = arrival_order[control.arrived]
        if requests[index].arrival > control.now:
            return requests[index].arrival
        control.arrived += 1
        line = lines[requests[index].line]
        if line.length:
            requests[line.tail].next_in_line = index
        else:
            line.head = index
        line.tail = index
        line.length += 1
        partition = partitions[line.partition]
        if partition.oldest == NONE:
            partition.oldest = index
        else:
            requests[partition.newest].next_waiting = index
        partition.newest = index
        partition.waiting += 1
    return np.inf


@inlined
def _oldest_ready(control: Record, partition: Record, lines: np.ndarray, requests: np.ndarray) -> int:
    """The oldest waiting request whose batch is full or has waited long enough. Unlinks those already in a batch."""
    previous, index = NONE, partition.oldest
    while index != NONE:
        request = requests[index]
        if request.batch != NONE:
            if previous == NONE:
                partition.oldest = request.next_waiting
            else:
                requests[previous].next_waiting = request.next_waiting
        elif lines[request.line].length >= control.max_batch or request.arrival + control.max_wait <= control.now:
            return index
        else:
            previous = index
        index = request.next_waiting
    partition.newest = previous
    return NONE


@inlined
def _form_batch(control: Record, line: Record, size: int, requests: np.ndarray, batches: np.ndarray) -> int:
    index = control.batches
    control.batches += 1
    batch = batches[index]
    batch.size, batch.first_request = size, line.head
    batch.start = control.now
    for _ in range(size):
        requests[line.head].batch = index
        line.head = requests[line.head].next_in_line
    line.length -= size
    return index


@inlined
def _plan_step(partition: Record, kernels: np.ndarray, shares_dram: bool, has_rivals: bool) -> None:
    """Sets what the partition does next, in as long a step as nobody can tell from its parts."""
    if shares_dram and partition.switch_cycles > 0:
        partition.step_kernel, partition.step_cycles, partition.dram_share = NONE, partition.switch_cycles, 1.0
        return
    if shares_dram or has_rivals:
        last = kernels[partition.kernel].last
        # A long step may have been cut short.
        while partition.kernel < last and kernels[partition.kernel].end < partition.progress:
            partition.kernel += 1
        partition.step_kernel = partition.kernel
    else:
        partition.step_kernel = kernels[partition.kernel].last
    kernel = kernels[partition.step_kernel]
    partition.step_cycles = partition.switch_cycles + max(kernel.end - partition.progress, 0.0)
    partition.dram_share = kernel.dram_share


@inlined
def _share_dram(partitions: np.ndarray, busy: int) -> None:
    """Max-min fairness: who asks for less than an equal share gets it all, and the others split the rest."""
    fair_share, satisfied = 1.0 / busy, 0
    while satisfied < busy:
        modest, left = 0, 1.0
        for partition in partitions:
            if partition.running != NONE and partition.dram_share <= fair_share:
                modest += 1
                left -= partition.dram_share
        if modest <= satisfied or modest == busy:
            break
        fair_share, satisfied = left / (busy - modest), modest
    for partition in partitions:
        partition.speed = fair_share / partition.dram_share if partition.dram_share > fair_share else 1.0


@inlined
def _run_to_next_event(control: Record, partitions: np.ndarray, next_event: float) -> int:
    """Moves the clock to `next_event` or to the end of a step, and gives the partition whose step ended, if any."""
    elapsed, first_done = next_event - control.now, NONE
    for index in range(len(partitions)):
        partition = partitions[index]
        if partition.running != NONE and partition.step_cycles / partition.speed <= elapsed:
            elapsed, first_done = partition.step_cycles / partition.speed, index
    control.now = next_event if first_done == NONE else control.now + elapsed
    for partition in partitions:
        if partition.running != NONE:
            partition.busy_cycles += elapsed
            work = min(elapsed * partition.speed, partition.step_cycles)
            switching = min(work, partition.switch_cycles)
            partition.switch_cycles -= switching
            partition.progress += work - switching
    return first_done


@inlined
def _end_step(control: Record, partition: Record, batches: np.ndarray, kernels: np.ndarray) -> bool:
    """Closes a switch, a kernel or a whole batch. True if the loop must stop here."""
    partition.switch_cycles = 0.0
    if partition.step_kernel == NONE:
        return False
    kernel = kernels[partition.step_kernel]
    if partition.step_kernel < kernel.last:
        partition.kernel, partition.progress = partition.step_kernel + 1, kernel.end
        partition.between_kernels = control.round_robin
        return False
    batch = batches[partition.running]
    batch.finish, batch.busy_cycles = control.now, partition.busy_cycles
    control.finished_batch, partition.running = partition.running, NONE
    return control.stop_at_finish
