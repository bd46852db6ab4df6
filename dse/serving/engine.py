"""The event loop: requests arrive, batches form, and partitions run kernels while they share DRAM.

A partition runs its batch in steps. A step is a context switch, one kernel, or the whole rest of the batch when
nothing competes with it. An event is an arrival, a batch's timeout or the end of a step. Between two events every
partition keeps one speed, so each round of the loop decides what runs and then moves the clock to the next event.

All state is in the arrays of `dse.serving.state`, so the loop can stop and go on later.
"""

import numpy as np

from dse.serving.batch_queues import form_batch, oldest_ready, take_arrivals, timeout_of
from dse.serving.context_switch import paused_since, resume_next, start_batch, take_turns
from dse.serving.state import DRAINED, FINISHED, KEEP_GOING, NEEDS_KERNELS, NONE
from simulator.support.jit import compiled, inlined
from simulator.support.records import Record


@compiled
def advance(
    controls: np.ndarray,
    partitions: np.ndarray,
    batch_queues: np.ndarray,
    requests: np.ndarray,
    arrival_order: np.ndarray,
    batches: np.ndarray,
    rings: np.ndarray,
    kernels: np.ndarray,
    first_kernels: np.ndarray,
) -> int:
    """Runs until all is served, a batch needs its kernels, or (if asked for) a batch finishes.

    `first_kernels[batch_queue, size]` is where that batch's model starts in `kernels`, or NONE.
    """
    control = controls[0]
    while True:
        next_event = take_arrivals(control, partitions, batch_queues, requests, arrival_order)
        busy = 0
        for partition in partitions:
            if partition.running == NONE or partition.between_kernels:
                stop = _dispatch(control, partition, batch_queues, requests, batches, rings, kernels, first_kernels)
                if stop != KEEP_GOING:
                    return stop
                if partition.running == NONE and partition.oldest != NONE:  # It waits for a batch to fill.
                    next_event = min(next_event, timeout_of(control, requests[partition.oldest]))
            busy += partition.running != NONE

        if busy:
            _plan_steps(control, partitions, busy, requests, rings, kernels, next_event)
            _share_dram(partitions, busy)
            first_done = _run_to_next_event(control, partitions, next_event)
            if first_done != NONE and _end_step(control, partitions[first_done], batches, kernels):
                return FINISHED
        elif next_event < np.inf:
            control.now = next_event
        else:
            return DRAINED


@inlined
def _dispatch(
    control: Record,
    partition: Record,
    batch_queues: np.ndarray,
    requests: np.ndarray,
    batches: np.ndarray,
    rings: np.ndarray,
    kernels: np.ndarray,
    first_kernels: np.ndarray,
) -> int:
    """Gives the cores to whichever has waited longer: a new batch or a paused one. With neither, nothing changes."""
    oldest = oldest_ready(control, partition, batch_queues, requests)
    if oldest != NONE and requests[oldest].arrival <= paused_since(partition, rings):
        queue = requests[oldest].batch_queue
        size, first_kernel = _size_and_first_kernel(control, queue, batch_queues, first_kernels)
        if not size:
            return NEEDS_KERNELS
        batch = form_batch(control, batch_queues[queue], size, requests, batches)
        partition.waiting -= size
        if first_kernel == NONE:  # The batch has failed, which takes no time.
            control.finished_batch = batch
            return FINISHED
        start_batch(control.now, partition, batch, first_kernel, rings, kernels)
    elif partition.paused:
        resume_next(control.now, partition, rings, kernels)
    partition.between_kernels = False
    return KEEP_GOING


@inlined
def _size_and_first_kernel(
    control: Record, queue: int, batch_queues: np.ndarray, first_kernels: np.ndarray
) -> tuple[int, int]:
    """Of the queue's next batch, from the caller's answer or else from the table. Size 0 means that it has to ask."""
    if control.answer_size:
        size, control.answer_size = control.answer_size, 0
        return size, control.answer_kernel
    size = min(batch_queues[queue].length, control.max_batch)
    if first_kernels[queue, size] == NONE:
        control.asked_queue, control.asked_size = queue, size
        return 0, NONE
    return size, first_kernels[queue, size]


@inlined
def _plan_steps(
    control: Record,
    partitions: np.ndarray,
    busy: int,
    requests: np.ndarray,
    rings: np.ndarray,
    kernels: np.ndarray,
    next_event: float,
) -> None:
    for partition in partitions:
        if partition.running != NONE:
            if busy == 1:
                take_turns(control, partition, requests, rings, kernels, next_event)
            may_be_preempted = control.round_robin and (partition.paused > 0 or partition.waiting > 0)
            _plan_step(partition, kernels, busy > 1, may_be_preempted)


@inlined
def _plan_step(partition: Record, kernels: np.ndarray, shares_dram: bool, may_be_preempted: bool) -> None:
    """Sets the partition's next step: one switch or kernel if others can affect it, or else the rest of the batch."""
    if shares_dram and partition.switch_cycles > 0:
        partition.step_kernel, partition.step_cycles, partition.dram_share = NONE, partition.switch_cycles, 1.0
        return
    if shares_dram or may_be_preempted:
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
    """Max-min fairness: a partition that asks for less than the fair share gets all that it asks for.

    fair_share = (1 − what those partitions ask for) / the number of the others
    speed = min(1, fair_share / dram_share)
    """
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
