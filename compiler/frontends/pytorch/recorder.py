"""Sees every operator call of a run, splits those that are made of others, and hands the rest to a trace."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from compiler.frontends.pytorch import (
    costed_like,
    cpu_kernels,
    higher_order,
    meta_values,
    private,
    quantized_modules,
    rules,
    whole_ops,
)
from compiler.frontends.pytorch.call import arguments_of, tensors_among
from compiler.frontends.pytorch.expansions import EXPANSIONS, GROUPED_PRODUCTS
from compiler.frontends.pytorch.overrides import OVERRIDES, override_for
from compiler.frontends.pytorch.trace import Trace
from compiler.workload import routing


class _ThreadState(threading.local):
    is_recording_a_call = False


thread_state = _ThreadState()


class Recorder(private.DispatchMode):
    """Records the ops of every device."""

    supports_higher_order_operators = True

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with whole_ops.uniform_dispatch(), self.trace.paths.following(), _PythonCalls(self.trace), self:
            yield

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if private.is_building_a_graph():  # As `torch.export` does: nothing really runs.
            return op(*args, **(kwargs or {}))
        if any(map(private.wraps_tensors, types)):
            return NotImplemented  # A tensor subclass first turns the call into ops on plain tensors.
        return self.observe(op, args, kwargs or {})

    def observe(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        was_recording, thread_state.is_recording_a_call = thread_state.is_recording_a_call, True
        try:
            return self._dispatch(op, args, kwargs)
        finally:
            thread_state.is_recording_a_call = was_recording

    def _dispatch(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not isinstance(op, private.Operator):
            return self._run_higher_order(op, args, kwargs)
        override = override_for(op) if OVERRIDES else None
        if override and override.like:
            return costed_like.run(override.like, op, args, kwargs, recorder=self, compute=_compute)
        if not override and quantized_modules.has_real_form(op):
            return quantized_modules.run(op, args, kwargs, recorder=self)
        parts = whole_ops.split if whole_ops.has_dropout(op, args) else None if override else parts_of(op)
        if parts:
            if op in GROUPED_PRODUCTS and args[0].is_meta:
                self.trace.notes.append(routing.NOTE)
            with private.mode_pushed(self):
                return parts(op, *args, **kwargs)
        if rules.is_view(op):
            result = op(*args, **kwargs)
            self.trace.see_view(op, args[0] if args else None, result)
            return result
        arguments = arguments_of(op, args, kwargs)
        costed_like.before_running(op, arguments)
        result = self.run(op, arguments, functools.partial(_compute, op, arguments, args, kwargs))
        if meta_values.follow_routing(self.trace.routing, op, arguments, result):
            self.trace.notes.append(routing.NOTE)
        return result

    def _run_higher_order(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if form := higher_order.plain_form(op):
            with private.mode_pushed(self):
                return form(*args, **kwargs)
        self.trace.notes.append(f"What runs inside '{op.name()}' cannot be seen, and is not counted.")
        return op(*args, **kwargs)

    def run(self, op: private.Operator, arguments: dict[str, Any], compute: Callable[[], Any]) -> Any:
        return self.trace.run(op, arguments, compute)


@functools.cache
def parts_of(op: private.Operator) -> Callable[..., Any] | None:
    """How to run an op as smaller ops; None for one that is recorded whole."""
    if op in EXPANSIONS:
        return lambda op, *args, **kwargs: EXPANSIONS[op](*args, **kwargs)
    if op in whole_ops.ALWAYS_WHOLE:
        return None
    if whole_ops.is_composite(op) and not private.has_kernel(op, "CPU"):
        return whole_ops.split
    is_unlisted = not (rules.is_view(op) or rules.only_allocates(op) or rules.rule_for(op))
    if is_unlisted and op.namespace == "aten":
        for key in ("CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"):
            if private.has_kernel(op, key) and (
                rules.name_of(op).startswith("foreach") or not private.has_kernel(op, "CPU")
            ):
                return lambda op, *args, **kwargs: private.kernel_of(op, key)(*args, **kwargs)
    return None


def _compute(op: private.Operator, arguments: dict[str, Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    devices = [arguments.get("device"), *[tensor.device for tensor in tensors_among(args) if not tensor.is_cpu]]
    kinds = {device.type for device in devices if isinstance(device, torch.device)}
    if "npu" in kinds and op.namespace != "aten":  # A user's op may have one kernel for all devices that needs a CPU.
        return cpu_kernels.compute(op, args, kwargs)
    if "meta" not in kinds:
        return private.call(op, args, kwargs)
    result = meta_values.compute(op, arguments, args, kwargs)
    if op is whole_ops.ATTENTION and result.dim() == 4 and result.shape == args[0].shape:
        with private.unobserved():
            return torch.empty_like(args[0])  # The CPU's kernel lays its result out as the queries are.
    return result


class _PythonCalls(TorchFunctionMode):
    """Sees the calls that pass numbers between Python and a tensor without any operator."""

    def __init__(self, trace: Trace) -> None:
        super().__init__()
        self.trace = trace

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if higher_order.is_rewritten(function) and not private.is_building_a_graph():
            with self:  # Here, above autograd, which would trace the functions to differentiate them.
                return higher_order.plain_form(function)(*args, **kwargs)  # type: ignore[misc]
        if function is Tensor.numpy or function is Tensor.tolist or function is Tensor.__array__:
            self.trace.read_by_host(args[0])
        elif function is torch.tensor and str(kwargs.get("device")) == "meta" and not tensors_among(args):
            if not kwargs.get("requires_grad"):
                with private.unobserved():
                    literal = meta_values.to_meta(function(*args, **{**kwargs, "device": "cpu"}))
                return torch.ops.aten.lift_fresh(literal)
        elif function is Tensor.__getitem__ and args[0].is_meta and isinstance(args[1], tuple):
            args = args[0], tuple(torch.tensor(index) if _is_index_list(index) else index for index in args[1])
        return function(*args, **kwargs)


def _is_index_list(index: object) -> bool:
    return isinstance(index, list) and bool(index) and all(isinstance(item, int) for item in index)
