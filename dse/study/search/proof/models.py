"""What no design of a box can beat with one model: its least time and counts, and whether it can fit at all."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from compiler.bounds.workloads import bounds_of
from compiler.capacity import GIB, footprint_on, resident_kib, stored_bytes
from compiler.partition.split import Split, asks_for_split
from compiler.passes import Target
from compiler.preparation import compile_variants, summary_of, target_of
from compiler.roofline import roofline_of
from compiler.workload import Workload
from dse.generation.model import GeneratingModel
from dse.generation.replica import CACHE_PART, WEIGHTS_PART, Replica, splits_for
from dse.generation.routing import experts_used
from dse.generation.shards import facts_of, shard_of
from dse.generation.template import Sizes
from dse.study.languages import Request
from dse.study.search.proof.intervals import ends_of
from simulator.data_types import WEIGHTS
from simulator.errors import InfeasibleError
from simulator.hardware import Hardware

COUNTS = ("array_macs", "vector_ops", "sram_traffic_bytes", "sum_traffic_bytes", "either_macs", "dram_bytes")


class Least(NamedTuple):
    """Each value has an entry for each machine, or is the same for all."""

    cycles: Any  # At the machine's clock. Infinite where the model cannot run.
    counts: dict[str, Any]  # COUNTS
    stored_bytes: Any  # In one chip's memory.
    figures: dict[str, Any]  # Any others, by the names of their metrics. Times are in cycles too.


def of_workload(workload: Workload, hardware: Hardware, machines: np.ndarray) -> Least:
    """The least of each figure over the ways in which the compiler may take the model's attention."""
    variants = [
        _of_variant(workload, target, hardware, machines) for target in compile_variants(workload, target_of(hardware))
    ]
    cycles, counts, size_bytes, figures = zip(*variants, strict=True)
    return Least(np.min(cycles, axis=0), _least_of_each(counts), min(size_bytes), _least_of_each(figures))


def of_language(model: GeneratingModel, request: Request, hardware: Hardware, machines: np.ndarray) -> Least:
    """At best the chips share each step evenly. One sequence is shared only by those that hold the same layers.

    Of a model that is served token by token, only the size of its weights is bounded.
    """
    chips, (prompt, output, batch) = hardware.chips, request[:3]
    try:
        whole = Replica(model, hardware, Split())
        ways = chips if request.batching else max(split.tensor * split.expert for split in splits_for(model, hardware))
    except InfeasibleError:
        return Least(math.inf, dict.fromkeys(COUNTS, 0.0), 0.0, {})
    figures = {"weights_bytes": whole.weight_bytes[0] / chips}
    if request.batching:
        return Least(0.0, dict.fromkeys(COUNTS, 0.0), figures["weights_bytes"], figures)
    figures["footprint_bytes"] = figures["weights_bytes"] + batch * whole.cache_bytes(prompt + output - 1) / chips
    steps = []
    for new, past in ((prompt, 0), (1, prompt)):
        step = _of_step(model, Sizes(batch, new, past), target_of(hardware), machines)
        alone = _of_step(model, Sizes(1, new, past), target_of(hardware), machines) if batch > 1 else step
        steps.append(step | {"cycles": np.maximum(step["cycles"] / chips, alone["cycles"] / ways)})
    total = {name: steps[0][name] + (output - 1) * steps[1][name] for name in steps[0]}
    if model.experts and chips > 1:  # A chip with one expert fuses ops that a chip with all of them cannot.
        total["vector_ops"] = total["vector_ops"] * 0
    figures |= {"ttft_s": steps[0]["cycles"], "tpot_s": steps[1]["cycles"]}
    return Least(total.pop("cycles"), total, figures["footprint_bytes"], figures)


def may_fit(size_bytes: Any, hardware: Hardware) -> Any:
    return hardware.dram_gib is None or ends_of(size_bytes)[0] <= ends_of(hardware.dram_gib)[1] * GIB


def _of_variant(workload: Workload, target: Target, hardware: Hardware, machines: np.ndarray) -> Least:
    summary, bounds = summary_of(workload, target), bounds_of(workload, target)
    footprint_bytes = footprint_on(summary, hardware)
    figures = {"weights_bytes": footprint_bytes[WEIGHTS] / hardware.chips}
    if asks_for_split(hardware):
        plans, size_bytes = roofline_of(workload, target).bounds(machines), figures["weights_bytes"]
        # Replicas and stages each start their own batches, so one batch may follow another sooner than it is done.
        interval_cycles = (plans["cycles"] - machines["start_cycles"]).clip(0)
        figures |= {"footprint_bytes": size_bytes, "interval_s": interval_cycles}
    else:
        plans, size_bytes = bounds.of_plans(machines), stored_bytes(summary, hardware)
        figures |= {"footprint_bytes": sum(footprint_bytes.values()), "least_sram_kib": resident_kib(summary)}
    counts = _counts(bounds.of_work(machines), np.nan_to_num(plans["dram_bytes"], posinf=0))
    return Least(plans["cycles"].clip(0), counts, size_bytes, figures)


def _of_step(model: GeneratingModel, sizes: Sizes, target: Target, machines: np.ndarray) -> dict[str, np.ndarray]:
    """COUNTS and cycles: the longer of its computing, and of bringing its weights and its cache over the bus."""
    shard = shard_of(model, Split(), sizes, experts_used(model, sizes.batch * sizes.new)[0][0])
    variants = []
    for variant in compile_variants(shard.workload, target):
        facts, bounds = facts_of(model, shard, variant), bounds_of(shard.workload, variant)
        runs = model.runs_of_parts[facts.parts]
        work = bounds.of_work(machines, runs)
        lasting_bytes = facts.read_bytes[:, WEIGHTS_PART] + facts.read_bytes[:, CACHE_PART]
        size_bytes = float(runs @ np.minimum(lasting_bytes, bounds.layer_bytes))
        cycles = np.maximum(work["computing_cycles"], size_bytes * machines["dram_cycles_per_byte"])
        variants.append(_counts(work, np.full(len(machines), size_bytes)) | {"cycles": cycles})
    return _least_of_each(variants)


def _least_of_each(variants: Sequence[dict[str, Any]]) -> dict[str, Any]:
    return {name: np.min([variant[name] for variant in variants], axis=0) for name in variants[0]}


def _counts(work: np.ndarray, dram_bytes: np.ndarray) -> dict[str, np.ndarray]:
    counts = {name: work[name] for name in COUNTS if name != "dram_bytes"}
    return counts | {"dram_bytes": dram_bytes, "sram_traffic_bytes": work["sram_traffic_bytes"] + dram_bytes}
