"""Number formats, with their sizes in bits."""

from typing import NamedTuple


class DataType(NamedTuple):
    name: str
    bits: int
    is_integer: bool

    @property
    def element_bytes(self) -> float:
        """A fraction where several elements share a byte."""
        return self.bits / 8

    def size_bytes(self, elements: int) -> int:
        """Of that many elements, packed."""
        return -(-elements * self.bits // 8)


def integer_type(bits: int) -> DataType:
    return DataType(f"int{bits}", bits, is_integer=True)


# What the array's cells can be built for.
DATA_TYPES = {
    "int8": integer_type(8),
    "float16": DataType("float16", 16, is_integer=False),
    "bfloat16": DataType("bfloat16", 16, is_integer=False),
    "float32": DataType("float32", 32, is_integer=False),
}

ACCUMULATOR_BITS = 32  # Sums are int32 or float32, whatever is multiplied.
ACCUMULATOR_BYTES = ACCUMULATOR_BITS // 8


class Formats(NamedTuple):
    """How a model's floating-point tensors are stored, by their role."""

    weight: DataType
    activation: DataType
