"""The designs within the budget, ranked by the roofline alone before the first trial."""

import numpy as np

from dse.experiment import Experiment
from dse.study.search.guided.fronts import improvement, non_dominated
from dse.study.search.guided.goals import LOAD, Goals
from dse.study.search.guided.history import History
from dse.study.search.guided.mutation import mutate
from dse.study.search.guided.priors import PriorModel, Priors, joined
from dse.study.search.guided.space import Space

MOST_RANKED = 16384  # Of more designs than this, a sample is ranked and the best of it climb.
SAMPLED = 2048
CLIMBERS, CLIMBS, TRIES_PER_CLIMB = 24, 8, 40
VIOLATION_WEIGHT = 4
LEAST_SPAN = 0.1


class Pool:
    def __init__(self, experiment: Experiment, goals: Goals, space: Space, model: PriorModel) -> None:
        self._experiment, self._goals, self._space, self._model = experiment, goals, space, model
        random = np.random.default_rng(experiment.seed % 2**64)
        listed = random.permutation(space.within_budget(random))
        # The span of each objective's logarithm over the roofline's front, so that all count alike.
        self.scales = np.ones(len(goals.objectives))
        ranked, self._priors = self._ranked(listed, random) if len(listed) else (listed, model.of(listed, goals.trees))
        self.rows = space.unseen(np.vstack([ranked, listed]))
        ids = space.ids(self.rows)
        self._by_id = np.argsort(ids)
        self._sorted_ids = ids[self._by_id]
        # `_priors` and `_floors` are of the ranked designs, which come first. Nothing is known against the others.
        self._floors, may_be_feasible = goals.at_best(self._priors.values)
        self._may_win = np.concatenate([may_be_feasible, np.ones(len(self.rows) - len(ranked), bool)])
        self._is_untried, self._trials_heeded = np.ones(len(self.rows), bool), 0

    def priors(self, rows: np.ndarray) -> Priors:
        """Of any designs. Those that were ranked are only looked up."""
        places = self._places(rows)
        is_new = (places < 0) | (places >= len(self._floors))
        if not is_new.any():
            return self._priors.at(places)
        both = joined(self._priors.at(places[~is_new]), self._model.of(rows[is_new], self._goals.trees))
        return both.at(np.argsort(np.argsort(is_new, kind="stable")))

    def untried(self, history: History) -> tuple[np.ndarray, np.ndarray]:
        """Indices in `rows`, by rank: of those that may still win, and of those whose lower bounds say they cannot."""
        places = self._places(history.rows[self._trials_heeded :])
        self._is_untried[places[places >= 0]] = False
        if len(newly_best := history.front[history.front >= self._trials_heeded]):
            contenders = np.flatnonzero(self._may_win[: len(self._floors)])
            self._may_win[contenders] = improvement(self._floors[contenders], history.objectives(newly_best)) > 0
        self._trials_heeded = len(history.rows)
        return np.flatnonzero(self._is_untried & self._may_win), np.flatnonzero(self._is_untried & ~self._may_win)

    def _places(self, rows: np.ndarray) -> np.ndarray:
        """In `self.rows`; -1 for a design that is not there."""
        ids = self._space.ids(rows)
        if not len(self.rows):
            return np.full(len(rows), -1)
        nearest = np.searchsorted(self._sorted_ids, ids).clip(max=len(self.rows) - 1)
        return np.where(self._sorted_ids[nearest] == ids, self._by_id[nearest], -1)

    def _ranked(self, listed: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, Priors]:
        rows = listed if len(listed) <= MOST_RANKED else listed[:SAMPLED]
        priors = self._model.of(rows, self._goals.trees)
        objectives, violation = self._guesses(priors)
        allowed = objectives[violation == violation.min()]
        front = allowed[non_dominated(np.round(allowed, 2))]
        if len(self.scales) > 1:
            self.scales = np.ptp(front, axis=0).clip(LEAST_SPAN)
        distances = self._distances(priors, front)
        if len(rows) < len(listed) or not self._space.is_small:
            starts = np.argsort(distances, kind="stable")[:CLIMBERS]
            rows = self._space.unseen(np.vstack([rows, self._climb(rows[starts], distances[starts], front, random)]))
            priors = self._model.of(rows, self._goals.trees)
            distances = self._distances(priors, front)
        order = np.argsort(distances, kind="stable")
        return rows[order], priors.at(order)

    def _climb(
        self, rows: np.ndarray, distances: np.ndarray, front: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """The designs met on the way. Each climbs alone, as sizes that divide the layers evenly make many summits."""
        climbers, met = np.arange(len(rows)), []
        for _ in range(CLIMBS):
            tries = mutate(self._space, np.repeat(rows, TRIES_PER_CLIMB, axis=0), random)
            fits, theirs = self._space.fits(tries), np.full(len(tries), np.inf)
            theirs[fits] = self._distances(self._model.of(tries[fits], self._goals.trees), front)
            best = theirs.reshape(len(rows), -1).argmin(axis=1) + climbers * TRIES_PER_CLIMB
            rows = np.where((theirs[best] <= distances)[:, None], tries[best], rows)
            distances = np.minimum(distances, theirs[best])
            met.append(tries[fits])
        return np.vstack([rows, *met])

    def _guesses(self, priors: Priors) -> tuple[np.ndarray, np.ndarray]:
        """The objectives, and the violation of the limits, as logarithms."""
        goals, values, violation = self._goals, priors.values, np.zeros(len(priors.shares))
        for margin in goals.margins:
            violation += margin.at(values).clip(0)
        if LOAD in values:
            violation += np.log((values[LOAD] / self._experiment.serving.max_batch).clip(1))
        return np.column_stack([goal.at(values) for goal in goals.objectives]), violation

    def _distances(self, priors: Priors, front: np.ndarray) -> np.ndarray:
        objectives, violation = self._guesses(priors)
        return np.round(VIOLATION_WEIGHT * violation - improvement(objectives / self.scales, front / self.scales), 6)
