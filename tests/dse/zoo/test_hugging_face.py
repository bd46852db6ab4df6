"""Hugging Face architectures from a folder that holds only a configuration."""

import json
from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import dse
from compiler.workload import Kind
from dse.zoo import build_model, load_workload

pytestmark = pytest.mark.usefixtures("private_cache")

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
DECODER = {**SIZES, "num_key_value_heads": 2, "vocab_size": 100}
CONFIGS = {
    "bert": {**SIZES, "architectures": ["BertForSequenceClassification"]},
    "llama": DECODER,
    "t5": {"d_model": 32, "d_ff": 64, "num_layers": 1, "num_heads": 4, "d_kv": 8, "vocab_size": 100},
    "vit": {**SIZES, "image_size": 32},
    "mixtral": {**DECODER, "num_local_experts": 4, "num_experts_per_tok": 2},
}


def folder_of(kind, **changes):
    Path(kind).mkdir(exist_ok=True)
    Path(kind, "config.json").write_text(json.dumps({"model_type": kind, **CONFIGS.get(kind, {}), **changes}))
    return f"hf:{kind}"


@pytest.mark.parametrize(
    ("kind", "phase", "shape"),
    [("bert", "", "2x9"), ("vit", "", None), ("t5", "", "1x9;1x4"), ("t5", ":decode", "1x9;1x4")],
)
def test_macs_equal_pytorchs_count_on_real_numbers(kind, phase, shape):
    name = folder_of(kind) + phase
    model, _, inputs = build_model(name, shape)
    with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        model(**inputs)
    workload = load_workload(name, shape)
    assert (workload.macs, workload.host_ops) == (counter.get_total_flops() // 2, [])


@pytest.mark.parametrize(("kind", "feed_forward"), [("llama", 3 * 32 * 64), ("mixtral", 2 * 3 * 32 * 64 + 32 * 4)])
def test_prefill_and_decode(kind, feed_forward):
    per_token = 2 * (2 * 32 * (32 + 16) + feed_forward + 2 * 10 * 32) + 32 * 100
    prefill, decode = (load_workload(folder_of(kind), "3x10", phase=phase) for phase in ("prefill", "decode"))
    assert (prefill.macs, decode.macs, prefill.host_ops, decode.host_ops) == (30 * per_token, 3 * per_token, [], [])
    assert {op.inputs[1].shape for op in decode.ops if op.kind is Kind.ATTENTION} == {(3, 2, 10, 8)}


def test_a_changed_configuration_is_not_served_stale():
    assert load_workload(folder_of("llama")).macs > load_workload(folder_of("llama", num_hidden_layers=1)).macs


def test_refusals():
    for name, shape, message in [
        (folder_of("bert") + ":decode", None, "no decode phase"),
        (folder_of("bert"), "1x600", "512 positions"),
        (folder_of("vit"), "1x3x64x64", "expects an input like 1x3x32x32"),
        (folder_of("unheard_of"), None, "no model type 'unheard_of'"),
        ("hf:./absent", None, "no config.json"),
    ]:
        with pytest.raises(dse.InputError, match=message):
            load_workload(name, shape)
