import math
from decimal import Decimal, localcontext

import pytest

from dse.experiment import Serving
from dse.serving import Arrivals
from dse.serving.study import OverloadError, tail_latency_compiled
from simulator.errors import InfeasibleError
from tests.dse.serving.synthetic import CHIP, compiler, model, run


def tail(models, rates, seed=0, **serving):
    return tail_latency_compiled(compiler(models), rates, CHIP, Serving(**serving), seed)


def md1_wait_cdf(load, wait):
    """Erlang's formula, with the wait in service times. Its terms cancel, hence the many digits."""
    with localcontext(prec=400):
        terms = ((k, Decimal(load) * (k - Decimal(wait))) for k in range(int(wait) + 1))
        return (1 - load) * float(sum(x**k * (-x).exp() / math.factorial(k) for k, x in terms))


@pytest.mark.parametrize("load", [0.3, 0.6])
def test_a_moderate_load_gives_the_md1_p99(load):
    wait = tail({"a": model([10])}, {"a": load * 100}).p99_latency_s / 0.010 - 1
    assert md1_wait_cdf(load, wait * 0.9) < 0.99 < md1_wait_cdf(load, wait * 1.1)


@pytest.mark.parametrize("load", [0.8, 0.95, 0.99])
@pytest.mark.parametrize("seed", [0, 1])
def test_near_saturation_a_short_run_does_not_flatter(load, seed):
    wait = tail({"a": model([10])}, {"a": load * 100}, seed, requests=2000).p99_latency_s / 0.010 - 1
    assert md1_wait_cdf(load, wait) >= 0.99


def test_the_bound_near_saturation_is_tight():
    wait = tail({"a": model([10])}, {"a": 99}, requests=2000).p99_latency_s / 0.010 - 1
    assert md1_wait_cdf(0.99, wait * 0.98) < 0.99


@pytest.mark.parametrize("rules", [{"policy": "round_robin"}, {"max_batch": 4}])
def test_other_rules_near_saturation_agree_with_a_long_run(rules):
    models = {"a": lambda size: model([1 + size] * 5)}
    rate = 0.95 / (0.010 if "policy" in rules else 0.025 / 4)
    long_run = run(models, Arrivals.poisson("a", rate, duration_s=1e6 / rate, seed=1), **rules)
    assert 0.8 < tail(models, {"a": rate}, requests=1000, **rules).p99_latency_s / long_run.p99_latency_s < 1.3


@pytest.mark.parametrize("rate", [50, 50.01, 500])
def test_a_design_that_cannot_keep_up_is_infeasible_however_short_the_run(rate):
    with pytest.raises(InfeasibleError, match=r"cannot keep up: .*a 50/s × 10 ms") as raised:
        tail({"a": model([10]), "b": model([10])}, {"a": 50, "b": rate}, requests=10)
    assert f"need {0.5 + rate / 100:.0%} of" in str(raised.value)


def test_batching_can_keep_up_where_single_requests_cannot():
    models = {"a": lambda size: model([9 + size])}
    with pytest.raises(OverloadError):
        tail(models, {"a": 150})
    assert tail(models, {"a": 150}, max_batch=4).load == pytest.approx(150 * 0.013 / 4)


def test_the_cost_of_switching_counts_towards_the_load():
    models = {"a": model([5, 5], carried_bytes=[2000, 0])}
    assert tail(models, {"a": 80}).load == pytest.approx(0.8)
    with pytest.raises(OverloadError, match="112%"):
        tail(models, {"a": 80}, policy="round_robin")


def test_a_model_too_rare_to_be_sampled_still_has_a_p99():
    result = tail({"common": model([1]), "rare": model([50])}, {"common": 100, "rare": 1e-6})
    assert result.by_model["rare"] >= 0.050
    assert result.by_model["common"] == result.p99_latency_s < 0.003


def test_the_seed_alone_decides_the_arrivals():
    first, other, again = (tail({"a": model([10])}, {"a": 50}, seed) for seed in (1, 2, 1))
    assert first == again != other
