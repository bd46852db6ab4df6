"""The model's own name for the layer that a node came from, in whichever way the exporter recorded it."""

import re
from collections.abc import Sequence

import onnx

from compiler.frontends.onnx.graph import Tensor

_WEIGHTED = {"Conv", "ConvTranspose", "Gemm", "MatMul"}


def layer_name(node: onnx.NodeProto, inputs: Sequence[object]) -> str:
    name = str(node.name)
    if name.startswith("/"):
        return _from_scopes(name.split("/")[1:-1])
    # Before the module stack: a convolution with a batch norm folded into it carries the batch norm's stack.
    weight = inputs[1] if node.op_type in _WEIGHTED and len(inputs) > 1 else None
    if isinstance(weight, Tensor) and weight.name.endswith(".weight"):
        return weight.name.removesuffix(".weight")
    scopes = _name_scopes(node)
    return scopes[-2] if len(scopes) > 1 else name


def has_folded_batch_norm(node: onnx.NodeProto) -> bool:
    return any("batch_norm" in op for op in _name_scopes(node)[-1:])


def _name_scopes(node: onnx.NodeProto) -> list[str]:
    """The dynamo exporter's ['', 'layer1', 'layer1.0', 'relu']: the modules, and last the op."""
    stored = (entry.value for entry in node.metadata_props if entry.key == "pkg.torch.onnx.name_scopes")
    return re.findall(r"'([^']*)'", str(next(stored, "")))


def _from_scopes(scopes: list[str]) -> str:
    """The TorchScript exporter's /layer1/layer1.0/conv1 is layer1.0.conv1."""
    following = [*scopes[1:], ""]
    return ".".join(scope for scope, inner in zip(scopes, following, strict=False) if not inner.startswith(f"{scope}."))
