"""Time on a core's vector unit: each lane does one operation on one element at a time."""

from simulator.support.arithmetic import ceil_div
from simulator.support.jit import inlined
from simulator.support.records import Record


@inlined
def vector_cycles(machine: Record, elements: int, simple_ops: float, special_ops: float) -> float:
    """The operations are those of one element."""
    cycles_each = simple_ops * machine.simple_op_cycles + special_ops * machine.special_op_cycles
    return ceil_div(elements, machine.lanes) * cycles_each
