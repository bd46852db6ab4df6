"""The planner as an Optuna sampler."""

import functools
from collections import deque
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import FrozenTrial
from threadpoolctl import ThreadpoolController

from dse.study.evaluation import Suite
from dse.study.provenance import batch_size_of
from dse.study.search.guided.planner import Planner

MOST_PLANNED = 256  # A larger batch is planned in parts.

# A planner holds nothing that a new one would not work out from the same trials, so keeping it only saves time.
_planners: WeakKeyDictionary[optuna.Study, Planner] = WeakKeyDictionary()
_thread_pools = functools.cache(ThreadpoolController)


class GuidedSampler(optuna.samplers.BaseSampler):
    """Proposes one batch, for a study that is laid out as `dse.study.search.optuna_samplers` describes."""

    def __init__(self, suite: Suite, seed: int) -> None:
        self._suite = suite
        self._random = np.random.default_rng(seed)
        self._planned: deque[dict[str, int]] = deque()
        self._params: dict[int, dict[str, int]] = {}  # By trial number.

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return {}  # A trial's axes are chosen together when the first is asked for, so they need not be declared.

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> int:
        if trial.number not in self._params:
            if not self._planned:
                self._plan(study, trial)
            self._params[trial.number] = self._planned.popleft()
        return self._params[trial.number][param_name]

    def _plan(self, study: optuna.Study, trial: FrozenTrial) -> None:
        with _thread_pools().limit(limits=1, user_api="blas"):  # Sums round differently with the number of threads.
            if study not in _planners:
                _planners[study] = Planner(self._suite)
            planner = _planners[study]
            running = planner.history.read(study.get_trials(deepcopy=False)[: trial.number])
            count = min(max(batch_size_of(self._suite.experiment) - len(running), 1), MOST_PLANNED)
            rows = planner.plan(count, running, self._random)
        self._planned.extend(dict(zip(planner.designs.keys, row, strict=True)) for row in rows.tolist())
