"""Executes ResNet-18, MobileNetV2 and a BERT layer at full size on three machines, and prints the errors."""

import sys

import torch

from compiler.executor import verify
from compiler.frontends.pytorch import record
from dse.zoo import build_model
from simulator.hardware import Hardware
from simulator.keys import KEYS

MODELS = {"resnet18": {}, "mobilenet_v2": {}, "bert_base": {"layers": 1}}
ALL_OFF = {name: False for name, key in KEYS.items() if key.type is bool}
MACHINES = {
    "edge": Hardware(),
    "tiny": Hardware().replace(array_rows=8, array_cols=16, dataflow="os", sram_kib=16, dtype="float16", **ALL_OFF),
    "large": Hardware().replace(
        array_size=128,
        arrays_per_core=2,
        cores=4,
        vector_lanes=1024,
        dataflow="is",
        sram_kib=32_768,
        dram_gb_s=900,
        dtype="bfloat16",
    ),
}


def main() -> int:
    all_match = True
    for name, options in MODELS.items():
        example = build_model(name, None, **options)
        with torch.no_grad():
            recording = record(example.model, *example.args, **example.kwargs)
        for machine, hardware in MACHINES.items():
            verification = verify(recording, hardware)
            print(f"{name} on {machine} {verification}", flush=True)
            all_match &= verification.matches
    return 0 if all_match else 1


if __name__ == "__main__":
    sys.exit(main())
