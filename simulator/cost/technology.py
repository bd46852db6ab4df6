"""First-order energy and area figures at 7 nm, with their sources. A hardware file may override each.

[1] Jouppi et al., "Ten Lessons From Three Generations Shaped Google's TPUv4i", ISCA 2021 (table 2 and the floor
    plan), as quoted in others' notes on the paper.
[2] Jouppi et al., "In-Datacenter Performance Analysis of a Tensor Processing Unit", ISCA 2017, likewise.
"""

import math
from typing import NamedTuple

import numpy as np

from simulator.data_types import DATA_TYPES
from simulator.hardware import Hardware

# [1]. Sums are kept at 32 bits, so a product is followed by an int32 or a float32 add.
MULTIPLY_PJ = {"int8": 0.07, "bfloat16": 0.21, "float16": 0.34, "float32": 1.31}
INT32_MULTIPLY_PJ = 1.48
INT32_ADD_PJ = 0.03
FLOAT32_ADD_PJ = 0.38

# [1], for 64 bits: 8.5 pJ from 32 KB and 14 pJ from 1 MB. Wires dominate, so other sizes follow the root of size.
SMALL_SRAM_KIB, SMALL_SRAM_PJ = 32, 8.5
LARGE_SRAM_KIB, LARGE_SRAM_PJ = 1024, 14.0
# An estimate: a larger scratchpad is made of banks of this size, each beside the unit that it feeds.
LARGEST_BANK_KIB = 4096

# [1], for 64 bits: 250 to 450 pJ for HBM2 and 1,300 pJ for DDR3/4.
DRAM_PJ_PER_BYTE = {"hbm": 350 / 8, "ddr": 1300 / 8}

# An estimate for what [1] leaves out (leakage, clocks): a fifth of TPUv4i's rated 175 W, over its 400 mm².
STATIC_W_PER_MM2 = 0.2 * 175 / 400

# [1]: 65,536 bfloat16 cells in 11% of the die. An int8 multiplier is a sixth of a float16 one [2], and its
# registers shrink less, so the cell is taken as a fifth. The others scale with the energy of their arithmetic.
BFLOAT16_CELL_UM2 = 670.0
INT8_CELL_UM2 = BFLOAT16_CELL_UM2 / 5

# [1]: 128 MiB in 28% of the die.
SRAM_MM2_PER_MIB = 0.875

# Rough estimates from published die figures, for the interface and its controller.
DRAM_MM2_PER_GB_S = {"hbm": 0.040, "ddr": 0.124}


class Technology(NamedTuple):
    """The figures for one design. The names are those of the hardware keys that override them."""

    mac_pj: float
    vector_op_pj: float
    sram_pj_per_byte: float
    dram_pj_per_byte: float
    static_w_per_mm2: float
    mac_um2: float
    vector_lane_um2: float
    sram_mm2_per_mib: float
    dram_mm2_per_gb_s: float


def technology_of(hardware: Hardware) -> Technology:
    integer = DATA_TYPES[hardware.dtype].is_integer
    lane_pj = INT32_MULTIPLY_PJ + INT32_ADD_PJ if integer else _mac_pj("float32")
    defaults = Technology(
        mac_pj=_mac_pj(hardware.dtype),
        vector_op_pj=lane_pj / 2,  # An average cycle is a multiply or an add, not both.
        sram_pj_per_byte=_sram_pj_per_byte(hardware.sram_kib),
        dram_pj_per_byte=DRAM_PJ_PER_BYTE[hardware.dram_type],
        static_w_per_mm2=STATIC_W_PER_MM2,
        mac_um2=INT8_CELL_UM2 if integer else _float_cell_um2(hardware.dtype),
        # No figure is published. A lane works on 32-bit sums, so it is taken as one float32 cell, and as much again
        # for its registers and function tables.
        vector_lane_um2=2 * _float_cell_um2("float32"),
        sram_mm2_per_mib=SRAM_MM2_PER_MIB,
        dram_mm2_per_gb_s=DRAM_MM2_PER_GB_S[hardware.dram_type],
    )
    overrides = {name: value for name in Technology._fields if (value := getattr(hardware, name)) is not None}
    return defaults._replace(**overrides) if overrides else defaults


def _mac_pj(dtype: str) -> float:
    return MULTIPLY_PJ[dtype] + (INT32_ADD_PJ if DATA_TYPES[dtype].is_integer else FLOAT32_ADD_PJ)


def _float_cell_um2(dtype: str) -> float:
    return BFLOAT16_CELL_UM2 * _mac_pj(dtype) / _mac_pj("bfloat16")


def _sram_pj_per_byte(sram_kib: int) -> float:
    slope = (LARGE_SRAM_PJ - SMALL_SRAM_PJ) / (math.sqrt(LARGE_SRAM_KIB) - math.sqrt(SMALL_SRAM_KIB))
    bank_kib = np.minimum(sram_kib, LARGEST_BANK_KIB)  # The sampler prices a whole array of sizes at once.
    return (SMALL_SRAM_PJ + slope * (np.sqrt(bank_kib) - math.sqrt(SMALL_SRAM_KIB))) / 8
