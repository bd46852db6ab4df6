"""Which cores serve which request queue."""

import os
import warnings
from collections import Counter
from typing import NamedTuple

from simulator.errors import ModelingWarning
from simulator.hardware import Hardware


class Partitions(NamedTuple):
    cores: tuple[int, ...]  # Of each partition.
    of_queue: dict[int, int]  # A queue that no core serves is absent.


def partitions_of(config: str | os.PathLike[str] | Hardware, hardware: Hardware, queues: int) -> Partitions:
    """As a PyTorchSim file's `partition` says; or else the cores are dealt out evenly."""
    from simulator.config import core_partition

    queue_of_core = None if isinstance(config, Hardware) else core_partition(config)
    if queue_of_core is None and queues > hardware.cores:
        _warn(f"{queues} request queues share {hardware.cores} core(s), so queues on one core take turns")
        return Partitions((1,) * hardware.cores, {queue: queue % hardware.cores for queue in range(queues)})
    if queue_of_core is None:
        queue_of_core = tuple(core % queues for core in range(hardware.cores))
    cores_of_queue = Counter(queue for queue in queue_of_core if queue < queues)
    if idle := hardware.cores - cores_of_queue.total():
        _warn(f"{idle} core(s) stay idle: the file's partition gives them to queues past num_request_queue={queues}")
    return Partitions(tuple(cores_of_queue.values()), {queue: index for index, queue in enumerate(cores_of_queue)})


def _warn(message: str) -> None:
    warnings.warn(message, ModelingWarning, stacklevel=4)
