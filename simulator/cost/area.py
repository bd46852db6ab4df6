"""Silicon area, which is known without simulating."""

from simulator.cost.technology import Technology, technology_of
from simulator.hardware import Hardware


def area_by_unit_mm2(hardware: Hardware, technology: Technology | None = None) -> dict[str, float]:
    technology = technology or technology_of(hardware)
    return {
        "array": hardware.peak_macs_per_cycle * technology.mac_um2 / 1e6,
        "vector": hardware.cores * hardware.vector_lanes * technology.vector_lane_um2 / 1e6,
        "sram": hardware.cores * hardware.sram_kib / 1024 * technology.sram_mm2_per_mib,
        "dram": hardware.dram_gb_s * technology.dram_mm2_per_gb_s,
    }


def area_mm2(hardware: Hardware) -> float:
    return sum(area_by_unit_mm2(hardware).values())
