"""Finds the constant masks of attention that are causal or a window, by computing some of their rows."""

import contextlib
import math
from typing import Any

import torch
from torch import Tensor

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.call import Operand, Step, writers_by_buffer
from compiler.frontends.pytorch.memory import Block, Origin, numbers_of
from compiler.workload import Kind, View

MASKED_SCORE = -1e4  # The mildest that models use for minus infinity.
SAMPLED_SCORES, FEWEST_ROWS, MOST_SCORES = 1 << 18, 16, 1 << 24
MOST_WHOLE_ELEMENTS = 1 << 26  # Of a constant that cannot be computed point by point.
_COMPUTED_KINDS = (Kind.ELEMENTWISE, Kind.ROWWISE, Kind.MOVE, Kind.CONCAT)


class _Unknown(Exception):
    """The constant's numbers cannot be had."""


class BandFinder:
    def __init__(self, folded: list[Step], blocks: list[Block]) -> None:
        self._blocks, self._writers = blocks, writers_by_buffer(folded)
        self._whole: dict[int, Tensor] = {}
        self._sampled: dict[View, Tensor] = {}

    def attrs_of(self, step: Step, position: int) -> dict[str, Any]:
        """Those that describe the band of the step's input at that position; none if it has no band."""
        mask = step.inputs[position].view
        matrices = [size if stride else 1 for size, stride in zip(mask.shape[:-2], mask.strides, strict=False)]
        (tokens, keys), count = mask.shape[-2:], math.prod(matrices)
        row_count = min(tokens, max(FEWEST_ROWS, SAMPLED_SCORES // (count * keys)))
        if count * row_count * keys > MOST_SCORES:
            return {}
        # A default device is a function mode, which each of the many small calls below would pass through.
        on_cpu = contextlib.nullcontext() if torch.get_default_device().type == "cpu" else torch.device("cpu")
        with private.unobserved(), on_cpu, torch.no_grad():
            rows = torch.arange(row_count) * (tokens - 1) // (row_count - 1)
            try:
                if mask not in self._sampled:
                    points = torch.meshgrid(*map(torch.arange, matrices), rows, torch.arange(keys), indexing="ij")
                    self._sampled[mask] = self._read(mask, points).reshape(count, row_count, keys)
                return _band(self._applied(step, position, self._sampled[mask]), rows, tokens)
            except _Unknown:
                return {}

    def _applied(self, step: Step, position: int, mask: Tensor) -> Tensor:
        """What becomes of a score of zero."""
        if step.kind is not Kind.ELEMENTWISE:
            return torch.where(mask, 0, -math.inf) if mask.dtype is torch.bool else mask * step.attrs.get("beta", 1)
        if step.name not in ("add", "masked_fill", "where"):
            raise _Unknown
        others = [operand for at, operand in enumerate(step.inputs) if at != position]
        scalars = {o.view: self._read(o.view, ()) for o in others if o.view.distinct_elements == 1}
        if len(others) - len(scalars) != 1:
            raise _Unknown
        inputs = [mask if at == position else scalars.get(o.view, torch.zeros(())) for at, o in enumerate(step.inputs)]
        return _run(step, [tensor.expand(mask.shape) for tensor in inputs])

    def _read(self, view: View, indices: tuple[Tensor, ...]) -> Tensor:
        offsets = torch.tensor(view.offset)
        for index, stride in zip(indices, view.strides, strict=False):
            offsets = offsets + index * stride if stride else offsets
        shape = indices[0].shape if indices else ()
        return self._at(view.buffer, offsets).expand(shape)

    def _at(self, buffer: int, offsets: Tensor) -> Tensor:
        block, writers = self._blocks[buffer], self._writers.get(buffer, [])
        if block.elements > SAMPLED_SCORES and len(writers) == 1 and len(writers[0].outputs) == 1:
            step, made = writers[0], writers[0].outputs[0].view
            is_pointwise = step.kind is Kind.ELEMENTWISE or step.is_plain_copy or "diagonal" in step.attrs
            if made.distinct_elements == block.elements and is_pointwise:
                axes = zip(made.shape, made.strides, strict=True)
                return self._pointwise(step, tuple(offsets // max(stride, 1) % size for size, stride in axes))
            if made.distinct_elements == block.elements and step.name in ("ones", "new_ones", "ones_like"):
                return torch.ones(offsets.shape, dtype=block.dtype)
        return self._all_of(buffer)[offsets]

    def _pointwise(self, step: Step, indices: tuple[Tensor, ...]) -> Tensor:
        if any(operand.shape != step.outputs[0].shape for operand in step.inputs):
            raise _Unknown
        inputs = [self._read(operand.view, indices) for operand in step.inputs]
        if "diagonal" in step.attrs:
            beyond = indices[-1] - indices[-2] - step.attrs["diagonal"]
            return inputs[0].masked_fill(beyond > 0 if step.name == "tril" else beyond < 0, 0)
        return inputs[0].to(step.outputs[0].dtype) if step.is_plain_copy else _run(step, inputs)

    def _all_of(self, buffer: int) -> Tensor:
        block, writers = self._blocks[buffer], self._writers.get(buffer, [])
        if buffer in self._whole:
            return self._whole[buffer]
        if block.elements > MOST_WHOLE_ELEMENTS or len(writers) > (block.origin is Origin.MADE):
            raise _Unknown
        if block.square is not None:
            values = numbers_of(block.square)
        elif writers and writers[0].kind in _COMPUTED_KINDS and len(writers[0].outputs) == 1:
            step, values = writers[0], torch.zeros(block.elements, dtype=block.dtype)
            if step.kind is Kind.ROWWISE and step.inputs[0].view.distinct_elements != step.inputs[0].shape[-1]:
                raise _Unknown
            result = _run(step, [_window(self._all_of(operand.view.buffer), operand) for operand in step.inputs])
            _window(values, step.outputs[0]).copy_(result.reshape(step.outputs[0].shape))
        else:
            raise _Unknown
        return self._whole.setdefault(buffer, values)


def _window(values: Tensor, operand: Operand) -> Tensor:
    return values.as_strided(*operand.view[1:])


def _run(step: Step, inputs: list[Tensor]) -> Tensor:
    typed = [tensor.to(operand.dtype) for tensor, operand in zip(inputs, step.inputs, strict=True)]
    shape = inputs[0].shape if step.kind is Kind.ELEMENTWISE and inputs else None
    if step.kind in (Kind.ELEMENTWISE, Kind.ROWWISE):  # As `Recording.references` take them.
        typed = [tensor.reshape(-1) if shape is not None else tensor.reshape(-1, tensor.shape[-1]) for tensor in typed]
    result = private.tree_leaves(step.reference(*typed))[0].to(step.outputs[0].dtype)
    return result if shape is None else result.reshape(shape)


def _band(scores: Tensor, rows: Tensor, tokens: int) -> dict[str, Any]:
    """From [matrix, row, key]. Where rows are left out, an edge counts only if all the others follow it exactly."""
    keys, seen = scores.shape[-1], scores.float() > scores.new_tensor(MASKED_SCORE).float()
    if not seen.any(-1).all():  # A softmax over nothing but finite masks weighs all keys alike.
        return {}
    first, last = seen.int().argmax(-1), keys - 1 - seen.flip(-1).int().argmax(-1)
    past, earliest = int((last - rows).max()), int((first - rows).min())
    if len(rows) < tokens and (last != (rows + past).clamp(max=keys - 1)).any():
        past = keys - 1
    if len(rows) < tokens and (first != (rows + earliest).clamp(min=0)).any():
        earliest = 1 - tokens
    if past >= keys - 1 and earliest <= 1 - tokens:
        return {}
    ahead = torch.arange(keys) - rows[:, None]
    is_plain = (seen == ((earliest <= ahead) & (ahead <= past))).all() and not scores[seen].any()
    window = past - earliest + 1 if earliest > 1 - tokens else 0
    return {"band": [past, window]} | ({"only_band": True} if is_plain else {})
