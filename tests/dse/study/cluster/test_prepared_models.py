import pickle

from compiler.passes import Prepared
from dse.study.cluster.prepared_models import adopt_summaries, prepare_summaries
from dse.study.evaluation import Suite
from simulator.hardware import Hardware
from tests.dse.study.studies import product, small_experiment, suite_of


def models_prepared_in(suite):
    return {
        name
        for name, (workload,) in suite.workloads.items()
        if any(isinstance(entry, Prepared) for entry in workload.compiler_cache.values())
    }


def test_a_worker_with_the_summaries_prepares_nothing_and_gets_the_same_numbers(tmp_path):
    drivers_suite = suite_of(small_experiment(tmp_path))
    sent = pickle.dumps((drivers_suite, prepare_summaries(drivers_suite)))
    (workers_suite, summaries), (unaided_suite, _) = pickle.loads(sent), pickle.loads(sent)
    adopt_summaries(workers_suite, summaries)
    assert workers_suite.evaluate(Hardware()) == unaided_suite.evaluate(Hardware())
    assert models_prepared_in(workers_suite) == set()
    assert models_prepared_in(unaided_suite) == {"square", "thin"}


def test_a_model_that_cannot_be_prepared_is_left_to_its_jobs(tmp_path):
    suite = suite_of(small_experiment(tmp_path))
    suite = Suite(suite.experiment, {**suite.workloads, "thin": [product(1 << 20, 1 << 20, 1 << 20)]})
    assert prepare_summaries(suite).keys() == {"square"}
    assert "thin: InputError: the model has" in suite.evaluate(Hardware()).reason
