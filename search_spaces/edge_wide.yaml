# Chips from a phone's to a robot's, in finer steps than `edge`.
array_size: [16, 24, 32, 48, 64, 96, 128, 192]
vector_lanes: {low: 32, high: 2048, factor: 2}
sram_kib: [256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192]
dram_gb_s: [4, 8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 128]
