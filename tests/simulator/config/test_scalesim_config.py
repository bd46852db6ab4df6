import pytest
from hypothesis import given

from simulator.cost.area import area_mm2
from simulator.errors import InputError, ModelingWarning
from simulator.hardware import Hardware
from tests.typed_files import SAVED_AS, assert_clean, damaged, write

CONFIG = """\
[general]
run_name = mine
[architecture_presets]
ArrayHeight: 8
ArrayWidth: 24
IfmapSramSzkB: 100
FilterSramSzkB: 200
OfmapSramSzkB: 400
Bandwidth: 12
Dataflow: os
[sparsity]
SparsitySupport: true
[run_presets]
InterfaceBandwidth: USER
"""


def load(tmp_path, content, name="chip.cfg"):
    with pytest.warns(ModelingWarning, match="one scratchpad.*not modelled: (?i:SparsitySupport)$") as caught:
        hardware = Hardware.load(write(tmp_path, name, content))
    assert len(caught) == 1
    return hardware


@pytest.mark.parametrize(
    "content",
    [
        *(pytest.param(save(CONFIG), id=name) for name, save in SAVED_AS.items() if name != "fenced"),
        pytest.param(CONFIG.upper().replace(": ", "\t=\t"), id="upper case"),
        pytest.param("My chip\n" + CONFIG.replace("\nArrayW", " ; rows\n  ArrayW"), id="title, comment and indent"),
    ],
)
def test_keys_are_translated(tmp_path, content):
    hardware = load(tmp_path, content)
    assert (hardware.array_rows, hardware.array_cols, hardware.dataflow, hardware.sram_kib) == (8, 24, "os", 700)
    assert hardware.dram_gb_s * 1e9 / (hardware.clock_mhz * 1e6) == 12


def test_the_content_tells_the_format_where_the_suffix_does_not(tmp_path):
    assert load(tmp_path, CONFIG, "chip.txt") == load(tmp_path, CONFIG)


def test_calc_has_ample_bandwidth_and_a_sane_area(tmp_path):
    ideal = load(tmp_path, CONFIG.replace("USER", "CALC").replace("Bandwidth: 12\n", ""))
    assert ideal.dram_gb_s >= 1e9
    assert area_mm2(ideal) < area_mm2(load(tmp_path, CONFIG))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("ArrayWidth", "ArrayWidht", "line 5: ArrayWidht: .*did you mean 'ArrayWidth'"),
        ("ArrayWidth: 24", "arrayheight: 24", "line 5: arrayheight: duplicate key"),
        ("ArrayWidth: 24", "ArrayWidth 24", "line 5: .* neither"),
        ("Bandwidth: 12\n", "", "has no Bandwidth"),
        ("Bandwidth: 12", "Bandwidth: 10,20", "line 9: Bandwidth: .* without a comma"),
        ("Bandwidth: 12", "Bandwidth: 0", "line 9: Bandwidth: must be from"),
        ("USER", "USR", "line 14: .*did you mean 'user'"),
    ],
)
def test_refusals(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        Hardware.load(write(tmp_path, "chip.cfg", CONFIG.replace(old, new)))


@given(damaged(CONFIG))
def test_a_damaged_file_loads_or_is_refused_by_name(tmp_path_factory, data):
    assert_clean(Hardware.load, write(tmp_path_factory.getbasetemp(), "damaged.cfg", data))


def test_real_files(shared):
    with pytest.warns(ModelingWarning):
        designs = {path.stem: Hardware.load(path) for path in (shared / "scalesim/configs").glob("*.cfg")}
    eyeriss, google = designs["eyeriss"], designs["google"]
    assert (eyeriss.array_rows, eyeriss.array_cols, eyeriss.sram_kib) == (12, 14, 3 * 36)
    assert (google.array_size, google.dataflow, google.sram_kib, google.dram_gb_s) == (256, "os", 14 * 1024, 10)
