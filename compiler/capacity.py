"""Whether a model fits a chip's memory. All but the sentence work on a `Hardware` whose numbers are arrays.

Cascades make the footprint depend on the residency plan. Where none is named, it is the one with the least.
"""

import math
from typing import Any

from compiler.preparation import PreparedSummary
from simulator.data_types import WEIGHTS
from simulator.hardware import Hardware

GIB = 1 << 30


def footprint_on(summary: PreparedSummary, hardware: Hardware, plan: int | None = None) -> dict[str, Any]:
    """Bytes by use, with the weights as the memory holds them."""
    footprints = summary.footprints if plan is None else [summary.footprints[plan]]
    by_use = min(footprints, key=lambda sizes: sum(sizes.values()))
    return by_use | {WEIGHTS: -(-by_use[WEIGHTS] // hardware.weight_compression)}


def stored_bytes(summary: PreparedSummary, hardware: Hardware, plan: int | None = None) -> Any:
    """What `dram_gib` must hold. Flash holds only the weights."""
    by_use = footprint_on(summary, hardware, plan)
    return by_use[WEIGHTS] if hardware.dram_type == "flash" else sum(by_use.values())


def fits_memory(summary: PreparedSummary, hardware: Hardware, plan: int | None = None) -> Any:
    return hardware.dram_gib is None or stored_bytes(summary, hardware, plan) <= hardware.dram_gib * GIB


def resident_kib(summary: PreparedSummary) -> int:
    """What each core's SRAM must hold beside its tiles. It is 0 unless the memory is flash."""
    return math.ceil(summary.schedule_input.peak_stack_bytes().min() / 1024)


def why_memory_is_short(summary: PreparedSummary, hardware: Hardware, plan: int | None = None) -> str:
    needed_bytes, capacity_bytes = stored_bytes(summary, hardware, plan), (hardware.dram_gib or 0) * GIB
    needed, capacity = sizes_apart(needed_bytes, capacity_bytes)
    if hardware.dram_type == "flash":
        cause = f"the weights need {needed} and the flash holds {capacity}"
    else:
        cause = f"the model needs {needed} of memory and the chip has {capacity}"
    return f"{cause}, so it does not fit; raise dram_gib or dram_channels, or use narrower formats"


def sizes_apart(first_bytes: float, second_bytes: float) -> tuple[str, str]:
    """In words, with as many digits as tell them apart."""
    digits = next((n for n in range(3, 15) if _size(first_bytes, n) != _size(second_bytes, n)), 15)
    return _size(first_bytes, digits), _size(second_bytes, digits)


def _size(size_bytes: float, digits: int) -> str:
    power = min(max(int(size_bytes).bit_length() - 1, 0) // 10, 3)
    amount = size_bytes / 1024**power
    return f"{round(amount, max(0, digits - len(str(int(amount))))):,.15g} {('bytes', 'KiB', 'MiB', 'GiB')[power]}"
