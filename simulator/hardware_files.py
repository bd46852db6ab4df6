"""Presets and hardware files."""

import os
from pathlib import Path

import yaml

from simulator.hardware import Hardware

PRESETS = Path(__file__).parent / "presets"


def preset_names() -> list[str]:
    return sorted(path.stem for path in PRESETS.glob("*.yaml"))


def load_hardware(source: str | os.PathLike[str]) -> Hardware:
    path = PRESETS / f"{source}.yaml" if source in preset_names() else Path(source)
    keys = yaml.safe_load(path.read_text())
    base = load_hardware(keys.pop("base")) if "base" in keys else Hardware()
    return base.replace(**keys)
