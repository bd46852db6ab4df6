"""Installs the add-on device, and patches the parts of PyTorch that would take it for a GPU."""

import ctypes
import functools
import importlib
import threading
from typing import Any

import torch

from simulator.errors import InputError

_raise_pending_exception = ctypes.pythonapi.PyErr_Occurred  # ctypes raises whatever is pending after a call.


def register_backend(name: str, module: object) -> None:
    taken_by = torch._C._get_privateuse1_backend_name()
    if taken_by != "privateuseone":
        raise InputError(f"PyTorch has room for one add-on device and '{taken_by}' holds it; use dse.capture instead")
    # An add-on device becomes the default accelerator, for which data loaders would then try to pin memory.
    accelerator = torch._C._accelerator_getAccelerator()
    torch._C._accelerator_getAccelerator = lambda: accelerator
    torch.utils.backend_registration._setup_privateuseone_for_python_backend(name, module, device_guard=_Guard())
    # DataParallel would take it for a GPU too, and move a CPU model there.
    data_parallel: Any = importlib.import_module("torch.nn.parallel.data_parallel")
    available = data_parallel._get_available_device_type
    data_parallel._get_available_device_type = lambda: None if (kind := available()) == name else kind


class _Guard(torch._C._acc.DeviceGuard):
    """Autograd calls this while the exception of a hook unwinds. Left pending, that would abort the process."""

    set_aside = threading.local()

    def type_(self) -> Any:
        try:
            _raise_pending_exception()
        except BaseException as error:
            self.set_aside.error = error
        return torch._C._autograd.DeviceType.PrivateUse1


def run_backward_on_calling_thread() -> None:
    """Autograd starts its threads at the first backward pass, and has none for a device registered after that."""
    run = torch.autograd._engine_run_backward

    @functools.wraps(run)
    def run_here(*args: Any, **kwargs: Any) -> Any:
        uses_threads = torch.autograd.is_multithreading_enabled() and torch.cuda.is_initialized()
        try:
            with torch.autograd.set_multithreading_enabled(uses_threads):
                return run(*args, **kwargs)
        finally:
            if error := vars(_Guard.set_aside).pop("error", None):
                raise error from None

    torch.autograd._engine_run_backward = run_here
