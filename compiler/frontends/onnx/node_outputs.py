"""Gives each output of a node a definite shape: inferred, else declared by the file, else bounded, else refused."""

from collections.abc import Sequence

import onnx
from onnx import TensorProto, defs, helper

from compiler.frontends.onnx.graph import MAX_KNOWN_ELEMENTS, Step, Tensor, present
from compiler.frontends.onnx.graph_inputs import Dims, dims_of, tensor_type
from compiler.frontends.onnx.handler import Scope, Tracer
from compiler.frontends.onnx.inference import Inferred, evaluate, infer, upper_bound
from compiler.frontends.onnx.lowering import has_rule
from compiler.frontends.onnx.rules import matrix, pooling, recurrent
from compiler.frontends.onnx.rules.vector import RANDOM_OPS
from simulator.errors import InputError

# No shape is computed with these, and their reference code is slow.
_NEVER_EVALUATED = {*matrix.RULES, *pooling.RULES, *recurrent.RULES, "Resize", "Upsample", "RoiAlign", "DFT", "STFT"}
# Their outputs are no larger than their inputs, so they are safe to evaluate before their size is known.
_SIZED_BY_VALUES = {"NonZero", "Unique", "Compress"}


def make_outputs(
    tracer: Tracer, schema: defs.OpSchema | None, node: onnx.NodeProto, step: Step, scope: Scope
) -> list[Tensor | None]:
    operands = present(step.inputs)
    is_constant = bool(operands) and step.op not in RANDOM_OPS and all(each.is_constant for each in operands)
    is_known = is_constant and all(each.value is not None for each in operands)
    is_known = is_known and has_rule(step) and step.op not in _NEVER_EVALUATED
    inferred: Sequence[Inferred] = infer(schema, node, step, scope.opsets) if schema else [(None, 0)] * len(node.output)
    values = evaluate(node, step, scope.opsets) if is_known and step.op in _SIZED_BY_VALUES else None
    if values:
        inferred = [(list(value.shape), dtype) for value, (_, dtype) in zip(values, inferred, strict=False)]

    outputs: list[Tensor | None] = []
    for index, (name, found) in enumerate(zip(node.output, inferred, strict=True)):
        declared = scope.declared.get(name, onnx.TypeProto())
        outputs.append(_settle(tracer, step, index, found, declared) if name else None)
    for tensor in present(outputs):
        tensor.is_constant |= is_constant
        # Quantized data stays so through pools, copies and the like.
        tensor.is_quantized = any(each.dtype == tensor.dtype and each.is_real for each in operands[:1])

    if is_known and all(tensor.elements <= MAX_KNOWN_ELEMENTS for tensor in present(outputs)):
        for output, value in zip(outputs, values or evaluate(node, step, scope.opsets) or [], strict=False):
            if output is not None and value.size == output.elements:
                output.value = value.reshape(output.shape).astype(helper.tensor_dtype_to_np_dtype(output.dtype))
    return outputs


def _settle(tracer: Tracer, step: Step, index: int, inferred: Inferred, declared: onnx.TypeProto) -> Tensor:
    dims, dtype = inferred
    first = next(iter(present(step.inputs)), None)
    dtype = dtype or tensor_type(declared).elem_type or (first.dtype if first else TensorProto.FLOAT)
    if _is_open(dims) and (stated := dims_of(declared)) is not None:
        dims = _completed(dims, [tracer.symbols.get(dim, dim) if isinstance(dim, str) else dim for dim in stated])
    if _is_open(dims) and (bound := upper_bound(step, index)) is not None:
        _refuse_if_data_is_absent(tracer, step)
        tracer.notes.add(
            "Sizes that depend on the data are taken at their upper bounds, which can cost far more", step.label
        )
        dims = _completed(dims, list(bound))
    if _is_open(dims) and first and not has_rule(step):
        tracer.notes.add("The file does not give the output's shape, so the first input's is assumed", step.label)
        dims = _completed(dims, list(first.shape))
    if dims is None or _is_open(dims):
        _refuse_if_data_is_absent(tracer, step)
        raise InputError(
            "the size of its output depends on the data and has no bound; export the model with that size fixed, "
            "or give it as PyTorch code"
        )
    return Tensor(tuple(map(int, dims)), dtype)


def _refuse_if_data_is_absent(tracer: Tracer, step: Step) -> None:
    """A size that a constant sets does not depend on the data, so a bound would be a wrong answer."""
    sizes = [each for each in present(step.inputs[1:]) if each.rank <= 1 and each.elements]
    if step.op == "Compress" or not all(each.is_constant for each in sizes):
        return
    if any(each.value is None for each in sizes) and step.op != "NonMaxSuppression":
        if files := tracer.constants.unread_files:
            raise InputError(f"its shape is stored in '{min(files)}', which is absent; put it in the model's folder")
        raise InputError("its shape comes from a constant that has no data; export the model again")


def _is_open(dims: Dims | None) -> bool:
    return dims is None or str in map(type, dims)


def _completed(dims: Dims | None, other: Dims) -> Dims:
    if dims is None:
        return other
    if len(dims) != len(other):
        return dims
    return [size if isinstance(dim, str) else dim for dim, size in zip(dims, other, strict=True)]
