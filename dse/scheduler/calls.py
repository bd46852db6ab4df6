"""Calls the models: for real outputs each time, and to compile them the first time that an input's shape is met."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from compiler.frontends.pytorch import capture_call
from compiler.workload import Workload
from dse.scheduler.batching import joined_inputs, signature, split_output
from dse.scheduler.requests import Request


class ModelCaller:
    def __init__(self, model: Callable[..., Any], compute_outputs: bool) -> None:
        self.model = model
        self._compute_outputs = compute_outputs
        self._workloads: dict[Hashable, Workload] = {}
        self._device = _device_of(model)

    def serve(self, requests: Sequence[Request]) -> tuple[Workload, list[Any]]:
        """What the batch runs, and an output for each request. Raises what the model raises."""
        key = signature([[request.batchable_input_tensor for request in requests], requests[0].shared_input_tensor])
        workload = self._workloads.get(key)
        if workload is not None and not self._compute_outputs:
            return workload, [None] * len(requests)
        inputs = joined_inputs(requests, self._device)
        if workload is None:
            output, workload = capture_call(self.model, *inputs)
        else:
            output = self.model(*inputs)
        outputs = split_output(output, requests) if self._compute_outputs else [None] * len(requests)
        self._workloads[key] = workload
        return workload, outputs


def _device_of(model: Callable[..., Any]) -> torch.device:
    """Where inputs must be: with the weights, which a script may have left on the CPU, or else on the NPU."""
    weights = itertools.chain(model.parameters(), model.buffers()) if isinstance(model, torch.nn.Module) else ()
    return next((weight.device for weight in weights), torch.device("npu", 0))
