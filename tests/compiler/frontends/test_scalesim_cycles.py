"""A SCALE-Sim config and topology, simulated together, against the closed forms of SCALE-Sim's array."""

import pytest

from compiler.frontends.scalesim import read_topology
from compiler.pipeline import simulate
from tests.typed_files import write

pytestmark = pytest.mark.filterwarnings("ignore::simulator.errors.ModelingWarning")

CONFIG = """\
[architecture_presets]
ArrayHeight: 8
ArrayWidth: 16
IfmapSramSzkB: {kib}
FilterSramSzkB: {kib}
OfmapSramSzkB: {kib}
Dataflow: {dataflow}
[run_presets]
InterfaceBandwidth: CALC
"""


def cycles(folder, row, dataflow, kib):
    config = write(folder, "chip.cfg", CONFIG.format(dataflow=dataflow, kib=kib))
    return simulate(read_topology(write(folder, "net.csv", row)), config).cycles


@pytest.mark.parametrize("row", ["product,100,40,36", "convolution,12,12,3,3,4,40,1", "row,100,36,1,36,1,40,1"])
@pytest.mark.parametrize(
    ("dataflow", "expected"),  # m = 100, n = 40 and k = 36, on 8 rows and 16 columns.
    [("ws", 5 * 3 * (16 + 16 + 100 - 2)), ("os", 13 * 3 * (8 + 16 + 36 - 2)), ("is", 5 * 7 * (16 + 16 + 40 - 2))],
)
def test_cycles_are_the_closed_form_where_the_layer_fits(tmp_path, row, dataflow, expected):
    assert cycles(tmp_path, row, dataflow, 1024) == pytest.approx(expected, abs=1)


def test_a_product_written_as_a_convolution_costs_the_same_in_little_sram(tmp_path):
    as_product = cycles(tmp_path, "a,512,256,2000", "ws", 16)
    assert cycles(tmp_path, "a,512,2000,1,2000,1,256,1", "ws", 16) == pytest.approx(as_product, rel=0.05)
