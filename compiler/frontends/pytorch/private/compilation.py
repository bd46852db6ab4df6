"""Patches `torch.compile` for the add-on device."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """A compiled function must not trace into a kernel. `torch.compiler.disable` would import Dynamo, for seconds."""
    frames = torch._C._dynamo.eval_frame
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(*[frames._FrameAction.SKIP] * 2))
    return function


def bypass_inductor(wanted: Callable[[Tensor], bool]) -> None:
    """Graphs that hold a `wanted` tensor run as they are; all others go to Inductor as before."""
    compile_graph = torch._TorchCompileInductorWrapper.__call__

    @functools.wraps(compile_graph)
    def route(self: Any, graph: torch.fx.GraphModule, inputs: Any, **options: Any) -> Any:
        values = tree_leaves([inputs, [node.meta.get("example_value") for node in graph.graph.nodes]])
        if any(isinstance(value, Tensor) and wanted(value) for value in values):
            return graph.forward
        return compile_graph(self, graph, inputs, **options)

    torch._TorchCompileInductorWrapper.__call__ = route  # type: ignore[method-assign, assignment]


def enter_around_compiled_calls(backend: Callable[..., Any], context: Callable[[], Any]) -> None:
    """Every call of a function compiled for `backend` runs inside `context()`, across its graph breaks."""

    def set_with_context(wrapper: Any, name: str, value: Any) -> None:
        object.__setattr__(wrapper, name, value)
        if value is backend:
            wrapper.backend_ctx_ctor = context

    # Not `__init__`, which is already running when the backend's entry point brings us here.
    torch._TorchCompileWrapper.__setattr__ = set_with_context  # type: ignore[method-assign]
