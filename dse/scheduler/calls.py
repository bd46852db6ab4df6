"""Calls the models: for real outputs each time, and to compile them the first time that an input's shape is met."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from compiler.frontends.pytorch import capture_call
from compiler.workload import Workload
from dse.scheduler.batching import call_signature, check_same_shapes, joined_inputs, rows_are_in_doubt, split_output
from dse.scheduler.requests import Request


class ModelCaller:
    def __init__(self, model: Callable[..., Any], compute_outputs: bool) -> None:
        self.model = model
        self._compute_outputs = compute_outputs
        self._workloads: dict[Hashable, Workload] = {}
        self._device = _device_of(model)

    def serve(self, requests: Sequence[Request]) -> tuple[Workload, list[Any]]:
        """What the batch runs, and an output for each request. Raises what the model raises."""
        key = call_signature(requests)
        workload = self._workloads.get(key)
        if workload is not None and not self._compute_outputs:
            return workload, [None] * len(requests)
        inputs = joined_inputs(requests, self._device)
        if workload is None:
            output, workload = capture_call(self.model, *inputs)
        else:
            output = self.model(*inputs)
        outputs = split_output(output, requests) if self._compute_outputs else [None] * len(requests)
        if self._compute_outputs and key not in self._workloads and rows_are_in_doubt(output, requests):
            check_same_shapes(outputs[0], self._call_on_copies(requests[0]))
        self._workloads[key] = workload
        return workload, outputs

    def _call_on_copies(self, request: Request) -> Any:
        """A model may write to its inputs, and the request may yet have to run alone."""
        inputs, own = joined_inputs([request], self._device), len(request.batchable_input_tensor)
        return self.model(*(x.clone() for x in inputs[:own]), *inputs[own:])


def _device_of(model: Callable[..., Any]) -> torch.device:
    """Where inputs must be: with the weights, which a script may have left on the CPU, or else on the NPU."""
    weights = itertools.chain(model.parameters(), model.buffers()) if isinstance(model, torch.nn.Module) else ()
    return next((weight.device for weight in weights), torch.device("npu", 0))
