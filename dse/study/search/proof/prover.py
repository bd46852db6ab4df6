"""Branch and bound. The boxes that are kept cover every untried design that could still improve on the trials.

A box's *gap* is how much better than the trials its bound is. With one objective that is |best − bound| over the
smaller of the two. With several it is the least share by which some design of the front would have to improve, in
every objective at once, to be as good as the bound. The box with the widest gap is cut first.

Work is counted in boxes and never in time, so that what is proved, and which trials follow, depend on nothing but the
experiment and the trials before.
"""

import math
from collections.abc import Iterable

import numpy as np

from dse.axes import Point
from dse.designs import MOST_ENUMERATED
from dse.study.evaluation import State, Suite, Trial
from dse.study.provenance import batch_size_of
from dse.study.search.proof import Proof
from dse.study.search.proof.boxes import Boxes, is_one_design
from dse.study.search.proof.scores import Scorer

SMALLEST_WAVE, LARGEST_WAVE = 96, 1024  # Boxes that are scored together.
BOXES_PER_GROUP = 8  # What it costs to score boxes apart from others, because their choices differ.
MOST_BOXES = 2_000_000
# A box takes a few hundredths of a trial's time, so these keep the proof in proportion to the study.
BOXES_PER_TRIAL_TO_STOP, BOXES_PER_TRIAL_AT_END = 500, 40
FEWEST_BOXES_AT_END, MOST_BOXES_AT_END = 4_000, 40_000
VARIANTS, VARIANTS_TO_STOP = 16, 256
SWEEP_BATCH = 64  # Trials between two checks, for the samplers that have no batches.


class Prover:
    def __init__(self, suite: Suite, done: Iterable[Trial] = ()) -> None:
        self._experiment = experiment = suite.experiment
        self._designs, self._space = experiment.designs, Boxes(experiment.designs)
        self._goal = experiment.stop_at_gap
        self._scorer = Scorer(suite, self._space, VARIANTS if self._goal is None else VARIANTS_TO_STOP)
        self.batch_size = SWEEP_BATCH if experiment.sampler in ("random", "grid") else batch_size_of(experiment)
        self._trials = self._failures = 0
        self._tried: dict[int, bool] = {}  # By id, whether the design's figures are known.
        self._untold: list[Trial] = []
        self._front = np.empty((0, len(experiment.question.objectives)))
        # An entry for each box.
        self._boxes, self._scores = self._space.whole(), np.full((1, self._front.shape[1]), -np.inf)
        self._gaps, self._is_single = np.full(1, np.inf), is_one_design(self._boxes)
        self._ids = self._designs.ids(self._boxes[:, 0])
        # As of the last whole batch, if the study has a `stop_at_gap`.
        self.gap, self.has_stopped = math.inf, False
        self.open_points: list[Point] = []  # The untried designs with the widest gaps.
        for trial in done:
            self.tell(trial)

    def tell(self, trial: Trial) -> None:
        self._untold.append(trial)
        self._trials += 1
        if self._goal is not None and self._trials % self.batch_size == 0:
            self._take_in_trials()
            self._refine(self._goal, self.batch_size, BOXES_PER_TRIAL_TO_STOP * self.batch_size)
            self.gap = float(self._gaps.max(initial=0))
            self.has_stopped = self.gap <= self._goal
            singles = self._open_designs(self._goal, self.batch_size)
            bounded = singles[np.isfinite(self._priorities[singles])]
            self.open_points = list(map(self._designs.point, self._boxes[bounded, 0].tolist()))

    def conclude(self) -> Proof:
        self._take_in_trials()
        is_all_known = self._designs.size <= MOST_ENUMERATED and sum(self._tried.values()) >= len(self._designs.allowed)
        if is_all_known:
            self._gaps[:] = 0
        self._refine(0.0, 1, min(max(BOXES_PER_TRIAL_AT_END * self._trials, FEWEST_BOXES_AT_END), MOST_BOXES_AT_END))
        gap = float(self._gaps.max(initial=0))
        if not len(self._front):
            return Proof(none_is_feasible=gap == 0)
        if gap < math.inf:
            return Proof(gap)
        has_no_bound = np.isinf(self._gaps[self._is_single]).any() and not self._scorer.ran_out_of_variants
        return Proof(obstacle="no bound" if has_no_bound else "choices")

    def _take_in_trials(self) -> None:
        """A design whose trial failed is still unknown, so it keeps its gap."""
        trials, self._untold, question = self._untold, [], self._experiment.question
        ids = self._designs.ids(self._designs.rows([trial.point for trial in trials]))
        is_known = np.array([trial.outcome.state != State.FAILED for trial in trials], bool)
        self._failures += int((~is_known).sum())
        self._tried.update(zip(ids.tolist(), is_known.tolist(), strict=True))
        for scores in (np.array(question.scores(each.outcome)) for each in trials if question.is_met(each.outcome)):
            if not (self._front <= scores).all(axis=1).any():
                self._front = np.vstack([self._front[(self._front < scores).any(axis=1)], scores])
                self._gaps = np.minimum(self._gaps, _gaps(self._scores, scores))
        singles = np.flatnonzero(self._is_single)
        self._gaps[singles[np.isin(self._ids[singles], ids[is_known])]] = 0

    @property
    def _priorities(self) -> np.ndarray:
        """Until a design is feasible, the best bound comes first."""
        return self._gaps if len(self._front) else -self._scores[:, 0]

    def _open_designs(self, enough: float, count: int) -> np.ndarray:
        """The first `count` of the boxes that are one untried design, and whose gaps are more than `enough`."""
        first = self._first(np.flatnonzero(self._is_single & (self._gaps > enough)), count + self._failures)
        return first[np.array([number not in self._tried for number in self._ids[first].tolist()], bool)][:count]

    def _refine(self, enough: float, count: int, most_scored: int) -> None:
        """Until `count` single designs come before all larger boxes, or none of those has a gap above `enough`."""
        while most_scored > 0 and len(self._gaps) < MOST_BOXES:
            wide, singles = np.flatnonzero(~self._is_single & (self._gaps > enough)), self._open_designs(enough, count)
            priorities = self._priorities
            if not len(wide) or (len(singles) == count and priorities[wide].max() <= priorities[singles[-1]]):
                return
            chosen = self._first(wide, min(max(len(wide) // 4, SMALLEST_WAVE), LARGEST_WAVE) // 2)
            boxes = self._space.halves(self._boxes[chosen])
            while 2 * len(boxes) <= SMALLEST_WAVE and not is_one_design(boxes).all():
                boxes = self._space.halves(boxes)
            self._gaps[chosen] = 0
            self._add(boxes)
            most_scored -= max(len(boxes), SMALLEST_WAVE, BOXES_PER_GROUP * self._space.count_groups(boxes))

    def _first(self, among: np.ndarray, count: int) -> np.ndarray:
        """By priority and then the smallest, so that of many equal boxes one is followed down to a design."""
        priorities = self._priorities
        if len(among) > count:
            among = among[priorities[among] >= np.partition(priorities[among], -count)[-count]]
        sizes = np.log(self._boxes[among, 1] - self._boxes[among, 0] + 1.0).sum(axis=1).round(9)
        return among[np.lexsort([sizes, -priorities[among]])[:count]]

    def _add(self, boxes: np.ndarray) -> None:
        scores, is_single, ids = self._scorer.scores(boxes), is_one_design(boxes), self._designs.ids(boxes[:, 0])
        gaps = np.where(np.isposinf(scores).any(axis=1), 0, np.inf)
        for point in self._front:
            gaps = np.minimum(gaps, _gaps(scores, point))
        # An interval may leave open what is certain for one design, and a design that is excluded is never tried.
        singles = np.flatnonzero(is_single & (gaps > 0))
        gaps[singles[self._designs.exclusion(boxes[singles, 0].astype(np.int64)) > 0]] = 0
        gaps[is_single & np.array([self._tried.get(number, False) for number in ids.tolist()])] = 0
        old, new = (
            (self._boxes, self._scores, self._gaps, self._is_single, self._ids),
            (boxes, scores, gaps, is_single, ids),
        )
        joined = [np.concatenate([one[self._gaps > 0], other[gaps > 0]]) for one, other in zip(old, new, strict=True)]
        self._boxes, self._scores, self._gaps, self._is_single, self._ids = joined


def _gaps(bounds: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Of each box against one design. A share means nothing where the two differ in sign, or one is 0."""
    with np.errstate(all="ignore"):
        shares = (scores - bounds) / np.minimum(np.abs(scores), np.abs(bounds))
    return np.where(bounds >= scores, 0, np.where(np.sign(bounds) == np.sign(scores), shares, np.inf)).max(axis=1)
