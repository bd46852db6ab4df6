"""The ops of `torch.ao`'s quantized modules, each recorded as the op on real numbers that it stands for.

    dequantize each input -> the real op, with unpacked weights -> quantize

The op itself still computes the result. `fold_rounding` later removes the first and the last step.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.call import arguments_of, map_leaves, tensors_among
from compiler.frontends.pytorch.memory import Origin, quantized_format
from compiler.frontends.pytorch.trace import Trace

_aten = torch.ops.aten
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "leaky_relu": functional.leaky_relu,
    "relu": torch.relu,
    "tanh": torch.tanh,
}
_NAME = re.compile(r"(?:quantized_)?(leaky_relu|.+?)(?:_(leaky_relu|relu|tanh))?(_dynamic)?(_fp16)?")


class _Call:
    def __init__(self, trace: Trace, arguments: dict[str, Any]) -> None:
        self._trace = trace
        self.named, self.values = arguments, list(arguments.values())

    def __getitem__(self, position: int) -> Any:
        return self.values[position]

    def unpacked(self, packed: Any) -> list[Any]:
        """The weight and the bias, if it has one, as real numbers. They are made once, as a layer may run again."""
        key = hash(packed)  # Its address. Such objects cannot be compared, and are kept so that none is used again.
        if key not in self._trace.unpacked:
            with private.unobserved():
                weight, bias = (*tensors_among(private.unpack(packed)), None, None)[:2]
                assert weight is not None
                real: list[Any] = [weight.dequantize(), None if bias is None else bias.detach()]
                stored = quantized_format(weight) or "float16"
            for tensor in tensors_among(real):
                self._trace.memory.bind(tensor, Origin.STATE)
            self._trace.memory.block_of(real[0]).format = stored
            self._trace.unpacked[key] = packed, real
        return self._trace.unpacked[key][1]


def _convolution(call: _Call) -> Tensor:
    x = call[0]
    packed: Any = next(value for value in call.values if isinstance(value, torch.ScriptObject))
    weight, bias = call.unpacked(packed)
    sides = x.dim() - 2
    if weight.dim() > x.dim():  # One side is packed as two.
        weight = weight.squeeze(2)
    stride, padding, dilation, extra = (
        list(getattr(packed, name)())[-sides:] for name in ("stride", "padding", "dilation", "output_padding")
    )
    result = torch.convolution(x, weight, bias, stride, padding, dilation, packed.transpose(), extra, packed.groups())
    return result + call.named["qaccum"] if "qaccum" in call.named else result


def _recurrent(function: Callable[..., Any], call: _Call) -> Any:
    names = list(call.named)
    weights = []
    for layer in call.named["params"]:
        (from_input, input_bias), (from_state, bias) = map(call.unpacked, private.packed_weights_of(layer))
        weights += [from_input, from_state, *([input_bias, bias] if call.named["has_biases"] else [])]
    return function(*(weights if n == "params" else call.named[n] for n in names if n not in ("dtype", "use_dynamic")))


def _cell(function: Callable[..., Any], call: _Call) -> Any:
    return function(call[0], call[1], call.unpacked(call[2])[0], call.unpacked(call[3])[0], call[4], call[5])


def _embedding_bag(call: _Call) -> Tensor:
    options = {name: call.named[name] for name in ("per_sample_weights", "include_last_offset")}
    return functional.embedding_bag(call[1], call.unpacked(call[0])[0], call[2], mode="sum", **options)


def _batch_norm(call: _Call) -> Tensor:
    return functional.batch_norm(call[0], call[3], call[4], call[1], call[2], eps=call[5])


_REAL: dict[str, Callable[[_Call], Any]] = {
    "linear": lambda call: functional.linear(call[0], *call.unpacked(call[1])),
    **{f"conv{way}{sides}d": _convolution for way in ("", "_transpose") for sides in (1, 2, 3)},
    "conv2d_add": _convolution,
    "matmul": lambda call: call[0] @ call[1],
    **dict.fromkeys(("add", "add_scalar"), lambda call: call[0] + call[1]),
    **dict.fromkeys(("mul", "mul_scalar"), lambda call: call[0] * call[1]),
    "cat": lambda call: torch.cat(call[0], call[1]),
    **{f"batch_norm{sides}": _batch_norm for sides in ("", "1d", "2d", "3d")},
    "layer_norm": lambda call: functional.layer_norm(*call.values[:5]),
    "group_norm": lambda call: functional.group_norm(*call.values[:5]),
    "instance_norm": lambda call: functional.instance_norm(call[0], weight=call[1], bias=call[2], eps=call[3]),
    **{f"max_pool{n}d": lambda call, n=n: getattr(torch, f"max_pool{n}d")(*call.values) for n in (1, 2, 3)},
    **{
        name: lambda call, name=name: getattr(functional, name)(call[0])
        for name in ("relu6", "hardswish", "elu", "celu")
    },
    "leaky_relu": lambda call: functional.leaky_relu(call[0], call[1]),
    "sigmoid": lambda call: call[0].sigmoid(),
    "softmax": lambda call: call[0].softmax(call[1]),
    "prelu": lambda call: functional.prelu(call[0], call[1]),
    "clamp": lambda call: call[0].clamp(call[1], call[2]),
    "threshold": lambda call: functional.threshold(*call.values),
    "dropout": lambda call: call[0],
    **dict.fromkeys(
        ("embedding_byte", "embedding_4bit"), lambda call: functional.embedding(call[1], call.unpacked(call[0])[0])
    ),
    **dict.fromkeys(("embedding_bag_byte", "embedding_bag_4bit"), _embedding_bag),
    **{name: functools.partial(_recurrent, getattr(torch, name)) for name in ("lstm", "gru")},
    **{
        f"{n}_cell": functools.partial(_cell, getattr(torch, f"{n}_cell"))
        for n in ("lstm", "gru", "rnn_relu", "rnn_tanh")
    },
}


@functools.cache
def has_real_form(op: private.Operator) -> bool:
    signature = private.signature_of(op)
    is_quantized = signature.namespace in ("quantized", "_quantized") or (
        signature.name.startswith("quantized_") and "legacy" not in op.name() and not signature.name.endswith("cell")
    )
    return is_quantized and not signature.written and _parts_of_name(signature.name)[0] in _REAL


def _parts_of_name(name: str) -> tuple[str, str | None, bool, bool]:
    """The op, the activation that is fused with it, whether it rounds its own input, and whether to float16."""
    parts = _NAME.fullmatch(name)
    assert parts
    return parts[1], parts[2], bool(parts[3]), bool(parts[4])


def run(op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any], recorder: Any) -> Any:
    name, activation, is_dynamic, is_half = _parts_of_name(private.signature_of(op).name)
    with private.unobserved():
        result = op(*args, **kwargs)
    with private.mode_pushed(recorder):
        arguments = {key: map_leaves(_real, value) for key, value in arguments_of(op, args, kwargs).items()}
        if is_dynamic and not is_half:
            first = next(iter(arguments))
            arguments[first] = torch.quantize_per_tensor_dynamic(arguments[first], torch.quint8, False).dequantize()
        real = _REAL[name](_Call(recorder.trace, arguments))
        real = _ACTIVATIONS[activation](real) if activation else real
    for stand_in, actual in zip(tensors_among(real), tensors_among(result), strict=True):
        # Recorded as a change of format, but with the op's own numbers and layout.
        rounding = _aten.quantize_per_tensor.default if actual.is_quantized else _aten.clone.default
        recorder.run(rounding, arguments_of(rounding, (stand_in,), {}), lambda actual=actual: actual)
    return result


def _real(value: Any) -> Any:
    return value.dequantize() if isinstance(value, Tensor) and value.is_quantized else value
