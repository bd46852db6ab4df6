"""Dynamic batching: requests wait until their batch is full or the oldest of them has waited long enough.

A waiting request is in two linked lists, both oldest first. `next_in_queue` leads through the requests that may share
its batch, and `next_waiting` through all that wait for its partition.
"""

import numpy as np

from dse.serving.state import NONE
from simulator.support.jit import inlined
from simulator.support.records import Record


@inlined
def take_arrivals(
    control: Record, partitions: np.ndarray, batch_queues: np.ndarray, requests: np.ndarray, arrival_order: np.ndarray
) -> float:
    """Queues the requests that are due, and gives the time of the next."""
    while control.arrived < len(arrival_order):
        index = arrival_order[control.arrived]
        if requests[index].arrival > control.now:
            return requests[index].arrival
        control.arrived += 1
        queue = batch_queues[requests[index].batch_queue]
        if queue.length:
            requests[queue.tail].next_in_queue = index
        else:
            queue.head = index
        queue.tail = index
        queue.length += 1
        partition = partitions[queue.partition]
        if partition.oldest == NONE:
            partition.oldest = index
        else:
            requests[partition.newest].next_waiting = index
        partition.newest = index
        partition.waiting += 1
    return np.inf


@inlined
def oldest_ready(control: Record, partition: Record, batch_queues: np.ndarray, requests: np.ndarray) -> int:
    """The oldest waiting request whose batch is full or has waited long enough. Unlinks those already in a batch."""
    previous, index = NONE, partition.oldest
    while index != NONE:
        request = requests[index]
        if request.batch != NONE:
            if previous == NONE:
                partition.oldest = request.next_waiting
            else:
                requests[previous].next_waiting = request.next_waiting
        elif _is_ready(control, request, batch_queues):
            return index
        else:
            previous = index
        index = request.next_waiting
    partition.newest = previous
    return NONE


@inlined
def _is_ready(control: Record, request: Record, batch_queues: np.ndarray) -> bool:
    is_full = batch_queues[request.batch_queue].length >= control.max_batch
    return is_full or timeout_of(control, request) <= control.now


@inlined
def form_batch(control: Record, queue: Record, size: int, requests: np.ndarray, batches: np.ndarray) -> int:
    """Moves the oldest `size` requests of the queue into a new batch, and gives its index."""
    index = control.batches
    control.batches += 1
    batch = batches[index]
    batch.size, batch.first_request = size, queue.head
    batch.start = control.now
    for _ in range(size):
        requests[queue.head].batch = index
        queue.head = requests[queue.head].next_in_queue
    queue.length -= size
    return index


@inlined
def timeout_of(control: Record, request: Record) -> float:
    """When the request stops waiting for others to join its batch."""
    return request.arrival + control.max_wait
