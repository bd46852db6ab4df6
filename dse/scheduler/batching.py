"""Joins the inputs of requests into one call, and gives each request its part of the output."""

import copy
import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch

from compiler.frontends.pytorch.module_paths import tensors_in
from dse.scheduler.requests import Request

_PLAIN = (type(None), bool, int, float, str, bytes, torch.dtype, torch.device)


class UnsplittableError(Exception):
    """The output of a batch does not say which part belongs to which request."""


def batching_key(request: Request) -> Hashable:
    """Equal for requests that one call can serve: their batchable inputs can be joined, and the others are the same."""
    inputs = request.batchable_input_tensor
    if not inputs or not all(isinstance(x, torch.Tensor) and x.ndim and len(x) == len(inputs[0]) for x in inputs):
        return id(request)
    shared = tuple(repr(x) if isinstance(x, _PLAIN) else id(x) for x in request.shared_input_tensor)
    return tuple((x.shape[1:], x.dtype, x.is_meta) for x in inputs), shared


def call_signature(requests: Sequence[Request]) -> Hashable:
    """Equal for batches that compile to the same program: tensors count by their layout, and not by their data."""
    inputs = [request.batchable_input_tensor for request in requests] + [requests[0].shared_input_tensor]
    return tuple([tuple(map(_signature, values)) for values in inputs])


def _signature(value: Any) -> Hashable:
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype
    if isinstance(value, list | tuple):
        return tuple(map(_signature, value))
    if isinstance(value, Mapping):
        return tuple((key, _signature(item)) for key, item in value.items())
    return value if isinstance(value, _PLAIN) else id(value)


def joined_inputs(requests: Sequence[Request], device: torch.device) -> list[Any]:
    inputs = requests[0].batchable_input_tensor
    if len(requests) > 1:
        columns = zip(*(request.batchable_input_tensor for request in requests), strict=True)
        inputs = [torch.cat([_moved(x, device) for x in column]) for column in columns]
    return [_moved(x, device) for x in (*inputs, *requests[0].shared_input_tensor)]


def split_output(output: Any, requests: Sequence[Request]) -> list[Any]:
    if len(requests) == 1:
        return [output]
    rows = [len(request.batchable_input_tensor[0]) for request in requests]
    parts, start = [], 0
    for count in rows:
        parts.append(_rows_of(output, slice(start, start + count), sum(rows)))
        start += count
    return parts


def rows_are_in_doubt(output: Any, requests: Sequence[Request]) -> bool:
    """Whether another axis than the first could be the batch's, as in the state of two LSTM layers for two rows."""
    if len(requests) == 1:
        return False
    total = sum(len(request.batchable_input_tensor[0]) for request in requests)
    return any(tensor.shape[:1] == (total,) and total in tensor.shape[1:] for tensor in tensors_in([output]))


def check_same_shapes(part: Any, alone: Any) -> None:
    """A request's part of a batch's output must look like what it gets alone."""
    got, wanted = ([list(tensor.shape) for tensor in tensors_in([output])] for output in (part, alone))
    if got != wanted:
        raise UnsplittableError(
            f"a request's rows of its output have the shapes {got}, but {wanted} when it runs alone"
        )


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, torch.Tensor):
        return value if value.device.type in (device.type, "meta") else value.to(device)
    if type(value) in (list, tuple):
        return type(value)(_moved(item, device) for item in value)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return value


def _rows_of(value: Any, rows: slice, total: int) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, torch.Tensor):
        if value.shape[:1] != (total,):
            raise UnsplittableError(f"{total} rows went in, and a tensor of shape {list(value.shape)} came out")
        return value[rows]
    if isinstance(value, list) and len(value) == total and not _all_have_rows(value, total):
        return value[rows]  # An item for each image, as detectors give.
    if isinstance(value, list | tuple):
        items = [_rows_of(item, rows, total) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if isinstance(value, dict):
        part = copy.copy(value)
        for key, item in value.items():
            part[key] = _rows_of(item, rows, total)
        return part
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [field.name for field in dataclasses.fields(value) if field.init]
        return dataclasses.replace(value, **{name: _rows_of(getattr(value, name), rows, total) for name in fields})
    raise UnsplittableError(f"its output holds a {type(value).__name__}, which has no rows")


def _all_have_rows(items: list[Any], total: int) -> bool:
    """True of a list of whole-batch tensors, such as a feature pyramid, that happens to be as long as the batch."""
    return all(isinstance(item, torch.Tensor) and item.shape[:1] == (total,) for item in items)
