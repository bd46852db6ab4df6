"""Time on the link to the host, which runs the ops that have no cost model."""

from simulator.support.jit import inlined
from simulator.support.records import Record
from simulator.units.dram import least_dram_cycles


@inlined
def host_cycles(machine: Record, size_bytes: float) -> float:
    """The operands pass through DRAM too, so the slower of the two sets the pace."""
    return max(size_bytes * machine.host_cycles_per_byte, least_dram_cycles(machine, size_bytes))
