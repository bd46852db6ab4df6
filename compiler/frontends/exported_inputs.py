"""The inputs of an exported program: what the file fixes, completed by what the user gives."""

from typing import Any

import torch
from torch import Tensor
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from compiler.frontends.pytorch import private
from simulator.errors import InputError
from simulator.support.parsing.shapes import parse_inputs


def _declared(program: ExportedProgram) -> dict[str, Any]:
    """What each input was traced as: a tensor without data, whose sizes may be symbols, or a Python value."""
    nodes = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return {node.name: node.meta.get("val") for node, spec in nodes if spec.kind is InputKind.USER_INPUT}


def _open_axes(tensor: Tensor) -> list[int]:
    return [
        axis for axis, size in enumerate(tensor.shape) if isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    ]


def _text(name: str, tensor: Tensor) -> str:
    return f"{name} [{', '.join(map(str, tensor.shape))}]"


def input_shapes(program: ExportedProgram, spec: str | None) -> dict[str, tuple[int, ...]]:
    tensors = {name: value for name, value in _declared(program).items() if isinstance(value, Tensor)}
    open_names = [name for name, tensor in tensors.items() if _open_axes(tensor)]
    given = [] if spec is None else parse_inputs(spec)
    if len(given) > len(tensors):
        listed = "; ".join(_text(*each) for each in tensors.items())
        raise InputError(f"{len(given)} input shapes are given, but the program takes {listed or 'none'}")

    shapes, symbols = {}, {}
    for name, (shape, dtype) in zip(open_names if len(given) <= len(open_names) else tensors, given, strict=False):
        tensor, axes = tensors[name], _open_axes(tensors[name])
        if len(shape) != tensor.dim() or any(a not in axes and int(tensor.shape[a]) != n for a, n in enumerate(shape)):
            raise InputError(
                f"input {_text(name, tensor)} cannot be {'x'.join(map(str, shape))}; "
                "keep its fixed sizes, or export the model with dynamic_shapes"
            )
        if dtype and getattr(torch, dtype) != tensor.dtype:
            raise InputError(f"input '{name}' is {tensor.dtype} in the file, not {dtype}; leave the dtype out")
        shapes[name] = shape
        for axis in axes:
            symbols[_expression(tensor.shape[axis])] = shape[axis]

    for name, tensor in tensors.items():
        sizes = shapes.get(name) or [
            _expression(size).subs(symbols) if _is_symbolic(size) else size for size in tensor.shape
        ]
        if unset := [f"'{size}'" for size in sizes if getattr(size, "free_symbols", None)]:
            wanted = "; ".join(_text(each, tensors[each]) for each in open_names)
            raise InputError(
                f"input '{name}' leaves {' and '.join(unset)} open; "
                f"give sizes with --input (or input: in an experiment) for {wanted}"
            )
        shapes[name] = tuple(map(int, sizes))
    return shapes


def _is_symbolic(size: object) -> bool:
    return isinstance(size, torch.SymInt)


def _expression(size: Any) -> Any:
    return size.node.expr


def make_inputs(program: ExportedProgram, shapes: dict[str, tuple[int, ...]], device: str) -> list[Any]:
    """The saved examples where they fit, since sizes may depend on their values; else seeded noise, or zeros."""
    declared = _declared(program)
    examples = private.tree_leaves(program.example_inputs or ())
    saved = dict(zip(declared, examples, strict=True)) if len(examples) == len(declared) else {}
    generator = torch.Generator().manual_seed(0)
    inputs = []
    for name, value in declared.items():
        example = saved.get(name)
        if not isinstance(value, Tensor):
            inputs.append(saved.get(name, value))
        elif isinstance(example, Tensor) and example.shape == shapes[name] and not example.is_meta:
            inputs.append(example.detach().to(device, copy=True))
        else:
            zeros = torch.zeros(shapes[name], dtype=value.dtype, device=device)
            inputs.append(
                zeros.uniform_(generator=generator) if value.is_floating_point() and device == "cpu" else zeros
            )
    return inputs
