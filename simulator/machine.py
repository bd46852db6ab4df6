"""`Hardware` as compiled code reads it: one record, with every time in cycles."""

from operator import itemgetter
from typing import Any

import numpy as np

from simulator.hardware import Hardware
from simulator.keys import MachineConfig, MapperOptions, System
from simulator.support.records import Record, record_type
from simulator.units.dataflow import DATAFLOWS
from simulator.units.topology import TOPOLOGIES

MACHINE = record_type(
    [
        ("cores", "i8"),
        ("launch_cycles", "f8"),
        ("start_cycles", "i8"),
        ("sram_bytes", "i8"),
        ("sram_cycles_per_byte", "f8"),
        ("tile_cycles", "f8"),
        ("overlap_tiles", "?"),
        # The most of the SRAM that may hold each kind of operand.
        ("input_buffer_bytes", "i8"),
        ("weight_buffer_bytes", "i8"),
        ("accumulator_bytes", "i8"),
        ("ping_pong", "?"),
        ("results_in_place", "?"),
        # The arrays of a core. The four fields from `along_rows` on are those of the `Dataflow`.
        ("rows", "i8"),
        ("cols", "i8"),
        ("arrays", "i8"),
        ("along_rows", "i8"),
        ("along_cols", "i8"),
        ("streamed", "i8"),
        ("holds_sums", "?"),
        ("overlap_weight_load", "?"),
        ("overlap_drain", "?"),
        ("array_slowdown", "f8"),
        ("narrow_tile_slowdown", "f8"),
        ("strided_slowdown", "f8"),
        ("shift_cycles", "f8"),  # Of a stationary block, in or out.
        ("drain_cycles", "i8"),
        # The vector unit of a core.
        ("lanes", "i8"),
        ("simple_op_cycles", "f8"),
        ("special_op_cycles", "f8"),
        ("attention_score_cycles", "f8"),
        ("attention_start_cycles", "i8"),
        # DRAM, and the link to the host.
        ("dram_cycles_per_byte", "f8"),
        ("input_slowdown", "f8"),  # These three are at least 1, so the bounds can leave them out.
        ("weight_slowdown", "f8"),
        ("output_slowdown", "f8"),
        ("dram_latency_cycles", "f8"),
        ("burst_bytes", "f8"),
        ("run_gap_bytes", "f8"),
        ("run_setup_cycles", "f8"),  # These two are of one core's DMA.
        ("transfer_setup_cycles", "f8"),
        ("compression", "f8"),  # The figures above are for the bytes that reach SRAM, which are this many times more.
        ("writes_dram", "?"),
        ("host_cycles_per_byte", "f8"),
        ("host_latency_cycles", "f8"),
        # The network between cores.
        ("noc_cycles_per_byte", "f8"),
        ("noc_latency_cycles", "f8"),
        ("remote_share", "f8"),  # Of a resident tensor's tile, what crosses the network.
        # The links between chips.
        ("chips", "i8"),
        ("link_topology", "i8"),
        ("link_cycles_per_byte", "f8"),
        ("link_latency_cycles", "f8"),
        # From the `MapperOptions`. The units and the engine read none of these.
        ("resident_limit_bytes", "i8"),
        ("staging_share", "f8"),  # Of a kernel's SRAM, for operands that are loaded whole before it starts.
        ("buffer_depth", "i8"),  # 2 with double buffering, else 1.
        ("reuses_tiles", "?"),
        ("square_tiles", "?"),
        ("splits_reduction", "?"),
        ("shares_loads", "?"),
    ],
    align=True,
)
_in_order = itemgetter(*MACHINE.names or ())


def machine_of(hardware: Hardware) -> Record:
    return np.array([_in_order(machine_fields(hardware))], MACHINE)[0]


def machines_of(designs: Hardware) -> np.ndarray:
    """A record for each of many designs, given as one `Hardware` whose numbers and switches may be arrays."""
    fields = machine_fields(designs)
    machines = np.zeros(max(map(np.size, fields.values())), MACHINE)
    for name, values in fields.items():
        machines[name] = values
    return machines


def machine_fields(hardware: Hardware) -> dict[str, Any]:
    """It branches on no number or switch, so that they may be arrays or intervals."""
    mapper_fields = _mapper_fields(hardware, hardware.sram_kib * 1024, hardware.dram_type == "flash")
    return _chip_fields(hardware) | _link_fields(hardware, hardware.clock_mhz / 1000) | mapper_fields


def _chip_fields(chip: MachineConfig) -> dict[str, Any]:
    cycles_per_ns, dataflow = chip.clock_mhz / 1000, DATAFLOWS[chip.dataflow]
    sram_cycles_per_byte = _inverse(chip.sram_bytes_per_cycle)
    bus_cycles_per_byte = cycles_per_ns / (chip.dram_gb_s * chip.dram_efficiency * chip.weight_compression)
    noc_gb_s = chip.network_gb_s()
    run_setup_ns = chip.dma_run_ns + chip.dram_latency_ns * _inverse(chip.dma_runs_in_flight)
    further_shift_cycles = chip.array_cols * chip.block_cycles_per_col + chip.block_cycles
    return {
        "cores": chip.cores,
        "launch_cycles": chip.launch_ns * cycles_per_ns,
        "start_cycles": np.rint(chip.start_ns * chip.clock_mhz / 1000),
        "sram_bytes": chip.sram_kib * 1024,
        "sram_cycles_per_byte": sram_cycles_per_byte,
        "tile_cycles": chip.tile_cycles,
        "overlap_tiles": chip.overlap_tiles,
        "input_buffer_bytes": chip.buffer_kib("input_buffer") * 1024,
        "weight_buffer_bytes": chip.buffer_kib("weight_buffer") * 1024,
        "accumulator_bytes": chip.buffer_kib("accumulator") * 1024,
        "ping_pong": chip.ping_pong_buffers,
        "results_in_place": chip.results_in_place,
        "rows": chip.array_rows,
        "cols": chip.array_cols,
        "arrays": chip.arrays_per_core,
        "along_rows": dataflow.along_rows,
        "along_cols": dataflow.along_cols,
        "streamed": dataflow.streamed,
        "holds_sums": dataflow.holds_sums,
        "overlap_weight_load": chip.overlap_weight_load,
        "overlap_drain": chip.overlap_drain,
        "array_slowdown": 1 / chip.array_efficiency,
        "narrow_tile_slowdown": chip.narrow_tile_slowdown,
        "strided_slowdown": chip.strided_slowdown,
        "shift_cycles": chip.array_rows * (1 / chip.weight_rows_per_cycle) + further_shift_cycles,
        "drain_cycles": chip.array_rows + chip.array_cols - 2,
        "lanes": chip.vector_lanes,
        "simple_op_cycles": 1 / chip.vector_efficiency,
        "special_op_cycles": chip.special_op_cycles / chip.vector_efficiency,
        "attention_score_cycles": chip.attention_score_cycles,
        "attention_start_cycles": np.rint(chip.attention_start_ns * cycles_per_ns),
        "dram_cycles_per_byte": np.maximum(bus_cycles_per_byte, sram_cycles_per_byte / chip.cores),
        "input_slowdown": 1 / chip.dram_input_share,
        "weight_slowdown": 1 / chip.dram_weight_share,
        "output_slowdown": 1 / chip.dram_output_share,
        "dram_latency_cycles": chip.dram_latency_ns * cycles_per_ns,
        "burst_bytes": chip.dram_burst_bytes * chip.weight_compression,
        "run_gap_bytes": chip.dram_run_gap_bytes * chip.weight_compression,
        "run_setup_cycles": run_setup_ns * cycles_per_ns,
        "transfer_setup_cycles": chip.dma_transfer_ns * cycles_per_ns,
        "compression": chip.weight_compression,
        "writes_dram": chip.dram_type != "flash",
        "host_cycles_per_byte": cycles_per_ns / chip.host_gb_s,
        "host_latency_cycles": chip.host_latency_ns * cycles_per_ns,
        "noc_cycles_per_byte": cycles_per_ns * _inverse(noc_gb_s),
        "noc_latency_cycles": chip.noc_latency_ns * cycles_per_ns * (noc_gb_s > 0),
        "remote_share": (1 - 1 / chip.cores) * (noc_gb_s > 0),
    }


def _link_fields(system: System, cycles_per_ns: float) -> dict[str, Any]:
    return {
        "chips": system.chips,
        "link_topology": TOPOLOGIES.index(system.link_topology),
        "link_cycles_per_byte": cycles_per_ns / (system.link_gb_s * system.link_efficiency),
        "link_latency_cycles": system.link_latency_ns * cycles_per_ns,
    }


def _mapper_fields(options: MapperOptions, sram_bytes: int, has_flash: bool) -> dict[str, Any]:
    return {
        "resident_limit_bytes": sram_bytes * (1 if has_flash else options.resident_share),
        "staging_share": (1 - options.stream_operands) * options.resident_share,
        "buffer_depth": 1 + options.double_buffer,
        "reuses_tiles": options.reuse_tiles,
        "square_tiles": options.square_tiles,
        "splits_reduction": options.split_reduction,
        "shares_loads": options.share_loads,
    }


def _inverse(limit: Any) -> Any:
    """Of a key whose 0 means that there is no limit."""
    return (limit > 0) / (limit + (limit == 0))
