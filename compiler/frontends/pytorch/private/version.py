"""Refuses a torch whose private names may differ."""

import torch

from simulator.errors import InputError

TORCH_SERIES = "2.14"


def check_torch_version(version: str = torch.__version__) -> None:
    if version.split(".")[:2] != TORCH_SERIES.split("."):
        raise InputError(
            f"npu-dse rests on private calls of torch {TORCH_SERIES}, but torch {version} is installed; "
            f"run: pip install 'torch=={TORCH_SERIES}.*'"
        )


check_torch_version()
