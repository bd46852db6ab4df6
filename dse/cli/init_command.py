"""`dse init`: writes an experiment that runs as it is, and the schema that lets editors complete it."""

import argparse
import json
import os
import re
import shlex
from pathlib import Path

from dse.experiment_file.fields import MAX_NAME_CHARACTERS
from dse.experiment_file.reading import shipped_experiments
from dse.experiment_file.schema import SCHEMA_PATH, schema_text
from simulator.errors import InputError

DEFAULT_NAME = "experiment.yaml"
TEMPLATE = """\
# yaml-language-server: $schema=./{schema}
name: {name}

models:                       # `dse list` has the names; file.py:factory, .onnx, .tflite, .pt2 and .csv work too
  - resnet18
  - {{model: mobilenet_v2, input: 1x3x224x224, weight: 2}}

hardware: edge                # what the space does not vary: a preset, a file, or keys with a `base`

space:                        # any hardware key, as a list or a range
  array_size: [8, 16, 32, 64, 128]
  vector_lanes: [32, 64, 128, 256]
  sram_kib: {{low: 128, high: 4096, factor: 2}}
  dram_gb_s: {{low: 4, high: 32, step: 4}}

minimize: latency_s           # or a list, such as [latency_s, energy_j], for a Pareto front
limits: {{area_mm2: 8}}         # also latency_s, energy_j and power_w; units work: 20 ms

trials: 100
# stop_at_gap: 1%             # ends sooner, once no design can be more than 1% better
seed: 0
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        nargs="?",
        default=DEFAULT_NAME,
        metavar="FILE",
        help=f"the file to write, or its folder (default: {DEFAULT_NAME})",
    )
    parser.add_argument("--like", metavar="NAME", help="start from a shipped experiment, such as camera")


def run(arguments: argparse.Namespace) -> None:
    path = _experiment_path(arguments.path)
    name = _yaml_name(path.stem)
    if arguments.like is None:
        text = TEMPLATE.format(schema=SCHEMA_PATH.name, name=name)
    else:
        text = _copy_of_shipped(arguments.like, name)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if not _write_new(path, text):
            raise InputError(f"{path} exists already and is left as it is; give another name: dse init FILE")
        _write_new(path.with_name(SCHEMA_PATH.name), schema_text())
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}; give another place: dse init FILE") from None
    print(f"Wrote {path}. Edit it, or run it as it is:\n\n  dse run {shlex.quote(str(path))}")


def _copy_of_shipped(shipped: str, name: str) -> str:
    """Under a name of its own, so that its results do not go to the shipped one's folder."""
    files = {file.stem: file for file in shipped_experiments()}
    if shipped not in files:
        raise InputError(f"--like: no shipped experiment is named {shipped!r}; choose one of {', '.join(files)}")
    text = re.sub(r"^name: .*", lambda _: f"name: {name}", files[shipped].read_text("utf-8"), count=1, flags=re.M)
    return f"# yaml-language-server: $schema=./{SCHEMA_PATH.name}\n{text}"


def _experiment_path(typed: str) -> Path:
    path = Path(os.path.expanduser(typed))
    if os.path.isdir(path) or typed.endswith("/"):
        return path / DEFAULT_NAME
    return path if path.suffix.lower() in (".yaml", ".yml") else Path(f"{path}.yaml")


def _yaml_name(stem: str) -> str:
    name = "".join(filter(str.isprintable, stem)).strip()[:MAX_NAME_CHARACTERS] or "experiment"
    is_plain = re.fullmatch(r"[A-Za-z][\w-]*", name) and name.lower() not in ("null", "true", "false")
    return name if is_plain else json.dumps(name, ensure_ascii=False)


def _write_new(path: Path, text: str) -> bool:
    """False where the file exists; the check and the creation are one step."""
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except FileExistsError:
        return False
    return True
