"""One design point in ZigZag (zigzag-dse 3.10.0): prints its CPU seconds. Run it with ZigZag's own interpreter.

These are its fastest fair settings: one spatial mapping, three loop factors, the filter loops fixed innermost, and
nothing saved or drawn. Its defaults take about thirty times as long. It costs the matrix layers alone.
"""

import argparse
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

import onnx
import yaml
import zigzag
from zigzag import api

EXAMPLES = Path(zigzag.__path__[0]) / "inputs"


def accelerator(side: int, sram_kib: int, bytes_per_cycle: int) -> dict[str, Any]:
    example = yaml.safe_load((EXAMPLES / "hardware" / "tpu_like.yaml").read_text())
    memories = example["memories"]
    port = memories["dram"]["ports"][0]
    port["bandwidth_max"], port["bandwidth_min"] = 8 * bytes_per_cycle, min(8 * bytes_per_cycle, port["bandwidth_min"])
    memories["sram_2MB"]["size"] = 8192 * sram_kib
    example["operational_array"]["sizes"] = [side] * 2
    return example


def mappings(model: Path, side: int) -> list[dict[str, Any]]:
    def entry(name: str) -> dict[str, Any]:
        unrolled = {"D1": [f"K, {side}"], "D2": [f"C, {side}"]}
        return {"name": name, "spatial_mapping": unrolled, "memory_operand_links": {"I": "I1", "W": "I2", "O": "O"}}

    entries = [entry("default")]
    for node in onnx.load(model, load_external_data=False).graph.node:
        window = next((attribute.ints for attribute in node.attribute if attribute.name == "kernel_shape"), [1])
        if node.op_type == "Conv" and window[0] > 1:
            entries.append({**entry(node.name), "temporal_ordering": [[loop, "*"] for loop in ("FX", "FY")]})
    return entries


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=[path.stem for path in (EXAMPLES / "workload").glob("*.onnx")])
    parser.add_argument("sizes", type=int, nargs=3, help="array side, KiB of SRAM, DRAM bytes a cycle")
    arguments = parser.parse_args()
    model = EXAMPLES / "workload" / f"{arguments.model}.onnx"
    logging.disable(logging.WARNING)
    for stage in ("CompleteSaveStage", "PickleSaveStage", "SimpleSaveStage", "VisualizationStage"):
        setattr(api, stage, None)
    with tempfile.TemporaryDirectory() as folder:
        paths = [f"{folder}/{name}.yaml" for name in ("accelerator", "mappings")]
        for path, data in zip(paths, (accelerator(*arguments.sizes), mappings(model, arguments.sizes[0])), strict=True):
            Path(path).write_text(yaml.safe_dump(data, sort_keys=False))
        effort = {"lpf_limit": 3, "nb_spatial_mappings_generated": 1, "loma_show_progress_bar": False}
        before = time.process_time()
        api.get_hardware_performance_zigzag(str(model), *paths, dump_folder=folder, **effort)
        print(time.process_time() - before)


if __name__ == "__main__":
    main()
