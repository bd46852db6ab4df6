"""Keeps ops such as attention in one piece. PyTorch would split them before a recorder or the device sees them."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.overrides import overridden_operators

aten = torch.ops.aten

ATTENTION = aten.scaled_dot_product_attention.default
ALWAYS_WHOLE = (ATTENTION, aten.rms_norm.default)
RECURRENT = tuple(
    getattr(family, form)
    for family in (aten.lstm, aten.gru, aten.rnn_tanh, aten.rnn_relu)
    for form in ("input", "data")
)
CELLS = (aten.lstm_cell.default, aten.gru_cell.default, aten.rnn_tanh_cell.default, aten.rnn_relu_cell.default)


class _Recurrence(threading.local):
    """A recurrent layer runs the same loop body at each step, so its product with a zero first state is not folded."""

    is_running = False


recurrence = _Recurrence()


def is_composite(op: private.Operator) -> bool:
    return private.has_kernel(op, "CompositeImplicitAutograd")


def split(op: private.Operator, *args: Any, **kwargs: Any) -> Any:
    """The op as the smaller ops that it is made of, alike on every device."""
    if op is ATTENTION:
        return _attention_in_steps(*args, **kwargs)
    kernel = private.kernel_of(op, "CompositeImplicitAutograd")
    if op not in RECURRENT + CELLS:
        return kernel(*args, **kwargs)
    was_running, recurrence.is_running = recurrence.is_running, True
    try:
        with private.without_mkldnn():
            return (kernel if op in CELLS or _drops_out(op, args) else private.python_decomposition(op))(
                *args, **kwargs
            )
    finally:
        recurrence.is_running = was_running


def _drops_out(op: private.Operator, args: tuple[Any, ...]) -> bool:
    """Only a recurrent layer's own kernel draws the masks that it would draw unrecorded."""
    arguments = dict(zip(private.signature_of(op).arguments, args, strict=False))
    return bool(arguments["train"] and arguments["dropout"])


def _attention_in_steps(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *rest: Any, **kwargs: Any) -> Any:
    if mask is not None and mask.dtype is torch.bool:
        mask = torch.zeros_like(mask, dtype=q.dtype).masked_fill(~mask, -torch.inf)
    return aten._scaled_dot_product_attention_math(q, k, v, mask, *rest, **kwargs)[0]


def has_dropout(op: private.Operator, args: tuple[Any, ...]) -> bool:
    return op is ATTENTION and len(args) > 4 and args[4] > 0


def autograd_kernel(op: private.Operator) -> Callable[..., Any]:
    if op in RECURRENT + CELLS:
        return functools.partial(split, op)

    @private.hidden_from_dynamo
    def kernel(*args: Any, **kwargs: Any) -> Any:
        if has_dropout(op, args) or private.is_transformed():
            return split(op, *args, **kwargs)
        if torch.is_grad_enabled() and any(isinstance(value, Tensor) and value.requires_grad for value in args):
            if private.signature_of(op).written:  # Its input is gone by the time that it would be computed again.
                return split(op, *args, **kwargs)
            return _Recomputed.apply(op, kwargs, *args)
        with private.below_autograd():
            return op(*args, **kwargs)

    return kernel


class _Recomputed(torch.autograd.Function):
    """A fused kernel keeps no intermediate values, so its backward pass computes them again."""

    @staticmethod
    def forward(context: Any, op: private.Operator, kwargs: dict[str, Any], *args: Any) -> Any:
        context.op, context.kwargs = op, kwargs
        context.others = [None if isinstance(value, Tensor) else value for value in args]
        context.save_for_backward(*(value if isinstance(value, Tensor) else None for value in args))
        with private.below_autograd():
            return op(*args, **kwargs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        needed, is_differentiated_again = context.needs_input_grad[2:], torch.is_grad_enabled()
        with torch.enable_grad():
            # A view for each, so that one tensor given as query, key and value gets three separate gradients.
            pairs = zip(context.saved_tensors, context.others, strict=True)
            args = [other if tensor is None else tensor.view_as(tensor) for tensor, other in pairs]
            results = private.tree_leaves(split(context.op, *args, **context.kwargs))
        outputs, seeds = zip(
            *(pair for pair in zip(results, gradients, strict=True) if pair[0].requires_grad), strict=True
        )
        inputs = [value for value, wanted in zip(args, needed, strict=True) if wanted]
        found = iter(
            torch.autograd.grad(outputs, inputs, seeds, create_graph=is_differentiated_again, allow_unused=True)
        )
        return None, None, *(next(found) if wanted else None for wanted in needed)


class _Installation:
    """The kernels are global, so recordings that nest or overlap share them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.users = 0
        self.undo = contextlib.ExitStack()
        self.installed: set[private.Operator] = set()

    def enter(self) -> None:
        with self.lock:
            if not self.users:
                self.undo.enter_context(torch.compiler.set_stance("force_eager"))
                self.undo.callback(torch.backends.mha.set_fastpath_enabled, torch.backends.mha.get_fastpath_enabled())
                self.undo.callback(self.installed.clear)
                torch.backends.mha.set_fastpath_enabled(False)
            self.users += 1
            for op in (*ALWAYS_WHOLE, *RECURRENT, *CELLS, *filter(is_composite, overridden_operators())):
                if op not in self.installed and not op.is_view:
                    self._install(op)

    def _install(self, op: private.Operator) -> None:
        library = self.undo.enter_context(private.temporary_library(op.namespace))
        for key in ("AutogradCPU", "AutogradMeta", "AutogradPrivateUse1"):
            if not private.has_kernel(op, key):
                library.impl(op, autograd_kernel(op), key)
        self.installed.add(op)

    def leave(self) -> None:
        with self.lock:
            self.users -= 1
            if not self.users:
                self.undo.close()


_installation = _Installation()


@contextlib.contextmanager
def uniform_dispatch() -> Iterator[None]:
    """While this holds, a model calls the same ops on every device, compiled or not."""
    _installation.enter()
    try:
        yield
    finally:
        _installation.leave()
