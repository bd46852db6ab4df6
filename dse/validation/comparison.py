"""Predicted against measured latency."""

from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import NamedTuple

from compiler.pipeline import simulate
from dse.validation.measurement_file import Measurement
from simulator.hardware import Hardware


class Comparison(NamedTuple):
    measurement: Measurement
    predicted_s: float

    @property
    def error(self) -> float:
        """Signed, as a share of the measurement."""
        return self.predicted_s / self.measurement.latency_s - 1


def compare(measurements: Iterable[Measurement], hardware: Hardware) -> list[Comparison]:
    """A row that names a dtype is simulated at that one."""
    return [
        Comparison(row, simulate(row.workload, hardware.replace(dtype=row.dtype or hardware.dtype)).latency_s)
        for row in measurements
    ]


def mean_error(comparisons: Iterable[Comparison]) -> float:
    return fmean(abs(comparison.error) for comparison in comparisons)


def by_kind(comparisons: Sequence[Comparison]) -> dict[str, list[Comparison]]:
    kinds = dict.fromkeys(comparison.measurement.kind for comparison in comparisons)
    return {kind: [each for each in comparisons if each.measurement.kind == kind] for kind in kinds}
