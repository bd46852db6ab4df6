"""Importing this registers the `npu` device with PyTorch. A session reports on all that runs on it."""

import contextlib
import os
import warnings
from collections.abc import Callable
from functools import cached_property
from types import TracebackType
from typing import Any

import torch

from compiler.frontends.pytorch import device, private
from compiler.frontends.pytorch.assembly import Assembly
from compiler.frontends.pytorch.sessions import SessionRecorder, offloading
from compiler.workload import Workload
from dse.package_names import our_packages
from simulator.errors import InputError, ModelingWarning
from simulator.hardware import Hardware
from simulator.report import Report

__all__ = ["Session", "compile_backend", "session"]


def compile_backend(graph: torch.fx.GraphModule, example_inputs: list[Any], **options: Any) -> Callable[..., Any]:
    """`torch.compile(model, backend="npu")`. Graphs run as they are: the NPU's compiler sees whole runs, not pieces."""
    return graph.forward


class Session:
    """After its `with` block, `workload` holds all that ran on the npu device and `report` what that costs."""

    def __init__(self, hardware: Hardware, strict: bool) -> None:
        self.hardware = hardware
        self._strict = strict
        self._recorder: SessionRecorder | None = None
        self._workload: Workload | None = None
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> "Session":
        if self._recorder or self._workload:
            raise InputError("a session records once; call dse.session again for another")
        self._recorder = SessionRecorder()
        self._exits.enter_context(self._recorder.recording())
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._exits.close()
        recorder, self._recorder = self._recorder, None
        assert recorder is not None
        if recorder.host_products:
            recorder.trace.notes.append("Convolutions or matrix products that ran on CPU tensors are not counted.")
        recorder.trace.declare_survivors()
        self._workload = Assembly(recorder.trace).workload
        if kind is None and not self._workload.ops:
            message = 'nothing ran on the npu device in this session; move the model and its inputs with .to("npu")'
            warnings.warn(message, ModelingWarning, stacklevel=2)
        if kind is None and self._strict:
            self.report  # noqa: B018  A refusal comes now, not when somebody looks.

    @property
    def workload(self) -> Workload:
        if self._workload is None:
            raise InputError("a session has its workload and report once its `with` block has ended")
        return self._workload

    @cached_property
    @our_packages()  # Numba looks our modules up by name, and a factory may have borrowed their names.
    def report(self) -> Report:
        from compiler.pipeline import simulate

        return simulate(self.workload, self.hardware, strict=self._strict)


def session(hardware: Hardware | str | os.PathLike[str] = "edge", *, strict: bool = False) -> Session:
    """Use as `with dse.session("tpuv3") as run`. `strict` refuses a run that has host ops."""
    return Session(hardware if isinstance(hardware, Hardware) else Hardware.load(hardware), strict)


device.register()
private.enter_around_compiled_calls(compile_backend, offloading)
