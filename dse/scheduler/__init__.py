"""The serving simulator under the names that PyTorchSim's scripts call. Times here are in milliseconds."""

from dse.scheduler.requests import Request, SchedulerDNNModel, poisson_request_generator
from dse.scheduler.scheduler import PyTorchSimRunner, Scheduler

__all__ = ["PyTorchSimRunner", "Request", "Scheduler", "SchedulerDNNModel", "poisson_request_generator"]
