"""One chip's serving run: owns the engine's arrays, and lets requests and models be added while it goes on."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from dse.serving import state
from dse.serving.rules import Rules
from dse.serving.state import NONE
from simulator.errors import InputError
from simulator.hardware import Hardware

# Beyond this a double no longer counts single cycles.
LAST_CYCLE = 2.0**52
# Arrivals fall on this grid, so that adding whole cycles to them is exact.
STEPS_PER_CYCLE = 1024


class Launch(NamedTuple):
    """What becomes of the requests that are offered as a batch."""

    size: int  # How many of them, from the first, are taken. The others go on waiting.
    first_kernel: int  # From `Timeline.add_kernels`, or NONE if they fail and take no time.


class Timeline:
    """Requests are numbered in the order that they are added. Those of one batch queue may share a batch."""

    def __init__(self, hardware: Hardware, rules: Rules, partitions: int) -> None:
        from dse.serving.engine import advance

        self._engine = advance
        self.cycles_per_s = hardware.clock_mhz * 1e6
        self._controls = np.zeros(1, state.CONTROL)
        self._control = self._controls[0]
        self._clock = self._controls["now"]
        self._control["max_batch"] = rules.max_batch
        self._control["max_wait"] = self.to_cycles(rules.max_wait_s, "the wait for a batch")
        self._control["round_robin"] = rules.round_robin
        self._partitions = np.zeros(partitions, state.PARTITION)
        for link in ("running", "oldest"):
            self._partitions[link] = NONE
        self._batch_queues, self._batch_queue_count = np.zeros(0, state.BATCH_QUEUE), 0
        self._first_kernels = np.zeros((0, rules.max_batch + 1), np.int32)
        self._kernels, self._kernel_count = np.zeros(0, state.KERNEL_TIME), 0
        self._requests, self.request_count = np.zeros(0, state.REQUEST), 0
        self._batches = np.zeros(0, state.BATCH)
        self._rings, self._ring_sizes_needed = np.zeros(0, state.PAUSED), np.zeros(partitions, np.int64)
        self._arrival_order = np.zeros(0, np.int64)
        self._arrival_times = np.zeros(0)

    @property
    def now(self) -> float:
        """In cycles."""
        return self._clock.item()

    @property
    def requests(self) -> np.ndarray:
        return self._requests[: self.request_count]

    @property
    def batches(self) -> np.ndarray:
        """In the order that they started. `finish` is NaN for those that failed or still run."""
        return self._batches[: self._control["batches"]]

    def to_cycles(self, seconds: float, what: str) -> float:
        if seconds * self.cycles_per_s > LAST_CYCLE:
            raise InputError(
                f"{what} is {seconds:g} s, but this clock counts only to {LAST_CYCLE / self.cycles_per_s:.3g} s; "
                "count time from the start of the run"
            )
        return round(seconds * self.cycles_per_s * STEPS_PER_CYCLE) / STEPS_PER_CYCLE

    def add_batch_queue(self, partition: int) -> int:
        batch_queue = self._batch_queue_count
        self._batch_queue_count += 1
        self._batch_queues = _with_room(self._batch_queues, self._batch_queue_count)
        self._first_kernels = _with_room(self._first_kernels, self._batch_queue_count)
        self._batch_queues["partition"][batch_queue] = partition
        self._first_kernels[batch_queue] = NONE
        return batch_queue

    def add_kernels(self, kernels: np.ndarray) -> int:
        """Stores a compiled model, and gives its first kernel."""
        first = self._kernel_count
        self._kernel_count += len(kernels)
        self._kernels = _with_room(self._kernels, self._kernel_count)
        self._kernels[first : self._kernel_count] = kernels
        self._kernels["last"][first : self._kernel_count] = self._kernel_count - 1
        return first

    def add_requests(self, arrival_cycles: np.ndarray, batch_queues: np.ndarray | Sequence[int]) -> None:
        """In any order. A request whose time has passed joins its batch queue now."""
        first = self.request_count
        self.request_count += len(arrival_cycles)
        self._requests = _with_room(self._requests, self.request_count)
        self._batches = _with_room(self._batches, self.request_count)
        self._batches["finish"][first : self.request_count] = np.nan
        times = np.maximum(np.round(arrival_cycles * STEPS_PER_CYCLE) / STEPS_PER_CYCLE, self.now)
        added = self._requests[first : self.request_count]
        added["arrival"], added["batch_queue"] = times, batch_queues
        added["batch"] = added["next_waiting"] = NONE
        self._merge_arrivals(times, np.arange(first, self.request_count))
        if self._control["round_robin"]:
            self._make_room_to_pause(self._batch_queues["partition"][batch_queues])

    def _make_room_to_pause(self, partition_of_request: np.ndarray) -> None:
        """A ring has a slot for every request of its partition, since all may be in flight at once."""
        partitions = self._partitions
        self._ring_sizes_needed += np.bincount(partition_of_request, minlength=len(partitions))
        if (self._ring_sizes_needed <= partitions["ring_end"] - partitions["ring_start"]).all():
            return
        sizes = self._ring_sizes_needed * 3 // 2
        rings = np.zeros(sizes.sum(), state.PAUSED)
        for partition, size, end in zip(partitions, sizes, sizes.cumsum(), strict=True):
            old_start, start, count = partition["ring_start"], end - size, partition["paused"]
            ring = np.roll(self._rings[old_start : partition["ring_end"]], old_start - partition["first_paused"])
            rings[start : start + count] = ring[:count]
            partition["ring_start"], partition["first_paused"], partition["ring_end"] = start, start, end
        self._rings = rings

    def _merge_arrivals(self, times: np.ndarray, requests: np.ndarray) -> None:
        """Reuses the slots of past arrivals if it can, so that only the requests before the new ones are sorted."""
        arrived = int(self._control["arrived"])
        start = arrived - len(times)
        end = len(self._arrival_times)
        if start >= 0:
            end = arrived + int(self._arrival_times[arrived:].searchsorted(times.max(initial=0), "right"))
        times = np.concatenate([self._arrival_times[arrived:end], times])
        order = np.concatenate([self._arrival_order[arrived:end], requests])
        by_time = np.argsort(times, kind="stable")
        if start >= 0:
            self._arrival_times[start:end], self._arrival_order[start:end] = times[by_time], order[by_time]
        else:
            self._arrival_times, self._arrival_order = times[by_time], order[by_time]
        self._control["arrived"] = max(start, 0)

    def run(self, kernels_of: Callable[[int, int], np.ndarray]) -> None:
        """Serves every request. `kernels_of(batch queue, batch size)` is asked once for each pair that occurs."""
        self._control["stop_at_finish"] = False
        while self._advance() == state.NEEDS_KERNELS:
            batch_queue, size = int(self._control["asked_queue"]), int(self._control["asked_size"])
            self._first_kernels[batch_queue, size] = self.add_kernels(kernels_of(batch_queue, size))

    def finish_one_batch(self, launch: Callable[[list[int]], Launch]) -> list[int]:
        """Runs until a batch finishes or fails, and gives its requests. `launch` is asked as each batch starts."""
        control = self._control
        control["stop_at_finish"] = True
        while (stop := self._advance()) == state.NEEDS_KERNELS:
            offered = self._members(self._batch_queues[control["asked_queue"]]["head"], control["asked_size"])
            control["answer_size"], control["answer_kernel"] = launch(offered)
        if stop == state.DRAINED:
            return []
        batch = self._batches[control["finished_batch"]]
        return self._members(batch["first_request"], batch["size"])

    def _members(self, first: int, size: int) -> list[int]:
        members = [int(first)]
        while len(members) < size:
            members.append(int(self._requests[members[-1]]["next_in_queue"]))
        return members

    def _advance(self) -> int:
        return self._engine(
            self._controls,
            self._partitions,
            self._batch_queues,
            self._requests,
            self._arrival_order,
            self._batches,
            self._rings,
            self._kernels,
            self._first_kernels,
        )


def _with_room(array: np.ndarray, rows: int) -> np.ndarray:
    if rows <= len(array):
        return array
    grown = np.zeros((max(rows, 2 * len(array)), *array.shape[1:]), array.dtype)
    grown[: len(array)] = array
    return grown
