"""The PyTorch front end: runs any callable once and records the ops that it dispatches."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from compiler.frontends.pytorch.assembly import Assembly
from compiler.frontends.pytorch.module_paths import tensors_in
from compiler.frontends.pytorch.quantized.declaration import declaration_of
from compiler.frontends.pytorch.recorder import Recorder
from compiler.frontends.pytorch.trace import Trace
from compiler.frontends.recording import Recording
from compiler.workload import Workload
from simulator.errors import InputError


def capture(model: Callable[..., Any], /, *inputs: Any, **keyword_inputs: Any) -> Workload:
    """Calls `model` once, on CPU, meta or npu tensors, and gives the ops that ran."""
    return _run(model, inputs, keyword_inputs)[1].workload


def capture_call(model: Callable[..., Any], /, *inputs: Any, **keyword_inputs: Any) -> tuple[Any, Workload]:
    """As `capture`, with what the call returned. A session around it sees the call too."""
    output, assembly = _run(model, inputs, keyword_inputs)
    return output, assembly.workload


def record(model: Callable[..., Any], /, *inputs: Any, **keyword_inputs: Any) -> Recording:
    """As `capture`, with the numbers that the executor needs."""
    return _run(model, inputs, keyword_inputs, keep_numbers=True)[1].recording()


def _run(
    model: Callable[..., Any], inputs: tuple[Any, ...], keyword_inputs: dict[str, Any], keep_numbers: bool = False
) -> tuple[Any, Assembly]:
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    if not callable(model):
        raise InputError(f"a model must be a module or a function, not {type(model).__name__}: {model!r:.60}")
    trace = Trace(keep_numbers)
    trace.declare_inputs(tensors_in([inputs, keyword_inputs]))
    if isinstance(owner := getattr(model, "__self__", None), nn.Module):  # Such as `model.generate`.
        trace.paths.name_modules(owner, [])
    declaration = declaration_of(model)
    if isinstance(model, nn.Module):
        trace.declare_formats(model, declaration)
    trace.declare_cache(declaration, keyword_inputs)
    with Recorder(trace).recording():
        output = model(*inputs, **keyword_inputs)
    trace.declare_cache(declaration, output)
    if trace.paths.ran_on_other_thread:
        trace.notes.append("Modules that ran on other threads are not counted; dse.session records every thread.")
    trace.declare_outputs(tensors_in([output, inputs, keyword_inputs]))
    trace.declare_survivors()
    return output, Assembly(trace)
