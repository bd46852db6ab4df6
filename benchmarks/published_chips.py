"""Area and power of settings like TPUv1's and TPUv4i's, to set beside their published figures."""

import dse
from dse.validation.kinds import workload_of
from dse.zoo import load_workload

CHIPS = {
    "TPUv1": {
        "array_size": 256,
        "dtype": "int8",
        "clock_mhz": 700,
        "sram_kib": 28 * 1024,
        "dram_gb_s": 34,
        "vector_lanes": 256,
    },
    "TPUv4i": {
        "array_size": 128,
        "arrays_per_core": 4,
        "dtype": "bfloat16",
        "clock_mhz": 1050,
        "sram_kib": 144 * 1024,
        "dram_gb_s": 614,
        "dram_type": "hbm",
        "vector_lanes": 1024,
    },
}


def main() -> None:
    workloads = {
        "an 8192³ product": workload_of("gemm", (8192,) * 3),
        "ResNet-50, batch 8": load_workload("resnet50", "8x3x224x224"),
    }
    for chip, keys in CHIPS.items():
        reports = {name: dse.simulate(workload, dse.Hardware().replace(**keys)) for name, workload in workloads.items()}
        areas = next(iter(reports.values())).area_by_unit_mm2
        print(
            f"{chip}: {sum(areas.values()):.0f} mm² ({', '.join(f'{unit} {area:.1f}' for unit, area in areas.items())})"
        )
        for name, report in reports.items():
            print(f"  {report.power_w:.1f} W on {name}, at {report.utilization:.0%} utilization")


if __name__ == "__main__":
    main()
