"""Hardware from presets, from our own files and from those of SCALE-Sim and PyTorchSim."""

from simulator.config.loading import (
    core_partition,
    hardware_from_node,
    hardware_to_yaml,
    load_hardware,
    preset_names,
    preset_paths,
)
from simulator.config.values import apply_settings

__all__ = [
    "apply_settings",
    "core_partition",
    "hardware_from_node",
    "hardware_to_yaml",
    "load_hardware",
    "preset_names",
    "preset_paths",
]
