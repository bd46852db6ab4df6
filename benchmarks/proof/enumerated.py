"""On spaces in which every design has been simulated: is a proved gap ever false, and how many trials prove 2%?

Run it as `python -m benchmarks.proof.enumerated`. Each design's own bound is checked against its figures too.
"""

import argparse
import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from benchmarks.proof.spaces import ENUMERATED
from dse.axes import Point
from dse.experiment import Experiment
from dse.study.evaluation import Outcome, Pair, Suite, Trial
from dse.study.load_suite import load_suite
from dse.study.objectives import pareto_front
from dse.study.search.loop import search
from dse.study.search.proof.boxes import Boxes
from dse.study.search.proof.prover import VARIANTS, Prover
from dse.study.search.proof.scores import Scorer

GAP, TARGET_SHARE = 0.02, 0.03
POOR_SEARCHES = (8, 32, 128)  # Random trials, after which much is left to find.

Results = Mapping[Point, Sequence[Pair]]


def simulate_all(suite: Suite) -> Results:
    designs = suite.experiment.designs
    return {
        point: [suite.run_job((point, part)) for part in suite.parts]
        for point in map(designs.point, designs.everything())
    }


def true_gap(experiment: Experiment, trials: Sequence[Trial], front: np.ndarray) -> float:
    """The largest share by which a design of the true front beats whichever trial comes nearest to it."""
    question = experiment.question
    found = np.array([question.scores(trial.outcome) for trial in trials if question.is_met(trial.outcome)])[:, None]
    return float(((found - front) / np.minimum(abs(found), abs(front))).max(axis=2).min(axis=0).max())


def measure(suite: Suite, results: Results, seeds: range) -> int:
    """Prints a row, and gives the number of false claims."""
    experiment, question = suite.experiment, suite.experiment.question
    outcomes = {point: suite.outcome(suite.design_at(point), pairs) for point, pairs in results.items()}

    def look_up(points: Iterable[Point]) -> Iterator[Outcome]:
        return map(outcomes.__getitem__, points)

    feasible = [point for point, outcome in outcomes.items() if question.is_met(outcome)]
    scores, rows = np.array([question.scores(outcomes[point]) for point in feasible]), experiment.designs.rows(feasible)
    bounds = Scorer(suite, Boxes(experiment.designs), VARIANTS).scores(np.stack([rows, rows], axis=1))
    false, front, counts = int((bounds > scores).any(axis=1).sum()), scores[pareto_front(scores.tolist())], []
    runs: list[dict[str, Any]] = [
        {"stop_at_gap": GAP, "trials": len(outcomes)},
        *({"sampler": "random", "trials": count} for count in POOR_SEARCHES),
    ]
    for changes in ({**run, "seed": seed} for run in runs for seed in seeds):
        varied = Suite(dataclasses.replace(experiment, **changes), suite.workloads)
        prover = Prover(varied)
        trials, proof = list(search(varied, look_up, (), prover)), prover.conclude()
        false += proof.none_is_feasible or (proof.gap is not None and proof.gap < true_gap(experiment, trials, front))
        counts += [len(trials)] * ("stop_at_gap" in changes)
    print(
        f"{experiment.name:<32}{len(outcomes):>9,}{len(feasible):>10,}{np.median(counts):>8,.0f}{max(counts):>7,}"
        f"{max(counts) / len(outcomes):>8.2%}{false:>7}",
        flush=True,
    )
    return false


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=3)
    seeds, false = range(parser.parse_args().seeds), 0
    print(f"Trials to prove a gap of {GAP:.0%} (target: under {TARGET_SHARE:.0%} of the designs, and no false claim)")
    print(f"{'question':<32}{'designs':>9}{'feasible':>10}{'median':>8}{'worst':>7}{'share':>8}{'false':>7}")
    simulated: dict[str, Results] = {}
    for experiment in ENUMERATED:
        suite = load_suite(experiment, None, lambda name: None)
        if (key := repr((experiment.models, experiment.space))) not in simulated:
            simulated = {key: simulate_all(suite)}
        false += measure(suite, simulated[key], seeds)
    return 1 if false else 0


if __name__ == "__main__":
    raise SystemExit(main())
