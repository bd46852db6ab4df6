"""How a chip serves: its policy, its batching, and which cores each queue has."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

from simulator.errors import InputError, nearest_choice
from simulator.hardware import Hardware

POLICIES = ("fifo", "round_robin")
LARGEST_BATCH = 4096
MOST_QUEUES = 256
MOST_REQUESTS = 100_000_000


@dataclass(frozen=True)
class Rules:
    policy: str = "fifo"
    max_batch: int = 1
    max_wait_s: float = 0.0

    def __post_init__(self) -> None:
        if self.policy not in POLICIES:
            raise InputError(f"policy cannot be {self.policy!r}; {nearest_choice(self.policy, POLICIES)}")
        check_whole("max_batch", self.max_batch, 1, LARGEST_BATCH)
        check_time("max_wait_s", self.max_wait_s)

    @property
    def round_robin(self) -> bool:
        return self.policy == "round_robin"


def check_cores(cores_per_queue: Sequence[int] | None, hardware: Hardware) -> tuple[int, ...]:
    """The cores of each queue; by default one queue has them all."""
    if cores_per_queue is None:
        return (hardware.cores,)
    if not isinstance(cores_per_queue, Sequence) or not cores_per_queue:
        raise InputError(f"cores_per_queue must list each queue's cores, such as [1, 1], not {cores_per_queue!r}")
    cores = tuple(check_whole("the cores of a queue", count, 1, hardware.cores) for count in cores_per_queue)
    if sum(cores) > hardware.cores:
        raise InputError(f"cores_per_queue adds up to {sum(cores)}, but the hardware has cores={hardware.cores}")
    return cores


def check_whole(name: str, value: object, low: int, high: int) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or not low <= int(value) <= high:
        raise InputError(f"{name} must be a whole number from {low:,} to {high:,}, not {value!r}")
    return int(value)


def check_time(name: str, value: object) -> float:
    if type(value) is float and 0 <= value < math.inf:  # Asked for each request, and the test for any real is slow.
        return value
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise InputError(f"{name} must be a finite number that is not negative, not {value!r}")
    return float(value)


def check_rate(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)
