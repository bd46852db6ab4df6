"""What the handlers of single nodes may ask of the tracer that calls them."""

from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import onnx

from compiler.frontends.onnx.graph import Notes, Step, Tensor
from compiler.frontends.onnx.model_file import Constants


@dataclass(frozen=True)
class Scope:
    """What the nodes of one graph or function body can see."""

    values: ChainMap[str, Any]  # A Tensor, a list of them for a sequence, or None for an empty optional.
    opsets: Mapping[str, int]
    declared: Mapping[str, onnx.TypeProto] = field(default_factory=dict)
    arguments: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)  # Of the function being inlined.
    module: str = ""
    depth: int = 0


class Tracer(Protocol):
    constants: Constants
    steps: list[Step]
    notes: Notes
    symbols: dict[str, int]  # The size that each named axis of the inputs was given.
    host_reads: list[Tensor]  # Conditions that the host needs to steer the run.

    def run_graph(self, graph: onnx.GraphProto, inputs: Mapping[str, Any], outer: Scope) -> list[Any]:
        """Traces a graph that can see the values of `outer`, and returns its outputs."""

    def apply(self, op_type: str, inputs: Sequence[Any], like: Step, outputs: int = 1, **attrs: Any) -> list[Any]:
        """Traces a standard op that is not in the file, as a part of the step `like`."""


Handler = Callable[[Tracer, Step, Scope], list[Any]]
