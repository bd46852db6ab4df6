"""What the roofline says of a model that generates, on many designs at once, and whatever its split.

The times of a whole request are bounds. At best the chips share every step evenly and lose no time on their links,
and a single sequence is shared only by the chips that hold the same layers. The times of a served model are estimates:
those of `steady_state` for such steps. What rules a design out is a bound in both cases.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from compiler.capacity import GIB
from compiler.partition.split import Split
from compiler.preparation import summary_of, target_of
from compiler.roofline import Roofline, roofline_of
from dse.figures import ACTIVITY
from dse.generation.replica import Replica
from dse.generation.routing import experts_used
from dse.generation.shards import shard_of
from dse.generation.template import Sizes
from dse.study.languages import Language, Request
from dse.token_serving.load import Batching, Load
from dse.token_serving.pools import sizes_to_time
from dse.token_serving.steady_state import StepTimes, between, steady_state
from simulator.hardware import Hardware
from simulator.machine import machines_of
from simulator.units.table import ARRAY_UNIT, DRAM_UNIT

_COUNTS = (*(name for name in ACTIVITY if name != "cycles"), "macs")


class TokenPrior:
    def __init__(
        self, language: Language, request: Request, hardware: Hardware, stand_in: Hardware, count: int
    ) -> None:
        """`hardware` stands for `count` designs, and `stand_in` has one value of each key that a `Target` reads."""
        self._language, self._model, self._request, self._hardware = language, language.model, request, hardware
        self._stand_in, self._count = stand_in.with_arrays(dram_type="hbm", weight_compression=1.0), count
        chips = self._chips = np.broadcast_to(hardware.chips, count)
        asked = hardware.tensor_parallel, hardware.pipeline_parallel, hardware.expert_parallel
        tensor, stages, expert = (1 if ways is None else ways for ways in asked)
        is_fixed = asked[0] is not None and (asked[2] is not None or not self._model.experts)
        self._pools = [chips]
        if request.batching and (reading := request.batching.prefill_chips):
            self._pools = [reading + 0 * chips, chips - reading]
        self._can_split = (expert <= max(self._model.experts, 1)) & (stages <= len(self._model.layers))
        for pool in self._pools:
            self._can_split = self._can_split & (pool > 0) & (pool % (tensor * stages * expert) == 0)
        # The most chips that share a layer, and that hold one copy of the model.
        self._ways = np.minimum(tensor * expert, chips) if is_fixed else np.maximum(chips / stages, 1)
        self._holders = self._ways * stages if is_fixed and asked[1] is not None else chips

    def counts(self) -> dict[str, Any]:
        """What `priced` takes, with the figures of tokens."""
        batching = self._request.batching
        counts = self._served(batching) if batching else self._whole()
        weights, cache = self._least_bytes
        sizes = {"weights_bytes": weights, "cache_bytes": cache, "activations_bytes": 0.0}
        return counts | sizes | {"footprint_bytes": weights + cache, "batch": self._request.batch, "fits": 1.0}

    def shortfall(self) -> np.ndarray:
        """Above 0 where the split cannot be made, the request cannot fit, or the stream cannot be kept up with."""
        hardware, request = self._hardware, self._request
        shortfall = np.log(np.maximum(sum(self._least_bytes) / self._capacity_bytes, 1))
        shortfall += ~self._can_split | (hardware.dram_type == "flash")
        if request.batching and (rate := self._load.endless_per_s):
            shortfall += np.log(np.maximum(rate * self._least_s_a_request(request.batching), 1))
        return shortfall

    def _whole(self) -> dict[str, Any]:
        prompt, output, batch = self._request[:3]
        steps = [self._step(batch, prompt, 0), self._step(batch, 1, prompt)]
        alone = [self._step(1, prompt, 0), self._step(1, 1, prompt)] if (self._ways < self._chips).any() else steps
        ttft_s, tpot_s = (
            np.maximum(step["time_s"] / self._chips, one["time_s"] / self._ways)
            for step, one in zip(steps, alone, strict=True)
        )
        latency_s = ttft_s + (output - 1) * tpot_s
        counts = {name: steps[0][name] + (output - 1) * steps[1][name] for name in (*_COUNTS, "busy_cycles")}
        counts["busy_cycles"] = counts["busy_cycles"] / self._chips[:, None]
        counts["cycles"] = latency_s * self._hardware.clock_mhz * 1e6
        return counts | {"ttft_s": ttft_s, "tpot_s": tpot_s, "tokens_per_s": batch * output / latency_s}

    def _served(self, batching: Batching) -> dict[str, Any]:
        load, chips, ways = self._load, self._chips, self._ways
        (chunk, sizes), demand = sizes_to_time(load, batching), load.demand
        decoding, reading = [self._step(size, 1, load.context) for size in sizes], self._step(1, chunk, 0)
        times = StepTimes(sizes, [step["time_s"] / ways for step in decoding], chunk, reading["time_s"] / ways)
        room_bytes = (self._capacity_bytes - self._least_bytes[0]) * ways  # Of one lane.
        most = np.clip(room_bytes / self._replica.cache_bytes(load.context), 1, batching.most_sequences)
        state = steady_state(demand, times, chips / ways, most, batching.max_batched_tokens)
        sequences = np.maximum(state.sequences, 1)

        def of_a_request(name: str) -> np.ndarray:
            a_token = between(sizes, [step[name].T for step in decoding], sequences) / sequences
            return (reading[name].T * demand.prompt_tokens / chunk + a_token * demand.output_tokens).T

        counts = {name: of_a_request(name) for name in _COUNTS}
        counts["cycles"] = self._hardware.clock_mhz * 1e6 / state.requests_per_s
        counts["busy_cycles"] = np.minimum(of_a_request("busy_cycles") / chips[:, None], counts["cycles"][:, None])
        counts |= {
            f"{kind}{name}": getattr(state, name) for name in ("ttft_s", "tpot_s") for kind in ("", "p50_", "p99_")
        }
        return counts | {
            "latency_s": state.latency_s,
            "p99_latency_s": state.latency_s,
            "served_per_s": state.requests_per_s,
            "tokens_per_s": state.requests_per_s * demand.output_tokens,
            "busy_share": np.minimum(state.sequences, 1),
        }

    def _least_s_a_request(self, batching: Batching) -> np.ndarray:
        """Of all the chips' time: their arrays read its prompt in full steps, and their buses serve full batches."""
        demand, most_tokens = self._load.demand, batching.max_batched_tokens
        shortest = min(int(self._load.requests.prompt_tokens.min()), most_tokens)
        prompts = -(-most_tokens // shortest)
        full = self._step(prompts, shortest, 0)["busy_cycles"][:, ARRAY_UNIT] / (prompts * shortest)
        batch = self._step(batching.most_sequences, 1, shortest)["busy_cycles"][:, DRAM_UNIT] / batching.most_sequences
        cycles = np.maximum(full * demand.prompt_tokens, batch * (demand.output_tokens - 1))
        return cycles / (self._hardware.clock_mhz * 1e6 * self._chips)

    @cached_property
    def _load(self) -> Load:
        key = Load, self._request, self._language.trace and self._language.trace.digest
        return self._model.remembered(key, lambda: self._language.load_for(self._request))

    @cached_property
    def _replica(self) -> Replica:
        return Replica(self._model, self._stand_in, Split())

    @property
    def _capacity_bytes(self) -> Any:
        return math.inf if self._hardware.dram_gib is None else self._hardware.dram_gib * GIB

    @cached_property
    def _least_bytes(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the weights and of the cache, on the fullest chip."""
        request, holders = self._request, np.minimum(self._holders, self._pools[-1]).clip(1)
        if request.batching:
            cache = self._replica.cache_bytes(self._load.requests.longest) / holders
        else:
            each = self._replica.cache_bytes(request.prompt_tokens + request.output_tokens - 1)
            cache = each * np.maximum(1 / holders, request.batch / self._chips)
        return self._replica.weight_bytes[0] / self._hardware.weight_compression / holders, cache

    @cached_property
    def _machines(self) -> np.ndarray:
        machines = np.broadcast_to(machines_of(self._hardware), self._count).copy()
        machines["start_cycles"] = 0
        return machines

    def _step(self, batch: int, new_tokens: int, past_tokens: int) -> dict[str, Any]:
        """Its counts, and its least times summed over the chips."""
        sizes, target = Sizes(batch, new_tokens, past_tokens), target_of(self._stand_in)
        roofline, macs = self._model.remembered((Roofline, sizes, target), lambda: self._roofline(sizes))
        bounds = roofline.bounds(self._machines)
        return {name: bounds[name].clip(0) for name in _COUNTS if name != "macs"} | {
            "macs": np.full(self._count, macs),
            "time_s": bounds["cycles"] * self._chips / (self._hardware.clock_mhz * 1e6),
            "busy_cycles": bounds["busy_cycles"] * self._chips[:, None],
        }

    def _roofline(self, sizes: Sizes) -> tuple[Roofline, float]:
        """With each block counted as often as the model runs it, and the step's MACs."""
        model, target = self._model, target_of(self._stand_in)
        workload = shard_of(model, Split(), sizes, experts_used(model, sizes.batch * sizes.new)[0][0]).workload
        roofline, parts = roofline_of(workload, target), model.parts_of(summary_of(workload, target).layer_names)
        repeats = model.runs_of_parts[parts]
        counts = np.bincount(roofline.classes, repeats).astype(np.int64)
        return roofline._replace(layer_counts=counts), float(roofline.layer_stats["macs"].astype(float) @ counts)
