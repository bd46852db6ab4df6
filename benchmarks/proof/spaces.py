"""Spaces with cores, dataflows and small SRAMs: some that can be enumerated, and some of 10^8 designs."""

from collections.abc import Mapping, Sequence
from typing import Any

from dse.experiment import Experiment, ModelEntry
from simulator.hardware import Hardware


def _experiment(
    name: str, models: Sequence[str], space: Mapping[str, Sequence[Any]], hardware: str = "edge", **question: Any
) -> Experiment:
    entries, axes = tuple(ModelEntry(model, model) for model in models), {key: tuple(space[key]) for key in space}
    return Experiment(name, entries, Hardware.load(hardware), axes, **question)


def _floats(values: range) -> list[float]:
    return list(map(float, values))


_SMALL = {
    "array_size": (8, 16, 24, 32, 48, 64, 96),
    "cores": (1, 2, 4),
    "dataflow": ("ws", "os", "is"),
    "vector_lanes": (16, 32, 64, 128, 256),
    "sram_kib": (16, 32, 64, 128, 256, 512, 1024, 2048),
    "dram_gb_s": (2.0, 4.0, 6.0, 8.0, 12.0, 16.0, 24.0, 32.0),
}
_CLOCKED = {**_SMALL, "dram_gb_s": (4.0, 8.0, 16.0), "clock_mhz": (400.0, 700.0, 1000.0)}
_TINY = {**_SMALL, "sram_kib": (8, 16, 24, 32, 48, 64, 96, 128)}
ENUMERATED = (
    _experiment("ResNet-18, 2 mm²", ["resnet18"], _SMALL, limits={"area_mm2": 2.0}),
    _experiment("ResNet-18, 8 mm²", ["resnet18"], _SMALL, limits={"area_mm2": 8.0}),
    _experiment("ResNet-18, front", ["resnet18"], _SMALL, minimize=("latency_s", "area_mm2")),
    _experiment("MobileNetV2, 3 mm²", ["mobilenet_v2"], _SMALL, limits={"area_mm2": 3.0}),
    _experiment("BERT, 5 mm²", ["bert_base"], _SMALL, limits={"area_mm2": 5.0}),
    _experiment(
        "BERT, least area for 10 ms", ["bert_base"], _SMALL, minimize=("area_mm2",), limits={"latency_s": 0.01}
    ),
    _experiment("ResNet-18, 1 W", ["resnet18"], _CLOCKED, limits={"area_mm2": 5.0, "power_w": 1.0}),
    _experiment("ResNet-18, least energy", ["resnet18"], _CLOCKED, minimize=("energy_j",), limits={"latency_s": 0.005}),
    _experiment("ResNet-18, tiny SRAM, 4 mm²", ["resnet18"], _TINY, limits={"area_mm2": 4.0}),
    _experiment("ResNet-18, tiny SRAM, no limit", ["resnet18"], _TINY),
    _experiment("ResNet-18, tiny SRAM, front", ["resnet18"], _TINY, minimize=("latency_s", "area_mm2")),
)

_FINE = {
    "array_rows": range(8, 129, 8),
    "array_cols": range(8, 129, 8),
    "cores": (1, 2, 4),
    "dataflow": ("ws", "os", "is"),
    "vector_lanes": range(16, 513, 16),
    "sram_kib": range(64, 4097, 64),
    "dram_gb_s": _floats(range(2, 50, 2)),
}
_VISION = ("resnet18", "mobilenet_v2", "resnet50")
HUGE = (
    _experiment("three CNNs, 8 mm²", _VISION, _FINE, limits={"area_mm2": 8.0}),
    _experiment("three CNNs, 3 mm²", _VISION, _FINE, limits={"area_mm2": 3.0}),
    _experiment(
        "CNNs and BERT, 15 mm²",
        ("resnet18", "mobilenet_v2", "bert_base"),
        _FINE,
        limits={"area_mm2": 15.0},
        combine="geomean",
    ),
)
