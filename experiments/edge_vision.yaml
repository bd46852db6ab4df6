# The fastest NPU of at most 10 mm² for a camera's classifiers, segmenter and detector.
name: edge_vision
models:
  - resnet50
  - {model: mobilenet_v2, weight: 4}  # It runs on every frame, the others on every fourth.
  - {model: lraspp_mobilenet_v3_large, input: 1x3x300x300}
  - ssdlite320_mobilenet_v3_large
hardware: edge
space: edge_wide
minimize: latency_s
limits: {area_mm2: 10}
trials: 200
seed: 0
