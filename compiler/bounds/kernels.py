"""The least time of one kernel. Each of these chains must run from the kernel's launch to its end:

    computing    a first operand arrives, the busiest core computes, the array drains, a last result leaves
    bus          all its transfers and, if it stores nothing, the array's drain after the last load
    network      all that it reads and writes of resident tensors

No bound rises when a field of the machine moves to its better end, so it holds for every machine that is no better.
"""

from compiler.loop_nest.kernel import (
    ATTENTION,
    CHANNEL,
    ELEMENTWISE_INPUT,
    HOST_TRIP,
    INPUT,
    MATRIX,
    OUTPUT,
    REDUCTION,
    WEIGHT,
    kept_terms,
    positions_of,
    taps_of,
)
from compiler.loop_nest.step_costs import least_compute_cycles
from simulator.support.jit import inlined
from simulator.support.records import Record, record_type
from simulator.units.host_link import host_cycles
from simulator.units.noc import remote_cycles
from simulator.units.systolic_array import array_latency_cycles, lay_out

# What a kernel moves, as far as it is known before any size or speed is.
KERNEL_TRAFFIC = record_type(
    [
        ("shape", "i8"),  # Kernels that differ only in where their operands lie have one.
        ("table", "i8"),  # Of its traffic, or NONE if no budget changes that.
        ("roomy_bytes", "f8"),
        ("resident_bytes", "f8"),
        # The traffic that is in no table.
        ("size_bytes", "f8"),
        ("padded_bytes", "f8"),
        ("runs", "f8"),
    ]
)
SHAPE_TIMES = record_type([("drained_cycles", "f8"), ("drain_cycles", "f8")])


@inlined
def time_shape(machine: Record, kernel: Record, times: Record) -> None:
    array_cycles, vector_cycles = least_compute_cycles(machine, kernel)
    times.drained_cycles = max(array_cycles, vector_cycles)
    times.drain_cycles = 0.0
    if array_cycles > 0 and not kernel.may_use_vector:
        # The last fold does not wait for a further block. That takes up to a shift off the array's latency.
        times.drain_cycles = machine.drain_cycles if machine.overlap_drain and not machine.holds_sums else 0.0
        latency_cycles = times.drain_cycles
        if _streams_set_the_pace(machine, kernel):
            latency_cycles = array_latency_cycles(machine)
        elif _is_fed_slowly(machine, kernel) and not machine.overlap_tiles:  # The array empties while it waits.
            latency_cycles = 0.0
        times.drained_cycles = max(array_cycles + latency_cycles, vector_cycles + times.drain_cycles)


@inlined
def without_bus_cycles(machine: Record, kernel: Record, facts: Record, times: Record) -> float:
    """The longer of the other two chains."""
    if kernel.kind == HOST_TRIP:
        return host_cycles(machine, facts.size_bytes) + machine.host_latency_cycles if kernel.peers == 0 else 0.0
    loaded, resident = kernel.dram_bytes_each, kernel.resident_bytes_each
    remote_latency_cycles = machine.noc_latency_cycles if machine.remote_share > 0 else 0.0
    cycles = times.drained_cycles
    # The first tile of the input may lie wholly in the padding.
    reads_input = kernel.kind != MATRIX or _sees_pixels(kernel)
    if loaded[WEIGHT] > 0 or (loaded[INPUT] > 0 and reads_input):
        cycles += machine.dram_latency_cycles
    elif resident[WEIGHT] > 0 or (resident[INPUT] > 0 and reads_input):
        cycles += remote_latency_cycles
    if loaded[OUTPUT] > 0:
        cycles += machine.dram_latency_cycles
    elif resident[OUTPUT] > 0:
        cycles += remote_latency_cycles
    return max(cycles, remote_cycles(machine, facts.resident_bytes))


@inlined
def after_last_load_cycles(kernel: Record, times: Record) -> float:
    """Beyond the bus's latency, where the tabulated traffic is all loads of what is multiplied."""
    only_loads = kernel.dram_bytes_each[OUTPUT] + kernel.dram_bytes_each[ELEMENTWISE_INPUT] == 0
    return times.drain_cycles if only_loads else 0.0


@inlined
def start_cycles(machine: Record, kernel: Record) -> int:
    return machine.attention_start_cycles if kernel.kind == ATTENTION else 0


@inlined
def _sees_pixels(kernel: Record) -> bool:
    return kernel.padding[0] < kernel.window[0] and kernel.padding[1] < kernel.window[1]


@inlined
def _is_fed_slowly(machine: Record, kernel: Record) -> bool:
    """Whether the array may have to wait for the SRAM's port or for converters."""
    return machine.sram_cycles_per_byte > 0 or kernel.conversion_ops[INPUT] + kernel.conversion_ops[WEIGHT] > 0


@inlined
def _streams_set_the_pace(machine: Record, kernel: Record) -> bool:
    """Whether the bound on the array's time is that of its streams alone, with no wait for anything."""
    if kernel.kind != MATRIX or _is_fed_slowly(machine, kernel) or machine.strided_slowdown > 1:
        return False
    terms = kept_terms(kernel, kernel.size[REDUCTION] * taps_of(kernel))
    return lay_out(machine, positions_of(kernel.size), terms, kernel.size[CHANNEL])[2] >= machine.shift_cycles
