"""Every figure of every design of a box lies in the range that the box gives it."""

import dataclasses
import math
import random

import numpy as np
import pytest

from dse.experiment import Experiment, ModelEntry, Serving
from dse.expressions.tree import Name
from dse.figures import Figures
from dse.generation.loading import load_generating_model
from dse.metrics import METRICS
from dse.study.evaluation import State, Suite
from dse.study.languages import Language
from dse.study.search.proof.boxes import Boxes
from dse.study.search.proof.intervals import ends_of
from dse.study.search.proof.scores import Scorer
from simulator.keys import KEYS
from tests.compiler.test_bounds import one_layer, residual_blocks
from tests.compiler.test_roofline import convolutions, transformer
from tests.random_cases import random_hardware

NUMBERS = [name for name, key in KEYS.items() if key.type in (int, float) and not name.endswith("_parallel")]
SIZES = ("array_rows", "array_cols", "vector_lanes", "sram_kib", "dram_gb_s", "clock_mhz")
OWN_VALUES = {
    "cores": (1, 2, 3),
    "chips": (1, 2, 4),
    "process_nm": (7, 16),
    "voltage_v": (0.6, 0.9),
    "dram_gib": (0.0002, 0.01, 4.0),
    "reticle_mm2": (1.0, 900.0),
    "weight_compression": (1.0,),
    "resident_share": (0.0, 0.4, 0.9),
    "array_size": (8, 20, 64),
    "dram_channels": (1, 2, 3),
}


def values_of(name, hardware):
    key, value = KEYS[name], getattr(hardware, name)
    around = (value / 2, value, value * 1.7) if value else (0, 3, 40)
    return OWN_VALUES.get(name) or tuple(sorted({key.type(min(max(each, key.low), key.high)) for each in around}))


def random_space(rng, hardware, first):
    names = {first, *rng.sample(NUMBERS, 3), *rng.sample(SIZES, 2)}
    names -= {"array_rows", "array_cols"} if "array_size" in names else set()
    names -= {"dram_gb_s", "dram_gib"} if "dram_channels" in names else set()
    return {name: values_of(name, hardware) for name in sorted(names)}


def check_box(suite, rng, designs_tried=4):
    """Gives the number of designs that ran."""
    experiment, designs = suite.experiment, suite.experiment.designs
    space = Boxes(designs)
    box, ran = space.whole(), 0
    while not space.has_bounds(box)[0] or rng.random() < 0.3:
        box = space.halves(box)[[rng.choice((0, -1))]]
    ((_, design),) = space.groups(box)
    ranges, may_run = Scorer(suite, space, 1).figures(design, 1)
    owners = ["", *(model.name for model in experiment.models)]
    names = [Name(name, owner) for owner in owners for name in METRICS if not owner or METRICS[name].of_each_model]
    for _ in range(designs_tried):
        point = designs.point([rng.choice((low, high, rng.randint(low, high))) for low, high in box[0].T.tolist()])
        (outcome,) = suite.evaluate_points([point])
        assert outcome.state != State.FAILED, outcome.reason
        if outcome.state == State.INFEASIBLE:
            continue
        ran += 1
        assert np.all(may_run & ranges.may_be_met()), point
        own = {name: pair.figures for name, pair in outcome.pairs.items()}
        figures = Figures(experiment, suite.design_at(point), own, outcome.served and outcome.served.figures)
        for name in names:
            if not math.isnan(value := figures.named(name)):
                low, high = ends_of(ranges.named(name))
                assert low * (1 - 1e-12) <= value <= high * (1 + 1e-12), (name, point, experiment.hardware)
    return ran


def check_workloads(seed):
    rng = random.Random(seed)
    builds = rng.choice([convolutions, residual_blocks, transformer]), one_layer
    workloads = {name: [build(rng.choice)] for name, build in zip("ab", builds, strict=True)}
    ran = 0
    for first in NUMBERS[seed % 8 :: 8]:
        hardware = random_hardware(rng).replace(sram_kib=rng.choice((16, 64, 512)))
        rates = rng.choice([(None, None), (20.0, 50.0), (400.0, 1.0)])
        models = tuple(
            ModelEntry(name, name, weight=rng.choice((1, 3)), requests_per_s=rate)
            for name, rate in zip("ab", rates, strict=True)
        )
        serving = Serving(rng.choice(("fifo", "round_robin")), requests=300)
        experiment = Experiment("box", models, hardware, random_space(rng, hardware, first), serving=serving)
        ran += check_box(
            Suite(dataclasses.replace(experiment, combine=rng.choice(("mean", "geomean", "worst"))), workloads), rng
        )
    return ran


@pytest.mark.parametrize("seed", range(8))
def test_the_ranges_hold_whichever_keys_vary(seed):
    assert check_workloads(seed) > 10


def check_requests(model, seed):
    rng = random.Random(seed)
    hardware = random_hardware(rng).replace(chips=rng.choice((1, 1, 2, 4)), sram_kib=rng.choice((128, 1024, 65536)))
    if seed % 2:  # A slow bus shows any weight that is not paid for.
        way = "expert_parallel" if model.experts else "tensor_parallel"
        hardware = hardware.replace(dram_gb_s=1.0, **{way: hardware.chips})
    lengths = {"prompt_tokens": rng.choice((3, 70)), "output_tokens": rng.choice((1, 30))}
    served = {"concurrency": 4, "max_batched_tokens": 64} if seed % 6 == 5 else {}
    entry = ModelEntry("chat", "chat", batch=rng.choice((1, 3)), **lengths, **served)
    space = {name: values_of(name, hardware) for name in rng.sample(SIZES, 3)}
    experiment = Experiment("box", (entry,), hardware, space, serving=Serving(requests=20))
    return check_box(Suite(experiment, {}, {"chat": Language(model)}), rng, 2)


@pytest.mark.parametrize("name", ["gpt2", "mixtral_8x7b"])
def test_the_ranges_hold_for_requests_to_a_language_model(name):
    model = load_generating_model(name, layers=3)
    assert sum(check_requests(model, seed) for seed in range(6)) > 6
