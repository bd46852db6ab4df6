"""Any torchvision model, with seeded random weights and no download."""

import contextlib
import warnings
from typing import Any

import torch
from torch import nn
from torchvision import models

from dse.zoo.example import Example, calibrate, sample
from dse.zoo.names import ModelName
from simulator.support.parsing.shapes import InputShape, format_inputs

_CLASSIFIER_SIDE = 224
_SEGMENTER_SIDE = 520  # These are the sizes of torchvision's own evaluations.
_FLOW_SIDES = (520, 960)
_CLIP_FRAMES = 16
_LARGEST_RETRIED_ELEMENTS = 1 << 26


def build(name: ModelName, shapes: list[InputShape], with_numbers: bool) -> Example:
    is_too_large = any(torch.Size(sizes).numel() > _LARGEST_RETRIED_ELEMENTS for sizes, _ in shapes)
    # What a detector does after its backbone depends on the data.
    with_numbers = (with_numbers and not is_too_large) or _family(name) == "detection"
    model = _construct(name, with_numbers)
    with torch.device("cpu" if with_numbers else "meta"):
        inputs = tuple(map(sample, shapes or _usual_shapes(name, model)))
    if len(inputs) == 1 and _family(name) == "optical_flow":
        inputs += (inputs[0].flip(-1),)
    if inputs[0].is_floating_point():
        model.to(inputs[0].dtype)
    if with_numbers:
        _wake_zeroed_layers(model)
        calibrate(model, *inputs)
    return Example(model, inputs, {})


def usual_input(name: ModelName) -> str | None:
    with contextlib.suppress(Exception):  # The options may be what is wrong.
        return format_inputs(_usual_shapes(name, _construct(name, with_numbers=False)))
    return None


def _family(name: ModelName) -> str:
    return models.get_model_builder(name.target).__module__.split(".")[2]


def _construct(name: ModelName, with_numbers: bool) -> nn.Module:
    options: dict[str, Any] = {"weights_backbone": None} if _family(name) in ("detection", "segmentation") else {}
    if "rcnn" in models.get_model_builder(name.target).__module__:
        options["box_score_thresh"] = 0.0  # Else random weights find nothing, and a mask head would never run.
    options |= name.options
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The default weight initialization", FutureWarning)
        if not with_numbers:
            # Some constructors compute their widths with tensors, which needs numbers.
            with contextlib.suppress(NotImplementedError, RuntimeError), torch.device("meta"):
                return models.get_model(name.target, **options).eval().to("meta")
        model = models.get_model(name.target, **options).eval()
    return model if with_numbers else model.to("meta")


def _usual_shapes(name: ModelName, model: Any) -> list[InputShape]:
    weights = models.get_model_weights(name.target).__members__
    match _family(name):
        case "detection":
            sides = model.transform.fixed_size or (model.transform.min_size[-1],) * 2
        case "segmentation":
            sides = (_SEGMENTER_SIDE,) * 2
        case "optical_flow":
            return [((1, 3, *_FLOW_SIDES), None)] * 2
        case "video":
            sides = (_CLIP_FRAMES, *weights["DEFAULT"].transforms.keywords["crop_size"])
        case _:
            first = weights.get("IMAGENET1K_V1")
            sides = (first.transforms.keywords["crop_size"] if first else _CLASSIFIER_SIDE,) * 2
            sides = (model.image_size,) * 2 if hasattr(model, "image_size") else sides
    return [((1, 3, *sides), None)]


def _wake_zeroed_layers(model: nn.Module) -> None:
    """A head that starts at zero, as ViT's does, would give the same output for every input."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Conv2d) and not module.weight.any():
            module.reset_parameters()
