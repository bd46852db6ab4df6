"""Records what runs on the npu device, and leaves the CPU's work to the host."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

from torch import Tensor

from compiler.frontends.pytorch import private, rules
from compiler.frontends.pytorch.call import changed_by, outputs_of, tensors_among
from compiler.frontends.pytorch.memory import Origin, fills_storage, is_plain
from compiler.frontends.pytorch.recorder import Recorder, thread_state
from compiler.frontends.pytorch.trace import Trace


class _Offload(threading.local):
    depth = 0


_offload = _Offload()
_open: list["SessionRecorder"] = []


@contextlib.contextmanager
def offloading() -> Iterator[None]:
    """Inside, ops on CPU tensors count as the NPU's too."""
    _offload.depth += 1
    try:
        yield
    finally:
        _offload.depth -= 1


def recorder_for_other_thread() -> "SessionRecorder | None":
    """PyTorch shows a recorder only the thread that started it; the device brings it the rest."""
    return None if thread_state.is_recording_a_call or not _open else _open[-1]


class SessionRecorder(Recorder):
    def __init__(self) -> None:
        super().__init__(Trace())
        self.host_products = 0
        self._from_run: set[object] = set()  # Storages of the host that hold what the NPU computed, or follow from it.

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        with super().recording():
            _open.append(self)
            try:
                yield
            finally:
                _open.remove(self)

    def run(self, op: private.Operator, arguments: dict[str, Any], compute: Callable[[], Any]) -> Any:
        name, inputs = rules.name_of(op), tensors_among(list(arguments.values()))
        target = arguments.get("device") or (inputs[0].device if inputs else None)
        is_for_npu = target is not None and target.type != "cpu"
        if _offload.depth:
            return super().run(op, arguments, compute)
        if name in ("to_copy", "copy") and is_for_npu != _is_on_device(inputs[-1]):
            if not is_for_npu:
                return self._fetch(inputs[-1], compute)
            if name == "to_copy" or fills_storage(inputs[0]):
                return self._send(inputs[-1], compute)
        if not is_for_npu and not any(map(_is_on_device, inputs)):
            return self._on_host(op, arguments, inputs, compute)
        for tensor in inputs:
            if not _is_on_device(tensor) and is_plain(tensor) and self.trace.memory.find(tensor) is None:
                self.trace.memory.bind(tensor, self._origin_of(tensor))
        return super().run(op, arguments, compute)

    def _fetch(self, source: Tensor, compute: Callable[[], Tensor]) -> Tensor:
        self.trace.read_by_host(source)
        result = compute()
        self._from_run.add(private.storage_key(result))
        return result

    def _send(self, source: Tensor, compute: Callable[[], Tensor]) -> Tensor:
        """Data is in the NPU's DRAM when a run starts, so a transfer is no op."""
        result = compute()
        self.trace.memory.bind(result, self._origin_of(source))
        return result

    def _on_host(
        self, op: private.Operator, arguments: dict[str, Any], inputs: list[Tensor], compute: Callable[[], Any]
    ) -> Any:
        result = compute()
        self.host_products += rules.name_of(op) in ("convolution", "mm", "addmm", "bmm")
        if rules.is_random(op) or any(map(self._varies, filter(is_plain, inputs))):
            self._from_run.update(map(private.storage_key, filter(is_plain, outputs_of(op, arguments, result))))
        for tensor in filter(is_plain, changed_by(op, arguments)):
            self.trace.memory.forget(tensor)
        return result

    def _varies(self, tensor: Tensor) -> bool:
        memory = self.trace.memory
        block = None if (buffer := memory.find(tensor)) is None else memory.blocks[buffer]
        is_data = block is not None and (block.is_argument or block.origin in (Origin.GIVEN, Origin.MADE))
        return is_data or private.storage_key(tensor) in self._from_run

    def _origin_of(self, source: Tensor) -> Origin:
        """What a model works out on the CPU from nothing, such as anchor boxes, is a constant."""
        return Origin.STATE if self.trace.paths.inside_model and not self._varies(source) else Origin.FOUND


def _is_on_device(tensor: Tensor) -> bool:
    return tensor.device.type != "cpu"
