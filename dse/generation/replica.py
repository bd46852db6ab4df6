"""The chips that hold one copy of a model: what a step takes on them, and what their memory must hold."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from compiler.capacity import GIB
from compiler.compilation import Compilation, compile_workload
from compiler.partition.overlap import compile_shard
from compiler.partition.split import Limits, Split, counts_from, splits_of
from compiler.preparation import summary_of, target_of
from compiler.warm_up import warm_up
from compiler.workload.routing import spread
from dse.generation.model import GeneratingModel
from dse.generation.routing import experts_used, rows_on_one_chip
from dse.generation.shards import Facts, facts_of, shard_of
from dse.generation.template import Sizes
from simulator.errors import InfeasibleError
from simulator.hardware import Hardware
from simulator.machine import machine_of
from simulator.report import BOUNDS, BUSY_COLUMNS, COUNTS, FormatInUse

# Where a step's time goes. The first three are waits for memory; "starts" are those of kernels, and trips to the host.
PARTS = ("weights", "cache", "activations", "arithmetic", "links", "starts")
WEIGHTS_PART, CACHE_PART, ACTIVATIONS_PART, ARITHMETIC_PART, LINKS_PART, STARTS_PART = range(len(PARTS))
_PART_OF_BOUND = {"array": ARITHMETIC_PART, "vector": ARITHMETIC_PART, "noc": ACTIVATIONS_PART, "link": LINKS_PART}
_PART_OF_BOUND |= {"latency": STARTS_PART, "host": STARTS_PART}
_PART_BY_BOUND = np.array([_PART_OF_BOUND.get(bound, ACTIVATIONS_PART) for bound in BOUNDS])
_ARRAY_BOUND, _DRAM_BOUND = BOUNDS.index("array"), BOUNDS.index("dram")
_GROWS_WITH_EXPERTS = [name in ("dram_bytes", "sram_traffic_bytes") for name in COUNTS]  # The rest, with tokens.
LEAST_GAIN = 0.005  # A step is not compiled a second way for less.
_USUAL_PAST = 1023  # The length at which the bytes of a cached token are found.


class Step(NamedTuple):
    """One batch through every stage."""

    stage_s: float  # Of the slowest stage.
    # [section, PARTS and then COUNTS]. The sections are the layers that touch the cache, the head, and the rest.
    by_section: np.ndarray
    time_s: float

    @property
    def parts_s(self) -> np.ndarray:
        return self.by_section[:, : len(PARTS)].sum(axis=0)

    @property
    def counts(self) -> np.ndarray:
        """Of all the replica's chips."""
        return self.by_section[:, len(PARTS) :].sum(axis=0)


ATTENTION_SECTION, HEAD_SECTION, BODY_SECTION = range(3)


def splits_for(model: GeneratingModel, hardware: Hardware) -> tuple[Split, ...]:
    return splits_of(hardware, Limits(len(model.layers), model.experts))


def larger_systems(model: GeneratingModel, hardware: Hardware, least_chips: int) -> Iterator[Hardware]:
    """To try where a request does not fit: ever more chips that could hold the weights, with the split left open."""
    for_weights = Replica(model, hardware, Split()).weight_bytes[0] / ((hardware.dram_gib or math.inf) * GIB)
    for chips in counts_from(max(least_chips, math.ceil(for_weights))):
        yield hardware.replace(chips=chips, tensor_parallel=None, pipeline_parallel=None, expert_parallel=1)


class Replica:
    def __init__(self, model: GeneratingModel, hardware: Hardware, split: Split) -> None:
        if hardware.dram_type == "flash":
            raise InfeasibleError("flash cannot hold a cache that grows; set dram_type to a memory such as lpddr5x")
        warm_up()
        self.model, self.hardware, self.split, self._target = model, hardware, split, target_of(hardware)
        self._repeats = model.remembered(split.pipeline, lambda: _parts_of_stages(model, split.pipeline))
        self._steps: dict[Sizes, Step] = {}

    def step(self, batch: int, new_tokens: int, past_tokens: int) -> Step:
        """Of `batch` sequences that each take that many new tokens after that many earlier ones."""
        sizes = Sizes(batch, new_tokens, past_tokens)
        if sizes not in self._steps:
            steps = [(self._step(sizes, used), weight) for used, weight in experts_used(self.model, batch * new_tokens)]
            blended = (sum(step[field] * weight for step, weight in steps) for field in range(len(Step._fields)))
            self._steps[sizes] = steps[0][0] if len(steps) == 1 else Step(*blended)  # type: ignore[arg-type]
        return self._steps[sizes]

    def least_step_s(self, batch: int, new_tokens: int, past_tokens: int) -> float:
        """No step is faster than the bus brings its weights. This needs no compiling for the design."""
        used = experts_used(self.model, batch * new_tokens)[0][0]
        facts = self._facts(Sizes(batch, new_tokens, past_tokens), used)
        size_bytes = self._repeats.sum(axis=0)[facts.parts] @ facts.read_bytes[:, WEIGHTS_PART]
        return float(size_bytes) / (self.hardware.dram_gb_s * 1e9 * self.hardware.dram_efficiency)

    # Memory. Each array has an entry for each stage, which is that of one of its chips.

    @cached_property
    def weight_bytes(self) -> np.ndarray:
        return self._repeats @ self._usual.weight_bytes - self._usual.tied_bytes * (self.split.pipeline == 1)

    def stage_cache_bytes(self, tokens: int) -> np.ndarray:
        """Of one sequence."""
        held = np.minimum(self._windows, tokens) / np.minimum(self._windows, _USUAL_PAST + 1)
        return self._repeats @ (self._usual.cache_bytes * held)

    def activation_bytes(self, batch: int, new_tokens: int, past_tokens: int) -> int:
        used = experts_used(self.model, batch * new_tokens)[-1][0]
        return self._facts(Sizes(batch, new_tokens, past_tokens), used).activation_bytes

    def cache_bytes(self, tokens: int) -> float:
        """Of one sequence, on the chip that holds the most of it."""
        return float(self.stage_cache_bytes(tokens).max())

    def sequence_cache_bytes(self, tokens: int) -> float:
        """Of one sequence on all chips together, with no head counted twice."""
        return Replica(self.model, self.hardware, Split()).cache_bytes(tokens)

    def cache_room_bytes(self, step_tokens: int) -> float:
        """What `cache_bytes` may add up to, beside the weights and the activations of a step of that many tokens."""
        if self.hardware.dram_gib is None:
            return math.inf
        room = self.hardware.dram_gib * GIB - self.weight_bytes - self.activation_bytes(1, step_tokens, 0)
        each = self.stage_cache_bytes(_USUAL_PAST + 1)
        return float((room * each.max() / each.clip(1)).min())

    @property
    def formats(self) -> tuple[FormatInUse, ...]:
        """The sizes are those of a decode step with each block once, so only their shares mean anything."""
        shard = shard_of(self.model, self.split, Sizes(1, 1, _USUAL_PAST), self.model.top_k)
        return summary_of(shard.workload, self._target).formats

    @cached_property
    def _windows(self) -> np.ndarray:
        return np.array([window or math.inf for window in (None, *self.model.windows, None)])

    @cached_property
    def _usual(self) -> Facts:
        return self._facts(Sizes(1, 1, _USUAL_PAST), self.model.top_k)

    def _facts(self, sizes: Sizes, used: int) -> Facts:
        return facts_of(self.model, shard_of(self.model, self.split, sizes, used), self._target)

    def _step(self, sizes: Sizes, used: int) -> Step:
        hardware, split, shard = self.hardware, self.split, shard_of(self.model, self.split, sizes, used)
        compilation = compile_shard(shard.workload, hardware, LEAST_GAIN)
        facts, rows, cycle_s = (
            facts_of(self.model, shard, compilation.target),
            compilation.rows,
            1e-6 / hardware.clock_mhz,
        )
        _keep_weights_in_their_parts(compilation, facts)
        # With expert parallelism, the other shares may have fewer sequences, experts or tokens than the busiest.
        shares = np.full((len(rows), len(COUNTS)), sizes.batch / shard.workload.batch)
        if self.model.experts:
            tokens = sizes.batch * sizes.new
            own = rows_on_one_chip(self.model, tokens, shard.workload.batch * sizes.new, used, split.expert)
            shares[facts.runs_experts] = np.where(
                _GROWS_WITH_EXPERTS, used / len(own), tokens * self.model.top_k / sum(own)
            )
        counts = np.array([rows[name] for name in COUNTS], float).T
        early = compilation.summary.schedule_input.layer_stats["prefetch_bytes"] * compilation.choices["prefetched"]
        # Weights count where they are used.
        counts[:, _GROWS_WITH_EXPERTS] += (early - np.append(early[1:], 0))[:, None]
        counts *= shares * split.tensor
        figures = np.hstack([_cycles_by_part(compilation, facts) * cycle_s, counts])
        repeats = self._repeats[:, facts.parts]
        sections = np.where(facts.parts > len(self.model.blocks), HEAD_SECTION, BODY_SECTION)
        sections[facts.read_bytes[:, CACHE_PART] > 0] = ATTENTION_SECTION
        by_section = (np.equal.outer(range(3), sections) * repeats.sum(axis=0)) @ figures
        stages_s = repeats @ rows["cycles"] * cycle_s
        if split.pipeline > 1:
            sends = compile_workload(facts.passed_on, hardware).rows
            send_s = sends["cycles"].sum() * cycle_s
            stages_s[:-1] += send_s
            by_section[BODY_SECTION, LINKS_PART] += send_s * (split.pipeline - 1)
            sent = [sends[name].sum() * (split.chips - split.chips // split.pipeline) for name in COUNTS]
            by_section[BODY_SECTION, len(PARTS) :] += sent
        return Step(float(stages_s.max()), by_section, float(stages_s.sum()))


def _keep_weights_in_their_parts(compilation: Compilation, facts: Facts) -> None:
    """Parts run different numbers of times, so a part's first layer streams the weights that the one before brought."""
    rows, choices = compilation.rows, compilation.choices
    firsts = np.flatnonzero((np.diff(facts.parts) > 0) & (choices["prefetched"][1:] > 0)) + 1
    if not len(firsts):
        return
    machine = machine_of(compilation.hardware)
    for layer in firsts:
        size_bytes = compilation.summary.schedule_input.layer_stats[layer]["prefetch_bytes"]
        bus_cycles = size_bytes * machine["dram_cycles_per_byte"]
        choices["prefetched"][layer] = 0
        for row, sign in ((rows[layer - 1], -1), (rows[layer], 1)):
            row["dram_bytes"] += sign * size_bytes
            row["sram_traffic_bytes"] += sign * size_bytes
            row["dram_cycles"] = max(row["dram_cycles"] + sign * bus_cycles, 0)
            on_bus = math.ceil(machine["launch_cycles"] + machine["dram_latency_cycles"] + row["dram_cycles"])
            if sign > 0 and on_bus > row["cycles"]:
                row["cycles"], row["bound"] = on_bus, _DRAM_BOUND
            elif sign < 0 and row["bound"] == _DRAM_BOUND:
                busiest = machine["launch_cycles"] + max(row[column] for column in BUSY_COLUMNS)
                row["cycles"] = min(row["cycles"], max(row["cycles"] - bus_cycles, on_bus, busiest))


def _parts_of_stages(model: GeneratingModel, stages: int) -> np.ndarray:
    """[stage, part]: how often each runs it. The last stage has the head, so it gets no layer that is left over."""
    repeats, first = np.zeros((stages, len(model.blocks) + 2)), 0
    for row, count in zip(repeats, spread(len(model.layers), stages), strict=True):
        row[1:-1] = np.bincount(model.layers[first : first + count], minlength=len(model.blocks))
        first += count
    repeats[0, 0] = repeats[-1, -1] = 1
    return repeats


def _cycles_by_part(compilation: Compilation, facts: Facts) -> np.ndarray:
    """[layer, part]. A layer's time goes to what bounds it; where that is memory, in proportion to the bytes moved."""
    rows, moved = compilation.rows, facts.read_bytes.copy()
    early = moved[:, WEIGHTS_PART] * (compilation.choices["prefetched"] > 0)
    moved[:, WEIGHTS_PART] += np.append(early[1:], 0) - early
    spare = rows["dram_bytes"] - moved[:, WEIGHTS_PART] - moved[:, CACHE_PART]
    moved[:, ACTIVATIONS_PART] = np.minimum(moved[:, ACTIVATIONS_PART], spare).clip(1e-9)
    parts = _PART_BY_BOUND[rows["bound"]]
    on_bus = np.where(rows["bound"] == _DRAM_BOUND, rows["cycles"], 0.0)
    # In a thin product the arrays mostly wait for their blocks to shift in, while the bus brings the next.
    shifting = rows["cycles"] - rows["array_macs"] / compilation.hardware.peak_macs_per_cycle
    on_bus = np.where(rows["bound"] == _ARRAY_BOUND, np.minimum(rows["dram_cycles"], shifting).clip(0), on_bus)
    # A collective may also wait for the next layer's weights, which are loaded meanwhile.
    is_prefetching = (parts == LINKS_PART) & (moved[:, WEIGHTS_PART] > moved[:, ACTIVATIONS_PART])
    on_bus = np.where(is_prefetching, np.minimum(rows["dram_cycles"], rows["cycles"]), on_bus)
    cycles = np.zeros((len(rows), len(PARTS)))
    cycles[np.arange(len(rows)), parts] = rows["cycles"] - on_bus
    cycles[:, :3] += moved * (on_bus / moved.sum(axis=1))[:, None]
    return cycles
