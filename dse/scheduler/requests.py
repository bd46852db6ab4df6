"""Requests, the models that they name, and their arrival times."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np

from dse.serving.rules import check_rate, check_time, check_whole
from simulator.errors import InputError, nearest_choice


class SchedulerDNNModel:
    """The models that requests can name, shared by all schedulers."""

    MODEL_MAP: ClassVar[dict[str, Callable[..., Any]]] = {}

    @staticmethod
    def register_model(model_name: str, compiled_model: Callable[..., Any]) -> None:
        """Any callable will do, compiled or not. Requests that were already added keep the model that they found."""
        if not isinstance(model_name, str) or not callable(compiled_model):
            raise InputError("register_model takes a name and then a model that can be called")
        SchedulerDNNModel.MODEL_MAP[model_name] = compiled_model


def find_model(name: str) -> Callable[..., Any]:
    models = SchedulerDNNModel.MODEL_MAP
    if name not in models:
        hint = f", or {nearest_choice(name, models)}" if models else ""
        raise InputError(f"no model is registered as '{name}'; call SchedulerDNNModel.register_model first{hint}")
    return models[name]


class Request:
    """A call `model(*batchable_input_tensor, *shared_input_tensor)`. Afterwards it holds its `output` or `error`."""

    QUEUED, RUNNING, FINISHED, FAILED = "queued", "running", "finished", "failed"

    def __init__(
        self,
        model: str,
        batchable_input_tensor: Sequence[Any],
        shared_input_tensor: Sequence[Any] = (),
        request_queue_idx: int = 0,
    ) -> None:
        if not isinstance(model, str):
            raise InputError(f"a request takes the name that its model is registered as, not a {type(model).__name__}")
        for inputs in (batchable_input_tensor, shared_input_tensor):
            if not isinstance(inputs, list | tuple):
                raise InputError(f"a request takes its inputs in lists, such as [image], not a {type(inputs).__name__}")
        self.model = model
        self.batchable_input_tensor = list(batchable_input_tensor)
        self.shared_input_tensor = list(shared_input_tensor)
        self.request_queue_idx = request_queue_idx
        self.state = self.QUEUED
        self.id: int | None = None  # Its row in the report, once it is added.
        self.arrival_time: float | None = None
        self.start_time: float | None = None
        self.finish_time: float | None = None
        self.output: Any = None
        self.error: Exception | None = None

    def __repr__(self) -> str:
        return f"<Request for '{self.model}' in queue {self.request_queue_idx}, {self.state}>"


def poisson_request_generator(
    requests_per_second: float, max_msec_time: float | None = None, *, seed: int | None = None
) -> Iterator[float]:
    """Arrival times in milliseconds: the first at 0, and none after `max_msec_time`.

    Without a `seed`, one is drawn from NumPy's global generator, so `numpy.random.seed` makes the times repeat.
    """
    mean_gap_ms = 1e3 / check_rate("requests_per_second", requests_per_second)
    end_ms = np.inf if max_msec_time is None else check_time("max_msec_time", max_msec_time)
    seed = int(np.random.randint(2**31 - 1)) if seed is None else check_whole("seed", seed, 0, 2**64 - 1)
    random = np.random.default_rng(seed)
    times_ms = itertools.accumulate((random.exponential(mean_gap_ms) for _ in itertools.count()), initial=0.0)
    return itertools.takewhile(lambda time_ms: time_ms <= end_ms, times_ms)
