"""Whether a grid's answer equals a brute-force one, and how many trials `auto` needs to come within 1% of it.

Run it as `python -m benchmarks.questions [CASE ...]`. It exits with 1 if an answer differs or a median is over 30.
"""

import argparse
import dataclasses
import functools
import itertools
import math
import statistics
import sys

import yaml

from benchmarks.questions.cases import CASES, Case
from dse.study.evaluation import Suite
from dse.study.load_suite import load_suite
from dse.study.objectives import best_of
from dse.study.search.loop import search
from dse.study.storage.reuse import KnownResults
from simulator.hardware import KEYS, Hardware

TOLERANCE, TARGET_TRIALS, MOST_TRIALS = 0.01, 30, 120


def brute_force(case: Case, base: Hardware) -> list[float]:
    """The score of every feasible design."""
    space, scores = yaml.safe_load(case.text)["space"], []
    for values in itertools.product(*space.values()):
        settings = dict(zip(space, values, strict=True))
        settings |= settings.pop("memory", {})
        scores.append(case.score(base.replace(**{key: settings[key] for key in settings if key in KEYS}), settings))
    return sorted(score for score in scores if score is not None)


def measure(case: Case, seeds: int) -> bool:
    suite = load_suite(case.experiment(), None, lambda name: None)
    experiment, question = suite.experiment, suite.experiment.question
    scores = brute_force(case, experiment.hardware)
    run_jobs = KnownResults(suite, ()).sparing(functools.partial(map, suite.run_job))

    def with_changes(**changes: object) -> Suite:
        return Suite(dataclasses.replace(experiment, **changes), suite.workloads)  # type: ignore[arg-type]

    grid = with_changes(sampler="grid", trials=experiment.designs.size)
    outcomes = {trial.point: trial.outcome for trial in search(grid, lambda at: suite.evaluate_points(at, run_jobs))}
    best = best_of(question, outcomes)
    assert best is not None
    feasible = sum(map(question.is_met, outcomes.values()))
    is_equal = feasible == len(scores) and math.isclose(question.scores(outcomes[best])[0], scores[0], rel_tol=1e-9)

    near = scores[0] + TOLERANCE * abs(scores[0])
    needed = []
    for seed in range(seeds):
        trials = search(with_changes(seed=seed, trials=MOST_TRIALS), functools.partial(map, outcomes.__getitem__))
        found = (t.number + 1 for t in trials if question.is_met(t.outcome) and question.scores(t.outcome)[0] <= near)
        needed.append(next(found, math.inf))
    print(
        f"{case.name:9} {experiment.designs.size:7,} {len(outcomes):7,} {len(scores):8,} "
        f"{sum(score <= near for score in scores):9} {'equal' if is_equal else 'DIFFERS':>7} "
        f"{statistics.median(needed):6g} {max(needed):5g}",
        flush=True,
    )
    return is_equal and statistics.median(needed) <= TARGET_TRIALS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE")
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    print("case      designs allowed feasible within 1%    grid median worst")
    chosen = [case for case in CASES if case.name in arguments.cases or not arguments.cases]
    return 0 if all([measure(case, arguments.seeds) for case in chosen]) else 1  # noqa: C419


if __name__ == "__main__":
    sys.exit(main())
