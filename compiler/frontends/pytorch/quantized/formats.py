"""Finds the format that a quantized model stores each of its buffers in."""

import heapq
from collections import defaultdict
from typing import NamedTuple

import torch

from compiler.frontends.pytorch.call import Operand, Step, writers_by_buffer
from compiler.frontends.pytorch.memory import Block
from compiler.workload import Kind
from simulator.data_types import block_format, data_type

_PRODUCTS = (Kind.MATMUL, Kind.CONV)
_LOOKUPS = ("embedding", "embedding_bag", "embedding_bag_forward_only", "index", "index_select", "gather", "take")
_LARGEST_CODEBOOK = 256
_MOST_SCALE_BITS = 9999


def format_of(dtype: torch.dtype) -> str:
    """Signs and the split between exponent and mantissa change no cost."""
    if dtype is torch.bfloat16:
        return "bfloat16"
    bits = min(8 * dtype.itemsize, 32)
    return f"float{bits}" if dtype.is_floating_point else f"int{bits}"


def scaled_format(element: str, elements: int, scales: list[tuple[int, int]]) -> str:
    """With the scales and zero points of that many elements, each given as its count and its bits."""
    groups = max((count for count, _ in scales), default=1)
    if groups <= 1:
        return element
    scale_bits = round(sum(count * bits for count, bits in scales) / groups)
    return block_format(element, max(elements // groups, 1), min(max(scale_bits, 1), _MOST_SCALE_BITS))


def stored_size(operand: Operand) -> tuple[int, int]:
    return operand.view.distinct_elements, 8 * operand.dtype.itemsize


def declared_formats(steps: list[Step], folded: list[Step], blocks: list[Block], rest: str) -> dict[int, str]:
    """By buffer, and empty unless the model is quantized. Its other numbers are `rest`, or else as PyTorch has them."""
    used = {operand.view.buffer for step in steps for operand in (*step.inputs, *step.outputs)}
    formats = {buffer: blocks[buffer].format for buffer in used if blocks[buffer].format}
    constants = _Constants(folded, blocks)
    for step in steps:
        factors = step.inputs[:2] if step.kind in _PRODUCTS else step.inputs[:1] if step.name in _LOOKUPS else []
        for buffer in {operand.view.buffer for operand in factors if operand.view.buffer not in formats}:
            dtype = blocks[buffer].dtype
            if found := constants.format_of(buffer):
                formats[buffer] = found
            elif dtype.itemsize == 1 and (dtype.is_floating_point or step.kind in _PRODUCTS):
                formats[buffer] = format_of(dtype)
    if not (formats or rest):
        return {}
    for step in reversed(steps):  # Codes keep their format as they are joined, picked or copied.
        result = step.outputs[0].view.buffer
        if step.kind in (Kind.CONCAT, Kind.MOVE) and result in formats and blocks[result].dtype.itemsize == 1:
            for source in (o.view.buffer for o in step.inputs if o.dtype == blocks[result].dtype):
                formats.setdefault(source, formats[result])
    formats = _inputs_of_declared_products(steps, blocks) | formats
    numbers = (buffer for buffer in used if blocks[buffer].dtype.is_floating_point)
    return {buffer: rest or format_of(blocks[buffer].dtype) for buffer in numbers} | formats


def _inputs_of_declared_products(steps: list[Step], blocks: list[Block]) -> dict[int, str]:
    """An activation is stored narrow if all that read it want it so."""
    wanted = defaultdict(set)
    for step in steps:
        narrow = blocks[step.inputs[1].view.buffer].input_format if step.kind in _PRODUCTS else ""
        for position, operand in enumerate(step.inputs):
            wanted[operand.view.buffer].add("" if position else narrow)
    return {
        buffer: min(names)
        for buffer, names in wanted.items()
        if len(names) == 1 and "" not in names and not blocks[buffer].is_output
    }


def _is_codebook(lookup: Step) -> bool:
    """Whether each index stands for a number, or for the pair in one byte."""
    table, *indices = lookup.inputs
    by_number = any(2 * index.elements >= lookup.outputs[0].elements for index in indices)
    return by_number and table.view.distinct_elements <= 2 * _LARGEST_CODEBOOK


def _is_narrow(dtype: torch.dtype) -> bool:
    """Whether it may hold codes. An integer may have several packed into it."""
    return dtype.itemsize == 1 if dtype.is_floating_point else dtype is not torch.bool


class _Source(NamedTuple):
    buffer: int
    elements: float  # How many of its elements went into the constant.


class _Constants:
    """Follows a folded constant back to the tensors that the model holds, to see whether it was dequantized."""

    def __init__(self, folded: list[Step], blocks: list[Block]) -> None:
        self._blocks = blocks
        self._writers = writers_by_buffer(folded)
        self._from_codes = self._made_from_codes(folded)

    def _made_from_codes(self, folded: list[Step]) -> set[int]:
        """Only these are worth following back, which for a chain of constants would take the square of its length."""
        results: dict[int, list[int]] = defaultdict(list)
        for step in folded:
            for operand in step.inputs:
                results[operand.view.buffer] += [result.view.buffer for result in step.outputs]
        reached = {
            buffer
            for buffer in results
            if self._blocks[buffer].format or (buffer not in self._writers and _is_narrow(self._blocks[buffer].dtype))
        }
        waiting = list(reached)
        while waiting:
            made = results.pop(waiting.pop(), [])
            reached.update(made)
            waiting += made
        return reached & self._writers.keys()

    def format_of(self, buffer: int) -> str:
        sources = self._sources(buffer) if buffer in self._from_codes else None
        if not sources:
            return ""
        elements = self._blocks[buffer].elements
        most_bits = max(map(self._bits, sources))
        payload = self._blocks[max(sources, key=self._bits).buffer]
        if payload.format:
            return payload.format
        # Codes may come in several like parts, as when the weights of two layers are joined.
        codes = [s for s in sources if self._blocks[s.buffer].dtype == payload.dtype and 4 * self._bits(s) > most_bits]
        bits = round(sum(map(self._bits, codes)) / elements)
        if not (_is_narrow(payload.dtype) and 1 <= bits <= 16) or payload.dtype.is_complex:
            return ""
        element = "float8" if payload.dtype.is_floating_point and bits == 8 else f"int{bits}"
        scales = [(round(s.elements), 8 * self._blocks[s.buffer].dtype.itemsize) for s in sources if s not in codes]
        return scaled_format(element, elements, scales)

    def _bits(self, source: _Source) -> float:
        block = self._blocks[source.buffer]
        return source.elements * 8 * (data_type(block.format).element_bytes if block.format else block.dtype.itemsize)

    def _sources(self, result: int) -> list[_Source] | None:
        """None where more was done than to unpack, look up, scale and rearrange."""
        shares: dict[int, dict[tuple[int, int], float]] = defaultdict(dict)  # Of each buffer, by the part that is read.
        shares[result][0, 0] = 1.0
        sources, waiting = [], [-result]
        while waiting:
            buffer = -heapq.heappop(waiting)  # Buffers are numbered as they are met, so its readers came first.
            share, block = min(sum(shares[buffer].values()), 1.0), self._blocks[buffer]
            if buffer not in self._writers or (block.format and buffer != result):
                sources.append(_Source(buffer, share * block.elements))
                continue
            for step in self._writers[buffer]:
                inputs = step.inputs
                if step.name in _LOOKUPS and _is_codebook(step):
                    inputs = inputs[1:]
                elif step.kind not in (Kind.ELEMENTWISE, Kind.MOVE, Kind.CONCAT):
                    return None
                elif step.name in _LOOKUPS:
                    inputs = inputs[:1]  # Scales that are picked by their group, or rows that are put in order.
                for operand in inputs:
                    if operand.view.buffer not in shares:
                        heapq.heappush(waiting, -operand.view.buffer)
                    read = operand.view.distinct_elements
                    part = share * read / self._blocks[operand.view.buffer].elements
                    shares[operand.view.buffer][operand.view.offset, read] = part
        return sources
