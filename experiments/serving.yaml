# The smallest chip that serves 30 detections and 100 classifications a second with p99 under 20 ms.
name: serving
models:
  - {model: ssdlite320_mobilenet_v3_large, requests_per_s: 30}
  - {model: resnet18, requests_per_s: 100}
hardware: edge
space:
  array_size: [16, 24, 32, 48, 64, 96, 128]
  vector_lanes: [32, 64, 128, 256, 512]
  sram_kib: {low: 128, high: 4096, factor: 2}
  dram_gb_s: {low: 2, high: 32, step: 2}
serving: {policy: fifo, max_batch: 1, requests: 100_000}
minimize: area_mm2
limits: {p99_latency_s: 20 ms}
trials: 200
seed: 0
