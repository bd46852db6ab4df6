"""Arrays of offsets, and the crossing between NumPy and PyTorch."""

import numpy as np
import torch
from torch import Tensor

from compiler.workload import View

NOWHERE = -1  # In an array of offsets: padding, a filter tap that does not exist, or a result that is cropped.


def offsets_of(view: View) -> np.ndarray:
    """The offset in its buffer of each element. Broadcast axes take no memory."""
    offsets = np.full((1,) * len(view.shape), view.offset)
    for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        if stride and size > 1:
            offsets = offsets + (np.arange(size) * stride).reshape(-1, *[1] * (len(view.shape) - 1 - axis))
    return np.broadcast_to(offsets, view.shape)


def pick(offsets: np.ndarray, indices: np.ndarray, axis: int = 0) -> np.ndarray:
    """As `np.take`, but an index of NOWHERE gives NOWHERE."""
    picked = np.asarray(np.take(offsets, indices, axis))
    if (missing := indices == NOWHERE).any():
        picked[(slice(None),) * axis + (missing,)] = NOWHERE
    return picked


def within(indices: np.ndarray, size: int) -> np.ndarray:
    return np.where((indices >= 0) & (indices < size), indices, NOWHERE)


def to_numpy(tensor: Tensor) -> np.ndarray:
    """Large weights stay in single precision, and are not copied."""
    return (tensor if tensor.dtype is torch.float32 else tensor.double()).detach().numpy()


def to_torch(values: np.ndarray) -> Tensor:
    return torch.from_numpy(np.asarray(values))
