"""Time on a core's vector unit: each lane does one operation on one element at a time.

Throughout, `simple_ops` and `special_ops` are the operations on one element.
"""

from simulator.support.arithmetic import ceil_div
from simulator.support.jit import inlined
from simulator.support.records import Record


@inlined
def vector_cycles(machine: Record, elements: int, simple_ops: float, special_ops: float) -> float:
    return ceil_div(elements, machine.lanes) * _element_cycles(machine, simple_ops, special_ops)


@inlined
def least_vector_cycles(machine: Record, elements: float, simple_ops: float, special_ops: float) -> float:
    """With no lane ever idle, so that no cutting of the elements into tiles takes less."""
    return elements / machine.lanes * _element_cycles(machine, simple_ops, special_ops)


@inlined
def lane_operations(machine: Record, elements: float, simple_ops: float, special_ops: float) -> float:
    """What energy is charged for. A special operation counts as the simple ones that would take as long."""
    return elements * (simple_ops + special_ops * machine.special_op_cycles / machine.simple_op_cycles)


@inlined
def _element_cycles(machine: Record, simple_ops: float, special_ops: float) -> float:
    return simple_ops * machine.simple_op_cycles + special_ops * machine.special_op_cycles
