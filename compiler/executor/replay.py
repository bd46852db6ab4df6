"""PyTorch's results for every op of a recording, in the order that the model ran them and with no compiler."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from compiler.executor.arrays import offsets_of, to_numpy
from compiler.executor.comparison import TOLERANCE, relative_error, tolerance_of
from compiler.executor.operations import apply_whole
from compiler.frontends.recording import Recording
from compiler.workload import Kind, Op, View
from simulator.errors import InputError

# Where terms cancel, what is left is rounding, so no result is judged on a scale below this share of a typical input.
_LEAST_SCALE_SHARE = 0.05
_SAMPLED_ELEMENTS = 1024


class Replay:
    def __init__(self, recording: Recording) -> None:
        self._workload = workload = recording.workload
        self._results: list[list[Tensor]] = []
        self._least_scales: list[float] = []
        self._inputs_of_choices: dict[int, list[Tensor]] = {}
        written = {view.buffer for op in workload.ops for view in op.outputs}
        memory = {
            buffer: values.clone() if buffer in written else values for buffer, values in recording.sources.items()
        }
        for origin, (op, reference) in enumerate(zip(workload.ops, recording.references, strict=True)):
            inputs = [_window(memory[view.buffer], view) for view in op.inputs]
            results = [result.clone() for result in apply_whole(op, reference, inputs)]
            if any(tensor.is_complex() for tensor in (*inputs, *results)):
                raise InputError(f"{op.label} works on complex numbers, which cannot be verified; leave out --verify")
            self._results.append(results)
            self._least_scales.append(_LEAST_SCALE_SHARE * _typical_magnitude(inputs))
            if self._makes_a_choice(op):
                self._inputs_of_choices[origin] = [tensor.clone() for tensor in inputs]
            for view, result in zip(op.outputs, results, strict=True):
                if view.buffer not in memory:
                    memory[view.buffer] = torch.zeros(workload.buffers[view.buffer].elements, dtype=result.dtype)
                _window(memory[view.buffer], view).copy_(result)
        dtypes = {result.dtype for results in self._results for result in results}
        self.tolerance = max([TOLERANCE, *map(tolerance_of, dtypes)])

    def error_of(self, origin: int, view: View, values: np.ndarray) -> float:
        """Of `values`, which claim to be a view of what the op at `origin` wrote."""
        expected = np.full(self._workload.buffers[view.buffer].elements, np.nan)
        for output, result in zip(self._workload.ops[origin].outputs, self._results[origin], strict=True):
            if output.buffer == view.buffer:
                expected[offsets_of(output)] = to_numpy(result)
        return relative_error(values, np.asarray(expected[offsets_of(view)]), self._least_scales[origin])

    def least_scale(self, buffer: int) -> float:
        ops = zip(self._workload.ops, self._least_scales, strict=True)
        return max((scale for op, scale in ops if any(view.buffer == buffer for view in op.outputs)), default=0.0)

    def same_choice(self, origin: int, inputs: Sequence[Tensor]) -> list[Tensor] | None:
        """Rounding may tip a near tie in a sort or an argmax. So on matching inputs, such an op chooses as it did."""
        if (known := self._inputs_of_choices.get(origin)) is None:
            return None
        errors = (relative_error(to_numpy(ours), to_numpy(theirs)) for ours, theirs in zip(inputs, known, strict=True))
        limits = (self.tolerance if tensor.is_floating_point() else 0.0 for tensor in known)
        return self._results[origin] if all(map(float.__le__, errors, limits)) else None

    def _makes_a_choice(self, op: Op) -> bool:
        gives_integers = any(self._workload.buffers[view.buffer].element_bytes for view in op.outputs)
        return gives_integers and op.kind in (Kind.VECTOR, Kind.POOL, Kind.HOST)


def _window(values: Tensor, view: View) -> Tensor:
    return values.as_strided(view.shape, view.strides, view.offset)


def _typical_magnitude(inputs: Sequence[Tensor]) -> float:
    """The least median among the inputs, so that a mask of huge numbers does not count."""
    samples = (tensor.flatten()[:: 1 + tensor.numel() // _SAMPLED_ELEMENTS] for tensor in inputs)
    medians = (float(sample.abs().nan_to_num().median()) for sample in samples if sample.is_floating_point())
    return min(medians, default=0.0)
