"""Time on a core's systolic arrays, in closed form.

A product of m×k by k×n is cut into folds. In each, a block the size of the array stays put while the third
dimension streams past it. Without overlap a fold takes its weight load, its stream and its drain.
"""

from simulator.hardware import DATAFLOWS
from simulator.jit import Record, inlined
from simulator.machine import ceil_div

WEIGHT_STATIONARY, OUTPUT_STATIONARY, INPUT_STATIONARY = (DATAFLOWS.index(name) for name in ("ws", "os", "is"))


@inlined
def lay_out(machine: Record, m: int, k: int, n: int) -> tuple[int, int, int]:
    """The dimensions that lie along the array's rows, along its columns, and that stream."""
    if machine.dataflow == WEIGHT_STATIONARY:
        return k, n, m
    if machine.dataflow == OUTPUT_STATIONARY:
        return m, n, k
    return k, m, n


@inlined
def block_sizes(machine: Record) -> tuple[int, int, int]:
    """The multiples of m, k and n that fill the array."""
    if machine.dataflow == WEIGHT_STATIONARY:
        return 1, machine.rows, machine.cols
    if machine.dataflow == OUTPUT_STATIONARY:
        return machine.rows, 1, machine.cols
    return machine.cols, machine.rows, 1


@inlined
def array_cycles(machine: Record, products: int, m: int, k: int, n: int, side_by_side: bool) -> float:
    """How long the arrays are busy. With `side_by_side`, small products share a fold along its diagonal."""
    along_rows, along_cols, stream = lay_out(machine, m, k, n)
    if side_by_side and products > 1 and along_rows <= machine.rows and along_cols <= machine.cols:
        folds = ceil_div(products, min(machine.rows // along_rows, machine.cols // along_cols))
    else:
        folds = products * ceil_div(along_rows, machine.rows) * ceil_div(along_cols, machine.cols)
    fold_cycles = _fold_cycles(machine, stream)
    cycles = folds * fold_cycles
    if machine.arrays > 1:  # They take different folds, or the same fold and a part of the stream each.
        by_stream = folds * _fold_cycles(machine, ceil_div(stream, machine.arrays))
        cycles = min(ceil_div(folds, machine.arrays) * fold_cycles, by_stream)
    return cycles * machine.array_slowdown


@inlined
def array_latency_cycles(machine: Record) -> float:
    """From the arrays being free to the result being whole: the load and the drain that other work overlaps."""
    load = _load_cycles(machine) if machine.overlap_weight_load else 0.0
    return load + (_drain_cycles(machine) if machine.overlap_drain else 0)


@inlined
def product_latency_cycles(machine: Record, m: int, k: int, n: int) -> float:
    """As above, for one product: its result does not wait while its last fold waits for the next block."""
    stream = lay_out(machine, m, k, n)[2]
    return max(0.0, array_latency_cycles(machine) - _fold_cycles(machine, stream) + _own_cycles(machine, stream))


@inlined
def _fold_cycles(machine: Record, stream: int) -> float:
    """No shorter than a stationary block takes to shift in, or out."""
    return max(_own_cycles(machine, stream), machine.rows * machine.cycles_a_shifted_row)


@inlined
def _own_cycles(machine: Record, stream: int) -> float:
    cycles = float(stream if machine.overlap_drain else stream + _drain_cycles(machine))
    return cycles if machine.overlap_weight_load else cycles + _load_cycles(machine)


@inlined
def _load_cycles(machine: Record) -> float:
    return 0.0 if machine.dataflow == OUTPUT_STATIONARY else machine.rows * machine.cycles_a_shifted_row


@inlined
def _drain_cycles(machine: Record) -> int:
    return machine.rows + machine.cols - 2
