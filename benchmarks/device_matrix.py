"""Runs models on the npu device (eager, compiled, scripted) and compares outputs and MACs with the CPU.

python -m benchmarks.device_matrix [--traced] [MODEL ...]
"""

import argparse
import copy
import sys
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils._pytree import tree_leaves
from torch.utils.flop_counter import FlopCounterMode

import dse.npu
from dse.zoo import build_model

SCRIPTABLE = """alexnet convnext_base densenet121 efficientnet_b0 efficientnet_v2_s googlenet inception_v3 mnasnet0_5
mobilenet_v2 mobilenet_v3_small regnet_y_400mf resnet18 resnext50_32x4d shufflenet_v2_x0_5 squeezenet1_0 swin_t vgg11_bn
wide_resnet50_2 deeplabv3_mobilenet_v3_large fcn_resnet50 lraspp_mobilenet_v3_large"""
MODES: dict[str, Callable[[Any], Any]] = {
    "eager": lambda model: model,
    "compile": torch.compile(dynamic=False),
    "script": torch.jit.script,
}
CASES = [
    *((name, "1x3x300x300", tuple(MODES)) for name in SCRIPTABLE.split()),
    ("vit_b_16", "1x3x224x224", tuple(MODES)),
    ("ssdlite320_mobilenet_v3_large", "1x3x320x320", ("eager", "compile")),
    ("ssdlite320_mobilenet_v3_large", "2x3x320x320", ("eager", "compile")),
    ("yolov5s", "1x3x640x640", ("eager", "compile")),
]


def check_model(name: str, shape: str, modes: Sequence[str], traced: bool = False) -> dict[str, int]:
    """The MACs in each mode. Raises where an output differs from the CPU's, says nothing, or an op went to the host."""
    model, (images,), _ = build_model(name, shape)
    assert isinstance(model, torch.nn.Module)
    macs = {}
    with torch.no_grad(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r".*(torch\.jit\.script|always returns)")
        expected = _tensors(model(images))
        assert all(len(tensor.unique()) > 5 and tensor.isfinite().all() for tensor in expected), "a degenerate output"
        for mode in modes:
            prepared = MODES[mode](copy.deepcopy(model).to("npu"))
            with dse.npu.session() as run:
                actual = prepared(images.to("npu"))
            torch.testing.assert_close(_tensors(actual), expected)
            assert run.workload.host_ops == []
            macs[mode] = run.workload.macs
            if traced and mode == "compile":  # Outside a session, Dynamo does trace the model.
                torch.compiler.reset()
                torch.testing.assert_close(_tensors(prepared(images.to("npu"))), expected)
    return macs


def pytorch_macs(name: str, shape: str) -> int:
    model, (images,), _ = build_model(name, shape)
    # The counter sees attention only when it is spelt out as matrix products.
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(images)
    return counter.get_total_flops() // 2


def _tensors(output: Any) -> list[torch.Tensor]:
    return [leaf.cpu() for leaf in tree_leaves(output) if isinstance(leaf, torch.Tensor)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*")
    parser.add_argument("--traced", action="store_true", help="also run each compiled model outside a session")
    options = parser.parse_args()
    failures = 0
    for name, shape, modes in CASES:
        if name in (options.models or [name]):
            try:
                expected = pytorch_macs(name, shape)
                macs = check_model(name, shape, modes, options.traced)
                assert set(macs.values()) == {expected}, f"{macs}, but PyTorch counts {expected}"
                print(f"{name} {shape}: {expected:,} MACs and the CPU's outputs in {', '.join(modes)}", flush=True)
            except Exception as error:
                failures += 1
                print(f"{name} {shape}: FAILED {type(error).__name__}: {error}", flush=True)
    print(f"{failures} failures")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
