"""Chooses the designs of a batch: gathers candidates, forecasts them, and takes the most promising in turn."""

import math
from collections.abc import Mapping
from itertools import islice

import numpy as np

from compiler.workload import Workload
from dse.experiment import Experiment
from dse.study.guided.designs import MOST_LISTED, Designs
from dse.study.guided.forecast import Forecast, forecast, metrics_of
from dse.study.guided.fronts import gain, undominated
from dse.study.guided.history import History
from dse.study.guided.priors import TINY, PriorModel
from dse.study.guided.promise import RULED_OUT, Promise
from dse.study.guided.trimming import trimmed

MOST_RANKED = 4096  # Designs that get a roofline before the first trial.
FROM_POOL = 128
MUTANTS = 768
FROM_MUTANTS = 256
PARENTS = 6
MOST_TEACHERS = 96
MOST_FRONT = 256
MOST_STANDINGS = 512
SHORTLIST = 64
LEAST_SPAN = 0.1
WILD_CARD_EVERY = 16
TRIM_EVERY = 4


class Planner:
    """All that it keeps follows from the experiment and the trials."""

    def __init__(self, experiment: Experiment, workloads: Mapping[str, Workload]) -> None:
        self._experiment = experiment
        self.designs = Designs(experiment)
        self.history = History(experiment, self.designs, metrics_of(experiment))
        self._model = PriorModel(experiment, workloads, self.designs)
        self._trims = len(experiment.minimize) == 1 and experiment.minimize[0].endswith("latency_s")
        random = np.random.default_rng(experiment.seed % 2**64)
        self._pool = random.permutation(self.designs.within_budget(random))
        self._scales = np.ones(len(experiment.minimize))
        if len(self._pool):
            self._rank_pool()
        self._pool_ids = self.designs.ids(self._pool).tolist()

    def plan(self, count: int, running: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """From one to `count` designs. None has been tried or is `running`, unless the space has no others."""
        seen = self.history.seen | set(self.designs.ids(running).tolist()) if len(running) else self.history.seen
        ranking = self._rank_trials(random)
        candidates = self._candidates(ranking, seen, random)
        if not len(candidates):
            return self._leftovers(count, ranking, seen, random)
        front = random.permutation(self.history.front)[:MOST_FRONT]
        promise = Promise(
            self._experiment.minimize, self._experiment.limits, self.history.objectives[front], self._scales
        )
        teachers = self._teachers(ranking, random)
        outlook = forecast(self._experiment, self.designs, self._model, self.history, teachers, candidates)
        scores = promise.of(outlook)
        rows, numbers = candidates[_take_in_turn(count, scores, promise, outlook)], len(seen) + np.arange(count)
        extras = []
        if (numbers % WILD_CARD_EVERY == 3).any():  # In case the forecast is sure of something that is wrong.
            open_to_chance = np.flatnonzero(scores > RULED_OUT)
            extras.append(candidates[random.choice(open_to_chance if len(open_to_chance) else len(scores), 1)])
        if self._trims and len(front) and (numbers % TRIM_EVERY == 2).any():
            [metric], [best] = self._experiment.minimize, self.history.rows[front]
            extras.append(trimmed(best, metric, self.designs, self._model, seen))
        return self.designs.unseen(np.vstack([rows[: count // 2], *extras, rows[count // 2 :]]))[:count]

    def _rank_pool(self) -> None:
        """By how near the roofline puts each design to the limits and the front."""
        ranked = self._pool[:MOST_RANKED]
        logs = self._model.of(ranked, metrics_of(self._experiment)).logs
        excess = np.zeros(len(ranked))
        for metric, limit in self._experiment.limits.items():
            excess += (logs[metric] - math.log(max(limit, TINY))).clip(0)
        objectives = np.column_stack([logs[metric] for metric in self._experiment.minimize])
        allowed = objectives[excess == excess.min()]
        front = allowed[undominated(np.round(allowed, 2))]
        if len(self._scales) > 1:
            self._scales = np.ptp(front, axis=0).clip(LEAST_SPAN)
        distance = -gain(objectives / self._scales, front / self._scales).clip(max=0) + 4 * excess
        self._pool[:MOST_RANKED] = ranked[np.argsort(np.round(distance, 6), kind="stable")]

    def _rank_trials(self, random: np.random.Generator) -> np.ndarray:
        """Places in the history: the front, and then the recent trials by how near they came to it and the limits."""
        history = self.history
        recent = np.arange(max(0, len(history.rows) - MOST_STANDINGS), len(history.rows))
        recent = recent[np.isfinite(history.excess[recent]) & ~np.isin(recent, history.front)]
        front, distance = random.permutation(history.front), history.excess[recent]
        if len(front):
            objectives = history.objectives
            distance = distance - gain(
                objectives[recent] / self._scales, objectives[front[:MOST_FRONT]] / self._scales
            ).clip(max=0)
        return np.concatenate([front, recent[np.argsort(distance, kind="stable")]])

    def _teachers(self, ranking: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """The best trials, and the latest, so that a mistaken forecast is put right at once."""
        tried = len(self.history.rows)
        latest = np.arange(tried - 1, max(tried - 1 - MOST_TEACHERS, -1), -1)
        places = [*ranking[: MOST_TEACHERS // 3], *latest[: MOST_TEACHERS // 3], *ranking[:MOST_TEACHERS], *latest]
        return np.array(list(dict.fromkeys(places))[:MOST_TEACHERS], np.int64)

    def _candidates(self, ranking: np.ndarray, seen: set[int], random: np.random.Generator) -> np.ndarray:
        """Untried designs within the budget: from the pool, its best above all, and from around the best trials."""
        designs, pool = self.designs, self._pool
        if not len(pool):
            return pool
        best = list(islice((place for place, id in enumerate(self._pool_ids) if id not in seen), FROM_POOL // 2))
        others = (len(pool) ** np.sqrt(random.random(FROM_POOL))).astype(np.int64) - 1
        parents = (
            self.history.rows[ranking[: max(PARENTS, len(self.history.front))]] if len(ranking) else pool[:PARENTS]
        )
        mutants = designs.near(parents, MUTANTS, random)
        mutants = random.permutation(np.concatenate([mutants, designs.at_the_budget(mutants[: MUTANTS // 3], random)]))
        mutants = designs.unseen(mutants[designs.fits(mutants)], seen)[:FROM_MUTANTS]
        return designs.unseen(np.concatenate([pool[best], mutants, pool[others]]), seen)

    def _leftovers(self, count: int, ranking: np.ndarray, seen: set[int], random: np.random.Generator) -> np.ndarray:
        """The smallest untried designs, though over the budget; and when the whole space is tried, the best again."""
        designs, history = self.designs, self.history
        if designs.size <= max(2 * len(seen), MOST_LISTED // 4):
            rows = designs.everything()
        else:
            smallest = history.rows[np.argsort(history.logs("area_mm2"), kind="stable")[-1::-1][-MUTANTS:]]
            near = designs.near(np.vstack([designs.smallest, smallest]), MUTANTS, random)
            rows = np.vstack([designs.smallest, near, designs.at_random(MUTANTS, random)])
        rows = designs.unseen(rows, seen)
        if len(rows):
            return rows[np.argsort(designs.area_mm2(rows), kind="stable")[:count]]
        return np.tile(history.rows[ranking[0]] if len(ranking) else designs.smallest, (count, 1))


def _take_in_turn(count: int, scores: np.ndarray, promise: Promise, outlook: Forecast) -> np.ndarray:
    """Each choice is made as if those before it had come out as expected. Among equals, the smaller design."""
    shortlist = np.lexsort([outlook.estimate("area_mm2").mean, -scores])[: SHORTLIST + 4 * count]
    outlook, taken = outlook.among(shortlist), [0]
    while len(taken) < min(count, len(shortlist)):
        promise.assume_tried(outlook, taken[-1])
        scores = promise.of(outlook)
        scores[taken] = -np.inf
        taken.append(int(scores.argmax()))
    return shortlist[taken]
