"""YOLOv5s (version 6), written from its published layer table."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dse.zoo.example import Example, calibrate, check_options, sample
from dse.zoo.names import ModelName
from simulator.errors import InputError
from simulator.support.parsing.shapes import InputShape, format_inputs

_USUAL_SHAPE = (1, 3, 640, 640)
_STRIDES = (8, 16, 32)
_ANCHORS = (  # Width and height in pixels, three for each stride.
    ((10, 13), (16, 30), (33, 23)),
    ((30, 61), (62, 45), (59, 119)),
    ((116, 90), (156, 198), (373, 326)),
)


def build(name: ModelName, shapes: list[InputShape], with_numbers: bool) -> Example:
    check_options(name.text, name.options, ["num_classes"])
    (sizes, dtype), *others = shapes or [(_USUAL_SHAPE, None)]
    if others or len(sizes) != 4 or any(side % _STRIDES[-1] for side in sizes[2:]):
        raise InputError(
            f"{name.text} takes images whose sides are multiples of {_STRIDES[-1]}, such as {usual_input(name)}, "
            f"not {format_inputs(shapes)}"
        )
    with torch.device("cpu" if with_numbers else "meta"):
        model, images = YOLOv5s(**name.options).eval(), sample((sizes, dtype))
    if images.is_floating_point():
        model.to(images.dtype)
    if with_numbers:
        calibrate(model, images)
    return Example(model, (images,), {})


def usual_input(name: ModelName) -> str:
    return format_inputs([(_USUAL_SHAPE, None)])


class Conv(nn.Sequential):
    def __init__(self, before: int, after: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(before, after, kernel, stride, padding=(kernel - 1) // 2, bias=False)
        self.norm = nn.BatchNorm2d(after, eps=1e-3)
        self.activation = nn.SiLU()


class Bottleneck(nn.Module):
    def __init__(self, channels: int, residual: bool) -> None:
        super().__init__()
        self.mix, self.spread, self.residual = Conv(channels, channels), Conv(channels, channels, 3), residual

    def forward(self, x: Tensor) -> Tensor:
        y = self.spread(self.mix(x))
        return x + y if self.residual else y


class C3(nn.Module):
    """Half of the channels go through bottlenecks and half go around them."""

    def __init__(self, before: int, after: int, repeats: int = 1, residual: bool = False) -> None:
        super().__init__()
        self.enter, self.bypass = Conv(before, after // 2), Conv(before, after // 2)
        self.bottlenecks = nn.Sequential(*(Bottleneck(after // 2, residual) for _ in range(repeats)))
        self.join = Conv(after, after)

    def forward(self, x: Tensor) -> Tensor:
        return self.join(torch.cat([self.bottlenecks(self.enter(x)), self.bypass(x)], 1))


class PoolingPyramid(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter, self.join = Conv(channels, channels // 2), Conv(2 * channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        levels = [self.enter(x)]
        for _ in range(3):
            levels.append(functional.max_pool2d(levels[-1], 5, stride=1, padding=2))
        return self.join(torch.cat(levels, 1))


class Detect(nn.Module):
    """For each anchor of each cell: the box's centre and size in pixels, its objectness and the class scores."""

    anchors: Tensor

    def __init__(self, channels: int, classes: int, level: int) -> None:
        super().__init__()
        self.stride = _STRIDES[level]
        self.conv = nn.Conv2d(channels, 3 * (5 + classes), 1)
        self.register_buffer("anchors", torch.tensor(_ANCHORS[level], dtype=torch.float32).view(3, 1, 1, 2))

    def forward(self, x: Tensor) -> Tensor:
        y = self.conv(x).unflatten(1, (3, -1)).permute(0, 1, 3, 4, 2).sigmoid()
        rows = torch.arange(x.shape[2], device=x.device, dtype=x.dtype)
        columns = torch.arange(x.shape[3], device=x.device, dtype=x.dtype)
        cells = torch.stack(torch.meshgrid([columns, rows], indexing="xy"), -1)
        centres = (y[..., :2] * 2 + (cells - 0.5)) * self.stride
        sizes = (y[..., 2:4] * 2) ** 2 * self.anchors
        return torch.cat([centres, sizes, y[..., 4:]], -1).flatten(1, 3)


class YOLOv5s(nn.Module):
    """Gives [batch, boxes, 5 + classes], before non-maximum suppression."""

    def __init__(self, num_classes: int = 80) -> None:
        super().__init__()
        self.to_stride8 = nn.Sequential(
            Conv(3, 32, 6, 2), Conv(32, 64, 3, 2), C3(64, 64, 1, True), Conv(64, 128, 3, 2), C3(128, 128, 2, True)
        )
        self.to_stride16 = nn.Sequential(Conv(128, 256, 3, 2), C3(256, 256, 3, True))
        self.to_stride32 = nn.Sequential(Conv(256, 512, 3, 2), C3(512, 512, 1, True), PoolingPyramid(512))
        self.upsample = nn.Upsample(scale_factor=2.0)
        self.narrow32, self.top_down16 = Conv(512, 256), C3(512, 256)
        self.narrow16, self.top_down8 = Conv(256, 128), C3(256, 128)
        self.shrink8, self.bottom_up16 = Conv(128, 128, 3, 2), C3(256, 256)
        self.shrink16, self.bottom_up32 = Conv(256, 256, 3, 2), C3(512, 512)
        self.detect8, self.detect16, self.detect32 = (Detect(128 << level, num_classes, level) for level in range(3))

    def forward(self, images: Tensor) -> Tensor:
        fine = self.to_stride8(images)
        middle = self.to_stride16(fine)
        coarse = self.narrow32(self.to_stride32(middle))
        middle = self.narrow16(self.top_down16(torch.cat([self.upsample(coarse), middle], 1)))
        fine = self.top_down8(torch.cat([self.upsample(middle), fine], 1))
        middle = self.bottom_up16(torch.cat([self.shrink8(fine), middle], 1))
        coarse = self.bottom_up32(torch.cat([self.shrink16(middle), coarse], 1))
        return torch.cat([self.detect8(fine), self.detect16(middle), self.detect32(coarse)], 1)
