"""Captures and simulates every torchvision model and many Hugging Face architectures; counts crashes and host ops.

python -m benchmarks.model_coverage [MODEL ...]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import torchvision
import transformers

import dse
from dse.zoo import load_workload

# Built from the default configuration of each type, so nothing is downloaded.
ENCODERS = "bert roberta distilbert albert deberta-v2 modernbert mpnet wav2vec2 vit swin convnext dinov2 clip segformer"
GENERATORS = "gpt2 gpt_neox opt bloom falcon llama mistral mixtral qwen3 gemma2 phi3 mamba t5 bart whisper"


def hugging_face_models(folder: Path) -> dict[str, str]:
    """By label, the name that `dse simulate` would take."""
    models = {}
    for kind in (*ENCODERS.split(), *GENERATORS.split()):
        transformers.AutoConfig.for_model(kind).save_pretrained(folder / kind)
        for phase in ("", ":decode") if kind in GENERATORS.split() else ("",):
            models[f"hf:{kind}{phase}"] = f"hf:{folder / kind}{phase}"
    return models


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="such as resnet18 or hf:llama:decode; by default, all")
    parser.add_argument("--hardware", default="tpuv3")
    options = parser.parse_args()
    crashes = host_ops = 0
    with tempfile.TemporaryDirectory() as folder:
        models = {name: name for name in torchvision.models.list_models() if not name.startswith("quantized_")}
        models |= hugging_face_models(Path(folder))
        chosen = options.models or list(models)
        for label in chosen:
            start = time.perf_counter()
            try:
                workload = load_workload(models.get(label, label))
                report = dse.simulate(workload, options.hardware)
            except Exception as error:
                crashes += 1
                print(f"{label}: CRASH {type(error).__name__}: {error}", flush=True)
                continue
            host_ops += len(workload.host_ops)
            print(
                f"{label}: {len(workload.ops):,} ops, {workload.macs:,} MACs, {report.latency_s * 1e3:.3g} ms,",
                f"host ops {workload.host_ops or 'none'} ({time.perf_counter() - start:.1f} s)",
                flush=True,
            )
    from_hub = [label for label in chosen if label.startswith("hf:")]
    architectures = {label.removesuffix(":decode") for label in from_hub}
    print(
        f"{len(chosen) - len(from_hub)} torchvision models and {len(architectures)} Hugging Face architectures:",
        f"{crashes} crashes, {host_ops} host ops",
    )
    sys.exit(bool(crashes or host_ops))


if __name__ == "__main__":
    main()
