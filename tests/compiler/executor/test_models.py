"""Whole models on three very different machines."""

from functools import cache

import pytest
import torch

from benchmarks.verify_models import MACHINES
from compiler.executor import verify
from compiler.frontends.pytorch import record
from dse.zoo import build_model


@cache
def recording_of(name, shape, **options):
    example = build_model(name, shape, **options)
    with torch.no_grad():
        return record(example.model, *example.args, **example.kwargs)


@pytest.fixture(scope="module", autouse=True)
def _free_the_recordings():
    yield
    recording_of.cache_clear()


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize(
    ("name", "shape", "options"),
    [("resnet18", "1x3x96x96", {}), ("mobilenet_v2", "1x3x96x96", {}), ("bert_base", "1x48", {"layers": 1})],
    ids=["resnet18", "mobilenet_v2", "bert_layer"],
)
def test_a_model_matches_pytorch(name, shape, options, machine):
    verification = verify(recording_of(name, shape, **options), MACHINES[machine])
    assert verification.matches, verification
    assert not verification.realigned_layers  # The numbers went from the input to the output on their own.
    assert len(verification.reference_layers) == 1  # The mean over the image, or the embedding's look-up.
    assert len(verification.tiled_layers) > 10
