"""Questions that mix expressions, linked axes, model axes and request rates, each with a brute-force answer.

The brute force shares only `dse.simulate` with a study. Each `score` is the objective in plain Python, signed so that
less is better, or None for a design that is not feasible.
"""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import dse
from dse.experiment import Experiment
from dse.experiment_file import load_experiment
from dse.zoo import load_workload
from simulator.cost.energy import idle_power_w
from simulator.hardware import Hardware
from simulator.report import Report

Settings = dict[str, Any]


class Case(NamedTuple):
    name: str
    text: str
    score: Callable[[Hardware, Settings], float | None]  # Of the hardware, and of what the axes say of the models.

    def experiment(self) -> Experiment:
        with tempfile.TemporaryDirectory() as folder:
            (path := Path(folder, f"{self.name}.yaml")).write_text(self.text, encoding="utf-8")
            return load_experiment(path)


_workload = functools.cache(load_workload)


@functools.lru_cache(maxsize=1 << 15)
def _run(hardware: Hardware, model: str, shapes: str | None = None, **options: Any) -> Report:
    return dse.simulate(_workload(model, shapes, **options), hardware)


def _average_power_w(hardware: Hardware, streams: list[tuple[float, Report]]) -> float:
    busy = sum(rate * report.latency_s for rate, report in streams)
    return sum(rate * report.energy_j for rate, report in streams) + (1 - busy) * idle_power_w(hardware)


def _peak_power_w(report: Report) -> float:
    layers = (layer for layer in report.layer_rows if layer["cycles"])
    return max(layer["energy_j"] / layer["cycles"] for layer in layers) * report.hardware.clock_mhz * 1e6


MEMORIES = """
  memory:
    - {dram_type: lpddr4x, dram_channels: 1}
    - {dram_type: lpddr4x, dram_channels: 2}
    - {dram_type: lpddr5, dram_channels: 1}
    - {dram_type: lpddr5x, dram_channels: 4}"""

CAMERA = f"""
models:
  - {{model: resnet18, requests_per_s: 60 fps}}
  - {{model: squeezenet1_1, requests_per_s: 60 fps, weight_dtype: int4}}
hardware: camera
space:{MEMORIES}
  array_rows: [16, 32, 64, 128]
  array_cols: [8, 16, 32, 64]
  vector_lanes: [32, 128]
  sram_kib: [128, 256, 512, 1024, 2048]
  clock_mhz: [400, 800, 1200, 2400]
minimize: cost_usd * average_power_w
constraints: [array_rows * array_cols <= 2048, average_power_w <= 250 mW, p99_latency_s <= 8 ms]
serving: {{requests: 100}}
"""


def _camera(hardware: Hardware, settings: Settings) -> float | None:
    if hardware.array_rows * hardware.array_cols > 2048:
        return None
    first, second = _run(hardware, "resnet18"), _run(hardware.replace(weight_dtype="int4"), "squeezenet1_1")
    power_w = _average_power_w(hardware, [(60, first), (60, second)])
    is_feasible = first.fits and second.fits and power_w <= 0.25 and first.latency_s + second.latency_s <= 0.008
    return first.cost_usd * power_w if is_feasible else None


CHAT = f"""
models: [{{model: gpt2, name: chat, phase: decode, layers: 2, input: 1x1024}}]
hardware: {{base: edge, process_nm: 12}}
space:{MEMORIES}
  array_rows: [16, 32, 64, 128]
  array_cols: [16, 32, 64, 128]
  vector_lanes: [32, 128, 512]
  sram_kib: [128, 512, 2048]
  chat.batch: [1, 4, 16, 64]
  chat.weight_dtype: [int8, int4_g32]
metrics:
  tokens_per_usd: chat.fps / cost_usd
maximize: tokens_per_usd
constraints: [chat.latency_s <= 5 ms, peak_tops >= 2 TOPS, power_w < 1.5]
"""


def _chat(hardware: Hardware, settings: Settings) -> float | None:
    batch, stored = settings["chat.batch"], hardware.replace(weight_dtype=settings["chat.weight_dtype"])
    report = _run(stored, "gpt2", f"{batch}x1024", phase="decode", layers=2)
    is_feasible = report.fits and report.latency_s <= 0.005 and report.peak_tops >= 2 and report.power_w < 1.5
    return -batch / report.latency_s / report.cost_usd if is_feasible else None


FRUGAL = """
models: [{model: mobilenet_v3_small, name: net}]
hardware: edge
space:
  array_size: [8, 16, 32, 64]
  vector_lanes: [16, 64, 256]
  sram_kib: [128, 256, 512, 1024, 2048]
  clock_mhz: [300, 600, 1000, 1500]
  process_nm: [7, 12, 28]
  net.input: [1x3x160x160, 1x3x224x224]
  batch: [1, 4]
metrics:
  macs_per_j: net.macs / net.energy_j
maximize: macs_per_j
constraints:
  - net.fps >= 2500 fps
  - cost_usd <= 6 USD
  - process_nm >= 12 or sram_kib <= 256 KiB
"""


def _frugal(hardware: Hardware, settings: Settings) -> float | None:
    report = _run(hardware, "mobilenet_v3_small", f"{settings['batch']}{settings['net.input'][1:]}")
    is_allowed = report.cost_usd <= 6 and (hardware.process_nm >= 12 or hardware.sram_kib <= 256)
    is_feasible = is_allowed and report.fits and settings["batch"] / report.latency_s >= 2500
    return -report.macs / report.energy_j if is_feasible else None


PROFIT = f"""
models: [resnet18, squeezenet1_1]
hardware: edge
space:{MEMORIES}
  array_rows: [16, 32, 64, 128]
  array_cols: [16, 32, 64, 128]
  vector_lanes: [32, 128, 512]
  sram_kib: [128, 256, 512, 1024, 2048]
  dataflow: [ws, os]
maximize: min(resnet18.fps, squeezenet1_1.fps / 3) / 50 - cost_usd - 2 * peak_power_w
constraints: [resnet18.dram_bytes <= 16 MiB, 8 * vector_lanes <= peak_macs_per_cycle]
"""


def _profit(hardware: Hardware, settings: Settings) -> float | None:
    first, second = reports = _run(hardware, "resnet18"), _run(hardware, "squeezenet1_1")
    if first.dram_bytes > 16 * 2**20 or 8 * hardware.vector_lanes > hardware.array_rows * hardware.array_cols:
        return None
    peak_w = max(map(_peak_power_w, reports))
    return -(min(1 / first.latency_s, 1 / second.latency_s / 3) / 50 - first.cost_usd - 2 * peak_w)


FLASH = """
models:
  - {model: ds_cnn, requests_per_s: 10 Hz}
  - {model: vww_mobilenet, requests_per_s: 10 Hz}
hardware: mcu
space:
  array_rows: [4, 8, 16, 32]
  array_cols: [4, 8, 16, 32]
  vector_lanes: [2, 8, 32]
  sram_kib: [16, 32, 48, 64, 128, 256]
  clock_mhz: [25, 50, 100, 200, 400]
  vww_mobilenet.weight_dtype: [int8, int4]
minimize: average_power_w
constraints: [ds_cnn.latency_s + vww_mobilenet.latency_s <= 10 ms, area_mm2 <= 0.8 mm2]
serving: {requests: 100}
"""


def _flash(hardware: Hardware, settings: Settings) -> float | None:
    stored = hardware.replace(weight_dtype=settings["vww_mobilenet.weight_dtype"])
    first, second = _run(hardware, "ds_cnn"), _run(stored, "vww_mobilenet")
    is_feasible = first.fits and second.fits and first.latency_s + second.latency_s <= 0.01 and first.area_mm2 <= 0.8
    return _average_power_w(hardware, [(10, first), (10, second)]) if is_feasible else None


# The roofline sees neither what a small SRAM loads twice, nor uneven cores, nor the peak of power.
MISLED = f"""
models: [{{model: resnet18, name: net}}]
hardware: edge
space:{MEMORIES}
  array_size: [16, 24, 32, 48]
  cores: [1, 2, 3]
  sram_kib: [16, 32, 64, 128, 256]
  dataflow: [ws, os, is]
  net.batch: [1, 2]
  net.activation_dtype: [int8, int16]
metrics:
  traffic_per_frame: net.dram_bytes / net.batch
minimize: traffic_per_frame * area_mm2 / net.fps
constraints: [peak_power_w <= 1.1 W, cores * sram_kib <= 256 KiB, net.latency_s <= 4 ms]
"""


def _misled(hardware: Hardware, settings: Settings) -> float | None:
    if hardware.cores * hardware.sram_kib > 256:
        return None
    batch, stored = settings["net.batch"], hardware.replace(activation_dtype=settings["net.activation_dtype"])
    report = _run(stored, "resnet18", f"{batch}x3x224x224")
    is_feasible = _peak_power_w(report) <= 1.1 and report.latency_s <= 0.004
    return report.dram_bytes / batch * report.area_mm2 * report.latency_s / batch if is_feasible else None


# One question in two wordings, to show what an expression costs against a built-in metric.
PLAIN = f"""
models: [resnet18, squeezenet1_1]
hardware: edge
space:{MEMORIES}
  array_rows: [16, 32, 64, 128]
  array_cols: [16, 32, 64, 128]
  vector_lanes: [32, 128, 512]
  sram_kib: [128, 256, 512, 1024, 2048]
  dataflow: [ws, os]
"""
BUILT_IN = "minimize: latency_s\nlimits: {area_mm2: 5, power_w: 1}"
REWORDED = """
minimize: (1 / resnet18.fps + squeezenet1_1.cycles / 1e9) / 2
constraints: [area_mm2 <= 5, resnet18.energy_j * resnet18.fps + squeezenet1_1.power_w <= 2 W]
"""


def _plain(hardware: Hardware, settings: Settings) -> float | None:
    first, second = _run(hardware, "resnet18"), _run(hardware, "squeezenet1_1")
    is_feasible = first.area_mm2 <= 5 and first.power_w + second.power_w <= 2
    return (first.latency_s + second.latency_s) / 2 if is_feasible else None


CASES = (
    Case("camera", CAMERA, _camera),
    Case("chat", CHAT, _chat),
    Case("frugal", FRUGAL, _frugal),
    Case("profit", PROFIT, _profit),
    Case("flash", FLASH, _flash),
    Case("misled", MISLED, _misled),
    Case("built-in", PLAIN + BUILT_IN, _plain),
    Case("reworded", PLAIN + REWORDED, _plain),
)
