"""Search spaces in which every design that could be feasible has been simulated, so that their optima are known."""

import dataclasses
import hashlib
import pickle
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from dse.axes import Point
from dse.experiment import Experiment, ModelEntry
from dse.study.evaluation import Outcome, Suite
from dse.study.load_suite import load_suite
from dse.study.provenance import code_digest
from simulator.hardware import Hardware
from simulator.keys import Value
from simulator.support.atomic_write import write_atomically
from simulator.support.cache_folder import cache_folder

RETIMED_DESIGNS = 200


def _experiment(
    name: str, models: Sequence[str], hardware: str, area_mm2: float, space: Mapping[str, tuple[Value, ...]]
) -> Experiment:
    entries = tuple(ModelEntry(model, model) for model in models)
    return Experiment(name, entries, Hardware.load(hardware), space, limits={"area_mm2": area_mm2})


EXPERIMENTS = (
    _experiment(
        "edge",
        ("resnet18", "mobilenet_v2"),
        "edge",
        6.0,
        {
            "array_size": (8, 16, 24, 32, 48, 64, 96, 128, 192),
            "vector_lanes": (16, 32, 64, 128, 256, 512),
            "sram_kib": (64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096),
            "dram_gb_s": tuple(2.0 * step for step in range(1, 17)),
        },
    ),
    _experiment(
        "array shape",
        ("mobilenet_v3_small",),
        "edge",
        2.5,
        {
            "array_rows": (8, 16, 32, 64, 128),
            "array_cols": (8, 16, 32, 64, 128),
            "arrays_per_core": (1, 2),
            "dataflow": ("ws", "os", "is"),
            "vector_lanes": (16, 32, 64, 128),
            "sram_kib": (64, 128, 256, 512, 1024),
            "dram_gb_s": (4.0, 8.0, 12.0, 16.0),
        },
    ),
    _experiment(
        "datacenter",
        ("bert_base",),
        "tpuv6e",
        120.0,
        {
            "array_size": (32, 64, 128, 256),
            "arrays_per_core": (1, 2, 4),
            "cores": (1, 2, 4, 8),
            "vector_lanes": (128, 256, 512, 1024, 2048),
            "sram_kib": (512, 1024, 2048, 4096, 8192, 16384),
            "dram_gb_s": tuple(300.0 * step for step in range(1, 9)),
        },
    ),
)

# Here the roofline is far off, or there are too many designs to rank them all.
CORES = _experiment(
    "cores",
    ("resnet18",),
    "edge",
    4.0,
    {
        "cores": (1, 2, 3, 4, 6, 8),
        "array_rows": (8, 16, 32, 64),
        "array_cols": (8, 16, 32, 64),
        "dataflow": ("ws", "os", "is"),
        "vector_lanes": (16, 64, 256),
        "sram_kib": (16, 32, 64, 128, 256, 512),
        "dram_gb_s": (4.0, 8.0, 16.0),
    },
)
SMALL_SRAM = _experiment(
    "small SRAM",
    ("squeezenet1_1",),
    "edge",
    3.0,
    {
        "array_rows": (8, 16, 24, 32, 48, 64, 96),
        "array_cols": (8, 16, 24, 32, 48, 64, 96),
        "dataflow": ("ws", "os", "is"),
        "double_buffer": (False, True),
        "vector_lanes": (32, 128),
        "sram_kib": (8, 12, 16, 24, 32, 48),
        "dram_gb_s": (2.0, 4.0, 8.0),
    },
)
FINE_STEPS = _experiment(
    "fine steps",
    ("resnet18",),
    "edge",
    2.2,
    {
        "array_rows": tuple(range(20, 81, 2)),
        "array_cols": tuple(range(20, 81, 2)),
        "vector_lanes": (32, 64),
        "sram_kib": tuple(range(32, 353, 32)),
        "dram_gb_s": (6.0, 10.0),
    },
)


@dataclasses.dataclass
class EnumeratedSpace:
    suite: Suite
    outcomes: dict[Point, Outcome]
    seconds: dict[Point, float]  # What each design takes to compile and simulate.
    charged_s: float = 0.0
    spent_s: float = 0.0  # On designs that do not fit, which are simulated only when a sampler proposes them.

    def evaluate(self, points: Iterable[Point]) -> Iterator[Outcome]:
        """Looks the outcomes up, and adds to `charged_s` what simulating them would take."""
        for point in points:
            if point not in self.outcomes:
                self.outcomes[point], self.seconds[point] = _simulate(self.suite, point)
                self.spent_s += self.seconds[point]
            self.charged_s += self.seconds[point]
            yield self.outcomes[point]

    def retime(self) -> None:
        """The times may be from a busier hour, so they are scaled to what a sample takes now, once it is warm."""
        points = list(self.seconds)
        sample = [points[at] for at in np.random.default_rng(0).permutation(len(points))[:RETIMED_DESIGNS]]
        now_s = min(sum(_simulate(self.suite, point)[1] for point in sample) for _ in range(2))
        factor = now_s / sum(self.seconds[point] for point in sample)
        self.seconds = {point: seconds * factor for point, seconds in self.seconds.items()}


def enumerate_space(experiment: Experiment) -> EnumeratedSpace:
    """The figures are kept on disk for as long as the code, the workloads and the experiment stay the same."""
    suite = load_suite(experiment, None, lambda name: None)
    suite.warm_up()
    identity = code_digest(), suite.experiment.resolved["workloads"], experiment
    path = cache_folder() / "enumerations" / f"{hashlib.sha256(repr(identity).encode()).hexdigest()[:16]}.pickle"
    if not path.exists():
        designs = experiment.designs
        rows = designs.everything()
        points = list(map(designs.point, rows[designs.fits(rows)].tolist()))
        print(f"simulating the {len(points):,} designs of {experiment.name} that fit", file=sys.stderr)
        path.parent.mkdir(parents=True, exist_ok=True)
        content = pickle.dumps({point: _simulate(suite, point) for point in points})
        write_atomically(path, lambda draft: draft.write_bytes(content))
    table = pickle.loads(path.read_bytes())
    outcomes, seconds = ({point: each[column] for point, each in table.items()} for column in range(2))
    return EnumeratedSpace(suite, outcomes, seconds)


def _simulate(suite: Suite, point: Point) -> tuple[Outcome, float]:
    start = time.process_time()
    [outcome] = suite.evaluate_points([point])
    seconds = time.process_time() - start
    return dataclasses.replace(outcome, pairs={name: outcome.pairs[name] for name in suite.rates}), seconds
