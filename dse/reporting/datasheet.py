"""A chip in the terms that it is bought by: TOPS, frames or tokens a second, formats, memory, process and price."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, TypeAlias

from compiler.workload import Kind, Role, Workload
from dse.reporting.wording import listed, memory_name, setting
from dse.units import dollars, quantity, rounded_text, size
from simulator.cost.area import area_mm2
from simulator.cost.energy import idle_power_w
from simulator.cost.price import bought_gib, cost_by_part_usd
from simulator.cost.voltage import supply_v
from simulator.hardware import Hardware

if TYPE_CHECKING:
    from dse.study.languages import TokenReport
    from simulator.report import FormatInUse, Report

AnyReport: TypeAlias = "Report | TokenReport"

MOST_SPEEDS = 4
LEAST_SHARE = 1e-4
NOTABLE_SHARE = 0.05  # Of an operand's bytes. Less leaves out the formats of biases and norms.


def datasheet(
    hardware: Hardware,
    workloads: Mapping[str, Workload],
    reports: Mapping[str, "Report"],
    of_tokens: Mapping[str, "TokenReport"],
    average_power_w: float = math.nan,
) -> dict[str, str]:
    """By label. Without reports it has only what follows from the hardware."""
    every: dict[str, AnyReport] = {**reports, **of_tokens}
    speeds = [_speeds_text(workloads, reports), *(_tokens_text(name, each) for name, each in of_tokens.items())]
    splits = {name: each.split_text for name, each in of_tokens.items()}
    splits |= {name: str(each.split) for name, each in reports.items()}
    sram = f"{size(hardware.cores * hardware.sram_kib * 1024)} of SRAM"
    sram += f" on each of {hardware.chips:,} chips" * (hardware.chips > 1)
    tops = tops_text(hardware) + " in total" * (hardware.chips > 1)
    lines = {
        "Compute": f"{tops} at {setting('clock_mhz', hardware.clock_mhz)}, with {sram}",
        "Speed": "; ".join(filter(None, speeds)),
        "Split": "; ".join(f"{name}: {split}" for name, split in splits.items()) * (hardware.chips > 1),
        "Formats": formats_text(every.values()),
        "Memory": "; ".join(filter(None, [memory_text(hardware), _needs_text(every)])),
        # Each model that generates has a copy of the design, so the sum of their powers is no chip's.
        "Power": "" if of_tokens else _power_text(hardware, average_power_w),
        "Process": process_text(hardware),
        "Price": price_text(hardware),
    }
    return {label: text for label, text in lines.items() if text}


def tops_text(hardware: Hardware) -> str:
    return f"{rounded_text(hardware.peak_tops, 3)} TOPS in {hardware.dtype}"


def memory_text(hardware: Hardware) -> str:
    capacity = "any capacity" if hardware.dram_gib is None else setting("dram_gib", hardware.dram_gib)
    compression = f", weights compressed {rounded_text(hardware.weight_compression)} times"
    text = f"{memory_name(hardware)}, {setting('dram_gb_s', hardware.dram_gb_s)}, {capacity}"
    return text + " a chip" * (hardware.chips > 1) + compression * (hardware.weight_compression != 1)


def process_text(hardware: Hardware) -> str:
    return f"{hardware.process_nm} nm at {supply_v(hardware):.2f} V"


def price_text(hardware: Hardware) -> str:
    parts = cost_by_part_usd(hardware, area_mm2(hardware))
    texts = {part: f"{part} {dollars(usd)}" for part, usd in parts.items()}
    charged_gib = bought_gib(hardware)
    if hardware.dram_gib is not None and charged_gib > 1.01 * hardware.dram_gib:  # More is charged than was asked for.
        texts["memory"] += f" for the {setting('dram_gib', charged_gib)} that this bandwidth comes with"
    return f"{dollars(sum(parts.values()))} ({', '.join(texts.values())})"


def _power_text(hardware: Hardware, average_w: float) -> str:
    """Empty without request rates. At low rates the idle power decides a battery's life, and no layer shows it."""
    if not math.isfinite(average_w):
        return ""
    return f"{quantity('power_w', average_w)} on average, {quantity('power_w', idle_power_w(hardware))} when idle"


def footprint_text(report: AnyReport) -> str:
    parts = ", ".join(f"{use} {size(size_bytes)}" for use, size_bytes in report.footprint_by_use_bytes.items())
    return f"{size(report.footprint_bytes)} ({parts})"


def format_shares(report: AnyReport) -> list[tuple["FormatInUse", float]]:
    """Each format with its share of its operand's bytes, less those of a few indices."""
    totals: Counter[str] = Counter()
    for entry in report.formats:
        totals[entry.operand] += entry.size_bytes
    shares = ((entry, entry.size_bytes / totals[entry.operand]) for entry in report.formats)
    return [(entry, share) for entry, share in shares if share >= LEAST_SHARE]


def formats_text(reports: Iterable[AnyReport]) -> str:
    """The formats that hold a notable share of some model's weights, cache or activations."""
    notable: dict[str, dict[str, None]] = defaultdict(dict)
    for report in reports:
        for entry, share in format_shares(report):
            if share >= NOTABLE_SHARE and not entry.why.startswith("indices"):
                notable[entry.operand][entry.dtype] = None
    return ", ".join(f"{' and '.join(dtypes)} {operand}" for operand, dtypes in notable.items())


def speed_text(workload: Workload, report: "Report") -> str:
    """When one run follows another, with the chip to itself."""
    if not report.cycles:
        return ""
    if tokens := tokens_of(workload):
        return f"{rounded_text(tokens / report.latency_s, 3)} tokens/s"
    return f"{rounded_text(report.fps, 3)} frames/s"


def tokens_of(workload: Workload) -> int:
    """The rows that a run looks up in its largest embedding, or 0 if it is no language model."""
    if not any(op.kind in (Kind.ATTENTION, Kind.ROWWISE) or op.work.special for op in workload.ops):
        return 0
    lookups = [
        (op.inputs[0].elements, op.outputs[0].elements // op.inputs[0].shape[1])
        for op in workload.ops
        if op.kind in (Kind.MOVE, Kind.VECTOR) and len(op.inputs) > 1 and len(op.inputs[0].shape) == 2
        if op.inputs[0].elements and workload.buffers[op.inputs[0].buffer].role is Role.WEIGHT
        if (index := workload.buffers[op.inputs[1].buffer]).element_bytes and index.role is not Role.WEIGHT
    ]
    return max(lookups, default=(0, 0))[1]


def _speeds_text(workloads: Mapping[str, Workload], reports: Mapping[str, "Report"]) -> str:
    speeds = {name: speed_text(workloads[name], report) for name, report in reports.items() if report.cycles}
    if len(speeds) <= 1:
        return "".join(speeds.values())
    if len(speeds) <= MOST_SPEEDS:
        return f"{listed(f'{name} {speed}' for name, speed in speeds.items())}, each alone"
    slowest, *_, fastest = sorted(speeds, key=lambda name: -reports[name].cycles)
    return f"from {speeds[slowest]} ({slowest}) to {speeds[fastest]} ({fastest}), each alone"


def _tokens_text(name: str, report: "TokenReport") -> str:
    """The throughput counts the prompt's time too, so alone it would seem to miss a limit on the time for a token."""
    times = f"the first in {quantity('ttft_s', report.ttft_s)}"
    times += f", then one every {quantity('tpot_s', report.tpot_s)}" * (report.tpot_s > 0)
    return f"{name} {rounded_text(report.tokens_per_s, 3)} tokens/s overall ({times})"


def least_sram_kib(report: AnyReport) -> int:
    """0 unless the weights are in flash, where no model generates."""
    return getattr(report, "least_sram_kib", None) or 0


def _needs_text(reports: Mapping[str, AnyReport]) -> str:
    if not reports:
        return ""
    largest = max(reports, key=lambda name: reports[name].footprint_bytes)
    text = f"{largest} needs {size(reports[largest].footprint_bytes)}"
    least_kib = max(map(least_sram_kib, reports.values()))
    return f"{text}; {least_kib:,} KiB of SRAM would do" if least_kib else text
