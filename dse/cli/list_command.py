"""`dse list`: the names that other commands and experiment files take."""

import argparse
import itertools
import re
import shutil
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path

from dse.experiment_file.reading import shipped_experiments
from dse.experiment_file.space import shipped_spaces
from simulator.config import preset_paths
from simulator.errors import InputError, nearest_choice
from simulator.hardware import Hardware
from simulator.keys import KEYS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", nargs="?", metavar="KIND", help=f"only one kind, a name a line: {', '.join(_KINDS)}")


def run(arguments: argparse.Namespace) -> None:
    if arguments.kind is None:
        print(_overview())
    elif arguments.kind.lower() in _KINDS:
        print(_columns(_KINDS[arguments.kind.lower()]()))
    else:
        raise InputError(f"cannot list '{arguments.kind}'; {nearest_choice(arguments.kind, _KINDS)}")


def _models() -> dict[str, str]:
    from dse.zoo import model_names

    return dict.fromkeys(model_names(), "")


def _presets() -> dict[str, str]:
    def summary(hardware: Hardware) -> str:
        arrays = f"{hardware.array_rows}x{hardware.array_cols} {hardware.dtype}"
        if (count := hardware.cores * hardware.arrays_per_core) > 1:
            arrays = f"{count} arrays of {arrays}"
        memory = f"{hardware.sram_kib} KiB, {hardware.dram_gb_s:g} GB/s"
        return f"{arrays}, {memory}, {hardware.clock_mhz:g} MHz"

    return {name: f"{_first_sentence(path)} {summary(Hardware.load(name))}" for name, path in preset_paths().items()}


def _keys() -> dict[str, str]:
    return {name: key.meaning + (f" ({', '.join(key.choices)})" if key.choices else "") for name, key in KEYS.items()}


def _described(paths: Iterable[Path]) -> dict[str, str]:
    return {path.stem: _first_sentence(path) for path in paths}


def _first_sentence(path: Path) -> str:
    """Of the comment that a shipped file starts with."""
    comment = itertools.takewhile(lambda line: line.startswith("#"), path.read_text(encoding="utf-8").splitlines())
    text = " ".join(line.lstrip("# ") for line in comment if "$schema" not in line)
    return re.split(r"(?<=[.?]) ", text, maxsplit=1)[0]


_KINDS: dict[str, Callable[[], dict[str, str]]] = {
    "models": _models,
    "hardware": _presets,
    "spaces": lambda: _described(shipped_spaces()),
    "experiments": lambda: _described(shipped_experiments()),
    "keys": _keys,
}


def _columns(descriptions: dict[str, str]) -> str:
    width = max(map(len, descriptions), default=0)
    return "\n".join(f"{name:{width}}  {text}".rstrip() for name, text in descriptions.items())


def _overview() -> str:
    sections = {
        "Models (also hf:REPO, file.py:factory, and .onnx, .pt2 or SCALE-Sim .csv files)": textwrap.fill(
            " ".join(_models()), max(shutil.get_terminal_size().columns - 2, 40), break_on_hyphens=False
        ),
        "Hardware (also a YAML, PyTorchSim or SCALE-Sim .cfg file; 'dse list keys' has the keys)": _columns(_presets()),
        "Spaces (for an experiment's 'space')": _columns(_KINDS["spaces"]()),
        "Experiments (for 'dse run')": _columns(_KINDS["experiments"]()),
    }
    return "\n\n".join(f"{title}\n{textwrap.indent(body, '  ')}" for title, body in sections.items())
