"""Bounds for one design's plain number or for many designs' array. NumPy's own would make a plain number slow."""

from typing import Any

import numpy as np


def is_plain(value: Any) -> bool:
    """Whether it is one number, and no array or interval."""
    return not getattr(value, "ndim", 0)


def at_least(value: Any, low: Any) -> Any:
    return max(value, low) if is_plain(value) and is_plain(low) else np.maximum(value, low)


def at_most(value: Any, high: float) -> Any:
    return min(value, high) if is_plain(value) else np.minimum(value, high)
