# Server chips with several cores and HBM. Use it with hardware such as tpuv3.
array_size: [64, 128, 256]
arrays_per_core: [1, 2, 4]
cores: [1, 2, 4, 8]
vector_lanes: [512, 1024, 2048, 4096]
sram_kib: {low: 4 MiB, high: 128 MiB, factor: 2}
dram_gb_s: {low: 400, high: 3200, step: 400}
dram_type: hbm
