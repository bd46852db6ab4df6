"""How a product of m×k by k×n lies on a systolic array. Timing, energy, the mapper and the roofline all follow this."""

from typing import NamedTuple

M, K, N = range(3)


class Dataflow(NamedTuple):
    """A block of two of the dimensions stays in the array while the third streams past it."""

    long_name: str
    along_rows: int
    along_cols: int

    @property
    def streamed(self) -> int:
        return M + K + N - self.along_rows - self.along_cols

    @property
    def holds_sums(self) -> bool:
        """If so, there is no block to load, and a filter's taps are only more of the stream."""
        return self.streamed == K


DATAFLOWS = {
    "ws": Dataflow("weight_stationary", along_rows=K, along_cols=N),
    "os": Dataflow("output_stationary", along_rows=M, along_cols=N),
    "is": Dataflow("input_stationary", along_rows=K, along_cols=M),
}
