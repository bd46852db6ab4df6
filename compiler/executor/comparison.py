"""How far two sets of numbers are apart, and how far rounding can take them."""

import numpy as np
import torch

TOLERANCE = 1e-3  # One layer's rounding in single precision is about 1e-6; a wrong tile is out by 1e-2 or more.
# A deep network with random weights magnifies rounding without bound. So results that match, but have drifted by
# this share of the tolerance, are replaced by PyTorch's before the next layer reads them.
DRIFT_SHARE = 0.2
_ROUNDINGS_IN_LOW_PRECISION = 16


def tolerance_of(dtype: torch.dtype) -> float:
    return max(TOLERANCE, _ROUNDINGS_IN_LOW_PRECISION * torch.finfo(dtype).eps) if dtype.is_floating_point else 0.0


def relative_error(actual: np.ndarray, expected: np.ndarray, least_scale: float = 0.0) -> float:
    """The largest difference, over the largest finite expected magnitude. Infinities and NaNs must be the same."""
    finite = np.isfinite(expected)
    if not np.array_equal(actual[~finite], expected[~finite], equal_nan=True) or not np.isfinite(actual[finite]).all():
        return np.inf
    difference = float(np.abs(actual[finite] - expected[finite]).max(initial=0))
    scale = max(float(np.abs(expected[finite]).max(initial=0)), least_scale)
    return difference / scale if scale else (np.inf if difference else 0.0)
