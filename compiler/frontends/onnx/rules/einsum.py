"""Einsum, as matrix products of its operands from left to right."""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from compiler.frontends.onnx.builder import Builder, Rule
from compiler.frontends.onnx.graph import Step
from compiler.frontends.onnx.rules.matrix import emit_matmul
from compiler.frontends.onnx.strides import broadcast
from compiler.workload import Kind, View, Work
from simulator.errors import InputError


class _Term(NamedTuple):
    """An operand with a label for each axis. Axes of size 1 are left out, so broadcasting needs no care."""

    view: View
    labels: tuple[str, ...]

    def arranged(self, labels: Sequence[str]) -> View:
        """The view with its axes in this order, and of size 1 for each label that it lacks."""
        axes = dict(zip(self.labels, zip(self.view.shape, self.view.strides, strict=True), strict=True))
        chosen = [axes.get(label, (1, 1)) for label in labels]
        return self.view._replace(shape=tuple(size for size, _ in chosen), strides=tuple(gap for _, gap in chosen))


def _einsum(builder: Builder, step: Step) -> None:
    left, arrow, right = step.attrs["equation"].replace(" ", "").partition("->")
    if not arrow:
        right = "..." + "".join(sorted(label for label in set(left) if label.isalpha() and left.count(label) == 1))
    wanted = _labels(right, step.outputs[0].rank)
    sizes: dict[str, int] = {}
    terms = [
        _term(builder.view(tensor), _labels(text, tensor.rank), sizes)
        for text, tensor in zip(left.split(","), step.inputs, strict=True)
    ]
    width = step.outputs[0].element_bytes
    result, *rest = terms
    while rest:
        other, *rest = rest
        later = {*wanted, *(label for term in rest for label in term.labels)}
        first = _summed(builder, result, later | set(other.labels), width)
        second = _summed(builder, other, later | set(first.labels), width)
        result = _product(builder, first, second, later, sizes, width)
    builder.bind(step.outputs[0], _summed(builder, result, wanted, width).arranged(wanted))


def _labels(text: str, rank: int) -> list[str]:
    before, ellipsis, after = text.partition("...")
    hidden = rank - len(before) - len(after) if ellipsis else 0
    return [*before, *(f".{place}" for place in range(hidden, 0, -1)), *after]


def _term(view: View, labels: Sequence[str], sizes: dict[str, int]) -> _Term:
    strides: dict[str, int] = {}
    for label, size, stride in zip(labels, view.shape, view.strides, strict=True):
        if size != 1:
            if sizes.setdefault(label, size) != size:
                raise InputError(f"its operands give '{label}' the sizes {sizes[label]} and {size}")
            strides[label] = strides.get(label, 0) + stride  # A repeated label walks the diagonal.
    return _Term(view._replace(shape=tuple(map(sizes.__getitem__, strides)), strides=(*strides.values(),)), (*strides,))


def _summed(builder: Builder, term: _Term, needed: Collection[str], width: int) -> _Term:
    kept = tuple(label for label in term.labels if label in needed)
    if kept == term.labels:
        return term
    output = builder.allocate(term.arranged(kept).shape, width)
    builder.emit(Kind.VECTOR, [term.view], [output], Work(term.view.elements))
    return _Term(output, kept)


def _product(builder: Builder, a: _Term, b: _Term, needed: set[str], sizes: dict[str, int], width: int) -> _Term:
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label in b.labels and label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    labels = (*batch, *rows, *columns)
    output = builder.allocate([sizes[label] for label in labels], width)

    def as_matrices(term: _Term, first: list[str], second: list[str]) -> View:
        sides = [math.prod(sizes[label] for label in group) for group in (first, second)]
        return builder.reshape(term.arranged([*batch, *first, *second]), [*output.shape[: len(batch)], *sides])

    if inner:
        result = as_matrices(_Term(output, labels), rows, columns)
        emit_matmul(builder, as_matrices(a, rows, inner), as_matrices(b, inner, columns), result)
    else:
        factors = [broadcast(term.arranged(labels), output.shape) for term in (a, b)]
        builder.emit(Kind.ELEMENTWISE, factors, [output], Work(output.elements))
    return _Term(output, labels)


RULES: dict[str, Rule] = {"Einsum": _einsum}
