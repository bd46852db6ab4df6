"""Streams of requests for several models on one NPU. Nothing here imports torch."""

from dse.serving.arrivals import Arrivals
from dse.serving.results import ServingReport
from dse.serving.streams import serve

__all__ = ["Arrivals", "ServingReport", "serve"]
