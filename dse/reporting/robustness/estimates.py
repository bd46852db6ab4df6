"""The counts of designs that were not simulated: the roofline's, corrected by the nearest designs that were."""

import numpy as np

from dse.expressions.margins import TINY
from dse.figures import ACTIVITY
from dse.reporting.robustness.pricing import Columns, Counts, taken
from dse.study.evaluation import Suite
from dse.study.languages import TOKEN_FIGURES
from dse.study.search.guided.priors import PriorModel

NEIGHBOURS = 4
MOST_TEACHERS = 512
NEAREST_DISTANCE = 1e-3


class Estimates:
    def __init__(self, suite: Suite) -> None:
        self._designs = suite.experiment.designs
        self._model = PriorModel(suite)
        self._places: dict[int, int] = {}  # In the columns of `_bounds`, by a design's id.
        self._bounds: dict[str, dict[str, np.ndarray]] = {}

    def fit_memory(self, rows: np.ndarray) -> np.ndarray:
        return self._model.shortfall(rows) == 0

    def roofline(self, rows: np.ndarray) -> Counts:
        """Each design is bounded once."""
        designs = self._designs
        if len(new := designs.unseen(rows, self._places)):
            start = len(self._places)
            self._places.update(zip(designs.ids(new).tolist(), range(start, start + len(new)), strict=True))
            for columns in self._bounds.values():
                columns |= {name: np.append(values, np.full(len(new), np.nan)) for name, values in columns.items()}
            for indices, _, by_model in self._model.counts(new):
                for model, counts in by_model.items():
                    columns = self._bounds.setdefault(model, {})
                    for name in counts.keys() - {"busy_cycles"}:
                        columns.setdefault(name, np.full(len(self._places), np.nan))[start + indices] = counts[name]
        places = np.array([self._places[number] for number in designs.ids(rows).tolist()], np.int64)
        return Counts(rows, {model: taken(columns, places) for model, columns in self._bounds.items()})

    def corrected(self, roofline: Counts, simulated: Counts) -> Counts:
        """Cycles take the least of the neighbours' corrections, so that a design in doubt is tried."""
        if not len(simulated.rows):
            return roofline
        kept = np.unique(np.linspace(0, len(simulated.rows) - 1, MOST_TEACHERS).astype(int))
        theirs = self.roofline(simulated.rows[kept])
        nearest, weights = self._neighbours(roofline.rows, theirs.rows)

        def correct(bounds: Columns, true: Columns, their_bounds: Columns) -> Columns:
            columns = dict(bounds)
            for name in ACTIVITY:
                logs = np.log((true[name][kept] + 1) / (their_bounds[name] + 1))[nearest]
                mean = (logs * weights).sum(axis=1)
                columns[name] = bounds[name] * np.exp((mean + logs.min(axis=1)) / 2 if name == "cycles" else mean)
            for name in bounds.keys() & {*TOKEN_FIGURES, "latency_s", "p99_latency_s"} & true.keys():
                logs = np.log(true[name][kept].clip(TINY) / their_bounds[name].clip(TINY))[nearest]
                columns[name] = bounds[name] * np.exp((logs * weights).sum(axis=1))
            peak_ratios = (true["peak_power_w"] / true["power_w"].clip(1e-300))[kept]
            ratio = (peak_ratios[nearest] * weights).sum(axis=1)
            return columns | {"peak_power_w": ratio, "power_w": np.ones(len(ratio))}

        own = {
            model: correct(bounds, simulated.own[model], theirs.own[model]) for model, bounds in roofline.own.items()
        }
        return Counts(roofline.rows, own)

    def _neighbours(self, rows: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[design, neighbour]: indices into `others`, and weights that sum to 1."""
        here, there = (np.hstack(self._designs.coordinates(each)) for each in (rows, others))
        distances = (here**2).sum(axis=1)[:, None] + (there**2).sum(axis=1) - 2 * np.einsum("ik,jk->ij", here, there)
        count = min(NEIGHBOURS, len(others))
        nearest = np.argpartition(distances.round(9), count - 1, axis=1)[:, :count]
        weights = 1 / np.take_along_axis(distances, nearest, axis=1).clip(NEAREST_DISTANCE)
        return nearest, weights / weights.sum(axis=1, keepdims=True)
