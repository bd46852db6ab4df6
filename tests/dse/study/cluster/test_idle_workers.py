import warnings

import pytest

from dse.study.cluster.ray_tasks import warn_of_idle_workers
from simulator.errors import StudyWarning
from tests.dse.study.studies import small_experiment, suite_of


def test_far_more_workers_than_jobs_in_a_batch_get_a_line_of_advice(tmp_path):
    suite = suite_of(small_experiment(tmp_path, sampler="auto", trials=200))
    with pytest.warns(StudyWarning, match="keeps only 8 of the 100 workers busy.* batch_size to 50"):
        warn_of_idle_workers(suite, 100)


@pytest.mark.parametrize(("changes", "workers"), [({}, 16), ({"sampler": "random"}, 999), ({"batch_size": 20}, 999)])
def test_no_advice_where_a_larger_batch_would_gain_little(tmp_path, changes, workers):
    suite = suite_of(small_experiment(tmp_path, **{"sampler": "auto"} | changes))
    with warnings.catch_warnings(action="error"):
        warn_of_idle_workers(suite, workers)
