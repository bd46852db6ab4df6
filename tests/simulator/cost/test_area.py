import pytest

from simulator.cost.area import area_by_unit_mm2
from simulator.hardware import Hardware


def test_the_prices_give_back_the_shares_of_the_die_that_they_were_derived_from():
    tpuv4i = Hardware().replace(array_size=128, arrays_per_core=4, dtype="bfloat16", sram_kib=128 * 1024)
    areas = area_by_unit_mm2(tpuv4i.replace(dram_gb_s=614, dram_type="hbm"))
    assert areas["array"] == pytest.approx(0.11 * 400, rel=0.01)
    assert areas["sram"] == pytest.approx(0.28 * 400)
    assert areas["dram"] == pytest.approx(614 * 0.040)


def test_a_key_overrides_a_technology_figure():
    assert area_by_unit_mm2(Hardware().replace(cores=2, sram_mm2_per_mib=3))["sram"] == 6
