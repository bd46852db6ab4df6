"""Nodes as the file stores them: their order, their attributes, and the bodies that the standard gives them."""

from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import helper

from compiler.frontends.onnx.graph import Step
from compiler.frontends.onnx.inference import type_of


def in_running_order(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """The standard asks for this order, but graph editors often append a node at the end, and runtimes allow it."""
    nodes = list(nodes)
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    ordered, seen = [], set()
    pending = [(index, False) for index in reversed(range(len(nodes)))]
    while pending:
        index, is_ready = pending.pop()
        if is_ready:
            ordered.append(nodes[index])
        elif index not in seen:
            seen.add(index)
            pending.append((index, True))
            pending += [(producer[name], False) for name in nodes[index].input if name in producer]
    return ordered


def decode(attribute: onnx.AttributeProto) -> Any:
    value = helper.get_attribute_value(attribute)
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def with_arguments(node: onnx.NodeProto, arguments: Mapping[str, onnx.AttributeProto]) -> onnx.NodeProto:
    """A node of a function's body, with the attributes that it takes from the call."""
    if not any(each.ref_attr_name for each in node.attribute):
        return node
    bound = onnx.NodeProto()
    bound.CopyFrom(node)
    del bound.attribute[:]
    for attribute in node.attribute:
        if source := arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute:
            bound.attribute.append(source)
            bound.attribute[-1].name = attribute.name
    return bound


def standard_definition(schema: Any, node: onnx.NodeProto, step: Step) -> onnx.FunctionProto | None:
    """The standard's own definition of an op in terms of simpler ones, where it has one. `schema` is an OpSchema."""
    if schema.has_context_dependent_function:
        types = [
            helper.make_sequence_type_proto(type_of(each[0])) if isinstance(each, list) else type_of(each)
            for each in step.inputs
        ]
        body = schema.get_context_dependent_function(node.SerializeToString(), [t.SerializeToString() for t in types])
        return onnx.FunctionProto.FromString(body) if body else None
    return schema.function_body if schema.has_function else None
