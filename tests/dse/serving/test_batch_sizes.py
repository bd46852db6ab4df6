import pytest

from dse.experiment import ModelEntry
from dse.serving.batch_sizes import load_batches
from simulator.errors import InputError

FACTORIES = """
import torch

def linear():
    return torch.nn.Linear(8, 4).eval(), (torch.zeros(2, 8),)

def one_row():
    return lambda x: x.reshape(1, 8) @ torch.ones(8, 4), (torch.zeros(1, 8),)
"""


@pytest.fixture
def factories(tmp_path):
    (tmp_path / "models.py").write_text(FACTORIES)
    return tmp_path / "models.py"


@pytest.mark.parametrize(("spec", "rows"), [(None, 2), ("5x8", 5)])
def test_a_batch_multiplies_the_first_axis(factories, spec, rows):
    workloads = load_batches(ModelEntry("m", f"{factories}:linear", spec), 3)
    assert [workload.macs for workload in workloads] == [size * rows * 8 * 4 for size in (1, 2, 3)]


def test_a_model_that_cannot_be_batched_is_refused_by_name(factories):
    entry = ModelEntry("rigid", f"{factories}:one_row")
    assert len(load_batches(entry, 1)) == 1
    with pytest.raises(InputError, match="max_batch is 2, but rigid cannot be batched"):
        load_batches(entry, 2)
