# Cameras and sensors, where the clock and the DRAM traffic decide the power.
array_size: [8, 16, 32, 64]
vector_lanes: [16, 32, 64, 128, 256]
sram_kib: {low: 128, high: 8192, factor: 2}
dram_gb_s: {low: 1, high: 32, factor: 2}
clock_mhz: {low: 200, high: 1000, step: 200}
