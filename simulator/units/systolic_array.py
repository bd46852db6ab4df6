"""Time on a core's systolic arrays and their traffic with SRAM, in closed form.

A product of m×k by k×n is cut into folds. In each, a block the size of the array stays put while the third
dimension streams past it. Without overlap a fold takes its weight load, its stream and its drain.

A step of the stream takes `step_cycles`, which is more than one where the SRAM cannot give its operands at once.
"""

import numpy as np

from simulator.data_types import ACCUMULATOR_BYTES
from simulator.support.arithmetic import ceil_div
from simulator.support.jit import inlined
from simulator.support.records import Record
from simulator.units.dataflow import K, M, N


@inlined
def lay_out(machine: Record, m: int, k: int, n: int) -> tuple[int, int, int]:
    """The sizes that lie along the array's rows, along its columns, and that stream."""
    return _size(machine.along_rows, m, k, n), _size(machine.along_cols, m, k, n), _size(machine.streamed, m, k, n)


@inlined
def block_size(machine: Record, dimension: int) -> int:
    """The multiple of M, K or N that fills the array."""
    return machine.rows if dimension == machine.along_rows else machine.cols if dimension == machine.along_cols else 1


@inlined
def array_cycles(
    machine: Record, products: int, m: int, k: int, n: int, side_by_side: bool, step_cycles: float
) -> float:
    """How long the arrays are busy. With `side_by_side`, small products share a fold along its diagonal."""
    along_rows, along_cols, stream = lay_out(machine, m, k, n)
    if side_by_side and products > 1 and along_rows <= machine.rows and along_cols <= machine.cols:
        folds = ceil_div(products, min(machine.rows // along_rows, machine.cols // along_cols))
    else:
        folds = products * ceil_div(along_rows, machine.rows) * ceil_div(along_cols, machine.cols)
    step_cycles = max(step_cycles, _narrow_slowdown(machine, along_rows, along_cols))
    fold_cycles = _fold_cycles(machine, stream * step_cycles)
    cycles = folds * fold_cycles
    if machine.arrays > 1:  # They take different folds, or the same fold and a part of the stream each.
        by_stream = folds * _fold_cycles(machine, ceil_div(stream, machine.arrays) * step_cycles)
        cycles = min(ceil_div(folds, machine.arrays) * fold_cycles, by_stream)
    cycles *= machine.array_slowdown
    return cycles if machine.overlap_tiles else cycles + _emptying_cycles(machine, stream * step_cycles)


@inlined
def least_array_cycles(
    machine: Record, products: int, m: int, k: int, n: int, side_by_side: bool, step_cycles: float
) -> float:
    """No cutting of the products into tiles keeps the arrays busy for less.

    A cut along the array adds folds, and a cut along the stream repeats each fold's overhead. Products that lie side
    by side take at least their share of the array's rows, or of its columns.
    """
    along_rows, along_cols, stream = lay_out(machine, m, k, n)
    down, across = along_rows / machine.rows, along_cols / machine.cols
    folds = np.ceil(down) * np.ceil(across)
    if side_by_side and products > 1:
        folds = max(down * np.ceil(across), np.ceil(down) * across)
    return products * folds * _fold_cycles(machine, stream * step_cycles) / machine.arrays * machine.array_slowdown


@inlined
def peak_macs_per_cycle(machine: Record) -> int:
    return machine.rows * machine.cols * machine.arrays


@inlined
def sum_bytes_per_mac(machine: Record, k: int) -> float:
    """A sum is shared along k, and is both read and written."""
    return 1 / _sharing(machine, K, k) * 2 * ACCUMULATOR_BYTES


@inlined
def fed_per_mac(machine: Record, m: int, n: int, per_input: float, per_weight: float) -> float:
    """Of what it costs to feed a value to the array. A weight is shared along m, and an input along n."""
    return 1 / _sharing(machine, M, m) * per_weight + 1 / _sharing(machine, N, n) * per_input


@inlined
def array_latency_cycles(machine: Record) -> float:
    """From the arrays being free to the result being whole: the load and the drain that other work overlaps."""
    load = _load_cycles(machine) if machine.overlap_weight_load else 0.0
    return load + (machine.drain_cycles if machine.overlap_drain else 0)


@inlined
def least_latency_cycles(machine: Record) -> float:
    """No product's result is whole sooner after the arrays are free, however short its stream."""
    return max(0.0, array_latency_cycles(machine) - machine.shift_cycles) if machine.overlap_tiles else 0.0


@inlined
def product_latency_cycles(machine: Record, m: int, k: int, n: int) -> float:
    """As above, for one product: its result does not wait while its last fold waits for the next block."""
    if not machine.overlap_tiles:  # The arrays are not free before then.
        return 0.0
    along_rows, along_cols, stream = lay_out(machine, m, k, n)
    return max(0.0, _after_last_fold(machine, stream * _narrow_slowdown(machine, along_rows, along_cols)))


@inlined
def _narrow_slowdown(machine: Record, along_rows: int, along_cols: int) -> float:
    """The operands of a tile that is narrower than the array straddle the SRAM's words."""
    return machine.narrow_tile_slowdown if along_rows < machine.rows or along_cols < machine.cols else 1.0


@inlined
def _emptying_cycles(machine: Record, stream_cycles: float) -> float:
    """What nothing hides where tiles do not overlap: that latency and, if the array holds sums, their way out."""
    return max(0.0, _after_last_fold(machine, stream_cycles) + (machine.shift_cycles if machine.holds_sums else 0.0))


@inlined
def _after_last_fold(machine: Record, stream_cycles: float) -> float:
    return array_latency_cycles(machine) - _fold_cycles(machine, stream_cycles) + _own_cycles(machine, stream_cycles)


@inlined
def _sharing(machine: Record, dimension: int, size: int) -> int:
    """How many multiply-accumulates along a dimension share one SRAM access of the operand that lacks it."""
    return size if dimension == machine.streamed else min(size, block_size(machine, dimension))


@inlined
def _size(dimension: int, m: int, k: int, n: int) -> int:
    return m if dimension == M else k if dimension == K else n


@inlined
def _fold_cycles(machine: Record, stream_cycles: float) -> float:
    """No shorter than a stationary block takes to shift in, or out."""
    return max(_own_cycles(machine, stream_cycles), machine.shift_cycles)


@inlined
def _own_cycles(machine: Record, stream_cycles: float) -> float:
    cycles = stream_cycles if machine.overlap_drain else stream_cycles + machine.drain_cycles
    return cycles if machine.overlap_weight_load else cycles + _load_cycles(machine)


@inlined
def _load_cycles(machine: Record) -> float:
    return 0.0 if machine.holds_sums else machine.shift_cycles
