# Gemmini's default configuration.
array_size: 16
vector_lanes: 16
sram_kib: 160  # 128 of scratchpad and 32 of accumulator
dram_gb_s: 8
clock_mhz: 1000
dtype: int8
