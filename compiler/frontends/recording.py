"""A workload together with its numbers, for the executor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from compiler.workload import Workload


@dataclass(frozen=True)
class Recording:
    workload: Workload
    # Flat CPU tensors by buffer: what each input and weight held before the run, and each output after it.
    sources: Mapping[int, Tensor]
    expected: Mapping[int, Tensor]
    # For each op, PyTorch's own function from the tensors of `op.inputs` to those of `op.outputs`. It changes no
    # argument. An ELEMENTWISE one takes tensors of any one shape; a ROWWISE one takes [rows, row length] matrices
    # and gives its first output alone.
    references: Sequence[Callable[..., Sequence[Tensor]]]
    # As `expected`, for every activation that PyTorch showed: not for those between the steps of one call.
    activations: Mapping[int, Tensor] = field(default_factory=dict)
