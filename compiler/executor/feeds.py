"""A feed is an operand with its elements arranged along a kernel's axes, so that a tile of it is a slice."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from compiler.executor.arrays import NOWHERE, within
from compiler.executor.memory import Place
from compiler.fusion.geometry import Side
from compiler.fusion.layers import Layer, Operand
from compiler.loop_nest.kernel import BATCH, GROUP, HEIGHT, REDUCTION, WIDTH
from compiler.workload import View

Axes = tuple[int | None, ...]  # For each axis of an array, the kernel's axis; None for one that is never cut.


class Tile(NamedTuple):
    start: list[int]
    size: list[int]

    def slices(self, axes: Axes) -> tuple[slice, ...]:
        start, size = self
        return tuple([slice(None) if axis is None else slice(start[axis], start[axis] + size[axis]) for axis in axes])

    def shape(self, axes: Sequence[int]) -> tuple[int, ...]:
        return tuple([self.size[axis] for axis in axes])


class Located(NamedTuple):
    operand: Operand
    place: Place


class Feed:
    def __init__(self, source: Located, offsets: np.ndarray, axes: Axes, padding: float = 0.0) -> None:
        self.operand, self.place = source
        self._elements, self._axes, self._padding = self.place.elements(offsets), axes, padding
        self._has_gaps = bool(offsets.min() == NOWHERE)

    def held(self, tile: Tile) -> np.ndarray:
        """The elements of the operand's place that the tile needs, in the order that they lie in a buffer."""
        return self._elements[tile.slices(self._axes)]

    def unpack(self, tile: Tile, values: np.ndarray) -> np.ndarray:
        """From the values that are held to those that are computed with."""
        return values

    def fetch(self, elements: np.ndarray) -> np.ndarray:
        real = elements != NOWHERE if self._has_gaps else ...
        values = np.full(elements.shape, self._padding)
        values[real] = self.place.store.read(elements[real])
        if self.place.copy:
            self.place.copy.write(elements[real], values[real])
        return values

    def put(self, elements: np.ndarray, values: np.ndarray) -> None:
        real = elements != NOWHERE if self._has_gaps else ...
        self.place.store.write(elements[real], values[real])


class WindowFeed(Feed):
    """[group, batch, row, column, reduction] of an image. A buffer has the rows and columns that the windows touch."""

    def __init__(self, source: Located, offsets: np.ndarray, sides: Sequence[Side], halos: bool, padding: float):
        super().__init__(source, offsets, (GROUP, BATCH, None, None, REDUCTION), padding)
        self._sides, self._halos = dict(zip((HEIGHT, WIDTH), sides, strict=True)), halos
        self._lines = cache(self._find_lines)

    def held(self, tile: Tile) -> np.ndarray:
        rows, columns = (self._lines(axis, tile.start[axis], tile.size[axis])[0] for axis in (HEIGHT, WIDTH))
        return super().held(tile)[:, :, rows[:, None], columns]

    def unpack(self, tile: Tile, values: np.ndarray) -> np.ndarray:
        """[group, batch, height, width, window row, window column, reduction]."""
        rows, columns = (self._lines(axis, tile.start[axis], tile.size[axis])[1] for axis in (HEIGHT, WIDTH))
        groups, batch, height, width, reduction = values.shape
        padded = np.full((groups, batch, height + 1, width + 1, reduction), self._padding)
        padded[:, :, :height, :width] = values
        return padded[:, :, rows[:, None, :, None], columns[None, :, None, :]]

    def _find_lines(self, axis: int, start: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The input's lines that are held, and for [output, tap] which of those it is."""
        side = self._sides[axis]
        wanted = within(window_lines(side)[start : start + size], side.inputs)
        real, among_held = wanted != NOWHERE, np.full(wanted.shape, NOWHERE)
        if self._halos:
            held, among_held[real] = np.unique(wanted[real], return_inverse=True)
        else:
            held, among_held[real] = wanted[real], np.arange(real.sum())
        return held, among_held


class BroadcastFeed(Feed):
    """A stream's broadcast input that is held whole, each element once."""

    def __init__(self, source: Located, offsets: np.ndarray) -> None:
        distinct, self._among_held = np.unique(offsets, return_inverse=True)
        super().__init__(source, distinct, (None,))

    def unpack(self, tile: Tile, values: np.ndarray) -> np.ndarray:
        return values[self._among_held[tile.slices((WIDTH,))]]


class Operands:
    """A layer's operands and their places. One view may be several operands, as in the product of x and x."""

    def __init__(self, layer: Layer, places: Sequence[Place]) -> None:
        self.all = [Located(operand, place) for operand, place in zip(layer.operands, places, strict=True)]

    def first(self, view: View, *slots: int) -> Located:
        return self._matching(view, slots)[0]

    def last(self, view: View, *slots: int) -> Located:
        return self._matching(view, slots)[-1]

    def in_slot(self, slot: int) -> list[Located]:
        return [located for located in self.all if located.operand.slot == slot]

    def _matching(self, view: View, slots: tuple[int, ...]) -> list[Located]:
        return [located for located in self.all if located.operand.view == view and located.operand.slot in slots]


def window_lines(side: Side) -> np.ndarray:
    """[output, tap]: the line of the input, which may lie in the padding."""
    return np.arange(side.outputs)[:, None] * side.stride - side.padding + np.arange(side.window) * side.dilation
