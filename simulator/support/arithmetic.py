"""Integer arithmetic for compiled code."""

import numpy as np

from simulator.support.jit import inlined


@inlined
def ceil_div(amount: int, size: int) -> int:
    # Unsigned, which spares the sign fix-ups of Python's floor division.
    return np.int64(np.uint64(amount + size - 1) // np.uint64(size))  # type: ignore[return-value]
