import pickle

import pytest

from simulator.cost.area import area_by_unit_mm2
from simulator.errors import InputError
from simulator.hardware import Hardware


def test_the_defaults_are_the_edge_preset():
    assert Hardware() == Hardware.load("edge")


def test_replace_gives_an_equal_hashable_copy():
    changed = Hardware().replace(array_size=64, dram_gb_s=8)
    assert changed == Hardware(array_rows=64, array_cols=64, dram_gb_s=8.0) == pickle.loads(pickle.dumps(changed))
    assert len({changed, Hardware(array_rows=64, array_cols=64, dram_gb_s=8), Hardware()}) == 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"sram_kb": 64}, "did you mean 'sram_kib'"),
        ({"sram_kib": 0}, "sram_kib must be a whole number from 1"),
        ({"array_size": 2.5}, "array_size must be a whole number"),
        ({"dram_gb_s": float("nan")}, "dram_gb_s must be a number"),
        ({"cores": True}, "cores must be a whole number"),
        ({"dtype": "float61"}, "did you mean 'float16'"),
        ({"double_buffer": 1}, "true or false"),
        ({"array_size": 8, "array_rows": 16}, "array_size sets array_rows too"),
    ],
)
def test_wrong_keys_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        Hardware().replace(**changes)


def test_area_follows_the_published_figures():
    tpuv4i = Hardware().replace(array_size=128, arrays_per_core=4, dtype="bfloat16", sram_kib=128 * 1024)
    areas = area_by_unit_mm2(tpuv4i.replace(dram_gb_s=614, dram_type="hbm"))
    assert areas["array"] == pytest.approx(0.11 * 400, rel=0.01)
    assert areas["sram"] == pytest.approx(0.28 * 400)
    assert areas["dram"] == pytest.approx(614 * 0.040)


def test_a_key_overrides_a_technology_figure():
    assert area_by_unit_mm2(Hardware().replace(cores=2, sram_mm2_per_mib=3))["sram"] == 6
