"""Files of measured latencies: a row for each computation, with columns kind, shape, dtype and latency_ns."""

import inspect
import os
import re
from pathlib import Path
from typing import NamedTuple

from compiler.workload import Workload
from simulator.errors import InputError, nearest_choice
from simulator.files.quantities import decimal_mark_of, parse_quantity, unit_of
from simulator.files.rows import Row, column_name, read_rows
from simulator.hardware import check_value

SHIPPED = Path(__file__).parent / "measurements"
_FORM = "kind, shape, dtype and latency_ns"


class Measurement(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    dtype: str | None
    latency_s: float
    workload: Workload

    @property
    def shape_text(self) -> str:
        return "x".join(map(str, self.shape))


def shipped_sets() -> dict[str, Path]:
    """By the preset that each was measured on."""
    return {path.stem: path for path in sorted(SHIPPED.glob("*.csv"))}


def read_measurements(path: str | os.PathLike[str]) -> list[Measurement]:
    rows = read_rows(path)
    start = next(
        (index for index, row in enumerate(rows) if {"kind", "shape"} <= set(map(column_name, row.cells))), None
    )
    if start is None:
        raise InputError(f"{path}: no header row; it needs the columns {_FORM}")
    names, body = [column_name(cell) for cell in rows[start].cells], rows[start + 1 :]
    latencies = [name for name in names if name.startswith("latency") and unit_of(name)]
    if len(latencies) != 1 or len(set(filter(None, names))) < len(list(filter(None, names))):
        raise InputError(f"{path}:{rows[start].line}: the columns must be {_FORM}, once each")
    if not body:
        raise InputError(f"{path}: no measurements under the header")
    column = names.index(latencies[0])
    mark = decimal_mark_of(row.cells[column] for row in body if column < len(row.cells))
    measurements = []
    for row in body:
        try:
            measurements.append(_measurement(row, names, latencies[0], mark))
        except InputError as error:
            raise InputError(f"{path}:{row.line}: {error}") from None
    return measurements


def _measurement(row: Row, names: list[str], latency_column: str, decimal_mark: str | None) -> Measurement:
    from dse.validation.kinds import KINDS, workload_of

    if len(row.cells) > len(names):
        raise InputError(f"{len(row.cells)} cells under {len(names)} columns; quote a number that holds the separator")
    cells = dict(zip(names, row.cells, strict=False))
    kind = column_name(cells.get("kind", ""))
    if kind not in KINDS:
        raise InputError(f"unknown kind '{kind}'; {nearest_choice(kind, KINDS)}")
    numbers, expected = (
        re.split(r"\s*[xX×]\s*", cells.get("shape", "")),
        list(inspect.signature(KINDS[kind]).parameters),
    )
    if len(numbers) != len(expected) or not all(re.fullmatch(r"[0-9]{1,12}", number) for number in numbers):
        raise InputError(f"the shape of a {kind} is {' x '.join(expected)}, not '{cells.get('shape', ''):.60}'")
    shape = tuple(map(int, numbers))
    if zero := [name for name, size in zip(expected, shape, strict=True) if size == 0 and name != "pad"]:
        raise InputError(f"{zero[0]} must be at least 1")
    dtype = str(check_value("dtype", cells["dtype"].lower())) if cells.get("dtype") else None
    unit = unit_of(latency_column)
    latency = parse_quantity(cells.get(latency_column, ""), unit, decimal_mark=decimal_mark)
    if latency <= 0:
        raise InputError(f"{latency_column} must be above 0, not {latency:g}")
    try:
        workload = workload_of(kind, shape)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"PyTorch cannot run this {kind}: {str(error).splitlines()[0]}") from None
    return Measurement(kind, shape, dtype, latency * parse_quantity(f"1 {unit}", "s"), workload)
