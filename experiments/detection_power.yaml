# How fast can two detectors run if neither may draw more than 2 W?
name: detection_power
models:
  - {model: yolov5s, input: 1x3x640x640}
  - {model: ssdlite320_mobilenet_v3_large, name: ssdlite}
hardware: edge
space: camera
minimize: latency_s
limits: {yolov5s.power_w: 2 W, ssdlite.power_w: 2 W}
trials: 200
seed: 0
