"""What a hardware file of any format says."""

from typing import NamedTuple

from simulator.keys import MainKeys, Value


class Design(NamedTuple):
    keys: dict[str, Value]  # Checked. Those that it leaves out keep their defaults.
    partition: tuple[int, ...] | None = None  # The request queue that each core serves.
    remarks: tuple[str, ...] = ()  # What the file gives and the simulator does not model.


def cores_of(keys: dict[str, Value]) -> int:
    return int(keys.get("cores") or MainKeys.cores)
