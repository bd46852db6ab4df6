"""The dispatcher's state: who observes a call, and what it runs under."""

import contextlib
from collections.abc import Iterator

import torch
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import TorchDispatchMode as DispatchMode

unobserved = _python_dispatch._disable_current_modes
below_autograd = torch._C._AutoDispatchBelowAutograd
without_function_modes = torch._C.DisableTorchFunction
_PROXY, _FUNCTIONAL = torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FUNCTIONAL


@contextlib.contextmanager
def mode_pushed(mode: DispatchMode) -> Iterator[None]:
    """Unlike `with mode`, this touches only the state of the calling thread."""
    _python_dispatch._push_mode(mode)
    try:
        yield
    finally:
        _python_dispatch._pop_mode()


def is_thread_observed() -> bool:
    return torch._C._len_torch_dispatch_stack() > 0


@contextlib.contextmanager
def unobserved_below_autograd() -> Iterator[None]:
    with without_function_modes(), torch._C._DisableTorchDispatch(), below_autograd():
        yield


@contextlib.contextmanager
def without_mkldnn() -> Iterator[None]:
    was_enabled = torch._C._get_mkldnn_enabled()
    torch._C._set_mkldnn_enabled(False)
    try:
        yield
    finally:
        torch._C._set_mkldnn_enabled(was_enabled)


def is_building_a_graph() -> bool:
    is_traced = bool(torch._C._get_dispatch_mode(_PROXY) or torch._C._get_dispatch_mode(_FUNCTIONAL))
    return is_traced or torch.compiler.is_exporting() or torch._guards.TracingContext.try_get() is not None


def is_transformed() -> bool:
    """Whether a `torch.func` transform such as `vmap` is running."""
    return torch._C._are_functorch_transforms_active()
