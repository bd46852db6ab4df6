"""From a workload and a hardware to a report."""

import os

import numpy as np

from compiler.compilation import compile_workload
from compiler.warm_up import warm_up
from compiler.workload import Workload
from simulator.cost.area import area_by_unit_mm2
from simulator.cost.energy import energy_by_unit_j
from simulator.cost.technology import technology_of
from simulator.errors import InputError
from simulator.hardware import Hardware
from simulator.report import Report

__all__ = ["simulate", "warm_up"]


def simulate(
    workload: Workload, hardware: Hardware | str | os.PathLike[str] = "edge", *, strict: bool = False
) -> Report:
    """Compiles the workload for the hardware and simulates it. With `strict`, a host op is an error."""
    if not isinstance(workload, Workload):
        raise InputError(
            f"simulate takes a Workload, not a {type(workload).__name__}; make one with dse.capture(model, *inputs)"
        )
    if not isinstance(hardware, Hardware):
        hardware = Hardware.load(hardware)
    if strict and workload.host_ops:
        raise InputError(
            f"no cost model for {', '.join(dict.fromkeys(workload.host_ops))}; register one, or run without strict"
        )
    warm_up()
    compilation = compile_workload(workload, hardware)
    rows, technology = compilation.rows, technology_of(hardware)
    areas_mm2 = area_by_unit_mm2(hardware, technology)
    energies_j = energy_by_unit_j(technology, hardware.clock_mhz, sum(areas_mm2.values()), rows)
    by_unit_and_layer_j = np.array(list(energies_j.values()))
    rows["energy_j"] = by_unit_and_layer_j.sum(axis=0)
    rows.flags.writeable = False
    return Report(
        hardware=hardware,
        cycles=compilation.cycles,
        macs=workload.macs,
        dram_bytes=int(rows["dram_bytes"].sum()),
        energy_by_unit_j=dict(zip(energies_j, by_unit_and_layer_j.sum(axis=1).tolist(), strict=True)),
        area_by_unit_mm2=areas_mm2,
        host_ops=workload.host_ops,
        notes=list(workload.notes),
        layer_rows=rows,
        describe_layers=compilation.describe_layers,
    )
