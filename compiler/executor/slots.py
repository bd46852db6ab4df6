"""What a command reads and writes at its SRAM addresses. The operands of one part share a slot, one after another."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from compiler.executor.feeds import Feed, Tile
from compiler.executor.scratchpad import POISON, ProgramFault, Scratchpad, values_of
from compiler.loop_nest.kernel import OUTPUT, PARTS
from simulator.program import NONE
from simulator.support.records import Record


class Command(NamedTuple):
    opcode: int
    part: int  # Or the stage that it computes.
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


class Slots:
    def __init__(self, scratchpad: Scratchpad, mapping: Record, feeds: Iterable[Feed]) -> None:
        self.now = 0.0
        self._scratchpad, self._slot_bytes = scratchpad, mapping["slot_bytes"].tolist()
        self._being_read: dict[int, list[tuple[float, int, int]]] = defaultdict(list)  # By core: until, from, to.
        self._resident: dict[int, list[Feed]] = defaultdict(list)
        self.streamed: dict[int, list[Feed]] = defaultdict(list)
        for feed in feeds:
            (self._resident if feed.place.is_resident else self.streamed)[feed.operand.part].append(feed)

    def read(
        self, command: Command, part: int, address: int, *blocks: tuple[tuple[int, ...], int]
    ) -> Sequence[np.ndarray]:
        """Blocks of the given shapes and widths. They must stay as they are while the command holds its unit."""
        size_bytes = sum(math.prod(shape) * width for shape, width in blocks)
        self._check_slot(part, address, size_bytes)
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

    def write(self, command: Command, part: int, address: int, *blocks: Block) -> None:
        self.poison(command, part, address, sum(values.size * width for values, width in blocks))
        for values, width in blocks:
            if values.size:
                self._scratchpad.elements(address, values.size, width)[command.core, :, 0] = values.ravel()
            address += values.size * width

    def poison(self, command: Command, part: int, address: int, size_bytes: int) -> None:
        if not size_bytes:
            return
        self._check_slot(part, address, size_bytes)
        reads = self._being_read[command.core] = [read for read in self._being_read[command.core] if self.now < read[0]]
        if any(low < address + size_bytes and address < high for _, low, high in reads):
            raise ProgramFault(f"it writes address {address} while another command is still reading there")
        self._scratchpad.elements(address, size_bytes, 1)[command.core] = POISON

    def read_operands(self, command: Command, addresses: Mapping[int, int]) -> dict[Feed, np.ndarray]:
        """The tile of every operand of some parts: from the part's slot or, if it is resident, in place."""
        tile = command.tile
        values: dict[Feed, np.ndarray] = {}
        for part, address in addresses.items():
            if feeds := self.streamed[part]:
                blocks = [(feed.held(tile).shape, feed.operand.element_bytes) for feed in feeds]
                values.update(zip(feeds, self.read(command, part, address, *blocks), strict=True))
            values.update({feed: feed.fetch(feed.held(tile)) for feed in self._resident[part]})
        return {feed: feed.unpack(tile, held) for feed, held in values.items()}

    def write_results(self, command: Command, results: Mapping[Feed, np.ndarray]) -> None:
        blocks = [Block(results[feed], feed.operand.element_bytes) for feed in self.streamed[OUTPUT]]
        self.write(command, OUTPUT, command.target, *blocks)
        for feed in self._resident[OUTPUT]:
            feed.put(feed.held(command.tile), results[feed])

    def _check_slot(self, part: int, address: int, size_bytes: int) -> None:
        if size_bytes and address == NONE:
            raise ProgramFault(f"it has no address for its {PARTS[part]} tile")
        if size_bytes > self._slot_bytes[part]:
            raise ProgramFault(f"its {PARTS[part]} tile has {size_bytes} bytes, and the slot {self._slot_bytes[part]}")
