"""First-order energy: counts of operations and bytes times the technology's prices, and static power times time."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simulator.cost.area import area_mm2
from simulator.cost.elementwise import is_plain
from simulator.cost.links import may_have_links, port_gb_s
from simulator.cost.technology import Technology, technology_of
from simulator.hardware import Hardware


def energy_by_unit_j(
    technology: Technology, clock_mhz: Any, die_mm2: Any, activity: np.ndarray | Mapping[str, Any], links_w: Any = None
) -> dict[str, np.ndarray]:
    """`activity` has LAYER's counts, for the layers of one design or for the totals of many designs."""
    counts_and_prices_pj = {
        "array": (activity["array_macs"], technology.mac_pj),
        "vector": (activity["vector_ops"], technology.vector_op_pj),
        "sram": (activity["sram_traffic_bytes"], technology.sram_pj_per_byte),
        "dram": (activity["dram_bytes"], technology.dram_pj_per_byte),
        "clock": (activity["cycles"], technology.clock_pj_per_mm2 * die_mm2),
        "static": (activity["cycles"], technology.static_w_per_mm2 * die_mm2 * 1e6 / clock_mhz),
    }
    if not is_plain(technology.noc_pj_per_byte) or technology.noc_pj_per_byte:
        counts_and_prices_pj["noc"] = (activity["noc_bytes"], technology.noc_pj_per_byte)
    if links_w is not None:
        counts_and_prices_pj["link"] = (activity["cycles"], links_w * 1e6 / clock_mhz)
    energies_j = {unit: count * (price_pj * 1e-12) for unit, (count, price_pj) in counts_and_prices_pj.items()}
    sums_j = activity["sum_traffic_bytes"] * (technology.sum_pj_per_byte * 1e-12)
    return energies_j | {"sram": energies_j["sram"] + sums_j}


def busy_power_w(hardware: Hardware, counts_per_s: Mapping[str, float]) -> float:
    """Of chips that do LAYER's counts at these rates."""
    technology, activity = technology_of(hardware), {**counts_per_s, "cycles": hardware.clock_mhz * 1e6}
    chips_mm2, links_w = area_mm2(hardware, technology), link_power_w(hardware, technology)
    return float(sum(energy_by_unit_j(technology, hardware.clock_mhz, chips_mm2, activity, links_w).values()))


def link_power_w(hardware: Hardware, technology: Technology) -> Any:
    """Of all the links between chips, which draw it whether they are used or not. None for a single chip."""
    if not may_have_links(hardware):
        return None
    return hardware.chips * port_gb_s(hardware) * technology.link_pj_per_byte * 1e-3


def idle_power_w(hardware: Hardware) -> float:
    """Between requests the clock is gated and the voltage stays, so the static power remains, and the links'."""
    technology = technology_of(hardware)
    links_w = link_power_w(hardware, technology) if may_have_links(hardware) else 0.0
    return technology.static_w_per_mm2 * area_mm2(hardware, technology) + links_w
