# One core of a Google TPUv3.
array_size: 128
arrays_per_core: 2
vector_lanes: 1024  # 128 lanes of 256 bits, at 32 bits an element
sram_kib: 16384
dram_gb_s: 481.28
dram_type: hbm
clock_mhz: 940
dtype: float32
