"""Loads and stores. The bus is an in-order pipeline, so DRAM is read and written when a transfer finishes."""

from collections.abc import Iterator

import numpy as np

from compiler.executor.scratchpad import ProgramFault
from compiler.executor.slots import Block, Command, Slots
from compiler.loop_nest.kernel import BATCH, CHANNEL, DEPTH, GROUP, HEIGHT, PARTIAL, SUM_BYTES, SUMS, WIDTH

# A command's work: what comes before the one `yield` happens at its start, and the rest at its finish.
Action = Iterator[None]

OUTPUT_AXES = (GROUP, BATCH, HEIGHT, WIDTH, CHANNEL)


class Transfers:
    def __init__(self, slots: Slots) -> None:
        self._slots = slots
        self._spilled: dict[tuple[int, ...], np.ndarray] = {}  # In DRAM, by the output tile's first point.

    def load(self, command: Command) -> Action:
        self._slots.poison(command, command.part, command.target, command.size_bytes)
        yield
        if command.part == PARTIAL:
            if (sums := self._spilled.pop(tuple(command.tile.start[:DEPTH]), None)) is None:
                raise ProgramFault("it reads back sums that have not reached DRAM")
            blocks = [Block(sums, SUM_BYTES)]
        else:
            feeds = self._slots.streamed[command.part]
            blocks = [Block(feed.fetch(feed.held(command.tile)), feed.operand.element_bytes) for feed in feeds]
        _check_size(command, sum(values.size * width for values, width in blocks))
        self._slots.write(command, command.part, command.target, *blocks)

    def store(self, command: Command) -> Action:
        feeds = self._slots.streamed[command.part]
        held = [feed.held(command.tile) for feed in feeds]
        blocks = [(elements.shape, feed.operand.element_bytes) for feed, elements in zip(feeds, held, strict=True)]
        if command.part == SUMS:
            blocks = [(command.tile.shape(OUTPUT_AXES), SUM_BYTES)]
        values = self._slots.read(command, command.part, command.sources[0], *blocks)
        _check_size(command, sum(block.size * width for block, (_, width) in zip(values, blocks, strict=True)))
        yield
        if command.part == SUMS:
            self._spilled[tuple(command.tile.start[:DEPTH])] = values[0]
        for feed, elements, block in zip(feeds, held, values, strict=False):
            feed.put(elements, block)


def _check_size(command: Command, needed_bytes: int) -> None:
    if needed_bytes > command.size_bytes:
        raise ProgramFault(f"it moves {command.size_bytes} bytes, and its tile has {needed_bytes}")
