"""Loads and stores. The bus is an in-order pipeline, so DRAM is read and written when a transfer finishes."""

from collections.abc import Iterator

import numpy as np

from compiler.executor.scratchpad import ProgramFault, width_of
from compiler.executor.tile_buffers import Block, Command, TileBuffers
from compiler.loop_nest.kernel import ACCUMULATOR, BATCH, CHANNEL, GROUP, HEIGHT, REDUCTION, SPILLED_SUMS, WIDTH
from simulator.data_types import ACCUMULATOR_BYTES

# A command's work: what comes before the one `yield` happens at its start, and the rest at its finish.
Action = Iterator[None]

OUTPUT_AXES = (GROUP, BATCH, HEIGHT, WIDTH, CHANNEL)


class Transfers:
    def __init__(self, buffers: TileBuffers) -> None:
        self._buffers = buffers
        self._spilled: dict[tuple[int, ...], np.ndarray] = {}  # In DRAM, by the output tile's first point.

    def load(self, command: Command) -> Action:
        self._buffers.poison(command, command.operand_slot, command.target, command.size_bytes)
        yield
        if command.operand_slot == SPILLED_SUMS:
            if (sums := self._spilled.pop(tuple(command.tile.start[:REDUCTION]), None)) is None:
                raise ProgramFault("it reads back sums that have not reached DRAM")
            blocks = [Block(sums, ACCUMULATOR_BYTES)]
        else:
            feeds = self._buffers.streamed[command.operand_slot]
            blocks = [Block(feed.fetch(feed.held(command.tile)), width_of(feed.operand.dtype)) for feed in feeds]
        _check_size(command, sum(values.size * width for values, width in blocks))
        self._buffers.write(command, command.operand_slot, command.target, *blocks)

    def store(self, command: Command) -> Action:
        feeds = self._buffers.streamed[command.operand_slot]
        held = [feed.held(command.tile) for feed in feeds]
        blocks = [(elements.shape, width_of(feed.operand.dtype)) for feed, elements in zip(feeds, held, strict=True)]
        if command.operand_slot == ACCUMULATOR:
            blocks = [(command.tile.shape(OUTPUT_AXES), ACCUMULATOR_BYTES)]
        values = self._buffers.read(command, command.operand_slot, command.sources[0], *blocks)
        _check_size(command, sum(block.size * width for block, (_, width) in zip(values, blocks, strict=True)))
        yield
        if command.operand_slot == ACCUMULATOR:
            self._spilled[tuple(command.tile.start[:REDUCTION])] = values[0]
        for feed, elements, block in zip(feeds, held, values, strict=False):
            feed.put(elements, block)


def _check_size(command: Command, needed_bytes: int) -> None:
    if needed_bytes > command.size_bytes:
        raise ProgramFault(f"it moves {command.size_bytes} bytes, and its tile has {needed_bytes}")
