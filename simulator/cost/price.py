"""What the chips, their memory and their links cost to make. Masks, design, packaging and test are left out."""

import math

from simulator.cost.area import area_mm2
from simulator.cost.elementwise import at_least, at_most
from simulator.cost.links import may_have_links, port_gb_s
from simulator.cost.technology import Technology, technology_of
from simulator.devices.memories import MEMORIES
from simulator.devices.processes import process_of
from simulator.hardware import Hardware

WAFER_MM = 300.0
DEFECT_CLUSTERING = 3  # Of the negative binomial model of yield. An estimate; the usual values are from 2 to 5.


def cost_by_part_usd(hardware: Hardware, total_mm2: float, technology: Technology | None = None) -> dict[str, float]:
    technology, die_mm2 = technology or technology_of(hardware), total_mm2 / hardware.chips
    defects = die_mm2 / 100 * process_of(hardware.process_nm).defects_per_cm2
    dies_per_good_die = (1 + defects / DEFECT_CLUSTERING) ** DEFECT_CLUSTERING
    chip_usd = {
        "die": technology.wafer_usd * _share_of_wafer(die_mm2) * dies_per_good_die,
        "memory": technology.dram_usd_per_gib * bought_gib(hardware),
    }
    if not may_have_links(hardware):
        return chip_usd
    chip_usd["links"] = technology.link_usd_per_gb_s * port_gb_s(hardware)
    return {part: usd * hardware.chips for part, usd in chip_usd.items()}


def cost_usd(hardware: Hardware) -> float:
    technology = technology_of(hardware)
    return sum(cost_by_part_usd(hardware, area_mm2(hardware, technology), technology).values())


def _share_of_wafer(die_mm2: float) -> float:
    """With its part of the rim, where no whole die fits. The usual formula turns negative for very large dies."""
    return die_mm2 / (math.pi * WAFER_MM**2 / 4) * math.e ** (8**0.5 * at_most(die_mm2**0.5 / WAFER_MM, 1.0))


def bought_gib(hardware: Hardware) -> float:
    """Bandwidth comes with capacity: the usual dies where none is given, and never less than the smallest."""
    memory = MEMORIES[hardware.dram_type]
    channels = hardware.dram_gb_s / memory.gb_s
    if hardware.dram_gib is None:
        return channels * memory.gib
    return at_least(hardware.dram_gib, channels * memory.least_gib)
