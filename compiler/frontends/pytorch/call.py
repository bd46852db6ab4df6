"""What a rule of the op table is given (a `Call`) and what it gives back (`Step`s)."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor

from compiler.frontends.pytorch import private
from compiler.workload import Kind, View, Work
from compiler.workload.op_costs import work_of

Reference = Callable[..., Tensor | Sequence[Tensor]]
SEQUENCES = (list, tuple)  # `list | tuple` would be built again at each test.
_Leaf = TypeVar("_Leaf")


@dataclass(frozen=True, slots=True)
class Operand:
    """A tensor without its numbers."""

    view: View
    dtype: torch.dtype
    slot: int  # Which tensor of the call this is, however it has been reshaped.

    @property
    def shape(self) -> tuple[int, ...]:
        return self.view.shape

    @property
    def rank(self) -> int:
        return len(self.view.shape)

    @property
    def elements(self) -> int:
        return self.view.elements

    @property
    def axes(self) -> list[tuple[int, int]]:
        """The size and stride of each axis."""
        return list(zip(self.view.shape, self.view.strides, strict=True))

    def with_axes(self, axes: Sequence[tuple[int, int]], shift: int = 0) -> "Operand":
        shape, strides = zip(*axes, strict=True) if axes else ((), ())
        return Operand(View(self.view.buffer, shape, strides, self.view.offset + shift), self.dtype, self.slot)

    def broadcast(self, shape: Sequence[int]) -> "Operand":
        if shape == self.view.shape:
            return self
        axes = [(1, 0)] * (len(shape) - self.rank) + self.axes
        pairs = zip(axes[len(axes) - len(shape) :], shape, strict=True)
        return self.with_axes([(wanted, stride if size == wanted else 0) for (size, stride), wanted in pairs])

    def along(self, axis: int, shape: Sequence[int]) -> "Operand":
        """Broadcasts to `shape` with the first axis at `axis`, as a bias is over channels."""
        return self.with_axes(self.axes + [(1, 0)] * (len(shape) - axis - self.rank)).broadcast(shape)

    def unsqueeze(self, axis: int) -> "Operand":
        axes = self.axes
        axes.insert(axis % (self.rank + 1), (1, 0))
        return self.with_axes(axes)

    def with_rank(self, rank: int) -> "Operand":
        return self.with_axes([(1, 0)] * (rank - self.rank) + self.axes)

    def split(self, axis: int, parts: int) -> "Operand":
        axes = self.axes
        size, stride = axes[axis]
        axes[axis : axis + 1] = [(parts, stride * (size // parts)), (size // parts, stride)]
        return self.with_axes(axes)

    def narrow(self, axis: int, start: int, length: int) -> "Operand":
        axes = self.axes
        stride = axes[axis][1]
        axes[axis] = (length, stride)
        return self.with_axes(axes, start * stride)

    def select(self, axis: int, index: int) -> "Operand":
        axes = self.axes
        return self.with_axes(axes[:axis] + axes[axis + 1 :], index * axes[axis][1])

    def permute(self, *order: int) -> "Operand":
        return self.with_axes([self.axes[axis] for axis in order])

    def run_length(self, fixed_axes: Sequence[int]) -> int:
        """Contiguous elements that one choice of indices along `fixed_axes` leaves."""
        fixed = {axis % max(self.rank, 1) for axis in fixed_axes}
        free = sorted((stride, size) for axis, (size, stride) in enumerate(self.axes) if axis not in fixed and size > 1)
        run = 1
        for stride, size in free:
            if stride == run:
                run *= size
        return run


@dataclass(slots=True)
class Step:
    """An op of the workload before folding."""

    name: str
    kind: Kind
    inputs: list[Operand]
    outputs: list[Operand]
    work: Work
    attrs: dict[str, Any]
    reference: Reference
    module: str = ""
    must_run: bool = False  # Even where all that it reads is constant.
    is_plain_copy: bool = False  # Its one output holds the numbers of its one input.
    changes_format: bool = False  # Its one output holds the numbers of its first input, rounded or widened.
    needed_outputs: int = 1  # The outputs after these are dropped where nobody reads them.
    kept_outputs: list[int] = field(default_factory=list)


def writers_by_buffer(steps: Iterable[Step]) -> dict[int, list[Step]]:
    writers: dict[int, list[Step]] = {}
    for step in steps:
        for operand in step.outputs:
            writers.setdefault(operand.view.buffer, []).append(step)
    return writers


class Blocks(Protocol):
    """What a rule may ask of the run's memory."""

    def scratch(self, shape: Sequence[int], dtype: torch.dtype) -> Operand: ...

    def derived(self, source: Operand, shape: Sequence[int], dtype: torch.dtype) -> tuple[Operand, bool]: ...

    def format_of(self, operand: Operand) -> str: ...

    def set_format(self, operand: Operand, name: str) -> None: ...


@dataclass(slots=True)
class Call:
    """One call of a PyTorch operator, with operands in the place of tensors."""

    op: private.Operator
    name: str  # Without the marks of private and in-place forms: "softmax", "add".
    arguments: dict[str, Any]
    outputs: list[Operand]  # What it returned, then what else it changed.
    memory: Blocks

    def __getitem__(self, name: str) -> Any:
        return self.arguments[name]

    def get(self, name: str, default: Any = None) -> Any:
        value = self.arguments.get(name)
        return default if value is None else value

    def scratch(self, shape: Sequence[int], dtype: torch.dtype) -> Operand:
        """Makes room for a value between two steps."""
        return self.memory.scratch(shape, dtype)

    @property
    def inputs(self) -> list[Operand]:
        results = private.signature_of(self.op).results
        return _among([value for name, value in self.arguments.items() if name not in results], Operand)

    @property
    def output(self) -> Operand:
        return self.outputs[0]

    @property
    def is_in_place(self) -> bool:
        return "self" in private.signature_of(self.op).written

    def step(
        self,
        kind: Kind,
        inputs: Sequence[Operand | None] | None = None,
        outputs: Sequence[Operand] | None = None,
        *,
        each: Work = Work(),  # noqa: B008
        times: int | None = None,
        reference: Reference | None = None,
        name: str | None = None,
        **attrs: Any,
    ) -> Step:
        """By default: all inputs to all outputs, `each` for every element of the first, replayed for reference."""
        read = [operand for operand in (self.inputs if inputs is None else inputs) if operand and operand.elements]
        written = [operand for operand in (self.outputs if outputs is None else outputs) if operand.elements]
        if times is None:
            times = written[0].elements if written else 0
        reference = reference or _Replay(self, tuple(read), tuple(written))
        return Step(name or self.name, kind, read, written, work_of(each, times), attrs, reference)


@dataclass(slots=True, eq=False)
class _Replay:
    """Makes the call again on given numbers. Every step keeps one, and a closure would be five objects."""

    call: Call
    read: tuple[Operand, ...]
    written: tuple[Operand, ...]

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        given = {operand.slot: tensor for operand, tensor in zip(self.read, tensors, strict=True)}
        op, signature = self.call.op, private.signature_of(self.call.op)

        def fill(value: Any, name: str) -> Any:
            if isinstance(value, list | tuple):
                return [fill(item, name) for item in value]
            if isinstance(value, torch.device):
                return torch.device("cpu")
            if not isinstance(value, Operand):
                return value
            if value.slot not in given:
                return torch.zeros(0 if name in signature.results else value.shape, dtype=value.dtype)
            return given[value.slot].clone(memory_format=torch.contiguous_format)

        arguments = {name: fill(value, name) for name, value in self.call.arguments.items()}
        results = outputs_of(op, arguments, op(**arguments))
        by_slot = {operand.slot: result for operand, result in zip(self.call.outputs, results, strict=True)}
        return [by_slot[operand.slot] for operand in self.written]


def leaves(value: Any) -> list[Any]:
    return _among((value,), object)


def _among(values: Iterable[Any], kind: type[_Leaf]) -> list[_Leaf]:
    found = []
    for value in values:
        if isinstance(value, SEQUENCES):
            found += _among(value, kind)
        elif isinstance(value, kind):
            found.append(value)
    return found


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    """No recursive closure, whose reference cycle would keep tensors alive until the next garbage collection."""
    if isinstance(value, SEQUENCES):
        items = [map_leaves(function, item) for item in value]
        return items if isinstance(value, list) else tuple(items)
    return function(value)


def tensors_among(value: Any) -> list[Tensor]:
    return _among(value if isinstance(value, SEQUENCES) else (value,), Tensor)


def arguments_of(op: private.Operator, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    signature = private.signature_of(op)
    given = {**signature.defaults, **dict(zip(signature.arguments, args, strict=False)), **kwargs}
    return {name: given.get(name) for name in signature.arguments}


def changed_by(op: private.Operator, arguments: dict[str, Any]) -> list[Tensor]:
    signature = private.signature_of(op)
    written = signature.written
    if signature.name == "native_batch_norm" and arguments["training"]:
        written += ("running_mean", "running_var")  # Its schema does not own up to these.
    return tensors_among([arguments.get(name) for name in written]) if written else []


def outputs_of(op: private.Operator, arguments: dict[str, Any], result: Any) -> list[Tensor]:
    """What the op returned, then what else it changed."""
    outputs = tensors_among(result)
    if changed := changed_by(op, arguments):
        returned = set(map(id, outputs))
        outputs += [tensor for tensor in changed if id(tensor) not in returned]
    return outputs


def per_side(values: int | Sequence[int], sides: int) -> list[int]:
    """PyTorch lets one number stand for all sides."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * sides if len(listed) == 1 else listed
