"""Quantized graphs, traced as the floating-point graphs that they stand for.

The width of real numbers is the hardware's `dtype`, whatever the file says, so conversions between widths fold away.
The com.microsoft ops here are those that ONNX Runtime's quantizer writes.
"""

from typing import Any

from onnx import TensorProto, defs

from compiler.frontends.onnx.graph import Step, Tensor, is_float
from compiler.frontends.onnx.handler import Handler, Scope, Tracer

_NOTE = "The file's quantization is folded away: its tensors are stored and multiplied at the hardware's dtype"


def _quantize(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    tracer.notes.add(_NOTE)
    zero_point = step.input(2)
    dtype = zero_point.dtype if zero_point else step.attrs.get("output_dtype") or TensorProto.UINT8
    return [step.inputs[0].retyped(dtype)]


def _dequantize(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    tracer.notes.add(_NOTE)
    scale = step.inputs[1].dtype
    default = scale if is_float(scale) and scale != TensorProto.FLOAT8E8M0 else TensorProto.FLOAT
    return [step.inputs[0].retyped(step.attrs.get("output_dtype") or default)]


def _quantize_dynamically(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    tracer.notes.add(_NOTE)
    scale, zero_point = (Tensor((), dtype, is_constant=True) for dtype in (TensorProto.FLOAT, TensorProto.UINT8))
    return [step.inputs[0].retyped(TensorProto.UINT8), scale, zero_point]


def _apply_to_reals(tracer: Tracer, op_type: str, operands: list[Any], step: Step, outputs: int = 1) -> list[Tensor]:
    tracer.notes.add(_NOTE)
    attrs = {name: value for name, value in step.attrs.items() if name in defs.get_schema(op_type).attributes}
    reals = [each and each.retyped(TensorProto.FLOAT) for each in operands]
    if not step.attrs.get("channels_last"):
        return tracer.apply(op_type, reals, step, outputs, **attrs)
    last = reals[0].rank - 1
    reals = tracer.apply("Transpose", reals, step, perm=[0, last, *range(1, last)])
    return tracer.apply(
        "Transpose", tracer.apply(op_type, reals, step, **attrs), step, perm=[0, *range(2, last + 1), 1]
    )


def _as(op_type: str, operands: tuple[int, ...], zero_point: int | None = None, dtype: int = 0) -> Handler:
    """The op `op_type` of the inputs at `operands`. The result has the dtype of the input at `zero_point`."""

    def handler(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
        (result,) = _apply_to_reals(tracer, op_type, [step.input(index) for index in operands], step)
        typed = None if zero_point is None else step.input(zero_point)
        return [result.retyped(typed.dtype if typed else dtype or step.inputs[0].dtype)]

    return handler


def _concat(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    return [_apply_to_reals(tracer, "Concat", step.inputs[2::3], step)[0].retyped(step.inputs[1].dtype)]


def _matmul_of_packed_weights(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    weight = Tensor((step.attrs["K"], step.attrs["N"]), TensorProto.FLOAT, is_constant=True)
    (product,) = _apply_to_reals(tracer, "MatMul", [step.inputs[0], weight], step)
    if bias := step.input(5):
        (product,) = _apply_to_reals(tracer, "Add", [product, bias], step)
    return [product.retyped(step.inputs[0].dtype)]


def _lstm(tracer: Tracer, step: Step, scope: Scope) -> list[Any]:
    weights = [tracer.apply("Transpose", [each], step, perm=[0, 2, 1])[0] for each in step.inputs[1:3]]
    operands = [step.inputs[0], *weights, step.input(3), None, step.input(5), step.input(6), step.input(7)]
    return _apply_to_reals(tracer, "LSTM", operands, step, len(step.outputs))


HANDLERS: dict[str, Handler] = {
    "QuantizeLinear": _quantize,
    "DequantizeLinear": _dequantize,
    "DynamicQuantizeLinear": _quantize_dynamically,
    "QLinearConv": _as("Conv", (0, 3, 8), 7),
    "QLinearMatMul": _as("MatMul", (0, 3), 7),
    "ConvInteger": _as("Conv", (0, 1), dtype=TensorProto.INT32),
    "MatMulInteger": _as("MatMul", (0, 1), dtype=TensorProto.INT32),
    "com.microsoft.QuantizeLinear": _quantize,
    "com.microsoft.DequantizeLinear": _dequantize,
    "com.microsoft.QGemm": _as("Gemm", (0, 3, 6), 8, TensorProto.FLOAT),
    "com.microsoft.QLinearAdd": _as("Add", (0, 3)),
    "com.microsoft.QLinearMul": _as("Mul", (0, 3)),
    "com.microsoft.QLinearConcat": _concat,
    "com.microsoft.MatMulNBits": _matmul_of_packed_weights,
    "com.microsoft.DynamicQuantizeLSTM": _lstm,
} | {
    f"com.microsoft.QLinear{op_type}": _as(op_type, (0,))
    for op_type in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
}
