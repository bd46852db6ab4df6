# Phone-class chips of a few square millimetres.
array_size: [8, 16, 32, 64, 128]
vector_lanes: [32, 64, 128, 256, 512]
sram_kib: {low: 128, high: 8192, factor: 2}
dram_gb_s: {low: 4, high: 64, step: 4}
