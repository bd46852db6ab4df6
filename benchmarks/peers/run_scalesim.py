"""One design point in SCALE-Sim (scalesim 3.0.0, numpy<2.4): prints its CPU seconds. Run it with its own interpreter.

It reads the layers from standard input as topology rows, and writes no traces.
"""

import configparser
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from scalesim.scale_sim import scalesim


def settings(side: int, sram_kib: int, bytes_per_cycle: int) -> dict[str, dict[str, Any]]:
    architecture: dict[str, Any] = {
        "ArrayHeight": side,
        "ArrayWidth": side,
        "Dataflow": "ws",
        "Bandwidth": bytes_per_cycle,
    }
    layout: dict[str, Any] = {}
    for number, operand in enumerate(("Ifmap", "Filter", "Ofmap")):
        architecture |= {f"{operand}SramSzkB": sram_kib // 3, f"{operand}Offset": number * 10**7}
        layout[f"{operand}CustomLayout"] = False
        layout |= {f"{operand}SRAMBank{key}": value for key, value in (("Bandwidth", 16), ("Num", 16), ("Port", 2))}
    return {
        "general": {"run_name": "point"},
        "architecture_presets": architecture | {"ReadRequestBuffer": 32, "WriteRequestBuffer": 32},
        "layout": layout,
        "sparsity": {"SparsitySupport": False},
        "run_presets": {"InterfaceBandwidth": "CALC", "UseRamulatorTrace": False},
    }


def main() -> None:
    config = configparser.ConfigParser()
    config.read_dict(settings(*map(int, sys.argv[1:])))
    with tempfile.TemporaryDirectory() as folder:
        files = {name: f"{folder}/{name}.csv" for name in ("config", "topology", "layout")}
        with open(files["config"], "w") as file:
            config.write(file)
        Path(files["topology"]).write_text("header,\n" + sys.stdin.read())
        Path(files["layout"]).write_text("header,\n")
        before = time.process_time()
        scalesim(save_disk_space=True, verbose=False, **files).run_scale(top_path=folder)
        print(time.process_time() - before)


if __name__ == "__main__":
    main()
