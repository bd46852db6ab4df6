"""Feeds real model calls to the serving simulator, one batch at a time."""

import os
import traceback
import warnings
from collections.abc import Hashable

import numpy as np
import torch

import dse.npu  # noqa: F401  Registers the device.
from compiler.workload import Workload
from dse.scheduler.batching import batching_key
from dse.scheduler.calls import ModelCaller
from dse.scheduler.partitions import partitions_of
from dse.scheduler.requests import Request, find_model
from dse.serving.results import ServingReport, report_of
from dse.serving.rules import MOST_QUEUES, Rules, check_time, check_whole
from dse.serving.state import NONE
from dse.serving.streams import compile_for_partition
from dse.serving.timeline import Launch, Timeline
from simulator.errors import InputError, ModelingWarning
from simulator.hardware import Hardware


class _DeviceModule:
    @staticmethod
    def custom_device() -> torch.device:
        return torch.device("npu", 0)


class PyTorchSimRunner:
    """Scripts use it only to find the device."""

    module = _DeviceModule()

    @classmethod
    def setup_device(cls) -> _DeviceModule:
        return cls.module


class Scheduler:
    """`togsim_config` is a preset, a `Hardware`, a hardware file or a PyTorchSim hardware file.

    A batch starts when it has `max_batch` requests, or when its oldest has waited `max_wait_ms`. Without
    `compute_outputs`, a model is called only once for each shape of its inputs, and requests keep no output.
    """

    FIFO_ENGINE, RR_ENGINE = 0, 1

    def __init__(
        self,
        num_request_queue: int = 1,
        max_batch: int = 1,
        engine_select: int = FIFO_ENGINE,
        togsim_config: str | os.PathLike[str] | Hardware = "edge",
        *,
        max_wait_ms: float = 0.0,
        compute_outputs: bool = True,
    ) -> None:
        if engine_select not in (self.FIFO_ENGINE, self.RR_ENGINE):
            raise InputError(f"engine_select is Scheduler.FIFO_ENGINE or Scheduler.RR_ENGINE, not {engine_select!r}")
        policy = "round_robin" if engine_select == self.RR_ENGINE else "fifo"
        self._rules = Rules(policy, max_batch, check_time("max_wait_ms", max_wait_ms) / 1e3)
        self.num_request_queue = check_whole("num_request_queue", num_request_queue, 1, MOST_QUEUES)
        self.hardware = Hardware.load(togsim_config)
        self.execution_engine = PyTorchSimRunner()
        self.finish_queue: list[Request] = []  # Those that finished or failed, in that order of time.
        self._compute_outputs = compute_outputs
        self._partitions = partitions_of(togsim_config, self.hardware, num_request_queue)
        self._timeline = Timeline(self.hardware, self._rules, len(self._partitions.cores))
        self._callers: dict[int, ModelCaller] = {}
        self._batch_queues: dict[Hashable, int] = {}
        self._first_kernels: dict[tuple[Workload, int], int] = {}
        self._errors: dict[int, str] = {}
        self._warned: set[Hashable] = set()
        self._summarized = 0
        # An entry for each request.
        self._requests: list[Request] = []
        self._caller_of: list[ModelCaller] = []
        self._batch_queue_of: list[int] = []
        self._arrival_cycles: list[float] = []

    def add_request(self, request: Request, request_time: float | None = None) -> None:
        """`request_time` is the arrival in milliseconds; by default, now."""
        if not isinstance(request, Request):
            raise InputError(f"add_request takes a Request, not a {type(request).__name__}")
        model, queue = find_model(request.model), request.request_queue_idx
        partition = self._partition_of(queue)
        arrival_cycles = self._timeline.now if request_time is None else self._to_arrival_cycles(request_time)
        if request.id is not None:
            raise InputError("this request has been added before; make a new Request for each arrival")
        if id(model) not in self._callers:
            self._callers[id(model)] = ModelCaller(model, self._compute_outputs)
        key = (queue, request.model, id(model), batching_key(request) if self._rules.max_batch > 1 else None)
        if key not in self._batch_queues:
            self._batch_queues[key] = self._timeline.add_batch_queue(partition)
        request.id = len(self._requests)
        request.arrival_time = self.current_time() if request_time is None else float(request_time)
        self._requests.append(request)
        self._caller_of.append(self._callers[id(model)])
        self._batch_queue_of.append(self._batch_queues[key])
        self._arrival_cycles.append(arrival_cycles)

    def schedule(self) -> None:
        """Advances the clock until the next batch finishes or fails."""
        self._hand_over_new_requests()
        for index in self._timeline.finish_one_batch(self._launch):
            request = self._requests[index]
            if request.error is None:
                request.state, request.finish_time = Request.FINISHED, self.current_time()
            self.finish_queue.append(request)

    def is_finished(self) -> bool:
        """Whether every request is done. The first time that it is so, the summary is printed."""
        if len(self.finish_queue) < len(self._requests):
            return False
        if self._summarized < len(self._requests):
            self._summarized = len(self._requests)
            print(self.report())
        return True

    def current_time(self) -> float:
        """In milliseconds."""
        return self._timeline.now / self._timeline.cycles_per_s * 1e3

    def report(self) -> ServingReport:
        """Every request so far, and the summary of each model."""
        self._hand_over_new_requests()
        names: dict[str, int] = {}
        cores = {queue: self._partitions.cores[index] for queue, index in self._partitions.of_queue.items()}
        return report_of(
            self._timeline,
            model=np.array([names.setdefault(request.model, len(names)) for request in self._requests], np.int64),
            model_names=list(names),
            queue=np.array([request.request_queue_idx for request in self._requests], np.int64),
            arrival_cycles=np.array(self._arrival_cycles),
            core_share_of_queue=[cores.get(queue, 0) / self.hardware.cores for queue in range(self.num_request_queue)],
            errors=self._errors,
        )

    def _partition_of(self, queue: int) -> int:
        if isinstance(queue, bool) or queue not in range(self.num_request_queue):
            raise InputError(
                f"request queue {queue!r} does not exist; request_queue_idx counts from 0, "
                f"and num_request_queue is {self.num_request_queue}"
            )
        if queue not in self._partitions.of_queue:
            raise InputError(f"no core serves request queue {queue}; give it one in the hardware file's partition")
        return self._partitions.of_queue[queue]

    def _to_arrival_cycles(self, request_time: float) -> float:
        cycles = self._timeline.to_cycles(check_time("request_time", request_time) / 1e3, "request_time")
        if abs(cycles - self._timeline.now) < 0.5:  # Such as `current_time()`, but for rounding.
            return self._timeline.now
        if cycles < self._timeline.now:
            past = f"request_time={request_time:g} is before the current time, {self.current_time():g} ms"
            self._warn_once("past", f"{past}; the difference counts as queueing")
        return cycles

    def _hand_over_new_requests(self) -> None:
        if (known := self._timeline.request_count) < len(self._requests):
            self._timeline.add_requests(np.array(self._arrival_cycles[known:]), self._batch_queue_of[known:])

    def _launch(self, offered: list[int]) -> Launch:
        requests, caller = [self._requests[index] for index in offered], self._caller_of[offered[0]]
        first = requests[0]
        try:
            workload, outputs = caller.serve(requests)
            first_kernel = self._compile(workload, first.request_queue_idx)
        except Exception as error:
            reason = " ".join(f"{type(error).__name__}: {error}".split())
            if len(requests) > 1:  # Any of them may be at fault, or none: the oldest goes alone, and the rest wait.
                message = f"a batch of '{first.model}' failed, so its requests run one at a time ({reason})"
                self._warn_once(("batch", first.model), message)
                return self._launch(offered[:1])
            traceback.clear_frames(error.__traceback__)  # They hold every activation.
            first.state, first.error, self._errors[offered[0]] = Request.FAILED, error, reason
            return Launch(1, NONE)
        for request, output in zip(requests, outputs, strict=True):
            request.state, request.start_time, request.output = Request.RUNNING, self.current_time(), output
        return Launch(len(requests), first_kernel)

    def _compile(self, workload: Workload, queue: int) -> int:
        key = (workload, self._partitions.cores[self._partitions.of_queue[queue]])
        if key not in self._first_kernels:
            self._first_kernels[key] = self._timeline.add_kernels(compile_for_partition(key[0], self.hardware, key[1]))
        return self._first_kernels[key]

    def _warn_once(self, kind: Hashable, message: str) -> None:
        if kind not in self._warned:
            self._warned.add(kind)
            warnings.warn(message, ModelingWarning, stacklevel=4)
