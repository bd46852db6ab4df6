"""How many large batches `auto` needs to come within 1% of the optimum or the front, and what proposing them costs.

Run it as `python -m benchmarks.guided.batches [SPACE ...]`. The time is CPU time over at least two batches, with the
roofline's set-up and all of Optuna's work. It exits with 1 if a seed needs more batches, or a median is over 1 ms.
"""

import argparse
import math
import statistics
import sys

from benchmarks.guided.problems import Problem, problems

TARGET_BATCHES, TARGET_MS, MOST_BATCHES = 2, 1.0, 6


def measure(problem: Problem, batch_size: int, seeds: int) -> bool:
    problem.run(lambda values: True, trials=1)  # Imports and compiling are not timed.
    least, most = TARGET_BATCHES * batch_size, MOST_BATCHES * batch_size
    runs = [problem.run(problem.goal(), least, seed=seed, trials=most, batch_size=batch_size) for seed in range(seeds)]
    in_time = sum(run.needed <= least for run in runs)
    cost_ms = statistics.median(1e3 * run.proposing_s / math.ceil(run.trials / batch_size) / batch_size for run in runs)
    needed = [run.needed for run in runs]
    print(
        f"{problem.name:32}{len(problem.space.outcomes):8,}{statistics.median(needed):8g}{max(needed):7g}"
        f"{f'{in_time} of {seeds}':>16}{cost_ms:12.2f}",
        flush=True,
    )
    return in_time == seeds and cost_ms < TARGET_MS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="*", metavar="SPACE")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    print(f"{'question':32}{'designs':>8}{'trials':>8}{'worst':>7}{'in two batches':>16}{'ms a trial':>12}")
    met = [measure(problem, arguments.batch_size, arguments.seeds) for problem in problems(arguments.spaces)]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
