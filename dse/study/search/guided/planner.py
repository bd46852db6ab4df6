"""Chooses the designs of a batch: gathers candidates, forecasts them, and takes the most promising in turn."""

import numpy as np

from dse.expressions.tree import Name, Tree
from dse.study.evaluation import Suite
from dse.study.search.guided.acquisition import Acquisition
from dse.study.search.guided.forecast import fit_forecast
from dse.study.search.guided.fronts import improvement
from dse.study.search.guided.goals import Goals
from dse.study.search.guided.history import History
from dse.study.search.guided.mutation import mutate
from dse.study.search.guided.pool import Pool
from dse.study.search.guided.priors import PriorModel
from dse.study.search.guided.space import Space
from dse.study.search.guided.trimming import trimmed

# These sizes keep the cost of a batch the same however large the space and however long the study.
POOL_BEST, POOL_BEST_EACH = 64, 4  # For a batch, and more for each of its trials.
MUTANTS, MUTANTS_EACH = 352, 8
POOL_SAMPLE = 128
PARENTS, POOL_PARENTS = 6, 24
MOST_TRAINING_TRIALS = 96
MOST_FRONT = 256
RECENT_TRIALS = 512
MOST_LISTED_FALLBACKS, SAMPLED_FALLBACKS = 8192, 768
TYPICAL_DESIGNS = 256

TRIM_EVERY = 4
TIMES = ("latency_s", "p99_latency_s", "cycles", "fps")  # Many designs are equal in these.


class Planner:
    """All that it keeps follows from the experiment and the trials."""

    def __init__(self, suite: Suite) -> None:
        self._experiment = experiment = suite.experiment
        self._model = model = PriorModel(suite)
        self.designs = designs = Space(experiment, model.shortfall)

        def typical(tree: Tree) -> np.ndarray:
            rows = designs.at_random(TYPICAL_DESIGNS, np.random.default_rng(0))
            return model.of(rows, {Name("typical"): tree}).values[Name("typical")]

        self._goals = goals = Goals(experiment, typical)
        self.history = History(experiment, designs, goals)
        self._pool = Pool(experiment, goals, designs, model)
        trees = [goal.tree for goal in goals.objectives]
        self._trims = len(trees) == 1 and isinstance(trees[0], Name) and trees[0].name in TIMES

    def plan(self, count: int, running: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """From one to `count` designs. None has been tried or is `running`, unless the space has no others."""
        experiment, designs, history = self._experiment, self.designs, self.history
        seen = history.seen | set(designs.ids(running).tolist()) if len(running) else history.seen
        front = random.permutation(history.front)[:MOST_FRONT]
        ranking = self._rank_trials(front)
        candidates = self._candidates(count, ranking[: max(PARENTS, len(front))], seen, random)
        if not len(candidates):
            return self._fallback_designs(count, ranking, seen, random)
        training = self._training_trials(ranking)
        acquisition = Acquisition(self._goals, history.objectives(front), self._pool.scales)
        forecast = fit_forecast(experiment, self._goals, designs, self._pool, history, training, candidates)
        rows = candidates[acquisition.batch(forecast, count)]
        numbers = len(seen) + 1 + np.arange(count)
        if self._trims and len(front) and (most := np.count_nonzero(numbers % TRIM_EVERY == 3)):
            smaller = trimmed(history, self._goals, designs, self._pool, seen)[:most]
            rows = designs.unseen(np.vstack([rows[: count // 2], smaller, rows[count // 2 :]]))[:count]
        return rows

    def _rank_trials(self, front: np.ndarray) -> np.ndarray:
        """Indices in the history: the front, and then the recent trials by how near they came to it and the limits."""
        history, scales = self.history, self._pool.scales
        recent = np.arange(max(0, len(history.rows) - RECENT_TRIALS), len(history.rows))
        recent = recent[np.isfinite(history.violation[recent]) & ~np.isin(recent, front)]
        distances = history.violation[recent]
        if len(front):
            margins = improvement(history.objectives(recent) / scales, history.objectives(front) / scales)
            distances -= margins.clip(max=0)
        return np.concatenate([front, recent[np.argsort(distances, kind="stable")]])

    def _training_trials(self, ranking: np.ndarray) -> np.ndarray:
        """The best trials, and the latest, so that a mistaken forecast is put right at once."""
        most = MOST_TRAINING_TRIALS
        best, latest = ranking[:most].tolist(), range(len(self.history.rows))[::-1][:most]
        indices = [*best[: most // 3], *latest[: most // 3], *best, *latest]
        return np.array(list(dict.fromkeys(indices))[:most], np.int64)

    def _candidates(
        self, count: int, best_trials: np.ndarray, seen: set[int], random: np.random.Generator
    ) -> np.ndarray:
        """Untried designs within the budget: from the pool, and from around its best and the best trials."""
        designs, pool = self.designs, self._pool
        if not len(pool.rows):
            return pool.rows
        mutated = MUTANTS + MUTANTS_EACH * count
        parents = random.choice(pool.rows[:POOL_PARENTS], mutated)
        if len(best_trials):
            parents[mutated // 3 :] = self.history.rows[random.choice(best_trials, mutated - mutated // 3)]
        mutants = mutate(designs, random.permutation(parents), random)
        mutants = designs.unseen(mutants[designs.fits(mutants)], seen)[: mutated // 2]
        contenders, others = pool.untried(self.history)
        most, running = POOL_BEST + POOL_BEST_EACH * count, len(seen) - len(self.history.seen)
        best = designs.unseen(pool.rows[np.concatenate([contenders, others])[: most + running]], seen)[:most]
        # Of any rank, but more of the better: all of the best may turn out not to run.
        drawn = contenders if len(contenders) else others
        ranks = (len(drawn) ** np.sqrt(random.random(min(POOL_SAMPLE + count, len(drawn))))).astype(np.int64) - 1
        return designs.unseen(np.vstack([best, mutants, pool.rows[drawn[ranks]]]), seen)

    def _fallback_designs(
        self, count: int, ranking: np.ndarray, seen: set[int], random: np.random.Generator
    ) -> np.ndarray:
        """The untried designs that are nearest to fitting; and when all that are allowed are tried, the best again."""
        designs, history = self.designs, self.history
        if designs.size <= max(2 * len(seen), MOST_LISTED_FALLBACKS):
            rows = designs.everything()
        else:
            parents = np.vstack([designs.smallest, history.rows[-RECENT_TRIALS:]])
            near = mutate(designs, random.choice(parents, SAMPLED_FALLBACKS), random)
            rows = np.vstack([designs.smallest, near, designs.at_random(SAMPLED_FALLBACKS, random)])
        rows = designs.unseen(rows, seen)
        if len(rows := rows[designs.exclusion(rows) == 0]):
            return rows[np.lexsort([designs.area_mm2(rows), designs.breach(rows)])[:count]]
        tried = history.rows[ranking] if len(ranking) else history.rows
        return np.tile(tried[0] if len(tried) else designs.smallest, (count, 1))
