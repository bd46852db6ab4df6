"""Models exported by torch cost what they cost when they are captured."""

import functools
import warnings

import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import dse
from compiler.frontends.importers import import_file
from tests.compiler.frontends.onnx.models import assert_well_formed, names

EXPORTERS = {
    "torchscript-14": {"dynamo": False, "opset_version": 14},  # Layer norm and GELU come decomposed.
    "torchscript-20": {"dynamo": False, "opset_version": 20},
    "dynamo-18": {"dynamo": True, "opset_version": 18},  # GELU comes decomposed.
    "dynamo": {"dynamo": True},
    "dynamo-23": {"dynamo": True, "opset_version": 23},  # Attention is one node.
}


def bert_layer(attention):
    from transformers.models.bert.modeling_bert import BertConfig, BertLayer

    return BertLayer(BertConfig(attn_implementation=attention))


MODELS = {
    "resnet18": (torchvision.models.resnet18, (1, 3, 224, 224)),
    "mobilenet_v2": (torchvision.models.mobilenet_v2, (1, 3, 224, 224)),
    "bert-sdpa": (functools.partial(bert_layer, "sdpa"), (2, 128, 768)),
    "bert-eager": (functools.partial(bert_layer, "eager"), (1, 128, 768)),
}


def export(model, x, folder, exporter):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, (x,), folder / "model.onnx", verbose=False, **EXPORTERS[exporter])
    workload = import_file(folder / "model.onnx")
    assert_well_formed(workload)
    return workload


def capture(model, x):
    with torch.no_grad():
        return dse.capture(model, x)


@functools.lru_cache(maxsize=1)
def captured(name):
    build, shape = MODELS[name]
    model, x = build().eval(), torch.rand(shape)
    return model, x, capture(model, x)


@pytest.mark.parametrize(
    ("name", "exporter"),
    [
        *(
            (name, exporter)
            for name in ("resnet18", "mobilenet_v2", "bert-eager")
            for exporter in ("torchscript-14", "dynamo")
        ),
        *(("bert-sdpa", exporter) for exporter in EXPORTERS),
    ],
)
def test_the_same_macs_and_layers_and_latency_within_five_percent(name, exporter, tmp_path):
    model, x, expected = captured(name)
    workload = export(model, x, tmp_path, exporter)
    assert (workload.macs, workload.host_ops) == (expected.macs, [])
    assert [op.module for op in workload.ops if op.macs] == [op.module for op in expected.ops if op.macs]
    for hardware in ("edge", "tpuv3"):
        latency_s = dse.simulate(expected, hardware).latency_s
        assert dse.simulate(workload, hardware).latency_s == pytest.approx(latency_s, rel=0.05)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize(
    ("layer", "op"),
    [
        (nn.GELU(), "Gelu"),
        (nn.GELU("tanh"), "Gelu"),
        (nn.SiLU(), "Swish"),
        (nn.Mish(), "Mish"),
        (nn.ELU(), "Elu"),
        (nn.Softplus(), "Softplus"),
        (nn.LayerNorm((8, 8)), "LayerNormalization"),
        (nn.BatchNorm2d(4), "BatchNormalization"),
        (nn.MaxPool2d(3, 2, ceil_mode=True), "MaxPool"),
        (nn.Upsample(scale_factor=2, mode="bilinear"), "Resize"),
        (Function(lambda x: x.topk(3).values), "TopK"),
        (Function(lambda x: x**2.5), "Pow"),
        (Function(lambda x: functional.pad(x, (1, 2))), "Pad"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_both_front_ends_count_the_same_vector_work(layer, op, tmp_path):
    x = torch.rand(1, 4, 8, 8)
    workload, (expected,) = export(layer.eval(), x, tmp_path, "torchscript-14"), capture(layer, x).ops
    assert names(workload) == [op]
    assert (workload.ops[0].kind, workload.ops[0].work) == (expected.kind, expected.work)
