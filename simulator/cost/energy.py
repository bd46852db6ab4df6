"""First-order energy: counts of operations and bytes times the technology's figures, and static power times time."""

import numpy as np

from simulator.cost.technology import technology_of
from simulator.hardware import Hardware

UNITS = ("array", "vector", "sram", "dram", "static")
_COUNTED_BY = ("array_macs", "vector_ops", "sram_traffic_bytes", "dram_bytes", "cycles")


def energy_by_unit_j(hardware: Hardware, area_mm2: float, layer_rows: np.ndarray) -> np.ndarray:
    """A row for each of UNITS and a column for each layer."""
    technology = technology_of(hardware)
    static_pj_a_cycle = technology.static_w_per_mm2 * area_mm2 * 1e6 / hardware.clock_mhz
    prices_pj = (
        technology.mac_pj,
        technology.vector_op_pj,
        technology.sram_pj_per_byte,
        technology.dram_pj_per_byte,
        static_pj_a_cycle,
    )
    return np.array([layer_rows[count] * (pj * 1e-12) for count, pj in zip(_COUNTED_BY, prices_pj, strict=True)])
