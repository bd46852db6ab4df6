"""`Hardware` as compiled code reads it: one record, with every time in cycles."""

import numpy as np

from simulator.hardware import Hardware
from simulator.support.records import Record, record_type
from simulator.units.dataflow import DATAFLOWS

MACHINE = record_type(
    [
        ("rows", "i8"),
        ("cols", "i8"),
        ("arrays", "i8"),
        ("cores", "i8"),
        ("lanes", "i8"),
        # Of the `Dataflow`, as is `holds_sums`.
        ("along_rows", "i8"),
        ("along_cols", "i8"),
        ("streamed", "i8"),
        ("sram_bytes", "i8"),
        ("resident_limit_bytes", "i8"),
        ("accumulator_bytes", "i8"),
        ("staging_share", "f8"),  # Of a kernel's SRAM, for operands that are loaded whole before it starts.
        ("buffer_depth", "i8"),  # 2 with double buffering, else 1.
        ("array_slowdown", "f8"),
        ("cycles_a_shifted_row", "f8"),
        ("simple_op_cycles", "f8"),
        ("special_op_cycles", "f8"),
        ("launch_cycles", "f8"),
        ("start_cycles", "i8"),
        ("dram_cycles_per_byte", "f8"),
        ("dram_latency_cycles", "f8"),
        ("burst_bytes", "f8"),
        ("run_gap_bytes", "f8"),
        ("host_cycles_per_byte", "f8"),
        ("host_latency_cycles", "f8"),
        ("overlap_weight_load", "?"),
        ("overlap_drain", "?"),
        ("reuses_tiles", "?"),
        ("holds_sums", "?"),
    ],
    align=True,
)


def machine_of(hardware: Hardware) -> Record:
    cycles_per_ns = hardware.clock_mhz / 1000
    sram_bytes, dataflow = hardware.sram_kib * 1024, DATAFLOWS[hardware.dataflow]
    dram_cycles_per_byte = cycles_per_ns / (hardware.dram_gb_s * hardware.dram_efficiency)
    fields = {
        "rows": hardware.array_rows,
        "cols": hardware.array_cols,
        "arrays": hardware.arrays_per_core,
        "cores": hardware.cores,
        "lanes": hardware.vector_lanes,
        "along_rows": dataflow.along_rows,
        "along_cols": dataflow.along_cols,
        "streamed": dataflow.streamed,
        "holds_sums": dataflow.holds_sums,
        "sram_bytes": sram_bytes,
        "resident_limit_bytes": int(sram_bytes * hardware.resident_share),
        "accumulator_bytes": hardware.accumulator_kib * 1024 or sram_bytes,
        "staging_share": 0 if hardware.stream_operands else hardware.resident_share,
        "reuses_tiles": hardware.reuse_tiles,
        "cycles_a_shifted_row": 1 / hardware.weight_rows_per_cycle,
        "buffer_depth": 2 if hardware.double_buffer else 1,
        "array_slowdown": 1 / hardware.array_efficiency,
        "simple_op_cycles": 1 / hardware.vector_efficiency,
        "special_op_cycles": hardware.special_op_cycles / hardware.vector_efficiency,
        "launch_cycles": hardware.launch_ns * cycles_per_ns,
        "start_cycles": round(hardware.start_ns * hardware.clock_mhz / 1000),
        "dram_cycles_per_byte": dram_cycles_per_byte,
        "dram_latency_cycles": hardware.dram_latency_ns * cycles_per_ns,
        "burst_bytes": hardware.dram_burst_bytes,
        "run_gap_bytes": hardware.dram_run_gap_bytes,
        "host_cycles_per_byte": max(cycles_per_ns / hardware.host_gb_s, dram_cycles_per_byte),
        "host_latency_cycles": hardware.host_latency_ns * cycles_per_ns,
        "overlap_weight_load": hardware.overlap_weight_load,
        "overlap_drain": hardware.overlap_drain,
    }
    return np.array([tuple(fields[name] for name in MACHINE.names or ())], MACHINE)[0]
