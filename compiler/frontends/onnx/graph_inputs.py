"""The shapes of a graph's inputs: what the file fixes, completed by what the user gives."""

import onnx
from onnx import helper

from compiler.frontends.onnx.graph import Notes, Tensor, blame, shape_text
from simulator.errors import InputError
from simulator.support.parsing.shapes import parse_inputs

Dims = list[int | str]  # A size, or the name of a symbol.
UNNAMED = "?"


def tensor_type(declared: onnx.TypeProto) -> onnx.TypeProto.Tensor:
    return (declared.optional_type.elem_type if declared.HasField("optional_type") else declared).tensor_type


def dims_of(declared: onnx.TypeProto) -> Dims | None:
    """None where not even the rank is known."""
    if not tensor_type(declared).HasField("shape"):
        return None
    return [_size_or_symbol(dim) for dim in tensor_type(declared).shape.dim]


def _size_or_symbol(dim: onnx.TensorShapeProto.Dimension) -> int | str:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    return UNNAMED if dim.dim_param in ("", "None", "-1") else str(dim.dim_param)


def bind_inputs(graph: onnx.GraphProto, spec: str | None, symbols: dict[str, int], notes: Notes) -> dict[str, Tensor]:
    """The inputs by name. The sizes that symbols get are entered in `symbols`."""
    weights = {stored.name for stored in graph.initializer} | {each.values.name for each in graph.sparse_initializer}
    types = {each.name: each.type for each in graph.input if each.name not in weights}
    declared = {name: _input_dims(name, types[name]) for name in types}
    open_names = [name for name, dims in declared.items() if dims is None or str in map(type, dims)]

    given = [] if spec is None else parse_inputs(spec)
    if len(given) > len(declared):
        raise InputError(f"{len(given)} input shapes are given, but the model takes {_listed(declared) or 'none'}")
    for name, (shape, dtype) in zip(open_names if len(given) <= len(open_names) else declared, given, strict=False):
        _bind(name, declared[name], shape, symbols)
        declared[name] = list(shape)
        with blame(f"input '{name}'"):
            if dtype and dtype != str(helper.tensor_dtype_to_np_dtype(tensor_type(types[name]).elem_type)):
                notes.add("The file fixes the dtype of its inputs, so the one given is not used", str(name))

    inputs = {}
    for name, dims in declared.items():
        sizes = None if dims is None else [symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in dims]
        if sizes is None or str in map(type, sizes):
            unset = "its shape" if sizes is None else " and ".join(f"'{dim}'" for dim in sizes if isinstance(dim, str))
            wanted = _listed({each: _input_dims(each, types[each]) for each in open_names})
            raise InputError(
                f"input '{name}' leaves {unset} open; give sizes with --input (or input: in an experiment) for {wanted}"
            )
        with blame(f"input '{name}'"):
            inputs[name] = Tensor(tuple(map(int, sizes)), tensor_type(types[name]).elem_type)
    return inputs


def _input_dims(name: str, declared: onnx.TypeProto) -> Dims | None:
    if not tensor_type(declared).elem_type:
        raise InputError(f"input '{name}' is not a tensor; export the model with tensors as its inputs")
    dims = dims_of(declared)
    # Some converters write an open batch as 0.
    return [UNNAMED, *dims[1:]] if dims and len(dims) > 1 and dims[0] == 0 else dims


def _bind(name: str, dims: Dims | None, shape: tuple[int, ...], symbols: dict[str, int]) -> None:
    if dims is None:
        return
    if len(dims) != len(shape) or any(
        isinstance(dim, int) and dim != size for dim, size in zip(dims, shape, strict=True)
    ):
        raise InputError(
            f"input '{name}' is {_dims_text(dims)} in the file and cannot be {shape_text(shape)}; "
            "keep its fixed sizes, or export the model with those axes dynamic"
        )
    for dim, size in zip(dims, shape, strict=True):
        # Exporters reuse a name for sizes that need not agree; a true clash shows at the node that it breaks.
        if isinstance(dim, str) and dim != UNNAMED:
            symbols.setdefault(dim, size)


def _dims_text(dims: Dims | None) -> str:
    return "[any shape]" if dims is None else f"[{', '.join(map(str, dims))}]"


def _listed(declared: dict[str, Dims | None]) -> str:
    shown = [f"{name} {_dims_text(dims)}" for name, dims in declared.items()]
    return "; ".join(shown[:8]) + (f" and {len(shown) - 8} more" if len(shown) > 8 else "")
