"""What a command reads and writes at its SRAM addresses. The operands of a slot lie in one buffer, in turn."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compiler.executor.feeds import Feed, Tile
from compiler.executor.scratchpad import POISON, ProgramFault, Scratchpad, values_of, width_of
from compiler.loop_nest.kernel import OUTPUT, SLOT_NAMES
from simulator.program import NONE
from simulator.support.records import Record


class Command(NamedTuple):
    opcode: int
    operand_slot: int
    stage: int
    core: int
    size_bytes: int
    target: int
    sources: list[int]
    tile: Tile
    busy_until: float


class Block(NamedTuple):
    """Elements of one width."""

    values: np.ndarray
    width: int


class TileBuffers:
    def __init__(self, scratchpad: Scratchpad, mapping: Record, feeds: Iterable[Feed]) -> None:
        self.now = 0.0
        self._scratchpad, self._buffer_bytes = scratchpad, mapping["buffer_bytes"].tolist()
        self._being_read: dict[int, list[tuple[float, int, int]]] = defaultdict(list)  # By core: until, from, to.
        self._resident: dict[int, list[Feed]] = defaultdict(list)
        self.streamed: dict[int, list[Feed]] = defaultdict(list)
        for feed in feeds:
            (self._resident if feed.place.is_resident else self.streamed)[feed.operand.slot].append(feed)

    def read(
        self, command: Command, slot: int, address: int, *blocks: tuple[tuple[int, ...], int]
    ) -> Sequence[np.ndarray]:
        """Blocks of the given shapes and widths. They must stay as they are while the command holds its unit."""
        size_bytes = sum(math.prod(shape) * width for shape, width in blocks)
        self._check_buffer(slot, address, size_bytes)
        if self.now < command.busy_until:
            self._being_read[command.core].append((command.busy_until, address, address + size_bytes))
        values = []
        for shape, width in blocks:
            if count := math.prod(shape):
                values.append(values_of(self._scratchpad.elements(address, count, width)[command.core], address))
            else:
                values.append(np.empty(0))
            address += count * width
        return [block.reshape(shape) for block, (shape, _) in zip(values, blocks, strict=True)]

    def write(self, command: Command, slot: int, address: int, *blocks: Block) -> None:
        self.poison(command, slot, address, sum(values.size * width for values, width in blocks))
        for values, width in blocks:
            if values.size:
                self._scratchpad.elements(address, values.size, width)[command.core, :, 0] = values.ravel()
            address += values.size * width

    def poison(self, command: Command, slot: int, address: int, size_bytes: int) -> None:
        if not size_bytes:
            return
        self._check_buffer(slot, address, size_bytes)
        reads = self._being_read[command.core] = [read for read in self._being_read[command.core] if self.now < read[0]]
        if any(low < address + size_bytes and address < high for _, low, high in reads):
            raise ProgramFault(f"it writes address {address} while another command is still reading there")
        self._scratchpad.elements(address, size_bytes, 1)[command.core] = POISON

    def read_operands(self, command: Command, addresses: Mapping[int, int]) -> dict[Feed, np.ndarray]:
        """The tile of every operand of some slots: from the slot's buffer or, if it is resident, in place."""
        tile = command.tile
        values: dict[Feed, np.ndarray] = {}
        for slot, address in addresses.items():
            if feeds := self.streamed[slot]:
                blocks = [(feed.held(tile).shape, width_of(feed.operand.dtype)) for feed in feeds]
                values.update(zip(feeds, self.read(command, slot, address, *blocks), strict=True))
            values.update({feed: feed.fetch(feed.held(tile)) for feed in self._resident[slot]})
        return {feed: feed.unpack(tile, held) for feed, held in values.items()}

    def write_results(self, command: Command, results: Mapping[Feed, np.ndarray]) -> None:
        blocks = [Block(results[feed], width_of(feed.operand.dtype)) for feed in self.streamed[OUTPUT]]
        self.write(command, OUTPUT, command.target, *blocks)
        for feed in self._resident[OUTPUT]:
            feed.put(feed.held(command.tile), results[feed])

    def _check_buffer(self, slot: int, address: int, size_bytes: int) -> None:
        if size_bytes and address == NONE:
            raise ProgramFault(f"it has no address for its {SLOT_NAMES[slot]} tile")
        if size_bytes > self._buffer_bytes[slot]:
            raise ProgramFault(
                f"its {SLOT_NAMES[slot]} tile has {size_bytes} bytes, its buffer {self._buffer_bytes[slot]}"
            )
