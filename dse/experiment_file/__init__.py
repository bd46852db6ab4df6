"""Experiment and space files: reading them, writing them, and their JSON Schema."""

from dse.experiment_file.reading import load_experiment
from dse.experiment_file.writing import experiment_to_dict

__all__ = ["experiment_to_dict", "load_experiment"]
