# Chips of a few watts, where DRAM traffic decides the power and a large SRAM can spare it.
array_size: [16, 32, 48, 64, 96, 128, 192, 256]
vector_lanes: {low: 32, high: 512, factor: 2}
sram_kib: [512, 1024, 2048, 3072, 4096, 6144, 8192, 12288]
dram_gb_s: [1, 2, 3, 4, 6, 8, 12, 16]
