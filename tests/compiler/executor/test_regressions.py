"""Programs that the compiler once got wrong."""

import pytest
import torch

from compiler.executor import verify
from compiler.frontends.pytorch import record
from simulator.hardware import Hardware


@pytest.mark.parametrize("first", [torch.add, lambda x, y: x @ x + y], ids=["stream", "epilogue"])
def test_an_input_that_fused_ops_would_read_in_two_orders(first):
    torch.manual_seed(0)
    recording = record(lambda x, y: first(x, y).T * y, torch.randn(40, 40), torch.randn(40, 40))
    verification = verify(recording, Hardware(sram_kib=2))
    assert verification.matches, verification
