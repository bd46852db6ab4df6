import pytest

from dse.experiment_file.space import read_space, shipped_spaces
from simulator.errors import InputError
from simulator.support.parsing.yaml_file import read_yaml
from tests.typed_files import write


@pytest.fixture
def read(tmp_path):
    return lambda text: read_space(read_yaml(write(tmp_path, "space.yaml", f"# A space.\n{text}\n")))


@pytest.mark.parametrize(
    ("axis", "values"),
    [
        ("array_size: [32, 8, 16, 8]", (8, 16, 32)),
        ("array_size: 8; 16; 32", (8, 16, 32)),
        ("array_size: [8; 16; 32]", (8, 16, 32)),
        ("array_size: 8, 16, 32", (8, 16, 32)),
        ("array_size: [8 16 32]", (8, 16, 32)),
        ("array_size: [8,16, 32]", (8, 16, 32)),
        ("array_size: 16", (16,)),
        ("sram_kib: [256, 512, 1 MiB]", (256, 512, 1024)),
        ("sram_kib: [1, 2, 4 KiB]", (1, 2, 4)),
        ("start_ns: [0, 2 us]", (0.0, 2000.0)),
        ("cores: {low: 1, high: 3}", (1, 2, 3)),
        ("cores: {low: 2, high: 2, step: 5}", (2,)),
        ("cores: {low: 1, high: 6, factor: 1.5}", (1, 2, 3, 5)),
        ("sram_kib: [512 KiB, 1 MiB, 1_536, 2e3]", (512, 1024, 1536, 2000)),
        ("sram_kib: {LOW: 1 MiB, High: 2 MiB, step: 512 KiB}", (1024, 1536, 2048)),
        ("sram_kib: {low: 1, high: 1000, factor: 10}", (1, 10, 100, 1000)),
        ("dram_gb_s: {low: 0.1, high: 0.3, step: 0.1}", (0.1, 0.2, 0.3)),
        ("dram_gb_s: {low: 0.1, high: 1, factor: 3}", (0.1, 0.3, 0.9)),
        ("dataflow: [WS, os]", ("ws", "os")),
        ("double_buffer: [on, off]", (True, False)),
    ],
)
def test_axes(read, axis, values):
    (found,) = read(axis).values()
    assert found == values
    assert list(map(type, found)) == list(map(type, values))


@pytest.mark.parametrize(
    ("axis", "message"),
    [
        ("aray_size: [8]", "did you mean 'array_size'"),
        ("cores: []", "cores: is empty"),
        ("cores: [0, 1]", "cores: must be a whole number from 1"),
        ("cores: {low: 4, high: 2}", "cores: the range is empty"),
        ("cores: {low: 1}", "'high' is missing"),
        ("cores: {low: 1, hihg: 2}", "did you mean 'high'"),
        ("cores: {low: 1, high: 4, step: 0}", "cores.step: must be more than 0"),
        ("cores: {low: 1, high: 4, step: 0.5}", "cores.step: .* not a whole number"),
        ("cores: {low: 1, high: 4, factor: 1}", "cores.factor: must be more than 1"),
        ("cores: {low: 1, high: 4, step: 1, factor: 2}", "not both"),
        ("cores: {low: 1, high: 4, factor: 1.0000001}", "past the limit"),
        ("launch_ns: {low: 0, high: 4, factor: 2}", "cannot start at 0"),
        ("dram_gb_s: {low: 1, high: 4}", "needs a step or a factor"),
        ("dram_gb_s: {low: 1, high: 1e9, step: 1e-9}", "past the limit"),
        ("dataflow: {low: ws, high: os}", "has no range"),
        ("sram_kib: [512, 1,024]", "a comma split"),
        ("sram_kib: [512, 1,536]", "a comma could be inside a number"),
        ("sram_kib: [1, 2, 4 MiB]", "'2' could be in KiB or in MiB"),
        ("clock_mhz: {low: 0.5, high: 2GHz, factor: 2}", "'0.5' could be in MHz or in GHz"),
        ("sram_kib: [128 256]", "one number or several"),
        ("dram_gb_s: 8,16", "one number or several"),
        ("dram_gb_s: [12,8, 25,6]", "a comma could be inside a number"),
        ("dram_gb_s: [12,8; 25,6]", "both commas and semicolons"),
        ("array_rows: [8]\narray_size: [8]", "array_size sets array_rows too"),
    ],
)
def test_refusals_name_the_line_and_cause(read, axis, message):
    with pytest.raises(InputError, match=f"space.yaml, line 2: .*{message}"):
        read(axis)


@pytest.mark.parametrize("path", shipped_spaces(), ids=lambda path: path.stem)
def test_shipped_spaces_offer_a_choice(path):
    assert any(len(values) > 1 for values in read_space(read_yaml(path)).values())
