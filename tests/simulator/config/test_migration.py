"""A file of format 1 means the machine that it meant."""

from pathlib import Path

import pytest
import yaml

from compiler.pipeline import simulate
from compiler.workload import Workload
from simulator.config import keys_from_format_1, keys_to_yaml
from simulator.cost.area import area_mm2
from simulator.cost.limits import is_buildable
from simulator.cost.technology import technology_of
from simulator.errors import ModelingWarning
from simulator.hardware import Hardware
from tests.typed_files import write

STORED = Path(__file__).parents[2] / "stored/0.1.0/best.yaml"
CYCLES_IN_RELEASE = {"edge": 4739745, "gemmini": 17038824, "tpuv3": 878035, "tpuv6e": 316613}  # As 0.1.0 gives them.
SEARCH_TOLERANCE = 1e-3  # The mapper takes any mapping that is this near to its bound.


def stored_workload():
    return Workload.load(min((STORED.parent / "workloads").iterdir()))


def load(tmp_path, text):
    return Hardware.load(write(tmp_path, "old.yaml", f"format: 1\n{text}"))


def test_a_stored_file_keeps_every_key_and_is_the_same_once_written_again(tmp_path):
    keys, hardware = yaml.safe_load(STORED.read_text()), Hardware.load(STORED)
    assert keys.pop("format") == 1
    assert {name: getattr(hardware, name) for name in keys} == keys
    assert Hardware(**keys_from_format_1(keys)) == hardware
    assert Hardware.load(write(tmp_path, "new.yaml", keys_to_yaml(hardware.to_dict()))) == hardware


@pytest.mark.parametrize(("preset", "kind"), [("edge", "ddr"), ("gemmini", "ddr"), ("tpuv3", "hbm"), ("tpuv6e", "hbm")])
def test_a_preset_is_as_it_was(tmp_path, preset, kind):
    old = load(tmp_path, f"base: {preset}")
    assert (old.dram_type, old.dram_gib, old.process_nm) == (kind, None, 7)
    assert simulate(stored_workload(), old).cycles == pytest.approx(CYCLES_IN_RELEASE[preset], rel=SEARCH_TOLERANCE)


def test_a_scalesim_base_is_one_scratchpad(tmp_path):
    sizes = "".join(f"{name}SramSzkB: 8\n" for name in ("Ifmap", "Filter", "Ofmap"))
    write(tmp_path, "a.cfg", f"[a]\nArrayHeight: 8\nArrayWidth: 8\nDataflow: os\n{sizes}InterfaceBandwidth: CALC")
    with pytest.warns(ModelingWarning):
        old = load(tmp_path, "base: a.cfg")
    assert (old.sram_kib, old.input_buffer_kib, old.weight_buffer_kib, old.accumulator_kib) == (24, 0, 0, 0)


def test_no_clock_or_size_is_past_a_limit_and_the_clock_changes_no_price(tmp_path):
    old = load(tmp_path, "clock_mhz: 9000\narray_size: 8192")
    assert is_buildable(old)
    assert (old.dram_type, old.dram_gib, technology_of(old).mac_pj) == ("ddr", None, pytest.approx(0.1))


def test_a_base_without_a_format_has_that_of_the_file_that_names_it(tmp_path):
    base = write(tmp_path, "base.yaml", "base: tpuv3\ncores: 2")
    write(tmp_path, "new.yaml", "format: 2\nbase: tpuv3")
    assert Hardware.load(base).dram_gib == load(tmp_path, "base: new.yaml").dram_gib == 16
    assert load(tmp_path, "base: base.yaml").dram_gib is None


def test_keys_and_presets_that_came_later_are_honoured(tmp_path):
    assert load(tmp_path, "process_nm: 12\ndram_gib: 2").process_nm == 12
    assert load(tmp_path, "base: mcu") == Hardware.load("mcu")


def test_an_area_that_was_wholly_the_users_stays(tmp_path):
    old = load(tmp_path, "mac_um2: 1000\nvector_lane_um2: 5000\nsram_mm2_per_mib: 3")
    assert area_mm2(old) == pytest.approx(1.024 + 0.32 + 3 + 16 * 0.124)
