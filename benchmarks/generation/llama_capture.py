"""Time and memory to capture and simulate a Llama-3-8B-sized prefill, and the DRAM traffic of a decode step.

python -m benchmarks.generation.llama_capture
"""

import resource
import sys
import time
from collections import Counter

LENGTH = 2048
PARAMETERS, EMBEDDING = 8_030_261_248, 128_256 * 4096  # Of the embedding, a decode step reads one row.
CACHE_ELEMENTS = 2 * 32 * 8 * 128 * LENGTH  # Keys and values, layers, heads, depth.


def main() -> None:
    start = time.perf_counter()
    import dse  # The imports are part of what a user waits for.
    from dse.zoo import build_model
    from simulator.data_types import DATA_TYPES

    model, args, _ = build_model("llama3_8b", f"1x{LENGTH}")  # Not `load_workload`, which might be served from disk.
    workload = dse.capture(model, *args)
    captured = time.perf_counter()
    report = dse.simulate(workload, "tpuv3")
    done = time.perf_counter()
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**30 if sys.platform == "darwin" else 2**20)
    print(f"prefill: {report.macs:,} MACs, {report.latency_s * 1e3:.1f} ms on tpuv3")
    print(f"  import and capture {captured - start:.1f} s, simulate {done - captured:.1f} s, peak {peak_gib:.2f} GiB")

    model, args, _ = build_model("llama3_8b:decode", f"1x{LENGTH}")
    report = dse.simulate(dse.capture(model, *args), "tpuv3")
    once = (PARAMETERS - EMBEDDING + CACHE_ELEMENTS) * DATA_TYPES[report.hardware.dtype].element_bytes
    cycles_by_bound: Counter[str] = Counter()
    for layer in report.layers.to_pylist():
        cycles_by_bound[layer["bound"]] += layer["cycles"]
    print(f"decode: {report.latency_s * 1e3:.1f} ms, {cycles_by_bound['dram'] / report.cycles:.1%} of it bound by DRAM")
    print(f"  {report.dram_bytes:,} bytes, {report.dram_bytes / once:.3f} times the weights and the cache")


if __name__ == "__main__":
    main()
