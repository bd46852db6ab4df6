# Which NPU of at most 8 mm² runs these three vision models fastest?
name: quickstart
models:
  - resnet18
  - mobilenet_v2
  - ssdlite320_mobilenet_v3_large
hardware: edge
space:
  array_size: [8, 16, 32, 64, 128]
  vector_lanes: [32, 64, 128, 256, 512, 1024]
  sram_kib: {low: 128, high: 8192, factor: 2}
  dram_gb_s: {low: 4, high: 64, step: 4}
minimize: latency_s
limits: {area_mm2: 8}
trials: 100
seed: 0
