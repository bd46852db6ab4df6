# One Google TPU v6e.
array_size: 256
arrays_per_core: 2
vector_lanes: 1024
sram_kib: 131072
dram_gb_s: 1638
dram_type: hbm
clock_mhz: 3502  # gives the published 918 TFLOP/s
dtype: float16
