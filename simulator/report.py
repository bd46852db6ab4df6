"""Cycles, traffic, energy and area of one run, in total and for each layer."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from simulator.hardware import Hardware
from simulator.support.records import record_type
from simulator.units.table import UNIT_NAMES

if TYPE_CHECKING:
    import pyarrow as pa

TOTALS = ("cycles", "latency_s", "macs", "dram_bytes", "utilization", "energy_j", "power_w", "area_mm2")

# What limits a layer: its busiest unit, "latency" where it mostly waits for starts and round trips, or the host.
BOUNDS = (*UNIT_NAMES, "latency", "host")
# Each unit's busy time, on the busiest core. Units overlap, so these do not add up to a layer's cycles.
BUSY_COLUMNS = tuple(f"{name}_cycles" for name in UNIT_NAMES)

# One row for each layer.
LAYER = record_type(
    [
        ("cycles", "i8"),
        ("macs", "i8"),
        ("dram_bytes", "i8"),
        *((column, "f8") for column in BUSY_COLUMNS),
        ("bound", "i8"),  # An index into BOUNDS.
        ("sram_bytes", "i8"),  # Of one core: tiles and resident tensors.
        ("carried_bytes", "i8"),  # Of all cores: what stays in SRAM for later layers when this one ends.
        # What energy is charged for, beside `cycles` and `dram_bytes`.
        ("array_macs", "f8"),
        ("vector_ops", "f8"),
        ("sram_traffic_bytes", "f8"),
        ("energy_j", "f8"),
    ]
)


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    hardware: Hardware
    cycles: int
    macs: int
    dram_bytes: int
    energy_by_unit_j: dict[str, float]  # array, vector, sram, dram, static
    area_by_unit_mm2: dict[str, float]  # array, vector, sram, dram
    host_ops: list[str]  # "op in module.path"
    notes: list[str]
    layer_rows: np.ndarray  # Of dtype LAYER.
    # The text columns of `layers` (name, ops, mapping). A search never reads them, so they are made on demand.
    describe_layers: Callable[[], dict[str, list[str]]]

    @property
    def latency_s(self) -> float:
        return self.cycles / (self.hardware.clock_mhz * 1e6)

    @property
    def utilization(self) -> float:
        """The share of the arrays' peak that did useful work."""
        return self.macs / (self.cycles * self.hardware.peak_macs_per_cycle) if self.cycles else 0.0

    @property
    def energy_j(self) -> float:
        return sum(self.energy_by_unit_j.values())

    @property
    def power_w(self) -> float:
        return self.energy_j / self.latency_s if self.cycles else 0.0

    @property
    def area_mm2(self) -> float:
        return sum(self.area_by_unit_mm2.values())

    @cached_property
    def layers(self) -> "pa.Table":
        import pyarrow as pa

        return pa.table(self.layer_columns())

    def layer_columns(self) -> dict[str, list[Any]]:
        """`layers` as plain lists."""
        rows, text = self.layer_rows, self.describe_layers()
        peak_macs = np.maximum(rows["cycles"], 1) * float(self.hardware.peak_macs_per_cycle)
        plain = ("macs", "dram_bytes", "energy_j", *BUSY_COLUMNS, "sram_bytes")
        return {
            "name": text["name"],
            "ops": text["ops"],
            "cycles": rows["cycles"].tolist(),
            "latency_s": (rows["cycles"] / (self.hardware.clock_mhz * 1e6)).tolist(),
            "utilization": (rows["macs"] / peak_macs).tolist(),
            "bound": [BOUNDS[bound] for bound in rows["bound"]],
            **{name: rows[name].tolist() for name in plain},
            "mapping": text["mapping"],
        }

    def to_dict(self) -> dict[str, Any]:
        """What `--json` prints."""
        columns = self.layer_columns()
        return {
            **{name: getattr(self, name) for name in TOTALS},
            "energy_by_unit_j": self.energy_by_unit_j,
            "area_by_unit_mm2": self.area_by_unit_mm2,
            "host_ops": self.host_ops,
            "notes": self.notes,
            "hardware": self.hardware.to_dict(),
            "layers": [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)],
        }

    def __repr__(self) -> str:
        return f"Report({', '.join(f'{name}={getattr(self, name):.6g}' for name in TOTALS)}, host_ops={self.host_ops})"
