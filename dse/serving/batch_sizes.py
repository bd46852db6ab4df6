"""A named model's workloads for each batch size. This runs on the driver, where torch may be imported."""

from compiler.workload import Workload
from dse import zoo
from dse.experiment import ModelEntry
from simulator.errors import InputError
from simulator.support.parsing.shapes import InputShape, canonical_dtype, format_inputs, parse_inputs


def load_batches(entry: ModelEntry, max_batch: int) -> tuple[Workload, ...]:
    workloads = [zoo.load_workload(entry.model, entry.input, **entry.options)]
    try:
        shapes = _input_shapes(entry) if max_batch > 1 else []
        for size in range(2, max_batch + 1):
            batched = [((sizes[0] * size, *sizes[1:]) if sizes else (), dtype) for sizes, dtype in shapes]
            workloads.append(zoo.load_workload(entry.model, format_inputs(batched), **entry.options))
            if workloads[-1] == workloads[0]:
                raise InputError("its work does not grow with its input")
    except InputError as error:
        raise InputError(f"max_batch is {max_batch}, but {entry.name} cannot be batched: {error}") from None
    return tuple(workloads)


def _input_shapes(entry: ModelEntry) -> list[InputShape]:
    if entry.input is not None:
        return parse_inputs(entry.input)
    example = zoo.build_model(entry.model, **entry.options)
    if example.kwargs or not all(hasattr(value, "shape") for value in example.args):
        raise InputError("give it an input, such as 1x128, whose first axis is the batch")
    return [(tuple(value.shape), canonical_dtype(str(value.dtype))) for value in example.args]
