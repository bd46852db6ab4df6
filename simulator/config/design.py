"""What a hardware file of any format says."""

from typing import NamedTuple

from simulator.hardware import Hardware


class Design(NamedTuple):
    hardware: Hardware
    partition: tuple[int, ...] | None = None  # The request queue that each core serves.
    remarks: tuple[str, ...] = ()  # What the file gives and the simulator does not model.
