"""The SRAM of every core, byte by byte.

Every byte is modelled by a float64. An element keeps its whole value in its first byte and poisons its others. So
int8 hardware computes with full precision, and yet any two elements that overlap destroy one another.
"""

import numpy as np

from simulator.data_types import DataType

POISON = -1.2345678901234567e308  # Not NaN, which a model may compute, and which a comparison would swallow.


class ProgramFault(Exception):
    """A program did what no correct one does."""


class Scratchpad:
    def __init__(self, cores: int, size_bytes: int, used_bytes: int) -> None:
        """SRAM fills from both ends, so what lies more than `used_bytes` from either needs no memory here."""
        self.cores, self.size_bytes, self._used_bytes = cores, size_bytes, used_bytes
        self._unused_bytes = max(0, size_bytes - 2 * used_bytes)
        self._bytes = np.full((cores, size_bytes - self._unused_bytes), POISON)

    def elements(self, address: int, count: int, width: int) -> np.ndarray:
        """A view [core, element, byte] of `count` elements from `address` on."""
        end = address + count * width
        if address < 0 or end > self.size_bytes:
            raise ProgramFault(f"bytes {address} to {end} lie outside the {self.size_bytes} of SRAM")
        if self._unused_bytes and end > self._used_bytes:
            if address < self.size_bytes - self._used_bytes:
                raise ProgramFault(f"bytes {address} to {end} lie outside the SRAM that the report says is used")
            address, end = address - self._unused_bytes, end - self._unused_bytes
        return self._bytes[:, address:end].reshape(self.cores, count, width)


def width_of(dtype: DataType) -> int:
    """The bytes that an element takes here. Elements that share a byte would show as a fault."""
    return dtype.size_bytes(1)


def values_of(elements: np.ndarray, address: int) -> np.ndarray:
    """The numbers in [..., byte]. `address` is for the message."""
    values = elements[..., 0].copy()
    if (values == POISON).any() or (elements[..., 1:] != POISON).any():
        raise ProgramFault(f"the data at address {address} was never written, is still arriving or was overwritten")
    return values


def as_bytes(values: np.ndarray, width: int) -> np.ndarray:
    elements = np.full((*values.shape, width), POISON)
    elements[..., 0] = values
    return elements
