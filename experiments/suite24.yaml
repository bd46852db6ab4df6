# One edge NPU for 24 classifiers, segmenters and detectors: what does each further mm² buy?
# Their latencies span nearly two orders of magnitude, so the geometric mean gives each model the same say.
name: suite24
models:
  - {model: alexnet, input: 1x3x300x300}
  - {model: convnext_base, input: 1x3x300x300}
  - {model: densenet121, input: 1x3x300x300}
  - {model: efficientnet_b0, input: 1x3x300x300}
  - {model: efficientnet_v2_s, input: 1x3x300x300}
  - {model: googlenet, input: 1x3x300x300}
  - {model: inception_v3, input: 1x3x300x300}
  - {model: mnasnet0_5, input: 1x3x300x300}
  - {model: mobilenet_v2, input: 1x3x300x300}
  - {model: mobilenet_v3_small, input: 1x3x300x300}
  - {model: regnet_y_400mf, input: 1x3x300x300}
  - {model: resnet18, input: 1x3x300x300}
  - {model: resnext50_32x4d, input: 1x3x300x300}
  - {model: shufflenet_v2_x0_5, input: 1x3x300x300}
  - {model: squeezenet1_0, input: 1x3x300x300}
  - {model: swin_t, input: 1x3x300x300}
  - {model: vgg11_bn, input: 1x3x300x300}
  - {model: wide_resnet50_2, input: 1x3x300x300}
  - {model: deeplabv3_mobilenet_v3_large, input: 1x3x300x300}
  - {model: fcn_resnet50, input: 1x3x300x300}
  - {model: lraspp_mobilenet_v3_large, input: 1x3x300x300}
  - {model: vit_b_16, input: 1x3x224x224}
  - {model: ssdlite320_mobilenet_v3_large, input: 1x3x320x320}
  - {model: yolov5s, input: 1x3x640x640}
hardware: edge
space: edge_wide
combine: geomean
minimize: [latency_s, area_mm2]
limits: {area_mm2: 30}
trials: 300
seed: 0
