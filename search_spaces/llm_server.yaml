# Server chips for language models, where arrays and HBM stacks compete for the die.
array_size: [32, 64, 128, 256]
arrays_per_core: [4, 8, 12, 16, 24, 32, 48, 64, 96]
vector_lanes: {low: 1024, high: 16384, factor: 2}
sram_kib: {low: 2 MiB, high: 64 MiB, factor: 2}
dram_gb_s: {low: 800, high: 6400, step: 800}
