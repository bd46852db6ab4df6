"""Which buffer each tensor's storage stands for, as a run goes on."""

import functools
import math
import weakref
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import count

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from compiler.frontends.pytorch import private
from compiler.frontends.pytorch.call import Operand
from compiler.workload import View, dense_view
from simulator.data_types import block_format
from simulator.errors import InputError

_PACKED_BITS = {torch.quint4x2: 4, torch.quint2x4: 2}


class Origin(Enum):
    GIVEN = auto()  # An input for certain.
    STATE = auto()  # A parameter, a module's buffer or a literal.
    FOUND = auto()  # It was there before the run, and may be either.
    MADE = auto()  # An op of the run made it.


@dataclass(slots=True)
class Block:
    """A buffer whose role is still open."""

    elements: int
    dtype: torch.dtype
    origin: Origin
    is_output: bool = False
    is_declared: bool = False  # The caller of `capture` named it as an input.
    is_argument: bool = False  # It was passed to a model.
    is_expert: bool = False  # It takes up memory even in a run that routes no token to it.
    owner: str = ""  # The module that holds it.
    format: str = ""  # How the model says that it is stored.
    input_format: str = ""  # Of a weight: how the model says that what it is multiplied with is stored.
    before: Tensor | None = None  # The numbers, where they are kept.
    after: Tensor | None = None
    square: Tensor | None = None  # The tensor itself, if it may be a stored mask.


class Memory:
    def __init__(self, keep_numbers: bool) -> None:
        self.keep_numbers = keep_numbers
        self.blocks: list[Block] = []
        # By `id`, with a reference that tells a storage from an earlier one at the same address.
        self._buffer_by_storage: dict[int, tuple[weakref.ref[torch.UntypedStorage], int]] = {}
        self._opaque = WeakTensorKeyDictionary()
        self._slots = count()
        self._derived: dict[View, Operand] = {}

    def find(self, tensor: Tensor) -> int | None:
        found = self._buffer_by_storage.get(id(storage := private.unwrapped(tensor).untyped_storage()))
        return found[1] if found and found[0]() is storage else None

    def forget(self, tensor: Tensor) -> None:
        self._buffer_by_storage.pop(id(private.unwrapped(tensor).untyped_storage()), None)

    def buffer_of(self, tensor: Tensor) -> int:
        found = self.find(tensor)
        return self.bind(tensor, Origin.FOUND) if found is None else found

    def block_of(self, tensor: Tensor) -> Block:
        return self.blocks[self.buffer_of(tensor)]

    def bind(self, tensor: Tensor, origin: Origin, elements: int | None = None) -> int:
        """From now on, the tensor's storage and all its views stand for a new buffer."""
        block = Block(stored_elements(tensor) if elements is None else elements, real_dtype(tensor), origin)
        block.format = quantized_format(tensor)
        if self.keep_numbers and origin is not Origin.MADE:
            block.before = numbers_of(tensor)
        if origin is not Origin.MADE and type(tensor) is Tensor and tensor.is_cpu and not tensor.is_quantized:
            block.square = tensor if tensor.dim() > 1 and tensor.shape[-1] == tensor.shape[-2] else None
        self.blocks.append(block)
        storage = private.unwrapped(tensor).untyped_storage()
        self._buffer_by_storage[id(storage)] = weakref.ref(storage), len(self.blocks) - 1
        return len(self.blocks) - 1

    def operand(self, tensor: Tensor, buffer: int) -> Operand:
        view = View(buffer, tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))
        return Operand(view, real_dtype(tensor), next(self._slots))

    def whole(self, buffer: int) -> Operand:
        block = self.blocks[buffer]
        return Operand(dense_view(buffer, (block.elements,)), block.dtype, next(self._slots))

    def scratch(self, shape: Sequence[int], dtype: torch.dtype) -> Operand:
        self.blocks.append(Block(math.prod(shape), dtype, Origin.MADE))
        return Operand(dense_view(len(self.blocks) - 1, tuple(shape)), dtype, next(self._slots))

    def derived(self, source: Operand, shape: Sequence[int], dtype: torch.dtype) -> tuple[Operand, bool]:
        """Room for another form of a tensor, and whether it is new. A layer that runs again shares its weights'."""
        if is_new := source.view not in self._derived or self.blocks[source.view.buffer].origin is Origin.MADE:
            self._derived[source.view] = self.scratch(shape, dtype)
        return self._derived[source.view], is_new

    def format_of(self, operand: Operand) -> str:
        return self.blocks[operand.view.buffer].format

    def set_format(self, operand: Operand, name: str) -> None:
        self.blocks[operand.view.buffer].format = name

    def opaque(self, tensor: Tensor, made: bool = False) -> Operand:
        """A sparse, nested or bit-packed tensor, as a flat buffer of the numbers that it stores."""
        if made or tensor not in self._opaque:
            with private.unobserved():
                stored = tensor.numel() if tensor.is_quantized or tensor.is_nested else private.stored_values(tensor)
            self.blocks.append(Block(stored, tensor.dtype, Origin.MADE if made else Origin.FOUND))
            self._opaque[tensor] = len(self.blocks) - 1
        return self.whole(self._opaque[tensor])


def stored_elements(tensor: Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def reach(tensor: Tensor) -> int:
    """Elements of the storage up to the tensor's last."""
    span = _span(tensor.shape, tensor.stride())
    return int(tensor.storage_offset()) + span if span else 0


@functools.lru_cache(maxsize=1024)
def _span(shape: tuple[int, ...], strides: tuple[int, ...]) -> int:
    return 0 if 0 in shape else 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def distinct_elements(tensor: Tensor) -> int:
    return View(0, tuple(tensor.shape), tensor.stride()).distinct_elements


def fills_storage(tensor: Tensor) -> bool:
    return distinct_elements(tensor) == stored_elements(tensor)


def numbers_of(tensor: Tensor) -> Tensor:
    """A flat CPU copy of the tensor's whole storage."""
    if tensor.is_meta:
        raise InputError("meta tensors have no numbers to compare; give a model and inputs on the CPU")
    with private.unobserved():
        if tensor.is_quantized:
            flat = torch.zeros(stored_elements(tensor))
            flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset()).copy_(tensor.dequantize())
            return flat
        return tensor.detach().as_strided((stored_elements(tensor),), (1,), 0).to("cpu", copy=True)


def real_dtype(tensor: Tensor) -> torch.dtype:
    """A quantized tensor stands for real numbers."""
    return torch.float32 if tensor.is_quantized else tensor.dtype


def quantized_format(tensor: Tensor) -> str:
    """Empty unless the tensor is of one of PyTorch's quantized types."""
    if not tensor.is_quantized:
        return ""
    element = f"int{_PACKED_BITS.get(tensor.dtype, 8 * tensor.element_size())}"
    with private.unobserved():
        if tensor.qscheme() is torch.per_tensor_affine or not tensor.numel():
            return element
        return block_format(element, tensor.numel() // tensor.shape[tensor.q_per_channel_axis()], 32)


def is_plain(tensor: Tensor) -> bool:
    """Whether strides describe it: it is not sparse, nested, or packed with several elements in a byte."""
    return tensor.layout is torch.strided and not tensor.is_nested and tensor.dtype not in _PACKED_BITS
